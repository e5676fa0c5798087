#include "qat/Calibration/Layers.h"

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
  layer.result =
      dyn_cast_or_null<FakeQuantOp>(flow.getOnlyUser(last->getResult(0)));
}

SmallVector<QuantizedLayer> qat::findLayers(const CalibrationModel &model,
                                            const Dataflow &flow) {
  std::unique_ptr<TensorFacts> facts = model.analyze();
  SmallVector<QuantizedLayer> layers;
  for (Operation *op : flow.getOps()) {
    const PlacementRole &role = flow.getRole(op);
    if (role.kind != PlacementRole::Kind::Layer ||
        !flow.isActivation(op->getResult(0)))
      continue;
    unsigned side = flow.isActivation(op->getOperand(role.data[0])) ? 1 : 0;
    QuantizedLayer layer{op, role.data[side]};
    layer.input = flow.skipMovement(op->getOperand(role.data[1 - side]))
                      .getDefiningOp<FakeQuantOp>();
    if (Value weights = op->getOperand(layer.weightOperand);
        !flow.isActivation(weights)) {
      layer.weights = flow.skipMovement(weights).getDefiningOp<FakeQuantOp>();
      TensorType type =
          facts->getType(layer.weights ? layer.weights.getInput() : weights);
      layer.numWeights = type.hasStaticShape() ? type.getNumElements() : 0;
    }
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
    if (seen.insert(weights).second)
      bytes += getPackedBytes(layer.numWeights, layer.getWeightBits());
  }
  return bytes;
}

std::string qat::getRuleName(const CalibrationModel &model, Value result) {
  std::string name = model.getName(result);
  auto [node, port] = StringRef(name).rsplit(':');
  return llvm::all_of(port, llvm::isDigit) ? node.str() : name;
}
