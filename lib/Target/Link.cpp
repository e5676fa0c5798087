#include "Stages.h"

#include "qat/Support/Files.h"

#include "lld/Common/Driver.h"
#include "llvm/BinaryFormat/ELF.h"
#include "llvm/InterfaceStub/ELFObjHandler.h"
#include "llvm/InterfaceStub/IFSStub.h"
#include "llvm/Support/Path.h"

#include <mutex>

LLD_HAS_DRIVER(elf)

using namespace mlir;
using namespace mlir::qat;

ScratchDirectory::~ScratchDirectory() {
  if (!path.empty())
    (void)llvm::sys::fs::remove_directories(path);
}

llvm::Error ScratchDirectory::create() {
  // LLVM's own function would replace each % in the name of the parent too.
  llvm::sys::path::system_temp_directory(/*erasedOnReboot=*/true, path);
  llvm::sys::path::append(path, "qat-XXXXXX");
  if (!mkdtemp(const_cast<char *>(path.c_str()))) {
    std::error_code error = llvm::errnoAsErrorCode();
    return makeFileError(std::exchange(path, {}),
                         "cannot create a temporary directory: " +
                             error.message());
  }
  return llvm::Error::success();
}

std::string ScratchDirectory::getPath(StringRef file) const {
  return (path + "/" + file).str();
}

/// Writes an empty library called `soname`. Linking against it records the
/// dependency, and the loader finds the symbols in the real one.
static llvm::Error writeStub(StringRef path, StringRef soname,
                             const TargetInfo &target) {
  llvm::ifs::IFSStub stub;
  stub.SoName = soname.str();
  stub.Target.Arch =
      target.isX86() ? llvm::ELF::EM_X86_64 : llvm::ELF::EM_AARCH64;
  stub.Target.BitWidth = llvm::ifs::IFSBitWidthType::IFS64;
  stub.Target.Endianness = llvm::ifs::IFSEndiannessType::Little;
  return llvm::ifs::writeBinaryStub(path, stub);
}

llvm::Expected<std::string> qat::linkSharedLibrary(StringRef object,
                                                   const TargetInfo &target) {
  ScratchDirectory scratch;
  if (llvm::Error error = scratch.create())
    return error;
  std::string library = scratch.getPath("model.so");
  SmallVector<std::string> arguments = {
      "ld.lld", "-shared", "--threads=1",
      "-o",     library,   scratch.getPath("model.o")};
  if (llvm::Error error = writeFile(arguments.back(), object))
    return error;
  for (StringRef soname : {"libm.so.6", "libpthread.so.0", "libc.so.6"}) {
    arguments.push_back(scratch.getPath(soname));
    if (llvm::Error error = writeStub(arguments.back(), soname, target))
      return error;
  }

  auto argv = llvm::map_to_vector(
      arguments, [](const std::string &argument) { return argument.c_str(); });
  std::string log;
  llvm::raw_string_ostream stream(log);
  // lld keeps its state in globals.
  static std::mutex linking;
  std::scoped_lock lock(linking);
  if (lld::lldMain(argv, stream, stream, {{lld::Gnu, &lld::elf::link}}).retCode)
    return llvm::createStringError("linking failed: " + StringRef(log).trim());
  auto bytes = readFile(library);
  if (!bytes)
    return bytes.takeError();
  return (*bytes)->getBuffer().str();
}
