#include "Stages.h"

#include "qat/Support/Files.h"

#include "lld/Common/Driver.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/InterfaceStub/ELFObjHandler.h"
#include "llvm/InterfaceStub/IFSStub.h"
#include "llvm/Support/Path.h"

#include <mutex>

#include <fcntl.h>
#include <unistd.h>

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
  std::ignore = llvm::sys::fs::make_absolute(path);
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
                             const llvm::Triple &triple, uint16_t machine) {
  llvm::ifs::IFSStub stub;
  stub.SoName = soname.str();
  stub.Target.Arch = machine;
  stub.Target.BitWidth = triple.isArch64Bit()
                             ? llvm::ifs::IFSBitWidthType::IFS64
                             : llvm::ifs::IFSBitWidthType::IFS32;
  stub.Target.Endianness = triple.isLittleEndian()
                               ? llvm::ifs::IFSEndiannessType::Little
                               : llvm::ifs::IFSEndiannessType::Big;
  return llvm::ifs::writeBinaryStub(path, stub);
}

llvm::Expected<std::string> qat::linkSharedLibrary(StringRef object,
                                                   const TargetInfo &target) {
  ScratchDirectory scratch;
  if (llvm::Error error = scratch.create())
    return error;
  // LLVM's writers replace each % of a path, so such a one needs another name.
  std::string folder = scratch.getPath("");
  int descriptor = open(folder.c_str(), O_RDONLY | O_CLOEXEC);
  llvm::scope_exit closeFolder([&] { close(descriptor); });
  if (StringRef(folder).contains('%'))
    folder = "/proc/self/fd/" + std::to_string(descriptor) + "/";
  std::string library = folder + "model.so";
  SmallVector<std::string> arguments = {
      "ld.lld", "-shared", "--threads=1", "-o", library, folder + "model.o"};
  if (llvm::Error error = writeFile(arguments.back(), object))
    return error;
  Linking linking = target.architecture->getLinking(target.triple);
  for (StringRef flag : linking.libraryFlags)
    arguments.push_back(flag.str());
  for (StringRef soname : linking.libraries) {
    arguments.push_back(folder + soname.str());
    if (llvm::Error error = writeStub(arguments.back(), soname, target.triple,
                                      linking.elfMachine))
      return error;
  }

  auto argv = llvm::map_to_vector(
      arguments, [](const std::string &argument) { return argument.c_str(); });
  std::string log;
  llvm::raw_string_ostream stream(log);
  // lld keeps its state in globals.
  static std::mutex linker;
  std::scoped_lock lock(linker);
  if (lld::lldMain(argv, stream, stream, {{lld::Gnu, &lld::elf::link}}).retCode)
    return llvm::createStringError("linking failed: " + StringRef(log).trim());
  auto bytes = readFile(library);
  if (!bytes)
    return bytes.takeError();
  return (*bytes)->getBuffer().str();
}
