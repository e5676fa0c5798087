#include "QuantizerBuilder.h"

#include "TensorMaker.h"
#include "qat/Quantization/Placement/Roles.h"

using namespace mlir;
using namespace mlir::qat;

namespace {

class QuantizerBuilder {
public:
  QuantizerBuilder(const PlannedQuantizer &planned, NodeIndex *index)
      : planned(planned), index(index),
        maker(planned.tensor, planned.name, index) {}

  FakeQuantOp build();

private:
  FakeQuantOp round(Value tensor);
  Value viewChannels(Value tensor);
  Value restoreChannels(Value tensor);
  Value restoreBlocks(Value tensor);
  Value viewTable(Value tensor);
  SmallVector<int64_t> getChannelSwap() const;
  std::pair<Value, Value> buildRange(Value input, const FixedRange &range);
  std::pair<Value, Value> buildRange(Value input, const ObservedRange &range);
  std::string getName(StringRef given, StringRef fallback) const {
    return given.empty() ? maker.getScopedName(fallback) : given.str();
  }

  const PlannedQuantizer &planned;
  NodeIndex *index;
  TensorMaker maker;
  /// The channel axis of the tensor that the quantizer reads, and its size.
  std::optional<int64_t> axis, count;
};

} // namespace

/// Exchanges the channel axis with the last one. Empty if it is the last, and
/// in a function, where a quantizer takes any axis.
SmallVector<int64_t> QuantizerBuilder::getChannelSwap() const {
  const Channels &channels = *planned.channels;
  int64_t rank = std::ssize(channels.shape) - channels.axisCount + 1;
  if (!index || channels.axis == rank - 1)
    return {};
  auto permutation = llvm::to_vector(llvm::seq(rank));
  std::swap(permutation[channels.axis], permutation.back());
  return permutation;
}

/// Gathers the channels on one axis. In a graph that is the last axis, the only
/// one that TensorFlow's per-channel op serves.
Value QuantizerBuilder::viewChannels(Value tensor) {
  const Channels &channels = *planned.channels;
  if (ShapedType::isStatic(channels.getCount()))
    count = channels.getCount();
  if (channels.axisCount > 1) {
    auto shape = channels.shape;
    auto *first = shape.begin() + channels.axis;
    *first = channels.getCount();
    shape.erase(first + 1, first + channels.axisCount);
    tensor = maker.reshape(tensor, shape, "merge_channels");
  }
  axis = index ? -1 : channels.axis;
  SmallVector<int64_t> swap = getChannelSwap();
  return swap.empty() ? tensor : maker.transpose(tensor, swap, "channels_last");
}

Value QuantizerBuilder::restoreChannels(Value tensor) {
  if (SmallVector<int64_t> swap = getChannelSwap(); !swap.empty())
    tensor = maker.transpose(tensor, swap, "channels_back");
  if (planned.channels->axisCount > 1)
    tensor = maker.reshape(tensor, planned.channels->shape, "split_channels");
  return tensor;
}

Value QuantizerBuilder::restoreBlocks(Value tensor) {
  auto [size, depth, width] = *planned.blocks;
  int64_t blocks = planned.blocks->getCount();
  tensor = maker.reshape(tensor, {size, blocks, width}, "split_blocks");
  tensor = maker.transpose(tensor, {1, 0, 2}, "blocks_back");
  tensor = maker.reshape(tensor, {blocks * size, width}, "merge_blocks");
  if (blocks * size > depth)
    tensor = maker.crop(tensor, {depth, width}, "crop");
  if (!planned.channels->areLast())
    tensor = maker.transpose(tensor, {1, 0}, "channels_back");
  if (planned.channels->shape.size() > 2)
    tensor = maker.reshape(tensor, planned.channels->shape, "split_channels");
  return tensor;
}

Value QuantizerBuilder::viewTable(Value tensor) {
  ArrayRef<int64_t> shape = planned.channels->shape;
  if (shape.size() > 2)
    tensor = maker.reshape(tensor, shape.take_back(2), "matrix");
  return planned.channels->areLast() ? maker.transpose(tensor, {1, 0}, "table")
                                     : tensor;
}

