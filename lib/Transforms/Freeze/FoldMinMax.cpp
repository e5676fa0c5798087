#include "../Leftovers.h"
#include "qat/Dialect/Constants.h"
#include "qat/Formats/Checkpoint.h"
#include "qat/Interpreter/Interpreter.h"
#include "qat/Numerics/Quantizers.h"
#include "qat/Quantization/Placement/Plan.h"
#include "qat/TensorFlow/GraphAnalysis.h"
#include "qat/TensorFlow/TrainingNodes.h"
#include "qat/Transforms/Folding.h"
#include "qat/Transforms/Passes.h"

namespace mlir::qat {
#define GEN_PASS_DEF_FOLDMINMAXPASS
#include "qat/Transforms/Passes.h.inc"
} // namespace mlir::qat

using namespace mlir;
using namespace mlir::qat;

namespace {

/// A failure has been reported; no value means that the range is not known.
using MaybeRange = FailureOr<std::optional<MinMax>>;

class RangeFinder {
public:
  RangeFinder(Block &body, const RangeSources &sources, Checkpoint *checkpoint)
      : sources(sources), checkpoint(checkpoint) {
    if (auto graph = dyn_cast<GraphOp>(body.getParentOp()))
      analysis.emplace(graph);
  }

  MaybeRange find(FakeQuantOp quantizer);

private:
  Tensor getConstant(Value tensor, int depth = 0);
  Tensor getBound(OpOperand &bound);
  MaybeRange findInStatistics(FakeQuantOp quantizer, bool symmetric);
  MaybeRange findInCheckpoint(ObserveOp observer);
  MaybeRange measure(FakeQuantOp quantizer, ObserveOp observer,
                     const Tensor &weights);
  MaybeRange findObserved(FakeQuantOp quantizer, ObserveOp observer);

  const RangeSources &sources;
  Checkpoint *checkpoint;
  std::optional<GraphAnalysis> analysis;
};

} // namespace

/// Null if the value is not known.
Tensor RangeFinder::getConstant(Value tensor, int depth) {
  if (analysis)
    return analysis->getConstant(tensor);
  Attribute attr;
  if (matchPattern(tensor, m_Constant(&attr)))
    return Tensor::fromAttr(attr).value_or(Tensor());
  // The extremes of a view of a constant; the canonicalizer folds the rest.
  Operation *op = tensor.getDefiningOp();
  if (!op || depth == 3 || op->getNumOperands() != 1 ||
      !(isa<MinMaxOp>(op) || op->hasTrait<Movement>()))
    return {};
  Tensor operand = getConstant(op->getOperand(0), depth + 1);
  if (!operand)
    return {};
  FailureOr<SmallVector<Tensor>> results = evaluate(op, operand);
  return failed(results) ? Tensor()
                         : (*results)[cast<OpResult>(tensor).getResultNumber()];
}

Tensor RangeFinder::getBound(OpOperand &bound) {
  std::optional<StoredBound> stored =
      analysis ? findStoredBound(bound) : std::nullopt;
  if (!stored)
    return getConstant(bound.get());
  ElementsAttr value = getVariableValue(stored->variable);
  return value ? Tensor::fromAttr(value).value_or(Tensor()) : Tensor();
}

const TensorStatistics *qat::findStatistics(const Statistics &statistics,
                                            FakeQuantOp quantizer) {
  const TensorStatistics *shared =
      statistics.lookup(getObservedName(findRangeOwner(quantizer)));
  return shared ? shared : statistics.lookup(getObservedName(quantizer));
}

