// The phases of compilation, and the attributes in which the IR records how far
// it has come and what has been decided. The dialect verifies them all.

#ifndef QAT_DIALECT_PHASES_H
#define QAT_DIALECT_PHASES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/DialectInterface.h"

namespace mlir::qat {

/// In order. `Imported` is a graph as its file has it, before the first phase.
enum class Phase { Imported, Graph, Function, Integer, Kernels, Loops, LLVM };

StringRef getName(Phase phase);
/// Any name but that of `Imported`.
std::optional<Phase> parsePhase(StringRef name);

/// On a module: the name of a phase that it has reached. Passes may take it
/// further; one that takes it back must call `forgetPhase`.
constexpr StringLiteral kPhaseAttr = "qat.phase";
/// On a module: the value, as a string, of each flag that it was made with.
constexpr StringLiteral kSettingsAttr = "qat.settings";
/// On a layer: why `qat-convert-to-integer` left it in float.
constexpr StringLiteral kStaysFloatAttr = "qat.stays_float";
/// On a function of one sample: its type for a batch of any size.
constexpr StringLiteral kBatchTypeAttr = "qat.batch_type";
/// On a lowered function: what `EntryPoint` holds.
constexpr StringLiteral kEntryPointAttr = "qat.entry_point";

/// The phase in the module's `kPhaseAttr`, or `Imported`.
Phase getRecordedPhase(ModuleOp module);
void forgetPhase(ModuleOp module);

/// Verifies what `kPhaseAttr` claims. That takes knowledge of TensorFlow's ops
/// and of kernels, so the pipelines attach it to the dialect.
class PhaseVerifier : public DialectInterface::Base<PhaseVerifier> {
public:
  explicit PhaseVerifier(Dialect *dialect) : Base(dialect) {}

  /// The ops of `module` are valid in themselves.
  virtual LogicalResult verify(ModuleOp module, Phase phase) const = 0;
};

} // namespace mlir::qat

#endif // QAT_DIALECT_PHASES_H
