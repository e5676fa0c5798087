#include "qat/Support/Files.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Signals.h"

#include <random>

using namespace mlir;
using namespace mlir::qat;
namespace fs = llvm::sys::fs;

llvm::Error qat::makeFileError(const Twine &path, const Twine &message) {
  return llvm::createStringError(path + ": " + message);
}

llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>>
qat::readFile(StringRef path, bool terminate) {
  // A device such as /dev/zero never ends.
  fs::file_type type = fs::get_file_type(path);
  if (path != "/dev/stdin" && (type == fs::file_type::character_file ||
                               type == fs::file_type::block_file))
    return makeFileError(path, "is a device, not a file");
  auto buffer = llvm::MemoryBuffer::getFileOrSTDIN(
      path, /*IsText=*/false, /*RequiresNullTerminator=*/terminate);
  if (!buffer)
    return makeFileError(path, buffer.getError().message());
  return std::move(*buffer);
}

static llvm::Error makeWriteError(StringRef path, const Twine &cause) {
  return makeFileError(path, "cannot write: " + cause);
}

OutputFiles::~OutputFiles() {
  for (Pending &file : files) {
    file.stream->flush();
    file.stream->clear_error();
    file.stream.reset();
    if (file.temporary.empty())
      continue;
    // After a commit there is nothing left to remove.
    std::ignore = fs::remove(file.temporary);
    llvm::sys::DontRemoveFileOnSignal(file.temporary);
  }
}

llvm::Expected<llvm::raw_ostream &> OutputFiles::open(StringRef path,
                                                      bool executable) {
  if (fs::is_directory(path))
    return makeWriteError(path, "it is a folder");
  if (path == "-" || (fs::exists(path) && !fs::is_regular_file(path))) {
    std::error_code error;
    auto stream = std::make_unique<llvm::raw_fd_ostream>(path, error);
    if (error)
      return makeWriteError(path, error.message());
    files.push_back({path.str(), "", std::move(stream)});
    return *files.back().stream;
  }

  // Write through a symbolic link instead of replacing it.
  SmallString<128> target;
  if (fs::real_path(path, target))
    target = path;
  if (llvm::any_of(files, [&](Pending &file) { return file.path == target; }))
    return makeWriteError(path, "it is named for two outputs");

  SmallString<128> temporary = llvm::sys::path::parent_path(target);
  llvm::sys::path::append(
      temporary, ".qat-" + llvm::utohexstr(std::random_device()()) + ".tmp");
  unsigned mode = fs::all_read | fs::all_write | (executable ? fs::all_exe : 0);
  int descriptor = -1;
  if (std::error_code error = fs::openFileForWrite(
          temporary, descriptor, fs::CD_CreateNew, fs::OF_None, mode))
    return makeWriteError(path, error.message());
  llvm::sys::RemoveFileOnSignal(temporary);
  files.push_back({std::string(target), std::string(temporary),
                   std::make_unique<llvm::raw_fd_ostream>(
                       descriptor, /*shouldClose=*/true)});
  return *files.back().stream;
}

llvm::Error OutputFiles::add(StringRef path, StringRef bytes, bool executable) {
  llvm::Expected<llvm::raw_ostream &> stream = open(path, executable);
  if (!stream)
    return stream.takeError();
  *stream << bytes;
  return llvm::Error::success();
}

llvm::Error OutputFiles::commit() {
  for (Pending &file : files) {
    file.stream->flush();
    if (file.stream->has_error())
      return makeWriteError(file.path, file.stream->error().message());
  }
  for (Pending &file : files)
    if (!file.temporary.empty())
      if (std::error_code error = fs::rename(file.temporary, file.path))
        return makeWriteError(file.path, error.message());
  return llvm::Error::success();
}

llvm::Error qat::writeFile(StringRef path, StringRef bytes) {
  OutputFiles files;
  if (llvm::Error error = files.add(path, bytes))
    return error;
  return files.commit();
}
