#include "qat/Calibration/Sensitivity.h"

#include "qat/Calibration/ScoredTensors.h"

using namespace mlir;
using namespace mlir::qat;

void Noise::add(const Tensor &exact, const Tensor &copy) {
  // A loop may have ended sooner in one of them.
  const float *a = exact.getValues<float>().data();
  const float *b = copy.getValues<float>().data();
  for (int64_t i = 0, size = std::min(exact.size(), copy.size()); i < size;
       ++i) {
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

FailureOr<SwitchedProbe> SwitchedProbe::create(const CalibrationModel &model,
                                               const Samples &samples,
                                               const SliceEdits &edits,
                                               ArrayRef<Value> given) {
  FailureOr<SmallVector<Value>> inputs = samples.findInputs(model);
  if (failed(inputs))
    return failure();
  llvm::append_range(*inputs, given);
  return SwitchedProbe(Probe(model, *inputs,
                             getScoredTensors(model, samples.getBatch(0)),
                             edits),
                       edits.switched.size());
}

FailureOr<SmallVector<Tensor>> SwitchedProbe::run(ArrayRef<Tensor> batch,
                                                  ArrayRef<size_t> acting) {
  SmallVector<Tensor> inputs(batch);
  inputs.append(numSwitches, Tensor::fromInts({}, 0, ScalarType::Bool));
  for (size_t position : acting)
    inputs[batch.size() + position] = Tensor::fromInts({}, 1, ScalarType::Bool);
  return probe.run(inputs, acting.empty() ? 0 : acting.front() + 1);
}

FailureOr<SmallVector<Noise>>
qat::measureSensitivity(const CalibrationModel &model,
                        ArrayRef<FakeQuantOp> quantizers,
                        ArrayRef<FakeQuantOp> ignored, const Samples &samples,
                        const ProgressFn &progress) {
  SliceEdits edits(ignored);
  edits.switched = llvm::to_vector(quantizers);
  FailureOr<SwitchedProbe> probe = SwitchedProbe::create(model, samples, edits);
  if (failed(probe))
    return failure();

  // Batches are sized by their bytes, so this is about equal work for any
  // model.
  Samples picked = samples.pick(8 * samples.getBatchSize());
  SmallVector<Noise> noises(quantizers.size());
  int64_t done = 0;
  for (int64_t index : llvm::seq(picked.getNumBatches())) {
    SmallVector<Tensor> batch = picked.getBatch(index);
    FailureOr<SmallVector<Tensor>> exact = probe->run(batch, {});
    if (failed(exact))
      return failure();
    for (auto [position, noise] : llvm::enumerate(noises)) {
      progress("weighing", done++, picked.getNumBatches() * std::ssize(noises));
      FailureOr<SmallVector<Tensor>> results = probe->run(batch, position);
      if (failed(results))
        return failure();
      for (auto [a, b] : llvm::zip_equal(*exact, *results))
        noise.add(a, b);
    }
  }
  return noises;
}
