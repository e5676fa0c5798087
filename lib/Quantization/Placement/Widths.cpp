#include "qat/Quantization/Placement/Widths.h"

#include "qat/Support/Files.h"
#include "qat/Support/Text.h"

#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::qat;
namespace json = llvm::json;

constexpr int64_t kWidthsVersion = 1;

static llvm::Error checkWidth(const Twine &what, unsigned bits) {
  if (bits >= kFewestBits && bits <= kMostBits)
    return llvm::Error::success();
  return llvm::createStringError(what + " must be from " + Twine(kFewestBits) +
                                 " to " + Twine(kMostBits) + " bits, got " +
                                 Twine(static_cast<int>(bits)));
}

llvm::Error Widths::verify() const {
  if (llvm::Error error = checkWidth("the width of weights", weightBits))
    return error;
  if (llvm::Error error =
          checkWidth("the width of activations", activationBits))
    return error;
  return edgeBits ? checkWidth("the width of the edges", edgeBits)
                  : llvm::Error::success();
}

static llvm::Expected<WidthRule> makeRule(StringRef pattern, StringRef width) {
  WidthRule rule{pattern.str()};
  StringRef rest = width;
  unsigned bits = 0;
  bool valid = !rest.empty();
  if (rest.consume_front("float")) {
    rule.keepFloat = true;
  } else if (!rest.consumeInteger(10, bits)) {
    rule.weightBits = rule.activationBits = bits;
  } else {
    if (rest.consume_front("w"))
      valid &= !rest.consumeInteger(10, rule.weightBits.emplace());
    if (rest.consume_front("a"))
      valid &= !rest.consumeInteger(10, rule.activationBits.emplace());
  }
  if (!valid || !rest.empty())
    return llvm::createStringError(
        "the width of '" + pattern +
        "' must be like 4, w4, a8, w4a8 or float, got '" + width + "'");
  for (std::optional<unsigned> given : {rule.weightBits, rule.activationBits})
    if (llvm::Error error = checkWidth("the width of '" + pattern + "'",
                                       given.value_or(kFewestBits)))
      return error;
  return rule;
}

llvm::Expected<WidthRule> WidthRule::parse(StringRef text) {
  auto [pattern, width] = text.rsplit('=');
  if (!text.contains('=') || pattern.empty())
    return llvm::createStringError("expected PATTERN=WIDTH, got '" + text +
                                   "'");
  return makeRule(pattern, width);
}

bool WidthRule::matches(StringRef name) const {
  StringRef glob = StringRef(pattern).rtrim('/');
  glob.consume_back(":0");
  // After a mismatch, the last star takes one more character.
  size_t at = 0, afterStar = StringRef::npos, starEnd = 0;
  for (size_t next = 0; next < name.size();) {
    if (at == glob.size() && name[next] == '/')
      return true;
    if (at < glob.size() && glob[at] == '*') {
      afterStar = ++at;
      starEnd = next;
    } else if (at < glob.size() &&
               (glob[at] == '?' || glob[at] == name[next])) {
      ++at, ++next;
    } else if (afterStar != StringRef::npos) {
      at = afterStar;
      next = ++starEnd;
    } else {
      return false;
    }
  }
  return glob.drop_front(at).ltrim('*').empty();
}

static std::string getWidthText(const WidthRule &rule) {
  if (rule.keepFloat)
    return "float";
  std::string text;
  if (rule.weightBits)
    text += "w" + std::to_string(*rule.weightBits);
  if (rule.activationBits)
    text += "a" + std::to_string(*rule.activationBits);
  return text;
}

static llvm::Expected<std::vector<WidthRule>> parseRules(StringRef text) {
  llvm::Expected<json::Value> root = parseJson(text);
  if (!root)
    return root.takeError();
  const json::Object *file = root->getAsObject();
  const json::Array *layers = file ? file->getArray("layers") : nullptr;
  if (!layers || file->getInteger("version") != kWidthsVersion)
    return llvm::createStringError(
        "expected \"version\": " + Twine(kWidthsVersion) +
        " and a list of \"layers\"");
  std::vector<WidthRule> rules;
  for (const json::Value &value : *layers) {
    const json::Object *layer = value.getAsObject();
    if (!layer || !layer->getString("pattern") || !layer->get("width"))
      return llvm::createStringError("layer " + Twine(rules.size()) +
                                     " needs a \"pattern\" and a \"width\"");
    std::optional<int64_t> bits = layer->getInteger("width");
    llvm::Expected<WidthRule> rule =
        makeRule(*layer->getString("pattern"),
                 bits ? std::to_string(*bits)
                      : layer->getString("width").value_or("").str());
    if (!rule)
      return rule.takeError();
    rules.push_back(std::move(*rule));
  }
  return rules;
}

llvm::Expected<std::vector<WidthRule>> qat::readWidthRules(StringRef path) {
  auto file = readText(path);
  if (!file)
    return file.takeError();
  InputGuard::note(path, FileKind::Widths);
  auto rules = parseRules((*file)->getBuffer());
  if (!rules)
    return makeFileError(path, toString(rules.takeError()));
  return rules;
}

void qat::writeWidthRules(ArrayRef<WidthRule> rules, raw_ostream &os) {
  json::OStream out(os, /*IndentSize=*/2);
  out.object([&] {
    out.attribute("version", kWidthsVersion);
    out.attributeArray("layers", [&] {
      for (const WidthRule &rule : rules)
        out.value(json::Object{{"pattern", json::fixUTF8(rule.pattern)},
                               {"width", getWidthText(rule)}});
    });
  });
  os << '\n';
}

bool qat::isWrittenWidthRules(StringRef text) {
  auto rules = llvm::expectedToOptional(parseRules(text));
  if (!rules)
    return false;
  std::string written;
  llvm::raw_string_ostream os(written);
  writeWidthRules(*rules, os);
  return written == text;
}
