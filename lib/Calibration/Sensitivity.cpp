#include "qat/Calibration/Sensitivity.h"

#include "qat/Analysis/GraphOrder.h"
#include "qat/Calibration/Probe.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;

void Noise::add(const Tensor &exact, const Tensor &copy) {
  assert(exact.size() == copy.size() && "not a copy");
  const float *a = exact.getValues<float>().data();
  const float *b = copy.getValues<float>().data();
  for (int64_t i = 0, size = exact.size(); i < size; ++i) {
    double value = a[i], difference = value - b[i];
    if (!std::isfinite(difference))
      continue;
    signal += value * value;
    error += difference * difference;
  }
}

double Noise::getDecibels() const {
  return error == 0 ? INFINITY : 10 * std::log10(signal / error);
}

FailureOr<SmallVector<Value>> qat::getScoredTensors(GraphOp graph) {
  FailureOr<SmallVector<Value>> outputs = getGraphOutputs(graph);
  if (failed(outputs))
    return failure();
  SetVector<Value> seen(outputs->begin(), outputs->end());
  SmallVector<Value> scored;
  for (size_t next = 0; next < seen.size(); ++next) {
    Value tensor = seen[next];
    if (getElementTypeOrSelf(tensor).isF32())
      scored.push_back(tensor);
    else
      seen.insert_range(tensor.getDefiningOp()->getOperands());
  }
  return scored;
}

FailureOr<SmallVector<Noise>>
qat::measureSensitivity(GraphOp graph, ArrayRef<FakeQuantOp> quantizers,
                        ArrayRef<FakeQuantOp> ignored, const Samples &samples,
                        const ProgressFn &progress) {
  FailureOr<SmallVector<Value>> outputs = getScoredTensors(graph);
  if (failed(outputs))
    return failure();
  SmallVector<Noise> noises(quantizers.size());
  if (outputs->empty())
    return noises;
  ProbeEdits edits(ignored);
  edits.switched = llvm::to_vector(quantizers);
  Probe probe(samples.getInputs(), *outputs, edits);
  Tensor off = Tensor::fromInts({}, 0, ScalarType::Bool);
  Tensor on = Tensor::fromInts({}, 1, ScalarType::Bool);

  // Batches are sized by their bytes, so this is about equal work for any
  // model.
  SmallVector<int64_t> batches =
      samples.pickBatches(8 * samples.getBatchSize());
  int64_t done = 0;
  for (int64_t batch : batches) {
    SmallVector<Tensor> inputs = samples.getBatch(batch);
    inputs.append(quantizers.size(), off);
    FailureOr<SmallVector<Tensor>> exact = probe.run(inputs);
    if (failed(exact))
      return failure();
    for (auto [flag, noise] : llvm::zip_equal(
             MutableArrayRef(inputs).take_back(noises.size()), noises)) {
      progress("weighing", done++, std::ssize(batches) * std::ssize(noises));
      flag = on;
      FailureOr<SmallVector<Tensor>> results = probe.run(inputs);
      if (failed(results))
        return failure();
      for (auto [a, b] : llvm::zip_equal(*exact, *results))
        noise.add(a, b);
      flag = off;
    }
  }
  return noises;
}
