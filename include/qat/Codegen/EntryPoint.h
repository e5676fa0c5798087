// What a lowered function looks like from outside.

#ifndef QAT_CODEGEN_ENTRYPOINT_H
#define QAT_CODEGEN_ENTRYPOINT_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <string>

namespace mlir::qat {

/// The function that lowered code waits in; the runtime defines it.
constexpr StringLiteral kBarrierName = "qat.barrier";

/// The name that `qat-emit-c-api` gives to the entry function.
constexpr StringLiteral kEntryName = "qat.model";

/// Starts the names of pure functions that kernels call, though rarely.
constexpr StringLiteral kRarePrefix = "qat.rare.";

/// The function of the runtime that tells whether the CPU can run the model.
constexpr StringLiteral kCpuTestName = "qat.cpu_fits";

/// With a kernel's number, this names its counters in a profile: three `i64`
/// of nanoseconds, products and bytes.
constexpr StringLiteral kCountersPrefix = "qat.counters";
/// A profile starts with the quickest products of integers, and of floats.
constexpr int64_t kLimitKernels = 2;

/// Statuses below this one are the runtime's own.
constexpr int kFirstCheckStatus = 16;

/// The type of a function on tensors, or that of the loop over samples which is
/// to be put around it.
FunctionType getCallerType(func::FuncOp function);

struct Port {
  std::string name;
  RankedTensorType type;
  /// Whether a size depends on data, so that only a bound precedes the call.
  bool isBounded = false;
};

struct KernelLabel {
  std::string node;
  std::string op;
  bool multipliesFloats = false;
};

/// Lowering leaves this on the entry function, for the passes that wrap it.
struct EntryPoint {
  /// The ports of a function on tensors.
  static EntryPoint fromTensorFunction(func::FuncOp function);

  /// The only lowered entry function of `module`; anything else is reported.
  static FailureOr<func::FuncOp> findEntry(ModuleOp module);
  /// What that function records, which may be in the LLVM dialect too.
  static FailureOr<EntryPoint> find(ModuleOp module);
  static EntryPoint readFrom(Operation *entry);
  void writeTo(func::FuncOp entry) const;

  /// The JSON that the generated `describe` function returns.
  std::string describe() const;

  /// Where each tensor starts in the memory of the state and, last, its size.
  SmallVector<int64_t> getStateOffsets() const;

  bool hasBoundedOutputs() const {
    return llvm::any_of(outputs, std::mem_fn(&Port::isBounded));
  }

  SmallVector<Port> inputs;
  SmallVector<Port> outputs;
  /// The tensors that last from call to call. The entry function takes their
  /// memory after the inputs, and again after the outputs.
  SmallVector<Port> state;
  SmallVector<Attribute> initialState;
  /// The message of each status from `kFirstCheckStatus` on.
  SmallVector<std::string> messages;
  /// The kernels that have counters.
  SmallVector<KernelLabel> profiled;
  std::string triple;
  std::string cpu;
  std::string features;
  /// The bytes that a thread needs to work on samples of its own.
  int64_t ownArenaBytes = 0;
  /// The static part of the arena, and the least that any plan could need.
  int64_t arenaBytes = 0;
  int64_t liveBytes = 0;
  /// The workspace, unless it depends on dynamic sizes. `qat-emit-c-api` adds
  /// the kernels' scratch memory to it.
  std::optional<int64_t> workspaceBytes;
};

} // namespace mlir::qat

#endif // QAT_CODEGEN_ENTRYPOINT_H
