#include "qat/Calibration/Layers.h"

#include "qat/Quantization/Placement/Tables.h"

using namespace mlir;
using namespace mlir::qat;

unsigned QuantizedLayer::getWeightBits() const {
  return weights ? FakeQuantOp(weights).getNumBits() : 32;
}

static void findEpilogue(QuantizedLayer &layer, const CalibrationModel &model,
                         const Dataflow &flow) {
  Operation *last = layer.op;
  for (Operation *op : flow.getEpilogue(layer.op)) {
    last = op;
    if (!model.isSum(op))
      continue;
    for (Value operand : op->getOperands())
      if (model.getStored(operand))
        layer.biases.push_back(operand);
  }
  Operation *next = flow.getOnlyUser(last->getResult(0));
  // A residual sum, or the factors of smoothing, may come before the quantizer.
  while (llvm::is_contained(
      {PlacementRole::Kind::Affine, PlacementRole::Kind::Clamp},
      flow.getKind(next)))
    next = flow.getOnlyUser(next->getResult(0));
  layer.result = dyn_cast_or_null<FakeQuantOp>(next);
}

SmallVector<int64_t, 2> qat::getChannelShape(const PlacementRole &role,
                                             TensorType weights) {
  if (!role.rows || !weights.hasStaticShape())
    return {};
  ArrayRef<int64_t> shape = weights.getShape();
  int64_t rank = role.rows->depthAxes + role.channels[1]->count;
  while (std::ssize(shape) > rank && shape.front() == 1)
    shape = shape.drop_front();
  if (std::ssize(shape) != rank)
    return {};
  return llvm::to_vector<2>(role.rows->transposed
                                ? shape.drop_back(role.rows->depthAxes)
                                : shape.drop_front(role.rows->depthAxes));
}

bool qat::isPlainConvolution(Operation *layer, const PlacementRole &role,
                             TensorFacts &facts) {
  if (role.isMatrixProduct() || !role.channels[1] ||
      role.channels[1]->axis != -1 || role.channels[1]->count != 1)
    return false;
  TensorType image = facts.getType(layer->getOperand(role.data[0]));
  TensorType filter = facts.getType(layer->getOperand(role.data[1]));
  return filter.hasStaticShape() && filter.getRank() == 4 && image.hasRank() &&
         image.getRank() == 4 &&
         image.getDimSize(4 + role.resultAxis) == filter.getDimSize(2);
}

static void findWeights(QuantizedLayer &layer, const Dataflow &flow,
                        TensorFacts &facts) {
  Value operand = layer.op->getOperand(layer.weightOperand);
  layer.weights = flow.skipMovement(operand).getDefiningOp<FakeQuantOp>();
  TensorType used = facts.getType(operand);
  TensorType stored =
      layer.weights ? facts.getType(layer.weights.getInput()) : used;
  if (!stored.hasStaticShape() || stored.getNumElements() == 0)
    return;
  layer.numWeights = stored.getNumElements();
  std::optional<int64_t> axis =
      layer.weights ? resolveAxis(layer.weights.getAxis(), stored.getRank())
                    : std::nullopt;
  int64_t ranges = axis ? stored.getDimSize(*axis) : 1;

  const PlacementRole &role = flow.getRole(layer.op);
  SmallVector<int64_t, 2> channels;
  if (layer.isLookup)
    channels = {used.getDimSize(0)};
  else if (layer.weightOperand == role.data[1])
    channels = getChannelShape(role, used);
  layer.numChannels = channels.empty() ? ranges : llvm::product_of(channels);
  if (ranges <= layer.numChannels || layer.numChannels == 0 ||
      stored.getRank() != 2)
    return;
  Blocks blocks{stored.getDimSize(0), used.getNumElements() / layer.numChannels,
                layer.numChannels};
  if (blocks.getCount() * blocks.width == ranges)
    layer.blocks = blocks;
}

SmallVector<QuantizedLayer> qat::findLayers(const CalibrationModel &model,
                                            const Dataflow &flow) {
  std::unique_ptr<TensorFacts> facts = model.analyze();
  SmallVector<QuantizedLayer> layers;
  for (Operation *op : flow.getOps()) {
    if (flow.isLookup(op) && isTableType(facts->getType(op->getOperand(0)))) {
      QuantizedLayer &table = layers.emplace_back(QuantizedLayer{op, 0});
      table.isLookup = true;
      findWeights(table, flow, *facts);
    }
    const PlacementRole &role = flow.getRole(op);
    if (role.kind != PlacementRole::Kind::Layer ||
        !flow.isActivation(op->getResult(0)))
      continue;
    unsigned side = flow.isActivation(op->getOperand(role.data[0])) ? 1 : 0;
    QuantizedLayer layer{op, role.data[side]};
    layer.input = flow.skipMovement(op->getOperand(role.data[1 - side]))
                      .getDefiningOp<FakeQuantOp>();
    if (!flow.isActivation(op->getOperand(layer.weightOperand)))
      findWeights(layer, flow, *facts);
    findEpilogue(layer, model, flow);
    layers.push_back(layer);
  }
  return layers;
}

int64_t qat::getWeightBytes(ArrayRef<QuantizedLayer> layers) {
  DenseSet<Value> seen;
  int64_t bytes = 0;
  for (QuantizedLayer layer : layers) {
    Value weights = layer.weights ? layer.weights.getResult()
                                  : layer.op->getOperand(layer.weightOperand);
    if (!seen.insert(weights).second)
      continue;
    bytes += getPackedBytes(layer.numWeights, layer.getWeightBits());
    if (layer.blocks)
      bytes +=
          layer.blocks->getCount() * layer.numChannels * int64_t(sizeof(float));
  }
  return bytes;
}

Operation *qat::findReader(FakeQuantOp quantizer, const Dataflow &flow) {
  Operation *op = quantizer;
  while (op == quantizer || flow.getKind(op) == PlacementRole::Kind::Movement) {
    SmallVector<OpOperand *, 2> uses = flow.getFlowingUses(op->getResult(0));
    if (uses.empty())
      break;
    op = uses.front()->getOwner();
  }
  return op;
}

std::string qat::getRuleName(const CalibrationModel &model, Value result) {
  std::string name = model.getName(result);
  auto [node, port] = StringRef(name).rsplit(':');
  return llvm::all_of(port, llvm::isDigit) ? node.str() : name;
}
