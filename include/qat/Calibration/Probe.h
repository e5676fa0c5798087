// Looks inside a frozen graph by compiling a part of it.

#ifndef QAT_CALIBRATION_PROBE_H
#define QAT_CALIBRATION_PROBE_H

#include "qat/Dialect/QuantizerOps.h"
#include "qat/Target/NativeModel.h"

#include <map>

namespace mlir::qat {

/// How a probe departs from its graph.
struct ProbeEdits {
  explicit ProbeEdits(ArrayRef<FakeQuantOp> bypassed = {})
      : bypassed(bypassed.begin(), bypassed.end()) {}

  /// Quantizers that pass their input through.
  DenseSet<Operation *> bypassed;
  /// Quantizers that act only when told to: each adds a boolean scalar to the
  /// probe's inputs.
  SmallVector<FakeQuantOp> switched;
  /// Tensors that have these values instead.
  DenseMap<Value, Tensor> constants;
};

/// Computes `outputs` from `inputs` in float arithmetic. It holds a copy of the
/// nodes between them, so the graph may change afterwards.
class Probe {
public:
  Probe(ArrayRef<Value> inputs, ArrayRef<Value> outputs,
        const ProbeEdits &edits = ProbeEdits());

  /// Compiles once for each set of shapes.
  FailureOr<SmallVector<Tensor>> run(ArrayRef<Tensor> inputs);

private:
  FailureOr<NativeModel> compile(ArrayRef<Tensor> inputs);

  OwningOpRef<ModuleOp> module;
  SmallVector<std::string> inputNames, outputNames;
  std::map<std::vector<int64_t>, NativeModel> compiled;
};

} // namespace mlir::qat

#endif // QAT_CALIBRATION_PROBE_H
