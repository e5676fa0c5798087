// Has a graph find out whether a checkpoint holds a key. TensorFlow has no op
// for that, and its restore ops fail on a key that is missing. But it does not
// compress the table of keys, so a regular expression can search the file.

#include "TrainingEmitter.h"

#include "llvm/ADT/StringExtras.h"

#include <set>

using namespace mlir;
using namespace mlir::qat;

/// RE2 reads UTF-8, where only `\C`, any byte, matches one beyond ASCII.
static std::string matchByte(unsigned char byte) {
  if (llvm::isAlnum(char(byte)))
    return {char(byte)};
  return llvm::isASCII(char(byte)) ? "\\x" + llvm::toHex(byte) : "\\C";
}

static std::string matchBytes(StringRef bytes) {
  return llvm::join(llvm::map_range(bytes, matchByte), "");
}

static std::string matchVarint(size_t number) {
  constexpr unsigned kBits = 7;
  return number >> kBits ? "\\C" + matchVarint(number >> kBits)
                         : matchByte(number);
}

/// Adds a pattern for each way in which a checkpoint may spell `key`.
static void addSpellings(StringRef key, SmallVectorImpl<std::string> &all) {
  // The first format lists whole keys, each as field 1 of a message.
  all.push_back("\\x0A" + matchVarint(key.size()) + matchBytes(key) + "\\x12");
  // An entry of the second has the length that its key shares with the one
  // before, that of the rest and that of its value. Then come the rest of the
  // key and the value, whose first field is a dtype.
  for (size_t shared = 0; shared < key.size(); ++shared)
    all.push_back(matchVarint(shared) + matchVarint(key.size() - shared) +
                  "\\C\\C?" + matchBytes(key.drop_front(shared)) + "\\x08");
}

Value qat::emitHoldsKeys(TrainingEmitter &emitter, Value file,
                         ArrayRef<StringRef> keys) {
  SmallVector<std::string> spellings;
  for (size_t position : std::set{size_t(0), keys.size() / 2, keys.size() - 1})
    addSpellings(keys[position], spellings);
  std::string pattern = "\\C*(?:" + llvm::join(spellings, "|") + ")\\C*";

  OpBuilder &builder = emitter.builder;
  Type string = StringType::get(builder.getContext());
  auto emit = [&](StringRef opName, ValueRange inputs, Type result,
                  ArrayRef<NamedAttribute> attrs = {}) {
    return emitter
        .createNode("quantization/" + opName, opName, inputs, result, attrs)
        .getResult(0);
  };
  // The first format keeps its keys in `file` itself. Matches come sorted, so
  // the last is the index if there is one.
  Value suffixes =
      emitter.emitStrings("quantization/suffixes", 2, {"", ".index"});
  Value files = emit("MatchingFiles",
                     emit("StringJoin", {file, suffixes}, string,
                          {{"N", builder.getI64IntegerAttr(2)}}),
                     string);
  Value last = emit("StridedSlice",
                    {files, emitter.getInts("quantization/last", -1),
                     emitter.getInts("quantization/end", int64_t(0)),
                     emitter.getInts("quantization/step", 1)},
                    string,
                    {{"T", TypeAttr::get(string)},
                     {"Index", TypeAttr::get(builder.getI32Type())},
                     {"shrink_axis_mask", builder.getI64IntegerAttr(1)}});
  return emit("RegexFullMatch",
              {emit("ReadFile", last, string),
               emitter.emitStrings("quantization/pattern", {}, {pattern})},
              builder.getI1Type());
}
