// Looks inside a model by compiling a part of it.

#ifndef QAT_CALIBRATION_PROBE_H
#define QAT_CALIBRATION_PROBE_H

#include "qat/Quantization/CalibrationModel.h"
#include "qat/Target/NativeModel.h"

#include <map>

namespace mlir::qat {

/// Computes `outputs` from `inputs` in float arithmetic. It holds a copy of the
/// ops between them, so the model may change afterwards.
class Probe {
public:
  Probe(const CalibrationModel &model, ArrayRef<Value> inputs,
        ArrayRef<Value> outputs, const SliceEdits &edits = {})
      : slice(outputs.empty() ? Slice() : model.slice(inputs, outputs, edits)) {
  }

  /// Compiles once for each set of shapes. Each `stream` has a state of its
  /// own, which lasts from run to run.
  FailureOr<SmallVector<Tensor>> run(ArrayRef<Tensor> inputs,
                                     size_t stream = 0);

private:
  struct Compiled {
    std::optional<NativeModel> model;
    /// Further arguments of `model`.
    SmallVector<Tensor> weights;
    int64_t runs = 0;
  };

  LogicalResult compile(Compiled &entry, ArrayRef<Tensor> inputs);

  FailureOr<SmallVector<Tensor>> call(Compiled &entry, ArrayRef<Tensor> inputs,
                                      SmallVector<Tensor> &state);

  Slice slice;
  SmallVector<int32_t> recorded;
  int64_t room = 1;
  SmallVector<Tensor> initialState;
  std::map<size_t, SmallVector<Tensor>> states;
  std::map<std::vector<int64_t>, Compiled> compiled;
};

} // namespace mlir::qat

#endif // QAT_CALIBRATION_PROBE_H
