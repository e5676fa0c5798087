// Chooses a layer's quantized weights and bias so that, on the quantized inputs
// it really gets, it comes closest to the float model's results.

#ifndef QAT_LIB_CALIBRATION_LAYERFIT_H
#define QAT_LIB_CALIBRATION_LAYERFIT_H

#include "qat/Quantization/Placement/Blocks.h"
#include "qat/Quantization/Statistics/Ranges.h"

namespace mlir::qat {

struct LayerUpdate {
  Tensor weights;
  MinMax range;
  /// To be added to the bias.
  std::vector<double> shift;
};

/// A layer as `groups` independent matrix products, each of `depth` inputs and
/// `width` outputs. A depthwise convolution has a group per input channel.
struct LayerGeometry {
  int64_t groups = 1;
  int64_t depth = 1;
  int64_t width = 1;
};

/// Least squares, followed by rounding with feedback of the errors. A very deep
/// layer is only rounded so.
class LeastSquaresFit {
public:
  explicit LeastSquaresFit(LayerGeometry geometry);
  ~LeastSquaresFit();

  /// One position: the inputs of each group in turn, and the float results.
  void add(ArrayRef<float> inputs, ArrayRef<float> targets);

  /// The multiplications that each position costs.
  int64_t countProducts() const;

  /// `weights` have a column per channel, or are stored in `blocks`.
  /// Nothing if the sums are not finite. The new weights are floats that `spec`
  /// rounds to the chosen levels.
  std::optional<LayerUpdate> solve(const Tensor &weights,
                                   std::optional<Blocks> blocks,
                                   const FakeQuantSpec &spec,
                                   RangeMethod method);

private:
  struct Group;
  void addPending();

  LayerGeometry geometry;
  int64_t count = 0;
  /// The first position, which is subtracted from all so that sums stay small.
  std::vector<float> inputOrigin, targetOrigin;
  /// Positions wait here, since many at once make a matrix product.
  std::vector<double> pendingInputs, pendingTargets;
  std::vector<double> targetSums;
  std::vector<Group> groups;
};

/// Matches only the mean of each channel and, if asked, its spread.
class MomentFit {
public:
  explicit MomentFit(int64_t channels) : moments(channels) {}

  /// One position: the results of the quantized and of the float layer.
  void add(ArrayRef<float> results, ArrayRef<float> targets);

  std::optional<LayerUpdate> solve(const Tensor &weights, const MinMax &range,
                                   bool matchSpread) const;

private:
  struct Sums {
    double result = 0, resultSquares = 0, target = 0, targetSquares = 0;
  };
  int64_t count = 0;
  std::vector<Sums> moments;
};

} // namespace mlir::qat

#endif // QAT_LIB_CALIBRATION_LAYERFIT_H