MaybeRange RangeFinder::findInStatistics(FakeQuantOp quantizer,
                                         bool symmetric) {
  if (!sources.statistics || quantizer.getAxis())
    return {std::nullopt};
  const TensorStatistics *entry =
      findStatistics(*sources.statistics, quantizer);
  if (!entry)
    return {std::nullopt};
  if (!entry->showsScale())
    return emitError(quantizer.getLoc(), "the statistics of '")
           << getObservedName(quantizer)
           << "' hold only zeros, so its range is not known";
  FakeQuantSpec spec = quantizer.getSpec();
  Interval range =
      widenRange(chooseRange(*entry, spec, sources.choice), spec, symmetric);
  return {MinMax{Tensor::fromFloats({}, range.min),
                 Tensor::fromFloats({}, range.max)}};
}

MaybeRange RangeFinder::findInCheckpoint(ObserveOp observer) {
  StringRef scope = observer.getNodeName().value_or("");
  scope = scope.take_front(scope.rfind('/') + 1);
  std::array<std::string, 2> keys = {
      observer.getMinVariable().value_or(scope.str() + "min").str(),
      observer.getMaxVariable().value_or(scope.str() + "max").str()};
  if (!checkpoint || !checkpoint->contains(keys[0]))
    return {std::nullopt};
  std::array<Tensor, 2> bounds;
  for (auto [key, bound] : llvm::zip_equal(keys, bounds))
    if (llvm::Error error = checkpoint->read(key).moveInto(bound))
      return emitError(observer.getLoc(), toString(std::move(error)));
  return {MinMax{bounds[0], bounds[1]}};
}

/// The range that `observer` would settle on.
MaybeRange RangeFinder::measure(FakeQuantOp quantizer, ObserveOp observer,
                                const Tensor &weights) {
  FakeQuantSpec spec = quantizer.getSpec();
  std::optional<int64_t> axis = resolveAxis(spec.getAxis(), weights.getRank());
  if (weights.getType() != ScalarType::F32 ||
      (axis && (*axis < 0 || *axis >= weights.getRank())))
    return {std::nullopt};
  if (!llvm::all_of(weights.getValues<float>(),
                    [](float value) { return std::isfinite(value); }))
    return emitError(quantizer.getLoc(), "the weights hold NaN or infinity");
  if (observer.getSymmetric() && observer.getRule() == UpdateRule::Calibrate)
    return {chooseWeightRanges(weights, spec, sources.choice.method)};

  MinMax range = measureRange(weights, axis);
  if (observer.getRule() == UpdateRule::Average)
    return {range};
  for (auto [min, max] : llvm::zip_equal(range.min.getMutableValues<float>(),
                                         range.max.getMutableValues<float>())) {
    Interval wide = widenRange({min, max}, spec, observer.getSymmetric());
    min = wide.min, max = wide.max;
  }
  return {range};
}

MaybeRange RangeFinder::findObserved(FakeQuantOp quantizer,
                                     ObserveOp observer) {
  MaybeRange stored = findInCheckpoint(observer);
  if (failed(stored) || *stored)
    return stored;
  if (Tensor weights = getConstant(observer.getInput()))
    return measure(quantizer, observer, weights);
  return {std::nullopt};
}

MaybeRange RangeFinder::find(FakeQuantOp quantizer) {
  if (quantizer.isMeasured()) {
    Tensor data = getConstant(quantizer.getInput());
    // Only a given range clamps, which an unsigned quantizer could tell.
    if (!data || !quantizer.getSignedInput() || quantizer.getAxis())
      return {std::nullopt};
    return {measureRange(data, std::nullopt)};
  }
  auto observer = quantizer.getMin().getDefiningOp<ObserveOp>();
  if (observer || (analysis && findStoredBound(quantizer->getOpOperand(1))))
    if (MaybeRange range =
            findInStatistics(quantizer, observer && observer.getSymmetric());
        failed(range) || *range)
      return range;
  if (observer)
    return findObserved(quantizer, observer);
  MinMax range{getBound(quantizer->getOpOperand(1)),
               getBound(quantizer->getOpOperand(2))};
  if (!range.min || !range.max)
    return {std::nullopt};
  return {range};
}

