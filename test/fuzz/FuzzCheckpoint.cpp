// Reads every tensor of a checkpoint whose one shard holds zeros. The input is
// the index, or, so that mutations get past the checksums, one of its blocks
// with the byte that tells its compression.

#include "Formats/Sniff.h"
#include "Formats/Table.h"

#include "qat/Formats/Checkpoint.h"

#include "llvm/Support/EndianStream.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/LEB128.h"

#include <fstream>

using namespace mlir;
using namespace mlir::qat;

/// Appends a block and its checksum, and returns the block's handle.
static std::string appendBlock(std::string &file, StringRef block) {
  std::string handle;
  llvm::raw_string_ostream handleStream(handle), fileStream(file);
  llvm::encodeULEB128(file.size(), handleStream);
  llvm::encodeULEB128(block.size() - 1, handleStream);
  fileStream << block;
  llvm::support::endian::write(fileStream, getMaskedCrc(block),
                               llvm::endianness::little);
  return handle;
}

static std::string wrapInTable(StringRef block) {
  std::string file;
  std::string handle = appendBlock(file, block);
  // One entry with an empty key, no restart points, and no compression.
  std::string index =
      std::string{0, 0, char(handle.size())} + handle + std::string(5, '\0');
  std::string footer = std::string(2, '\0') + appendBlock(file, index);
  footer.resize(40);
  return file + footer + kTableMagic.str();
}

namespace {
struct Folder {
  Folder() {
    if (llvm::sys::fs::createUniqueDirectory("qat-fuzz", path))
      llvm::report_fatal_error("cannot make a folder");
    prefix = (path + "/model").str();
    std::ofstream(prefix + ".data-00000-of-00001") << std::string(4096, '\0');
  }
  ~Folder() { std::ignore = llvm::sys::fs::remove_directories(path); }

  SmallString<64> path;
  std::string prefix;
};
} // namespace

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  static const Folder folder;
  StringRef input(data, size);
  std::ofstream(folder.prefix + ".index")
      << (input.empty() || hasTableMagic(input) ? input.str()
                                                : wrapInTable(input));
  if (auto checkpoint =
          llvm::expectedToOptional(Checkpoint::open(folder.prefix)))
    for (StringRef key : checkpoint->getKeys())
      llvm::consumeError(checkpoint->read(key).takeError());
  return 0;
}
