#include "LayerInputs.h"

#include "Positions.h"
#include "qat/Calibration/Probe.h"
#include "qat/Quantization/Placement/Roles.h"

using namespace mlir;
using namespace mlir::qat;

constexpr int64_t kMostBatches = 16, kMostRows = 256;

LayerInputs::LayerInputs(const CalibrationModel &model, const Samples &samples,
                         const ProgressFn &progress)
    : model(model),
      samples(samples.pick(kMostBatches * samples.getBatchSize())),
      progress(progress) {}

void InputProfile::merge(const InputProfile &other) {
  constexpr size_t kMostValues = 1 << 22;
  greatest.resize(other.greatest.size());
  for (auto [own, more] : llvm::zip_equal(greatest, other.greatest))
    own = std::max(own, more);
  if (rows.size() < kMostValues)
    llvm::append_range(rows, other.rows);
  positions = std::max(positions, other.positions);
  lowest.resize(other.lowest.size());
  for (auto [own, more] : llvm::zip_equal(lowest, other.lowest))
    own = std::min(own, more);
}

float InputProfile::getLowest() const {
  return lowest.empty() ? 0 : *llvm::min_element(lowest);
}

std::optional<float> InputProfile::findLowerBound() const {
  constexpr float kNear = 0.99F;
  constexpr int64_t kFewestChannels = 8;
  float bound = getLowest();
  int64_t near = llvm::count_if(
      lowest, [&](float value) { return value < kNear * bound; });
  if (near < std::max(std::ssize(lowest) / 4, kFewestChannels))
    return std::nullopt;
  return bound / kNear;
}

static void add(InputProfile &profile, Positions positions, int64_t rows,
                std::minstd_rand &random) {
  profile.greatest.resize(positions.getWidth());
  profile.lowest.resize(positions.getWidth());
  profile.positions += positions.size();
  for (int64_t at = 0; at < positions.size(); ++at) {
    float *greatest = profile.greatest.data(), *lowest = profile.lowest.data();
    for (float value : positions[at]) {
      *greatest = std::max(*greatest, std::fabs(value));
      *lowest = std::min(*lowest, value);
      ++greatest, ++lowest;
    }
  }
  int64_t run = std::max<int64_t>(positions.size() / rows, 1);
  for (int64_t position : positions.pick(run, random))
    llvm::append_range(profile.rows, positions[position]);
}

LogicalResult LayerInputs::collect(ArrayRef<Operation *> layers) {
  auto missing = llvm::filter_to_vector(
      layers, [&](Operation *layer) { return !profiles.contains(layer); });
  if (missing.empty())
    return success();
  auto roles = llvm::map_to_vector<0>(missing, getPlacementRole);
  SmallVector<Value> operands;
  for (auto [layer, role] : llvm::zip_equal(missing, roles))
    operands.push_back(layer->getOperand(role.data[0]));
  Probe probe(model, *samples.findInputs(model), operands);
  std::minstd_rand random;
  int64_t batches = samples.getNumBatches();
  for (int64_t index : llvm::seq(batches)) {
    progress("smoothing", index, batches);
    FailureOr<SmallVector<Tensor>> values = probe.run(samples.getBatch(index));
    if (failed(values))
      return failure();
    for (auto [layer, role, value] : llvm::zip_equal(missing, roles, *values))
      add(profiles[layer], Positions(value, role), kMostRows / batches, random);
  }
  return success();
}
