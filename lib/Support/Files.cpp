// Reading files, and remembering which were read.

#include "qat/Support/Files.h"

#include <unistd.h>

using namespace mlir;
using namespace mlir::qat;
namespace fs = llvm::sys::fs;

static thread_local InputGuard *currentGuard = nullptr;

InputGuard::InputGuard() : outer(std::exchange(currentGuard, this)) {}

InputGuard::~InputGuard() { currentGuard = outer; }

/// The regular file at `path`. Writing to a pipe or a terminal destroys
/// nothing.
static std::optional<fs::UniqueID> identify(StringRef path) {
  fs::file_status status;
  if (path == "-" ? fs::status(STDIN_FILENO, status) : fs::status(path, status))
    return std::nullopt;
  if (!fs::is_regular_file(status))
    return std::nullopt;
  return status.getUniqueID();
}

void InputGuard::note(StringRef path, FileKind kind) {
  if (!currentGuard)
    return;
  if (std::optional<fs::UniqueID> file = identify(path))
    currentGuard->inputs[*file] = {path.str(), kind};
}

std::optional<StringRef> InputGuard::findVictim(fs::UniqueID file,
                                                FileKind kind) {
  for (InputGuard *guard = currentGuard; guard; guard = guard->outer) {
    auto input = guard->inputs.find(file);
    if (input == guard->inputs.end() ||
        (kind != FileKind::Other && kind == input->second.kind))
      continue;
    // A new file may have the number of an input that is gone.
    if (identify(input->second.path) == file)
      return input->second.path;
  }
  return std::nullopt;
}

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
  InputGuard::note(path, FileKind::Other);
  return std::move(*buffer);
}
