#include "Stages.h"

#include "qat/Support/Files.h"

#include "lld/Common/Driver.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/InterfaceStub/ELFObjHandler.h"
#include "llvm/InterfaceStub/IFSStub.h"
#include "llvm/Object/Wasm.h"
#include "llvm/Support/Path.h"

#include <mutex>

#include <fcntl.h>
#include <unistd.h>

LLD_HAS_DRIVER(elf)
LLD_HAS_DRIVER(wasm)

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

/// Runs a flavour of lld on `object`. `addInputs` may write further files into
/// the folder that it is given, and add arguments.
static llvm::Expected<std::string> link(
    StringRef object, SmallVector<std::string> arguments, lld::DriverDef driver,
    function_ref<llvm::Error(StringRef, SmallVector<std::string> &)> addInputs =
        nullptr) {
  ScratchDirectory scratch;
  if (llvm::Error error = scratch.create())
    return error;
  // LLVM's writers replace each % of a path, so such a one needs another name.
  std::string folder = scratch.getPath("");
  int descriptor = open(folder.c_str(), O_RDONLY | O_CLOEXEC);
  llvm::scope_exit closeFolder([&] { close(descriptor); });
  if (StringRef(folder).contains('%'))
    folder = "/proc/self/fd/" + std::to_string(descriptor) + "/";
  std::string output = folder + "model";
  arguments.append({"--threads=1", "-o", output, folder + "model.o"});
  if (llvm::Error error = writeFile(arguments.back(), object))
    return error;
  if (addInputs)
    if (llvm::Error error = addInputs(folder, arguments))
      return error;

  auto argv = llvm::map_to_vector(
      arguments, [](const std::string &argument) { return argument.c_str(); });
  std::string log;
  llvm::raw_string_ostream stream(log);
  // lld keeps its state in globals.
  static std::mutex linker;
  std::scoped_lock lock(linker);
  if (lld::lldMain(argv, stream, stream, driver).retCode)
    return llvm::createStringError("linking failed: " + StringRef(log).trim());
  auto bytes = readFile(output);
  if (!bytes)
    return bytes.takeError();
  return (*bytes)->getBuffer().str();
}

llvm::Expected<std::string> qat::linkSharedLibrary(StringRef object,
                                                   const TargetInfo &target) {
  Linking linking = target.architecture->getLinking(target.triple);
  auto addLibraries = [&](StringRef folder,
                          SmallVector<std::string> &arguments) -> llvm::Error {
    for (StringRef flag : linking.libraryFlags)
      arguments.push_back(flag.str());
    for (StringRef soname : linking.libraries) {
      arguments.push_back((folder + soname).str());
      if (llvm::Error error = writeStub(arguments.back(), soname, target.triple,
                                        linking.elfMachine))
        return error;
    }
    return llvm::Error::success();
  };
  return link(object, {"ld.lld", "-shared"}, {lld::Gnu, &lld::elf::link},
              addLibraries);
}

/// Names the functions that `object` calls and does not define, if any.
static llvm::Error checkImportsNothing(StringRef object) {
  auto file = llvm::object::ObjectFile::createWasmObjectFile({object, "model"});
  if (!file)
    return file.takeError();
  SmallVector<StringRef> names;
  for (const llvm::wasm::WasmImport &import : (*file)->imports())
    if (import.Kind == llvm::wasm::WASM_EXTERNAL_FUNCTION)
      names.push_back(import.Field);
  if (names.empty())
    return llvm::Error::success();
  return llvm::createStringError(
      "the model needs " + llvm::join(names, ", ") +
      " from a C library, which a .wasm file does not hold; write an object "
      "(.o) for wasm32-wasi, and link it with one");
}

llvm::Expected<std::string>
qat::linkWebAssemblyModule(const MachineCode &object) {
  if (llvm::Error error = checkImportsNothing(object.bytes))
    return error;
  return link(object.bytes,
              {"wasm-ld", "--no-entry", "--export-dynamic",
               "--export=__heap_base", "--strip-all", "--stack-first", "-z",
               "stack-size=" + std::to_string(object.stackBytes)},
              {lld::Wasm, &lld::wasm::link});
}
