#include "qat/Calibration/Layers.h"

#include "qat/Analysis/GraphAnalysis.h"
#include "qat/Analysis/OpTable.h"
#include "qat/Dialect/Graph.h"

using namespace mlir;
using namespace mlir::qat;

unsigned QuantizedLayer::getWeightBits() const {
  return weights ? FakeQuantOp(weights).getNumBits() : 32;
}

static void findEpilogue(QuantizedLayer &layer, const Dataflow &flow) {
  Operation *last = layer.op;
  for (Operation *op : flow.getEpilogue(layer.op)) {
    last = op;
    OpRole role = getRole(cast<NodeOp>(op));
    if (role != OpRole::Bias && role != OpRole::Sum)
      continue;
    for (Value operand : op->getOperands())
      if (NodeOp bias = matchNode(operand, "Const"))
        layer.biases.push_back(bias);
  }
  layer.result =
      dyn_cast_or_null<FakeQuantOp>(flow.getOnlyUser(last->getResult(0)));
}

SmallVector<QuantizedLayer> qat::findLayers(GraphOp graph,
                                            const Dataflow &flow) {
  GraphAnalysis analysis(graph);
  SmallVector<QuantizedLayer> layers;
  for (Operation *op : flow.getOps()) {
    const PlacementRole &role = flow.getRole(op);
    if (role.kind != PlacementRole::Kind::Layer ||
        !flow.isActivation(op->getResult(0)))
      continue;
    unsigned side = flow.isActivation(op->getOperand(role.data[0])) ? 1 : 0;
    QuantizedLayer layer{cast<NodeOp>(op), role.data[side]};
    layer.input = flow.skipMovement(op->getOperand(role.data[1 - side]))
                      .getDefiningOp<FakeQuantOp>();
    if (Value weights = op->getOperand(layer.weightOperand);
        !flow.isActivation(weights)) {
      layer.weights = flow.skipMovement(weights).getDefiningOp<FakeQuantOp>();
      TensorType type =
          analysis.getType(layer.weights ? layer.weights.getInput() : weights);
      layer.numWeights = type.hasStaticShape() ? type.getNumElements() : 0;
    }
    findEpilogue(layer, flow);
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