static LogicalResult verifyRange(FakeQuantOp quantizer, const MinMax &range) {
  for (const Tensor &bound : {range.min, range.max}) {
    RankedTensorType type = bound.getTensorType(quantizer.getContext());
    if (bound.getRank() != (quantizer.getAxis() ? 1 : 0) ||
        bound.getShape() != range.min.getShape() ||
        type.getElementType() != quantizer.getType().getElementType())
      return emitError(quantizer.getLoc(), "cannot take a range of type ")
             << type;
  }
  return success();
}

LogicalResult qat::foldMinMax(Block &body, const RangeSources &sources) {
  Location loc = body.getParentOp()->getLoc();
  std::optional<Checkpoint> checkpoint;
  if (!sources.checkpoint.empty()) {
    llvm::Expected<Checkpoint> opened = Checkpoint::open(sources.checkpoint);
    if (!opened)
      return emitError(loc, toString(opened.takeError()));
    checkpoint.emplace(std::move(*opened));
    auto graph = dyn_cast<GraphOp>(body.getParentOp());
    if (graph && failed(attachCheckpoint(graph, sources.checkpoint)))
      return failure();
  }

  RangeFinder finder(body, sources, checkpoint ? &*checkpoint : nullptr);
  std::vector<std::pair<FakeQuantOp, MinMax>> found;
  SmallVector<FakeQuantOp> waiting;
  for (FakeQuantOp quantizer : body.getOps<FakeQuantOp>()) {
    if (quantizer.getStaticMinAttr())
      continue;
    MaybeRange range = finder.find(quantizer);
    if (failed(range) || (*range && failed(verifyRange(quantizer, **range))))
      return failure();
    if (*range)
      found.emplace_back(quantizer, **range);
    else if (quantizer.getMin() &&
             quantizer.getMin().getDefiningOp<ObserveOp>())
      waiting.push_back(quantizer);
  }
  if (!waiting.empty() && (checkpoint || sources.statistics))
    return emitError(waiting.front().getLoc(), "found no range for '")
           << getObservedName(waiting.front()) << "' in the "
           << (checkpoint ? "checkpoint" : "statistics");
  if (!waiting.empty())
    emitWarning(waiting.front().getLoc(), "the range of '")
        << getObservedName(waiting.front()) << "' and of " << waiting.size() - 1
        << " more tensors needs statistics or a checkpoint";

  Leftovers leftovers(body);
  for (auto &[quantizer, range] : found) {
    leftovers.add(quantizer.getMin());
    leftovers.add(quantizer.getMax());
    quantizer.setRange(range.min, range.max);
  }
  leftovers.erase();
  return success();
}

namespace {

struct FoldMinMaxPass : qat::impl::FoldMinMaxPassBase<FoldMinMaxPass> {
  using Base::Base;

  llvm::Error readOptions(RangeSources &sources, Statistics &merged) {
    if (!(percentile > 50 && percentile <= 100))
      return llvm::createStringError(
          "the percentile must be above 50 and at most 100");
    for (const std::string &path : stats) {
      llvm::Expected<Statistics> shard = Statistics::read(path);
      if (!shard)
        return shard.takeError();
      merged.merge(*shard);
      sources.statistics = &merged;
    }
    sources.checkpoint = checkpoint;
    sources.choice.percentile = percentile;
    return parseRangeMethod(method).moveInto(sources.choice.method);
  }

  void runOnOperation() override {
    RangeSources sources;
    Statistics merged;
    if (llvm::Error error = readOptions(sources, merged)) {
      emitError(getOperation().getLoc(), toString(std::move(error)));
      return signalPassFailure();
    }
    SetVector<Block *> bodies;
    getOperation().walk([&](FakeQuantOp op) { bodies.insert(op->getBlock()); });
    for (Block *body : bodies)
      if (failed(foldMinMax(*body, sources)))
        return signalPassFailure();
  }
};

} // namespace
