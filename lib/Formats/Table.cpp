#include "Table.h"

#include "Sniff.h"

#include "llvm/Support/DataExtractor.h"
#include "llvm/Support/Endian.h"

#include <array>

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

/// Row `n` gives the effect of a byte that `n` more bytes follow.
static constexpr auto kCrcRows = [] {
  constexpr uint32_t kCastagnoli = 0x82f63b78;
  std::array<std::array<uint32_t, 256>, 8> rows = {};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (auto &row : rows) {
      for (int bit = 0; bit < 8; ++bit)
        crc = (crc >> 1) ^ (crc & 1 ? kCastagnoli : 0);
      row[byte] = crc;
    }
  }
  return rows;
}();

uint32_t qat::getMaskedCrc(StringRef bytes) {
  uint32_t crc = ~0U;
  for (; bytes.size() >= 8; bytes = bytes.drop_front(8)) {
    uint64_t word = endian::read64le(bytes.data()) ^ crc;
    crc = 0;
    for (int byte = 0; byte < 8; ++byte)
      crc ^= kCrcRows[7 - byte][uint8_t(word >> 8 * byte)];
  }
  for (char byte : bytes)
    crc = (crc >> 8) ^ kCrcRows[0][uint8_t(crc ^ byte)];
  return llvm::rotr(~crc, 15) + 0xa282ead8;
}

static llvm::Error makeCorrupt(const Twine &cause) {
  return llvm::createStringError("the index is corrupt: " + cause);
}

/// Expands Snappy's format: runs of literal bytes, and copies of earlier
/// output.
static bool expandSnappy(StringRef packed, std::string &result) {
  DataExtractor data(packed, /*IsLittleEndian=*/true, /*AddressSize=*/8);
  DataExtractor::Cursor cursor(0);
  auto readNumber = [&](unsigned bytes) {
    uint64_t number = 0;
    for (unsigned byte = 0; byte < bytes; ++byte)
      number |= uint64_t(data.getU8(cursor)) << 8 * byte;
    return number;
  };
  uint64_t size = data.getULEB128(cursor);
  while (cursor && !data.eof(cursor)) {
    unsigned tag = data.getU8(cursor), kind = tag % 4, code = tag / 4;
    if (kind == 0) {
      result +=
          data.getBytes(cursor, 1 + (code < 60 ? code : readNumber(code - 59)));
      continue;
    }
    uint64_t length = kind == 1 ? 4 + code % 8 : 1 + code;
    uint64_t distance = kind == 1 ? (code / 8) << 8 | readNumber(1)
                                  : readNumber(kind == 2 ? 2 : 4);
    if (distance == 0 || distance > result.size())
      break;
    while (length-- > 0)
      result += result[result.size() - distance];
  }
  return !llvm::errorToBool(cursor.takeError()) && result.size() == size;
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
  else if (rest[size] != kSnappy || !expandSnappy(rest.take_front(size), block))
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
