#include "qat/Placement/Plan.h"

#include "qat/Dialect/TensorOps.h"
#include "qat/Placement/GraphInterface.h"
#include "qat/Placement/Roles.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qat;

int64_t Channels::getCount() const {
  ArrayRef<int64_t> sizes = ArrayRef(shape).slice(axis, axisCount);
  return ShapedType::isDynamicShape(sizes) ? ShapedType::kDynamic
                                           : ShapedType::getNumElements(sizes);
}

namespace {

/// Builds one quantizer, with its range, behind the producer of its tensor.
class QuantizerBuilder {
public:
  /// `index` is null in a function.
  QuantizerBuilder(const PlannedQuantizer &planned, NodeIndex *index)
      : planned(planned), index(index), builder(planned.tensor.getContext()),
        loc(planned.tensor.getLoc()) {
    builder.setInsertionPointAfterValue(planned.tensor);
  }

  FakeQuantOp build();

private:
  Value viewChannels(Value tensor);
  Value restoreLayout(Value tensor);
  Value reshape(Value tensor, ArrayRef<int64_t> shape, StringRef name);
  Value move(MoveKind kind, Value tensor, ArrayRef<int64_t> argument,
             StringRef name);
  SmallVector<int64_t> getChannelSwap() const;
  std::pair<Value, Value> buildRange(Value input, const FixedRange &range);
  std::pair<Value, Value> buildRange(Value input, const ObservedRange &range);
  Value buildConstant(const Tensor &value, StringRef name);
  std::string getScopedName(StringRef name, StringRef fallback) const;
  void inheritDevice(Operation *node) const;

  const PlannedQuantizer &planned;
  NodeIndex *index;
  OpBuilder builder;
  Location loc;
  /// The channel axis of the tensor that the quantizer reads.
  std::optional<int64_t> axis;
};

} // namespace

std::string QuantizerBuilder::getScopedName(StringRef name,
                                            StringRef fallback) const {
  return name.empty() ? planned.name + "/" + fallback.str() : name.str();
}

void QuantizerBuilder::inheritDevice(Operation *node) const {
  cast<NodeInterface>(node).setDeviceAttr(
      planned.tensor.getDefiningOp<NodeInterface>().getDeviceAttr());
}

Value QuantizerBuilder::buildConstant(const Tensor &value, StringRef name) {
  if (!index)
    return ConstantOp::create(builder, loc, value);
  NodeOp node = index->createConst(builder, name, value);
  inheritDevice(node);
  return node.getResult(0);
}

Value QuantizerBuilder::move(MoveKind kind, Value tensor,
                             ArrayRef<int64_t> argument, StringRef name) {
  std::string scope = getScopedName("", name);
  auto size = static_cast<int64_t>(argument.size());
  Value constant =
      buildConstant(Tensor::fromInts(size, argument), scope + "/argument");
  auto graph = cast<GraphInterface>(builder.getBlock()->getParentOp());
  Operation *node =
      graph.createMove(builder, *index, scope, kind, tensor, constant);
  inheritDevice(node);
  return node->getResult(0);
}

Value QuantizerBuilder::reshape(Value tensor, ArrayRef<int64_t> shape,
                                StringRef name) {
  if (index)
    return move(MoveKind::ToShape, tensor, shape, name);
  return ReshapeOp::create(builder, loc, getRankedType(tensor).clone(shape),
                           tensor, ValueRange());
}

/// Exchanges the channel axis with the last one; empty if it is the last.
SmallVector<int64_t> QuantizerBuilder::getChannelSwap() const {
  const Channels &channels = *planned.channels;
  auto rank =
      static_cast<int64_t>(channels.shape.size()) - channels.axisCount + 1;
  if (channels.axis == rank - 1)
    return {};
  auto permutation = llvm::to_vector(llvm::seq(rank));
  std::swap(permutation[channels.axis], permutation.back());
  return permutation;
}

/// Gathers the channels on one axis. In a graph that is the last axis, the only
/// one that TensorFlow's per-channel op serves.
Value QuantizerBuilder::viewChannels(Value tensor) {
  const Channels &channels = *planned.channels;
  if (channels.axisCount > 1) {
    auto shape = channels.shape;
    auto *first = shape.begin() + channels.axis;
    *first = channels.getCount();
    shape.erase(first + 1, first + channels.axisCount);
    tensor = reshape(tensor, shape, "merge_channels");
  }
  axis = index ? -1 : channels.axis;
  if (SmallVector<int64_t> swap = getChannelSwap(); index && !swap.empty())
    tensor = move(MoveKind::ToOrder, tensor, swap, "channels_last");
  return tensor;
}

Value QuantizerBuilder::restoreLayout(Value tensor) {
  if (SmallVector<int64_t> swap = getChannelSwap(); index && !swap.empty())
    tensor = move(MoveKind::ToOrder, tensor, swap, "channels_back");
  if (planned.channels->axisCount > 1)
    tensor = reshape(tensor, planned.channels->shape, "split_channels");
  return tensor;
}

std::pair<Value, Value> QuantizerBuilder::buildRange(Value input,
                                                     const FixedRange &range) {
  assert(!axis && "a fixed range serves a whole tensor");
  Value min = buildConstant(Tensor::fromFloats({}, range.min),
                            getScopedName(range.minName, "min"));
  Value max = buildConstant(Tensor::fromFloats({}, range.max),
                            getScopedName(range.maxName, "max"));
  return {min, max};
}