std::pair<Value, Value> QuantizerBuilder::buildRange(Value input,
                                                     const FixedRange &range) {
  assert(!axis && "a fixed range serves a whole tensor");
  Value min = maker.constant(Tensor::fromFloats({}, range.min),
                             getName(range.minName, "min"));
  Value max = maker.constant(Tensor::fromFloats({}, range.max),
                             getName(range.maxName, "max"));
  return {min, max};
}

std::pair<Value, Value>
QuantizerBuilder::buildRange(Value input, const ObservedRange &range) {
  auto observer =
      ObserveOp::create(maker.builder, input, range.rule, axis, count);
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
  maker.adopt(observer, getName(range.name, "observe"));
  return {observer.getMin(), observer.getMax()};
}

FakeQuantOp QuantizerBuilder::round(Value tensor) {
  auto [min, max] =
      std::visit([&](const auto &range) { return buildRange(tensor, range); },
                 planned.range);
  FakeQuantSpec spec{planned.formula, planned.numBits, planned.narrowRange,
                     axis, planned.signedInput};
  auto quantizer = FakeQuantOp::create(maker.builder, tensor, spec, min, max);
  std::string name = planned.name;
  if (index && planned.takesName) {
    Operation *producer = planned.tensor.getDefiningOp();
    name = getNodeName(producer);
    index->setName(producer, name + kUnquantizedSuffix);
  }
  maker.adopt(quantizer, name);
  return quantizer;
}

FakeQuantOp QuantizerBuilder::build() {
  Value tensor = planned.tensor, scale;
  if (planned.values)
    tensor = maker.constant(planned.values, maker.getScopedName("values"));
  if (planned.factors)
    tensor = maker.multiply(
        tensor, maker.constant(planned.factors, maker.getScopedName("factors")),
        "smoothed");
  if (!planned.scaleAxes.empty()) {
    scale =
        maker.measure(tensor, planned.scaleAxes, planned.leastScale, "scale");
    tensor = maker.divide(tensor, scale, "normalized");
  }
  if (planned.blocks)
    axis = index ? -1 : 1, count = planned.values.getShape().back();
  else if (planned.channels)
    tensor = viewChannels(tensor);

  FakeQuantOp quantizer = round(tensor);
  Value result = quantizer;
  if (planned.channels)
    result = planned.blocks ? restoreBlocks(result) : restoreChannels(result);
  if (scale)
    result = maker.multiply(result, scale, "rescaled");
  for (OpOperand *edge : planned.edges)
    edge->set(result);
  if (!planned.tableEdges.empty())
    result = viewTable(result);
  for (OpOperand *edge : planned.tableEdges)
    edge->set(result);
  return quantizer;
}

FakeQuantOp qat::buildQuantizer(const PlannedQuantizer &planned,
                                NodeIndex *index) {
  return QuantizerBuilder(planned, index).build();
}

void qat::rescaleLookups(const PlannedQuantizer &planned, NodeIndex *index) {
  if (!planned.lookupFactors)
    return;
  for (OpOperand *edge :
       llvm::concat<OpOperand *const>(planned.edges, planned.tableEdges)) {
    Operation *lookup = edge->getOwner();
    if (!getPlacementRole(lookup).hints.looksUp)
      continue;
    Value rows = lookup->getResult(0);
    TensorMaker maker(rows, planned.name, index);
    Value factors =
        maker.constant(planned.lookupFactors, maker.getScopedName("factors"));
    Value product = maker.multiply(rows, factors, "restored");
    rows.replaceAllUsesExcept(product, product.getDefiningOp());
    // The name stays with the values that it stood for.
    if (index) {
      std::string name = getNodeName(lookup).str();
      index->setName(lookup, name + "/smoothed");
      index->setName(product.getDefiningOp(), name);
    }
  }
}
