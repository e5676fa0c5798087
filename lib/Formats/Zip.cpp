#include "Zip.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CRC.h"
#include "llvm/Support/DataExtractor.h"

#define ZLIB_CONST
#include <zlib.h>

using namespace mlir;
using namespace mlir::qat;

/// The most that all members together may inflate to.
static constexpr uint64_t kMaxInflatedBytes = uint64_t(1) << 31;

/// The little-endian number at `offset`; zero beyond the end.
static uint64_t readNumber(StringRef bytes, uint64_t offset, unsigned width) {
  return llvm::DataExtractor(bytes, /*IsLittleEndian=*/true, /*AddressSize=*/8)
      .getUnsigned(&offset, width);
}

static llvm::Error makeCorrupt() {
  return llvm::createStringError("the archive is truncated or corrupt");
}

/// The central directory, and all that follows it.
static StringRef findDirectory(StringRef archive) {
  constexpr size_t kLocatorBytes = 20;
  size_t end = archive.rfind("PK\5\6");
  if (end == StringRef::npos)
    return "";
  StringRef locator = archive.take_front(end).take_back(kLocatorBytes);
  if (!locator.starts_with("PK\6\7"))
    return archive.substr(readNumber(archive, end + 16, 4));
  StringRef end64 = archive.substr(readNumber(locator, 8, 8));
  return archive.substr(readNumber(end64, 48, 8));
}

namespace {
struct DirectoryEntry {
  explicit DirectoryEntry(StringRef record);

  StringRef name;
  uint64_t method, crc, packedSize, size, offset, recordBytes;
};
} // namespace

DirectoryEntry::DirectoryEntry(StringRef record)
    : name(record.substr(46, readNumber(record, 28, 2))),
      method(readNumber(record, 10, 2)), crc(readNumber(record, 16, 4)),
      packedSize(readNumber(record, 20, 4)), size(readNumber(record, 24, 4)),
      offset(readNumber(record, 42, 4)) {
  StringRef extra = record.substr(46 + name.size(), readNumber(record, 30, 2));
  recordBytes = 46 + name.size() + extra.size() + readNumber(record, 32, 2);
  while (!extra.empty() && readNumber(extra, 0, 2) != 1)
    extra = extra.substr(4 + readNumber(extra, 2, 2));
  // The Zip64 field holds those numbers that did not fit, in this order.
  uint64_t position = 4;
  for (uint64_t *number : {&size, &packedSize, &offset})
    if (*number == UINT32_MAX)
      *number = readNumber(extra, std::exchange(position, position + 8), 8);
}

static llvm::Expected<SharedBytes> inflateMember(StringRef packed,
                                                 uint64_t size) {
  // Deflate shrinks by 1032 to 1 at the very most.
  if (size / 1032 > packed.size() || packed.size() > UINT32_MAX)
    return makeCorrupt();
  auto storage = std::make_shared<std::string>(size, '\0');
  z_stream stream = {};
  stream.next_in = packed.bytes_begin();
  stream.avail_in = packed.size();
  stream.next_out = reinterpret_cast<Bytef *>(storage->data());
  stream.avail_out = size;
  bool isWhole = inflateInit2(&stream, -MAX_WBITS) == Z_OK &&
                 inflate(&stream, Z_FINISH) == Z_STREAM_END;
  inflateEnd(&stream);
  if (!isWhole)
    return makeCorrupt();
  return SharedBytes{*storage, storage};
}

static llvm::Expected<SharedBytes> readMember(const SharedBytes &archive,
                                              const DirectoryEntry &entry) {
  StringRef local = archive.bytes.substr(entry.offset);
  uint64_t start = 30 + readNumber(local, 26, 2) + readNumber(local, 28, 2);
  SharedBytes content = {local.substr(start, entry.packedSize), archive.owner};
  if (entry.method == Z_DEFLATED)
    if (llvm::Error error =
            inflateMember(content.bytes, entry.size).moveInto(content))
      return error;
  if (!local.starts_with("PK\3\4") || content.bytes.size() != entry.size ||
      llvm::crc32(llvm::arrayRefFromStringRef(content.bytes)) != entry.crc)
    return makeCorrupt();
  return content;
}

llvm::Expected<std::vector<ZipMember>>
qat::readZip(const SharedBytes &archive) {
  StringRef directory = findDirectory(archive.bytes);
  std::vector<ZipMember> members;
  uint64_t packedLeft = archive.bytes.size(), inflatedLeft = kMaxInflatedBytes;
  while (directory.starts_with("PK\1\2")) {
    DirectoryEntry entry(directory);
    directory = directory.substr(entry.recordBytes);
    if (entry.packedSize > packedLeft)
      return makeCorrupt();
    packedLeft -= entry.packedSize;
    if (entry.method != 0 && entry.size > inflatedLeft)
      return llvm::createStringError("the archive inflates to over 2 GiB; save "
                                     "it without compression");
    inflatedLeft -= entry.method != 0 ? entry.size : 0;
    llvm::Expected<SharedBytes> content = readMember(archive, entry);
    if (!content)
      return content.takeError();
    members.push_back({entry.name.str(), std::move(*content)});
  }
  if (!directory.starts_with("PK\5\6") && !directory.starts_with("PK\6\6"))
    return makeCorrupt();
  return members;
}