std::pair<Value, Value>
QuantizerBuilder::buildRange(Value input, const ObservedRange &range) {
  std::optional<int64_t> count;
  if (axis && ShapedType::isStatic(planned.channels->getCount()))
    count = planned.channels->getCount();
  auto observer =
      ObserveOp::create(builder, loc, input, range.rule, axis, count);
  observer.setReadOnly(range.readOnly);
  observer.setSymmetric(range.symmetric);
  observer.setResource(range.resource);
  if (range.delay)
    observer.setDelay(*range.delay);
  if (range.decay)
    observer.setDecay(APFloat(*range.decay));
  if (range.initialMin)
    observer.setInitialMin(APFloat(*range.initialMin));
  if (range.initialMax)
    observer.setInitialMax(APFloat(*range.initialMax));
  if (!range.minVariable.empty())
    observer.setMinVariable(range.minVariable);
  if (!range.maxVariable.empty())
    observer.setMaxVariable(range.maxVariable);
  if (index) {
    index->setName(observer, getScopedName(range.name, "observe"));
    inheritDevice(observer);
  }
  return {observer.getMin(), observer.getMax()};
}

FakeQuantOp QuantizerBuilder::build() {
  Value input =
      planned.channels ? viewChannels(planned.tensor) : planned.tensor;
  auto [min, max] =
      std::visit([&](const auto &range) { return buildRange(input, range); },
                 planned.range);

  FakeQuantSpec spec{planned.formula, planned.numBits, planned.narrowRange,
                     axis, planned.signedInput};
  auto quantizer = FakeQuantOp::create(builder, loc, input, spec, min, max);

  if (index) {
    std::string name = planned.name;
    if (planned.takesName) {
      Operation *producer = planned.tensor.getDefiningOp();
      name = getNodeName(producer);
      index->setName(producer, name + kUnquantizedSuffix);
    }
    index->setName(quantizer, name);
    inheritDevice(quantizer);
  }

  Value result = quantizer;
  if (planned.channels)
    result = restoreLayout(result);
  for (OpOperand *edge : planned.edges)
    edge->set(result);
  return quantizer;
}

SmallVector<FakeQuantOp> qat::applyPlan(Block &body,
                                        const PlacementPlan &plan) {
  std::optional<NodeIndex> index;
  if (auto graph = dyn_cast<GraphOp>(body.getParentOp()))
    index.emplace(graph);
  llvm::StringMap<unsigned> nameCounts;
  return llvm::map_to_vector(plan.quantizers, [&](const auto &planned) {
    FakeQuantOp quantizer =
        QuantizerBuilder(planned, index ? &*index : nullptr).build();
    // A function has no tensor names for statistics to go by.
    auto observer = quantizer.getMin().getDefiningOp<ObserveOp>();
    if (observer && !index) {
      unsigned earlier = nameCounts[planned.name]++;
      observer.setNodeName(planned.name +
                           (earlier ? "_" + std::to_string(earlier) : ""));
    }
    return quantizer;
  });
}

std::string qat::getObservedName(FakeQuantOp quantizer) {
  if (!isa<GraphOp>(quantizer->getParentOp())) {
    Value min = quantizer.getMin();
    auto observer = min ? min.getDefiningOp<ObserveOp>() : nullptr;
    return observer ? observer.getNodeName().value_or("").str() : "";
  }
  auto tensor = cast<OpResult>(quantizer.getInput());
  StringRef name = getNodeName(tensor.getOwner());
  if (tensor.getResultNumber() > 0)
    return getTensorName(tensor);
  name.consume_back(kUnquantizedSuffix);
  return name.str();
}

/// The one op that reads the elements of `op`'s one result, or null.
static Operation *getOnlyReader(Operation *op) {
  Operation *reader = nullptr;
  for (Operation *user : op->getUsers()) {
    PlacementRole::Kind kind = getPlacementRole(user).kind;
    if (kind == PlacementRole::Kind::Shape ||
        kind == PlacementRole::Kind::Parameter)
      continue;
    if (reader && reader != user)
      return nullptr;
    reader = user;
  }
  return op->getNumResults() == 1 ? reader : nullptr;
}

FakeQuantOp qat::findRangeOwner(FakeQuantOp quantizer) {
  FakeQuantOp owner = quantizer;
  bool joined = false;
  SmallPtrSet<Operation *, 8> seen;
  for (Operation *op = getOnlyReader(quantizer); op && seen.insert(op).second;
       op = getOnlyReader(op)) {
    PlacementRole::Kind kind = getPlacementRole(op).kind;
    auto next = dyn_cast<FakeQuantOp>(op);
    if (next && joined && !next.getAxis() && !quantizer.getAxis() &&
        next.getNumBits() == quantizer.getNumBits() &&
        next.getFormula() == quantizer.getFormula()) {
      owner = next;
      joined = false;
    } else if (kind == PlacementRole::Kind::Join) {
      joined = true;
    } else if (kind != PlacementRole::Kind::Movement) {
      break;
    }
  }
  return owner;
}

void qat::reportFloatOps(const PlacementPlan &plan) {
  for (const FloatOp &entry : plan.floatOps)
    emitRemark(entry.op->getLoc(), "stays in float: ") << entry.reason;
}
