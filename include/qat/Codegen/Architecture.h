// The interface of a family of targets. `lib/Codegen/Targets` implements it.

#ifndef QAT_CODEGEN_ARCHITECTURE_H
#define QAT_CODEGEN_ARCHITECTURE_H

#include "qat/Codegen/TargetInfo.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/Support/CodeGen.h"

namespace llvm {
class Function;
} // namespace llvm

namespace mlir::qat {

/// How an object of a target joins the system's libraries.
struct Linking {
  /// What an object can become without a toolchain.
  enum class Product { None, SharedLibrary, WebAssemblyModule };

  Product product;
  /// What a C compiler needs in order to link the object into a program.
  StringRef programFlags;
  /// The stack that a call into the system's libraries may take: of `sin`,
  /// `pow` and their like, and of any other function.
  int64_t mathStackBytes;
  int64_t plainStackBytes;
  /// For a shared library: its `e_machine`, the libraries that it depends on,
  /// and further flags for lld.
  uint16_t elfMachine;
  SmallVector<StringRef> libraries;
  SmallVector<StringRef> libraryFlags;
};

/// What LLVM's back end assumes of all functions. Those of the model may use
/// the features of their `TargetInfo` as well.
struct Machine {
  std::string cpu;
  std::string features;
  llvm::Reloc::Model relocation = llvm::Reloc::Static;
  StringRef abi;
  /// Whether the runtime makes the CPU take denormals for zero, of any type.
  bool flushesDenormals = false;
};

class Architecture {
public:
  /// Whether a CPU has each extension, by LLVM's name for it.
  using Features = llvm::StringMap<bool>;

  virtual ~Architecture() = default;

  // Triples and CPUs.

  virtual bool accepts(const llvm::Triple &triple) const = 0;
  /// The usual spelling of each triple that it accepts.
  virtual SmallVector<std::string> getTriples() const = 0;
  /// The CPU that every program for the architecture may assume.
  virtual StringRef getBaselineCpu() const = 0;
  /// Fails for an unknown CPU.
  virtual FailureOr<Features> lookupFeatures(StringRef cpu) const = 0;
  /// Sets the features, the registers and the instructions of `target`.
  virtual void describe(TargetInfo &target, const Features &present) const = 0;

  // The runtime.

  /// MLIR text with the functions that `Runtime/Api.mlir` leaves to the target:
  /// threads, the floating-point mode, and reading the CPU's features.
  virtual std::string getRuntimeSource() const = 0;

  // Machine code.

  /// Registers LLVM's back end. It is called once.
  virtual void initializeBackEnd() const = 0;
  virtual Machine getMachine(const TargetInfo &target) const = 0;
  /// Prepares a function for the back end. It is the model's or the runtime's.
  virtual void prepare(llvm::Function &function, bool ofModel) const {}
  virtual Linking getLinking(const llvm::Triple &triple) const = 0;
};

} // namespace mlir::qat

#endif // QAT_CODEGEN_ARCHITECTURE_H
