// The route from an imported model to a function that is ready to be run.

#ifndef QAT_PIPELINES_INFERENCE_H
#define QAT_PIPELINES_INFERENCE_H

#include "qat/TensorFlow/InputSpec.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::qat {

enum class Arithmetic {
  /// Integers wherever quantizers allow it; batch norms are folded.
  Integer,
  /// Op by op, as TensorFlow computes.
  Float
};

struct InferenceOptions {
  /// Placeholders that the outputs need follow these as further inputs.
  SmallVector<InputSpec> inputs;
  /// Empty for the graph's own.
  SmallVector<std::string> outputs;
  /// Tensor names and the scalars to bind them to.
  SmallVector<std::pair<std::string, std::string>> consts;
  Arithmetic arithmetic = Arithmetic::Integer;
  /// Matches the builds of TensorFlow whose quantizers fuse multiply-adds.
  bool fusedMultiplyAdd = false;
  /// Quantized inputs and outputs travel as integers.
  bool integerIO = false;
  /// Every loop of known length is unrolled, for a format that has no loops.
  bool unrollsLoops = false;
};

/// Turns the module's graph into an inference graph with typed quantizers of
/// constant ranges: `qat-raise-quantizers`, `qat-freeze`, `qat-fold-batch-norm`
/// and `qat-fold-min-max`. Variables have the values of `attachCheckpoint`.
LogicalResult freezeModel(ModuleOp module, const InferenceOptions &options);

/// Turns a frozen graph into a function, or finds the function that the module
/// already has: `qat-convert-to-func`. A failure changes nothing.
FailureOr<func::FuncOp> convertModel(ModuleOp module,
                                     const InferenceOptions &options);

/// The two steps above and, unless the arithmetic is float,
/// `qat-convert-to-integer`. The function is ready for `interpret`,
/// `NativeModel` and `compileFunction`.
FailureOr<func::FuncOp> prepareFunction(ModuleOp module,
                                        const InferenceOptions &options);

} // namespace mlir::qat

#endif // QAT_PIPELINES_INFERENCE_H
