#include "qat/Support/Text.h"

#include "qat/Support/Files.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/ConvertUTF.h"

using namespace mlir;
using namespace mlir::qat;
using llvm::MemoryBuffer;

llvm::Expected<std::unique_ptr<MemoryBuffer>>
qat::decodeText(std::unique_ptr<MemoryBuffer> file) {
  StringRef bytes = file->getBuffer(), name = file->getBufferIdentifier();
  if (bytes.consume_front("\xef\xbb\xbf"))
    return MemoryBuffer::getMemBufferCopy(bytes, name);
  bool isUtf32 = bytes.starts_with(StringRef("\xff\xfe\0\0", 4)) ||
                 bytes.starts_with(StringRef("\0\0\xfe\xff", 4));
  if (!isUtf32 && !llvm::hasUTF16ByteOrderMark({bytes.data(), bytes.size()}))
    return file;
  // The converters read whole units, so they need a copy that is aligned.
  std::vector<char> units(bytes.begin(), bytes.end());
  std::string text;
  if (isUtf32 ? llvm::convertUTF32ToUTF8String(units, text)
              : llvm::convertUTF16ToUTF8String(units, text))
    return MemoryBuffer::getMemBufferCopy(text, name);
  return makeFileError(name, Twine("the file starts with the byte-order mark "
                                   "of UTF-") +
                                 (isUtf32 ? "32" : "16") +
                                 ", but is truncated or not in that encoding");
}

llvm::Expected<std::unique_ptr<MemoryBuffer>> qat::readText(StringRef path) {
  auto file = readFile(path, /*terminate=*/true);
  return file ? decodeText(std::move(*file)) : file.takeError();
}

/// What follows the string that `text` starts in. Weights make strings long.
static StringRef skipString(StringRef text) {
  while (!text.empty()) {
    auto [content, rest] = text.split('"');
    if ((content.size() - content.rtrim('\\').size()) % 2 == 0)
      return rest;
    text = rest;
  }
  return text;
}

static bool isNameCharacter(char character) {
  return llvm::isAlnum(character) || StringRef("_$.-").contains(character);
}

llvm::Error qat::checkNesting(StringRef text, unsigned limit) {
  std::string open;
  llvm::StringMap<size_t> aliases;
  size_t *defined = nullptr;
  for (StringRef rest = text; !rest.empty();) {
    const char *start = rest.data();
    size_t depth = 0;
    rest = rest.drop_front();
    switch (*start) {
    case '"':
      rest = skipString(rest);
      continue;
    case '/':
      if (rest.starts_with('/'))
        rest = rest.substr(rest.find_first_of("\r\n"));
      continue;
    case '-':
      rest.consume_front(">");
      continue;
    case '\n':
      defined = open.empty() ? nullptr : defined;
      continue;
    case '>':
      if (open.ends_with('<'))
        open.pop_back();
      continue;
    case ')':
    case ']':
    case '}':
      // A `<` that is still open was a comparison.
      open.resize(StringRef(open).rtrim('<').size());
      if (!open.empty())
        open.pop_back();
      continue;
    case '<':
      if (rest.starts_with('='))
        continue;
      [[fallthrough]];
    case '(':
    case '[':
    case '{':
      open.push_back(*start);
      break;
    case '#':
    case '!': {
      StringRef name(start, 1 + rest.take_while(isNameCharacter).size());
      rest = rest.drop_front(name.size() - 1);
      if (open.empty() && rest.ltrim(' ').starts_with('='))
        defined = &(aliases[name] = 0);
      depth = aliases.lookup(name);
      break;
    }
    default:
      continue;
    }
    depth += open.size();
    if (defined)
      *defined = std::max(*defined, depth);
    if (depth > limit)
      return llvm::createStringError(
          "line " +
          Twine(text.take_front(start - text.data()).count('\n') + 1) +
          " nests deeper than the limit of " + Twine(limit) + " levels");
  }
  return llvm::Error::success();
}

llvm::Expected<llvm::json::Value> qat::parseJson(StringRef text) {
  if (llvm::Error error = checkNesting(text, kMaxJsonNesting))
    return error;
  return llvm::json::parse(text);
}

llvm::Expected<llvm::json::Value> qat::readJson(StringRef path) {
  auto file = readText(path);
  if (!file)
    return file.takeError();
  llvm::Expected<llvm::json::Value> value = parseJson((*file)->getBuffer());
  if (!value)
    return makeFileError(path,
                         "not valid JSON: " + toString(value.takeError()));
  return value;
}
