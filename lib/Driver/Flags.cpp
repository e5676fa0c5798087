#include "Flags.h"

#include "qat/Support/Diagnostics.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qat;
using llvm::createStringError;

static std::string normalize(StringRef name) {
  std::string result = name.str();
  llvm::replace(result, '_', '-');
  return result;
}

static std::string spell(const Flags::Flag &flag) {
  return (flag.name.size() == 1 ? "-" : "--") + flag.name;
}

static std::string spellWithValue(const Flags::Flag &flag) {
  return spell(flag) + (flag.valueName.empty() ? "" : " ") + flag.valueName;
}

static Flags::Handler storeInto(std::string &target) {
  return [&target](StringRef value) -> llvm::Error {
    if (value.empty())
      return createStringError("must not be empty");
    target = value;
    return llvm::Error::success();
  };
}

void Flags::addPositional(StringRef name, StringRef help, std::string &target) {
  positionals.push_back({name.str(), "", help.str(), storeInto(target)});
}

Flags::Flag &Flags::add(StringRef name, StringRef valueName, StringRef help,
                        Handler handle) {
  flags.push_back({name.str(), valueName.str(), help.str(), std::move(handle)});
  return flags.back();
}

Flags::Flag &Flags::add(StringRef name, StringRef valueName, StringRef help,
                        std::string &target) {
  return add(name, valueName, help, storeInto(target));
}

Flags::Flag &Flags::add(StringRef name, StringRef valueName, StringRef help,
                        std::vector<std::string> &target) {
  Flag &flag = add(name, valueName, help, [&target](StringRef value) {
    return storeInto(target.emplace_back())(value);
  });
  flag.repeatable = true;
  return flag;
}

Flags::Flag &Flags::addSwitch(StringRef name, StringRef help, bool &target) {
  return add(name, "", help, [&target](StringRef value) -> llvm::Error {
    target = value.equals_insensitive("true") || value == "1";
    if (target || value.equals_insensitive("false") || value == "0")
      return llvm::Error::success();
    return createStringError("must be true or false, not '" + value + "'");
  });
}

Flags::Flag &Flags::addIntegerImpl(StringRef name, StringRef help,
                                   int64_t least, int64_t most,
                                   std::function<void(int64_t)> store) {
  return add(name, "N", help, [=](StringRef text) -> llvm::Error {
    int64_t value = 0;
    if (text.getAsInteger(10, value) || value < least || value > most)
      return createStringError(llvm::formatv(
          "must be an integer from {0} to {1}, not '{2}'", least, most, text));
    store(value);
    return llvm::Error::success();
  });
}

Flags::Flag &Flags::addReal(StringRef name, StringRef help, double &target,
                            double least, double most) {
  return add(name, "X", help, [=, &target](StringRef text) -> llvm::Error {
    if (llvm::to_float(text, target) && target >= least && target <= most)
      return llvm::Error::success();
    return createStringError("must be a number from %g to %g, not '%s'", least,
                             most, text.str().c_str());
  });
}

Flags::Flag &Flags::addChoice(StringRef name, StringRef help,
                              std::string &target,
                              std::vector<std::string> choices) {
  return add(name, llvm::join(choices, "|"), help,
             [=, &target](StringRef value) -> llvm::Error {
               if (!llvm::is_contained(choices, value))
                 return createStringError("must be one of " +
                                          llvm::join(choices, ", ") +
                                          ", not '" + value + "'");
               return storeInto(target)(value);
             });
}

llvm::Error Flags::parseFlag(StringRef word, ArrayRef<StringRef> &rest) {
  auto [name, value] = word.split('=');
  auto flag = llvm::find_if(flags, [&, name = name](const Flag &candidate) {
    return normalize(candidate.name) == normalize(name.ltrim('-'));
  });
  if (flag == flags.end())
    return createStringError("unknown option '" + name + "'" +
                             suggest(name, llvm::map_to_vector(flags, spell)));
  if (!word.contains('=')) {
    if (!flag->valueName.empty() && rest.empty())
      return createStringError(name + " needs a value");
    value = flag->valueName.empty() ? "true" : rest.consume_front();
  }
  if (std::exchange(flag->given, true) && !flag->repeatable)
    return createStringError(name + " is given twice");
  if (llvm::Error error = flag->handle(value))
    return createStringError(spell(*flag) + " " + toString(std::move(error)));
  return llvm::Error::success();
}

llvm::Error Flags::parse(ArrayRef<StringRef> words) {
  auto positional = positionals.begin();
  bool allowFlags = true;
  while (!words.empty()) {
    StringRef word = words.consume_front();
    if (allowFlags && word == "--") {
      allowFlags = false;
    } else if (allowFlags && word.starts_with('-') && word != "-") {
      if (llvm::Error error = parseFlag(word, words))
        return error;
    } else if (positional == positionals.end()) {
      return createStringError("unexpected argument '" + word + "'");
    } else if (llvm::Error error = positional->handle(word)) {
      return createStringError(positional->name + " " +
                               toString(std::move(error)));
    } else {
      ++positional;
    }
  }
  if (positional != positionals.end())
    return createStringError(positional->name + " is missing");
  for (const Flag &flag : flags)
    if (flag.required && !flag.given)
      return createStringError(spellWithValue(flag) + " is missing");
  return llvm::Error::success();
}

bool Flags::isGiven(StringRef name) const {
  return llvm::any_of(
      flags, [&](const Flag &flag) { return flag.given && flag.name == name; });
}

std::string Flags::getSynopsis() const {
  std::string synopsis;
  for (const Flag &positional : positionals)
    synopsis += positional.name + " ";
  for (const Flag &flag : flags)
    if (flag.required)
      synopsis += spellWithValue(flag) + " ";
  return synopsis + "[options]";
}

/// Prints `help` in a column of its own, wrapped to the usual terminal.
static void printEntry(raw_ostream &os, StringRef label, StringRef help) {
  constexpr size_t kHelpColumn = 26, kWidth = 80;
  os << "  " << label;
  size_t column = 2 + label.size();
  bool isFirst = true;
  for (StringRef word : llvm::split(help, ' ')) {
    if (isFirst ? column >= kHelpColumn : column + 1 + word.size() > kWidth) {
      os << '\n';
      column = 0;
    }
    os.indent(kHelpColumn - std::min(column, kHelpColumn)) << ' ' << word;
    column = std::max(column, kHelpColumn) + 1 + word.size();
    isFirst = false;
  }
  os << '\n';
}

void Flags::printHelp(raw_ostream &os) const {
  for (const Flag &positional : positionals)
    printEntry(os, positional.name, positional.help);
  for (const Flag &flag : flags)
    printEntry(os, spellWithValue(flag), flag.help);
}
