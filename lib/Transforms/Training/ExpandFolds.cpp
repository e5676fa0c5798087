// qat.fold_norm as TensorFlow's nodes. The batch statistics come from ordinary
// ops: the gradient through those of a fused norm is silently zero.

#include "TrainingEmitter.h"

using namespace mlir;
using namespace mlir::qat;

namespace {

class FoldExpander {
public:
  FoldExpander(FoldNormOp fold, TrainingEmitter &emitter)
      : fold(fold), emitter(emitter), i32(emitter.builder.getI32Type()) {}

  void expand();

private:
  Value getInverseDeviation(const Twine &name, Value variance);
  Value alignWithWeights(Value channels);
  Value alignWithData(const Twine &name, Value channels);
  std::pair<Value, Value> getBatchMoments();

  FoldNormOp fold;
  TrainingEmitter &emitter;
  Type i32;
};

} // namespace

Value FoldExpander::getInverseDeviation(const Twine &name, Value variance) {
  Value epsilon =
      emitter.getFloat("epsilon", fold.getEpsilon().convertToFloat());
  return emitter.emit(name + "/Rsqrt", "Rsqrt",
                      emitter.emit(name + "/add", "Add", {variance, epsilon}));
}

Value FoldExpander::alignWithWeights(Value channels) {
  Value shape;
  if (fold.getDepthwise()) {
    Value all = emitter.emit("Shape", "Shape", fold.getWeights(), i32);
    Value two = emitter.getInts("two", 2);
    shape = emitter
                .createNode(
                    "channels", "Slice", {all, two, two}, i32,
                    {{"Index", TypeAttr::get(i32)}, {"T", TypeAttr::get(i32)}})
                .getResult(0);
  } else if (fold.getWeightAxis() == -2) {
    shape = emitter.getInts("column", {-1, 1});
  }
  return shape ? emitter.emit("scale", "Reshape", {channels, shape}) : channels;
}

Value FoldExpander::alignWithData(const Twine &name, Value channels) {
  if (!fold.getChannelsFirst())
    return channels;
  return emitter.emit(name + "/planes", "Reshape",
                      {channels, emitter.getInts("planes", {-1, 1, 1})});
}

std::pair<Value, Value> FoldExpander::getBatchMoments() {
  Value batch = fold.getBatch();
  Value axes;
  if (fold.getChannelsFirst()) {
    axes = emitter.getInts("axes", {0, 2, 3});
  } else {
    Value one = emitter.getInt("one", 1);
    Value last =
        emitter.emit("last_axis", "Sub",
                     {emitter.emit("Rank", "Rank", batch, i32), one}, i32, i32);
    axes =
        emitter
            .createNode("axes", "Range", {emitter.getInt("zero", 0), last, one},
                        i32, {{"Tidx", TypeAttr::get(i32)}})
            .getResult(0);
  }
  Value mean = emitter.emit("batch_mean", "Mean", {batch, axes});
  // The variance's gradient with respect to the mean is zero anyway.
  Value centre =
      alignWithData("centre", emitter.emit("centre", "StopGradient", mean));
  Value squares = emitter.emit("squares", "SquaredDifference", {batch, centre});
  return {mean, emitter.emit("batch_variance", "Mean", {squares, axes})};
}

void FoldExpander::expand() {
  emitter.moveTo(fold, getNodeName(fold));
  Value movingInverse = getInverseDeviation("moving", fold.getVariance());
  Value scale = emitter.emit("mul", "Mul", {fold.getGamma(), movingInverse});
  Value factor = alignWithWeights(scale);

  Value frozen;
  if (std::optional<uint64_t> delay = fold.getFreezeDelay())
    frozen = emitter.getHasRun(int64_t(*delay), fold.getResource());
  else if (fold.getBatch() || !fold.getFrozen().use_empty())
    frozen = emitter.getConstant(
        "frozen",
        Tensor::fromInts({}, int64_t(!fold.getBatch()), ScalarType::Bool));

  Value mean = fold.getMean();
  Value correction;
  if (fold.getBatch()) {
    auto choose = [&](StringRef name, Value moving, Value batch) {
      return emitter.markTrainingOnly(
          emitter.emit(name, "Select", {frozen, moving, batch}), 1);
    };
    auto [batchMean, batchVariance] = getBatchMoments();
    mean = choose("mean", mean, batchMean);
    Value inverse = getInverseDeviation(
        "chosen", choose("variance", fold.getVariance(), batchVariance));
    scale = emitter.emit("chosen/mul", "Mul", {fold.getGamma(), inverse});
    correction =
        alignWithData("correction", emitter.emit("correction", "RealDiv",
                                                 {inverse, movingInverse}));
  } else if (!fold.getCorrection().use_empty()) {
    correction = emitter.getFloat("float_one", 1);
  }
  if (fold.getLayerBias())
    mean = emitter.emit("shift", "Sub", {mean, fold.getLayerBias()});
  Value shift = emitter.emit("mul_1", "Mul", {mean, scale});
  Value bias = alignWithData(
      "bias", emitter.emit("bias", "Sub", {fold.getBeta(), shift}));

  emitter.moveTo(fold, getNameScope(getNodeName(fold)));
  Value folded = emitter.emit("mul_fold", "Mul", {factor, fold.getWeights()});
  std::array results = {folded, correction, bias, frozen};
  for (auto [result, value] : llvm::zip_equal(fold.getResults(), results))
    if (value)
      result.replaceAllUsesWith(value);
  emitter.index.erase(fold);
}

void qat::expandFold(FoldNormOp fold, TrainingEmitter &emitter) {
  FoldExpander(fold, emitter).expand();
}
