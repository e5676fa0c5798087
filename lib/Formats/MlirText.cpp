#include "qat/Formats/MlirText.h"

#include "qat/Support/Diagnostics.h"
#include "qat/Support/Files.h"
#include "qat/Support/Text.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/IR/AsmState.h"
#include "mlir/IR/BuiltinDialect.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/SourceMgr.h"

#include <sys/mman.h>

using namespace mlir;
using namespace mlir::qat;

static constexpr StringLiteral kSectionStart =
    "\n{-#\n  dialect_resources: {\n    builtin: {\n";
static constexpr StringLiteral kSectionEnd = "\n    }\n  }\n#-}";
static constexpr unsigned kMaxTextNesting = 256;
static constexpr StringLiteral kIndent = "      ";

static bool isPlainKey(StringRef key) {
  return !key.empty() && llvm::isAlpha(key.front()) &&
         llvm::all_of(key, [](char c) { return llvm::isAlnum(c) || c == '_'; });
}

//===----------------------------------------------------------------------===//
// Parsing
//===----------------------------------------------------------------------===//

/// Has no branch and no table, so that it compiles to vector code.
static bool decodeHex(const char *__restrict digits, size_t count,
                      char *__restrict bytes) {
  uint8_t invalid = 0;
  auto decode = [&](uint8_t digit) -> uint8_t {
    invalid |= (uint8_t(digit - '0') > 9) & (uint8_t((digit | 32) - 'a') > 5);
    return (digit & 15) + (digit >> 6) * 9;
  };
  for (size_t index = 0; index < count; ++index)
    bytes[index] =
        char(decode(digits[2 * index]) << 4 | decode(digits[2 * index + 1]));
  return !invalid;
}

/// A blob is spelled as its alignment, in four bytes, and then its data.
static std::optional<AsmResourceBlob> decodeBlob(StringRef digits) {
  constexpr uint32_t kMostAlignment = 4096;
  char header[4];
  if (digits.size() <= 8 || digits.size() % 2 ||
      !decodeHex(digits.data(), 4, header))
    return std::nullopt;
  uint32_t alignment = llvm::support::endian::read32le(header);
  if (!llvm::isPowerOf2_32(alignment) || alignment > kMostAlignment)
    return std::nullopt;
  size_t size = digits.size() / 2 - 4;
  AsmResourceBlob blob = HeapAsmResourceBlob::allocate(size, alignment);
  if (!decodeHex(digits.data() + 8, size, blob.getMutableData().data()))
    return std::nullopt;
  return blob;
}

using Blobs = llvm::StringMap<AsmResourceBlob>;

/// Fails unless the entries are laid out as they are printed.
static FailureOr<Blobs> decodeSection(StringRef text,
                                      llvm::MemoryBuffer &source) {
  constexpr size_t kLargeEntry = 1 << 20;
  Blobs blobs;
  do {
    auto [key, rest] = text.split(':');
    if (!key.consume_front(kIndent) || !isPlainKey(key) ||
        !rest.consume_front(" \"0x"))
      return failure();
    StringRef digits;
    std::tie(digits, text) = rest.split('"');
    std::optional<AsmResourceBlob> blob = decodeBlob(digits);
    if (!blob || !blobs.try_emplace(key, std::move(*blob)).second)
      return failure();
    // LLVM's own way to give the pages back does nothing with glibc.
    if (digits.size() >= kLargeEntry &&
        source.getBufferKind() == llvm::MemoryBuffer::MemoryBuffer_MMap)
      madvise(const_cast<char *>(source.getBufferStart()),
              source.getBufferSize(), MADV_DONTNEED);
  } while (text.consume_front(",\n"));
  if (text.rtrim() != kSectionEnd)
    return failure();
  return blobs;
}

llvm::Error qat::checkMlirNesting(llvm::MemoryBufferRef source) {
  if (isBytecode(source))
    return llvm::Error::success();
  if (llvm::Error error = checkNesting(source.getBuffer(), kMaxTextNesting))
    return makeFileError(source.getBufferIdentifier(),
                         toString(std::move(error)));
  return llvm::Error::success();
}

namespace {
/// Measures parsed IR, and recurses no deeper than the limit to do so.
class NestingCheck {
public:
  bool fits(Operation *op, unsigned depth = 0) {
    auto isShallow = [&](auto part) {
      return measure(part, 0) <= kMaxTextNesting;
    };
    if (depth > kMaxTextNesting || !isShallow(op->getAttrDictionary()) ||
        !isShallow(Attribute(op->getLoc())) ||
        !llvm::all_of(op->getResultTypes(), isShallow))
      return false;
    for (Region &region : op->getRegions())
      for (Block &block : region)
        if (!llvm::all_of(block.getArgumentTypes(), isShallow) ||
            !llvm::all_of(block, [&](Operation &inner) {
              return fits(&inner, depth + 1);
            }))
          return false;
    return true;
  }

private:
  /// The levels below an attribute or a type, as far as they matter.
  template <typename T>
  unsigned measure(T part, unsigned depth) {
    auto known = heights.find(part.getAsOpaquePointer());
    if (known != heights.end() || depth > kMaxTextNesting)
      return known != heights.end() ? known->second : depth;
    unsigned height = 0;
    auto visit = [&](auto inner) {
      height = std::max(height, 1 + measure(inner, depth + 1));
    };
    part.walkImmediateSubElements([&](Attribute inner) { visit(inner); },
                                  [&](Type inner) { visit(inner); });
    return heights[part.getAsOpaquePointer()] = height;
  }

