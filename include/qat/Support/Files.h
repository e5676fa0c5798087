// Reading files, and writing them whole or not at all. Errors name the file.

#ifndef QAT_SUPPORT_FILES_H
#define QAT_SUPPORT_FILES_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"

namespace mlir::qat {

/// The error `path: message`.
llvm::Error makeFileError(const Twine &path, const Twine &message);

/// Maps a file, or reads standard input for `-`. With `terminate`, a zero
/// follows the bytes, for which the file may have to be read instead.
llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>>
readFile(StringRef path, bool terminate = false);

/// Output files that appear together on `commit`, or never.
class OutputFiles {
public:
  OutputFiles() = default;
  OutputFiles(const OutputFiles &) = delete;
  OutputFiles &operator=(const OutputFiles &) = delete;
  ~OutputFiles();

  /// The stream for `path`, which is standard output for `-`.
  llvm::Expected<llvm::raw_ostream &> open(StringRef path,
                                           bool executable = false);
  llvm::Error add(StringRef path, StringRef bytes, bool executable = false);
  llvm::Error commit();

private:
  struct Pending {
    std::string path;
    /// Empty for a device or pipe, which is written in place.
    std::string temporary;
    std::unique_ptr<llvm::raw_fd_ostream> stream;
  };
  std::vector<Pending> files;
};

/// Writes one file atomically.
llvm::Error writeFile(StringRef path, StringRef bytes);

} // namespace mlir::qat

#endif // QAT_SUPPORT_FILES_H
