// Hands a model to LiteRT as a .tflite file.

#ifndef QAT_TFLITE_EXPORT_H
#define QAT_TFLITE_EXPORT_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <string>

namespace mlir::qat {

struct TfLiteOptions {
  /// Inputs and outputs are `int8` where they would be `float32`.
  bool integerIO = false;
  /// The names of the function's arguments and results in the file.
  SmallVector<std::string> inputNames, outputNames;
};

/// Writes a function in the phase `integer`, which it edits, as a LiteRT model.
/// What LiteRT cannot express is reported, and then nothing is written.
LogicalResult exportTfLite(func::FuncOp function, const TfLiteOptions &options,
                           raw_ostream &os);

} // namespace mlir::qat

#endif // QAT_TFLITE_EXPORT_H