  DenseMap<const void *, unsigned> heights;
};
} // namespace

static OwningOpRef<ModuleOp> parse(std::unique_ptr<llvm::MemoryBuffer> source,
                                   const ParserConfig &config) {
  if (failed(reportError(config.getContext(), checkMlirNesting(*source))))
    return nullptr;
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(std::move(source), SMLoc());
  return parseSourceFile<ModuleOp>(sources, config);
}

/// The reader of bytecode takes any depth, but nothing after it does.
static OwningOpRef<ModuleOp>
parseBytecode(std::unique_ptr<llvm::MemoryBuffer> source,
              MLIRContext *context) {
  Location loc =
      FileLineColLoc::get(context, source->getBufferIdentifier(), 0, 0);
  OwningOpRef<ModuleOp> module =
      parse(std::move(source), {context, /*verifyAfterParse=*/false});
  if (!module || NestingCheck().fits(*module))
    return module && succeeded(verify(*module)) ? std::move(module) : nullptr;
  // Even its destructor would recurse.
  module.release();
  emitError(loc, "the IR nests deeper than the limit of ")
      << kMaxTextNesting << " levels";
  return nullptr;
}

OwningOpRef<ModuleOp> qat::parseMlir(std::unique_ptr<llvm::MemoryBuffer> source,
                                     MLIRContext *context) {
  if (isBytecode(*source))
    return parseBytecode(std::move(source), context);
  auto [ops, section] = source->getBuffer().split(kSectionStart);
  FailureOr<Blobs> blobs = decodeSection(section, *source);
  DialectResourceBlobManager &manager =
      DenseResourceElementsHandle::getManagerInterface(context)
          .getBlobManager();
  // The parser would rename a key that the context has already.
  if (failed(blobs) || llvm::any_of(blobs->keys(), [&](StringRef key) {
        return manager.lookup(key);
      }))
    return parse(std::move(source), context);

  OwningOpRef<ModuleOp> module = parse(
      llvm::MemoryBuffer::getMemBufferCopy(ops, source->getBufferIdentifier()),
      {context, /*verifyAfterParse=*/false});
  for (auto &[key, blob] : *blobs)
    if (DialectResourceBlobManager::BlobEntry *entry = manager.lookup(key))
      entry->setBlob(std::move(blob));
  return module && succeeded(verify(*module)) ? std::move(module) : nullptr;
}

//===----------------------------------------------------------------------===//
// Printing
//===----------------------------------------------------------------------===//

static void printHex(ArrayRef<char> bytes, raw_ostream &os) {
  constexpr size_t kPiece = 1 << 15;
  auto encode = [](uint8_t half) { return char(half + (half > 9 ? 55 : 48)); };
  std::vector<char> digits(2 * std::min(kPiece, bytes.size()));
  for (size_t first = 0; first < bytes.size(); first += kPiece) {
    size_t count = std::min(kPiece, bytes.size() - first);
    const char *piece = bytes.data() + first;
    char *out = digits.data();
    for (size_t index = 0; index < count; ++index) {
      uint8_t byte = piece[index];
      out[2 * index] = encode(byte >> 4);
      out[2 * index + 1] = encode(byte & 15);
    }
    os.write(out, 2 * count);
  }
}

static void printEntry(DenseResourceElementsHandle handle, raw_ostream &os) {
  os << kIndent;
  if (isPlainKey(handle.getKey()))
    os << handle.getKey();
  else
    StringAttr::get(handle.getDialect()->getContext(), handle.getKey())
        .print(os);
  char header[4];
  llvm::support::endian::write32le(header,
                                   handle.getBlob()->getDataAlignment());
  os << ": \"0x";
  printHex(header, os);
  printHex(handle.getBlob()->getData(), os);
  os << '"';
}

void qat::printMlir(ModuleOp module, raw_ostream &os, OpPrintingFlags flags) {
  flags.assumeVerified();
  if (flags.getLargeResourceStringLimit())
    return module.print(os, flags);
  AsmState state(module, flags.elideLargeResourceString(0));
  std::string text;
  llvm::raw_string_ostream ops(text);
  module->print(ops, state);
  // Elided resources leave an empty section.
  os << StringRef(text).split("\n{-#\n").first;

  SmallVector<DenseResourceElementsHandle> handles;
  auto *builtin = module.getContext()->getLoadedDialect<BuiltinDialect>();
  for (AsmDialectResourceHandle used : state.getDialectResources()[builtin])
    if (auto handle = cast<DenseResourceElementsHandle>(used); handle.getBlob())
      handles.push_back(handle);
  if (handles.empty())
    return;
  os << kSectionStart;
  llvm::interleave(
      handles, os, [&](auto handle) { printEntry(handle, os); }, ",\n");
  os << kSectionEnd << '\n';
}
