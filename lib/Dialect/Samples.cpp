// Follows the samples of a static batch from the arguments to the results.

#include "qat/Dialect/Samples.h"

#include "qat/Dialect/ControlOps.h"
#include "qat/Dialect/TensorOps.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
/// Position `p` along `axis` depends on sample `p / run % batch` alone. The
/// axis is a multiple of `run * batch` long.
struct Place {
  bool operator==(const Place &) const = default;

  int64_t axis;
  int64_t run;
};

class SampleTracker {
public:
  explicit SampleTracker(int64_t batch) : batch(batch) {}

  bool run(Block &body);

private:
  bool hasRows(Value value) const;
  void visit(Operation *op);
  void visitControl(Operation *op);
  /// Lets `targets` hold `sources` too, and tells whether that is news.
  bool pass(ValueRange sources, ValueRange targets);
  std::optional<Place> follow(OpOperand &operand, OpResult result) const;
  std::optional<Place> followReshape(ReshapeOp op, Place place) const;

  int64_t batch;
  /// The values that depend on samples. One without a place may mix them.
  DenseMap<Value, std::optional<Place>> places;
};
} // namespace

bool SampleTracker::hasRows(Value value) const {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type && type.getRank() > 0 && type.getDimSize(0) == batch;
}

/// A reshape keeps the distance in memory from one sample to the next.
std::optional<Place> SampleTracker::followReshape(ReshapeOp op,
                                                  Place place) const {
  RankedTensorType input = op.getInput().getType();
  if (!input.hasStaticShape() || !op.getType().hasStaticShape())
    return std::nullopt;
  int64_t distance =
      place.run * llvm::product_of(input.getShape().drop_front(place.axis + 1));
  for (int64_t axis : llvm::reverse(llvm::seq(op.getType().getRank()))) {
    int64_t size = op.getType().getDimSize(axis);
    if (size <= 0 || distance <= 0)
      break;
    if (size % batch == 0 && size / batch % distance == 0)
      return Place{axis, distance};
    if (distance % size != 0)
      break;
    distance /= size;
  }
  return std::nullopt;
}

std::optional<Place> SampleTracker::follow(OpOperand &operand,
                                           OpResult result) const {
  std::optional<Place> place = places.lookup(operand.get());
  auto op = dyn_cast<AxesInterface>(operand.getOwner());
  if (!place || !op)
    return std::nullopt;
  if (auto reshape = dyn_cast<ReshapeOp>(operand.getOwner()))
    return followReshape(reshape, *place);
  int64_t period = place->run * batch;
  for (const AxisLink &link : op.getAxisLinks(result.getResultNumber())) {
    int64_t size = getShape(result)[link.resultAxis];
    if (link.operand == operand.getOperandNumber() &&
        link.operandAxis == place->axis && ShapedType::isStatic(size) &&
        size % period == 0 && link.shift.value_or(0) % period == 0)
      return Place{link.resultAxis, place->run};
  }
  return std::nullopt;
}

bool SampleTracker::pass(ValueRange sources, ValueRange targets) {
  bool changed = false;
  for (auto [source, target] : llvm::zip(sources, targets)) {
    if (!places.contains(source))
      continue;
    std::optional<Place> place = places.lookup(source);
    auto [entry, isNew] = places.try_emplace(target, place);
    bool differs = entry->second && entry->second != place;
    if (differs)
      entry->second = std::nullopt;
    changed |= isNew || differs;
  }
  return changed;
}

void SampleTracker::visitControl(Operation *op) {
  for (Block *body : getBodies(op)) {
    ValueRange yielded = body->getTerminator()->getOperands();
    pass(op->getOperands(), body->getArguments());
    do
      for (Operation &inner : body->without_terminator())
        visit(&inner);
    while (pass(yielded, body->getArguments()));
    pass(yielded, op->getResults());
    pass(body->getArguments(), op->getResults());
  }
  if (places.contains(getPredicate(op)))
    for (Value result : op->getResults())
      places[result] = std::nullopt;
}

void SampleTracker::visit(Operation *op) {
  if (isControl(op) && getPredicate(op))
    return visitControl(op);
  // Only an op that mixes can make a size depend on the data.
  if (auto size = dyn_cast<tensor::DimOp>(op);
      size && places.lookup(size.getSource()) &&
      !places.contains(size.getIndex()))
    return;
  // A region can read any value, and an effect can carry any.
  bool isOpaque = op->getNumRegions() > 0 || !isMemoryEffectFree(op);
  for (OpResult result : op->getResults()) {
    if (isOpaque)
      places[result] = std::nullopt;
    for (OpOperand &operand : op->getOpOperands()) {
      if (!places.contains(operand.get()))
        continue;
      std::optional<Place> place = follow(operand, result);
      std::optional<Place> &agreed =
          places.try_emplace(result, place).first->second;
      if (agreed != place)
        agreed = std::nullopt;
    }
  }
}

bool SampleTracker::run(Block &body) {
  constexpr Place kRows = {0, 1};
  for (Value argument : body.getArguments())
    if (hasRows(argument))
      places[argument] = kRows;
  for (Operation &op : body.without_terminator())
    visit(&op);
  return llvm::all_of(body.getTerminator()->getOperands(), [&](Value result) {
    return !places.contains(result) ||
           (hasRows(result) && places.lookup(result) == kRows);
  });
}

bool qat::keepsSamplesApart(func::FuncOp function, int64_t batch) {
  // A single row has no other to mix with.
  return batch <= 1 || (function.getBody().hasOneBlock() &&
                        SampleTracker(batch).run(function.front()));
}
