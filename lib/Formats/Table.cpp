#include "Table.h"

#include "Sniff.h"

#include "llvm/Support/DataExtractor.h"
#include "llvm/Support/Endian.h"

// The library's assembly is all that would need linking.
#define CRCUTIL_USE_ASM 0
#include <crcutil/generic_crc.h>
#include <snappy.h>

using namespace mlir;
using namespace mlir::qat;
using llvm::DataExtractor;
namespace endian = llvm::support::endian;

static constexpr size_t kFooterBytes = 48;
/// A block ends in its compression type and its checksum.
static constexpr size_t kTrailerBytes = 5;
static constexpr char kSnappy = 1;
/// Keys share prefixes, so a small file could spell a great many bytes.
static constexpr size_t kMaxKeyBytes = size_t(1) << 28;

uint32_t qat::getMaskedCrc(StringRef bytes) {
  using Word = crcutil::uint64;
  static const crcutil::GenericCrc<Word, Word, Word, 4> castagnoli(
      0x82f63b78, /*degree=*/32, /*canonical=*/true);
  uint32_t crc = castagnoli.CrcDefault(bytes.data(), bytes.size(), 0);
  return llvm::rotr(crc, 15) + 0xa282ead8;
}

static llvm::Error makeCorrupt(const Twine &cause) {
  return llvm::createStringError("the index is corrupt: " + cause);
}

namespace {
class TableReader {
public:
  explicit TableReader(StringRef file) : file(file) {}

  using Visitor = function_ref<llvm::Error(StringRef key, StringRef value)>;
  /// Visits the entries of the block that `handle`, an offset and a size,
  /// names.
  llvm::Error visitBlock(StringRef handle, Visitor visit);

private:
  llvm::Expected<std::string> getEntries(StringRef handle);

  StringRef file;
  size_t blockBytes = 0;
  size_t keyBytes = 0;
};
} // namespace

llvm::Expected<std::string> TableReader::getEntries(StringRef handle) {
  DataExtractor data(handle, /*IsLittleEndian=*/true, /*AddressSize=*/8);
  uint64_t position = 0;
  uint64_t offset = data.getULEB128(&position);
  uint64_t size = data.getULEB128(&position);
  StringRef rest = file.substr(offset);
  if (size > rest.size() || rest.size() - size < kTrailerBytes)
    return makeCorrupt("a block lies outside the file");
  if ((blockBytes += size) > file.size())
    return makeCorrupt("its blocks overlap");
  if (getMaskedCrc(rest.take_front(size + 1)) !=
      endian::read32le(rest.data() + size + 1))
    return makeCorrupt("a block fails its checksum");
  std::string block;
  if (rest[size] == 0)
    block = rest.take_front(size);
  // Validating first keeps a false length from being allocated.
  else if (rest[size] != kSnappy ||
           !snappy::IsValidCompressedBuffer(rest.data(), size) ||
           !snappy::Uncompress(rest.data(), size, &block))
    return makeCorrupt("a block does not decompress");
  // The entries are followed by restart points and their count.
  uint64_t words =
      block.size() < 4
          ? 1
          : uint64_t(endian::read32le(&block[block.size() - 4])) + 1;
  if (4 * words > block.size())
    return makeCorrupt("a block is too short for its restart points");
  block.resize(block.size() - 4 * words);
  return block;
}

llvm::Error TableReader::visitBlock(StringRef handle, Visitor visit) {
  llvm::Expected<std::string> entries = getEntries(handle);
  if (!entries)
    return entries.takeError();
  DataExtractor data(*entries, /*IsLittleEndian=*/true, /*AddressSize=*/8);
  std::string key;
  for (uint64_t position = 0; position < entries->size();) {
    DataExtractor::Cursor cursor(position);
    uint64_t shared = data.getULEB128(cursor);
    uint64_t suffixSize = data.getULEB128(cursor);
    uint64_t valueSize = data.getULEB128(cursor);
    StringRef suffix = data.getBytes(cursor, suffixSize);
    StringRef value = data.getBytes(cursor, valueSize);
    if (llvm::errorToBool(cursor.takeError()) || shared > key.size())
      return makeCorrupt("an entry overruns its block");
    key.resize(shared);
    key += suffix;
    if ((keyBytes += key.size()) > kMaxKeyBytes)
      return makeCorrupt("its keys take more than 256 MiB");
    if (llvm::Error error = visit(key, value))
      return error;
    position = cursor.tell();
  }
  return llvm::Error::success();
}

llvm::Expected<Table> qat::readTable(StringRef file) {
  if (file.size() < kFooterBytes || !hasTableMagic(file))
    return llvm::createStringError(
        "not the index of a checkpoint, or a truncated one");
  // The footer names a block of metadata, then the block that lists the rest.
  StringRef footer = file.take_back(kFooterBytes);
  DataExtractor data(footer, /*IsLittleEndian=*/true, /*AddressSize=*/8);
  uint64_t position = 0;
  data.getULEB128(&position);
  data.getULEB128(&position);

  Table table;
  TableReader reader(file);
  auto addEntry = [&](StringRef key, StringRef value) {
    table.emplace(key, value);
    return llvm::Error::success();
  };
  if (llvm::Error error = reader.visitBlock(
          footer.substr(position), [&](StringRef, StringRef handle) {
            return reader.visitBlock(handle, addEntry);
          }))
    return error;
  return table;
}
