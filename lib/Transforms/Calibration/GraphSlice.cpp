#include "GraphSlice.h"

#include "qat/Dialect/Graph.h"
#include "qat/Dialect/SizeOps.h"
#include "qat/TensorFlow/ConvertToFunc.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;

namespace {

/// Copies the nodes that some tensors need into a graph of their own.
class Slicer {
public:
  Slicer(GraphOp target, const SliceEdits &edits)
      : edits(edits), builder(OpBuilder::atBlockEnd(target.getBody())),
        index(target) {}

  std::string addInput(Value tensor);
  std::string addSwitch(FakeQuantOp quantizer);
  std::string addOutput(Value tensor);

private:
  Value createPlaceholder(const Twine &name, Type dtype);
  Value getCopy(Value tensor);
  void copyNode(Operation *node);

  const SliceEdits &edits;
  OpBuilder builder;
  NodeIndex index;
  DenseMap<Value, Value> copies;
  DenseMap<Operation *, Value> switches;
  /// Copied nodes whose operands still lie in the original graph.
  SmallVector<OpOperand *> pending;
};

} // namespace

static Type getDTypeOf(Value tensor) { return getElementTypeOrSelf(tensor); }

Value Slicer::createPlaceholder(const Twine &name, Type dtype) {
  return index
      .createNode(builder, name, "Placeholder", {}, dtype,
                  {{"dtype", TypeAttr::get(dtype)}})
      .getResult(0);
}

std::string Slicer::addInput(Value tensor) {
  Value input = createPlaceholder(getNodeName(tensor.getDefiningOp()),
                                  getDTypeOf(tensor));
  copies[tensor] = input;
  return getTensorName(input);
}

std::string Slicer::addSwitch(FakeQuantOp quantizer) {
  Value flag =
      createPlaceholder(getNodeName(quantizer) + "/acts", builder.getI1Type());
  switches[quantizer] = flag;
  return getTensorName(flag);
}

void Slicer::copyNode(Operation *node) {
  Operation *copy = builder.clone(*node);
  cast<NodeInterface>(copy).setAfterAttr(nullptr);
  index.setName(copy, getNodeName(node));
  // It holds the names by which an error advises where to cut.
  copy->setLoc(node->getLoc());
  if (auto range = edits.ranges.find(node); range != edits.ranges.end())
    cast<FakeQuantOp>(copy).setRange(range->second.min, range->second.max);
  llvm::append_range(pending, llvm::make_pointer_range(copy->getOpOperands()));
  for (auto [from, to] : llvm::zip(node->getResults(), copy->getResults()))
    copies.try_emplace(from, to);

  if (Value flag = switches.lookup(node)) {
    Value result = copy->getResult(0);
    NodeOp choice = index.createNode(
        builder, getNodeName(node) + "/choice", "SelectV2",
        {flag, result, node->getOperand(0)}, getDTypeOf(result));
    pending.push_back(&choice->getOpOperand(2));
    copies[node->getResult(0)] = choice.getResult(0);
  }
}

Value Slicer::getCopy(Value tensor) {
  while (!copies.contains(tensor) &&
         edits.bypassed.contains(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  if (copies.contains(tensor))
    return copies[tensor];
  Operation *node = tensor.getDefiningOp();
  if (Tensor value = edits.constants.lookup(tensor))
    copies[tensor] =
        index.createConst(builder, getNodeName(node), value).getResult(0);
  else
    copyNode(node);
  return copies[tensor];
}

std::string Slicer::addOutput(Value tensor) {
  Value copy = getCopy(tensor);
  while (!pending.empty()) {
    OpOperand *edge = pending.pop_back_val();
    edge->set(getCopy(edge->get()));
  }
  // Two outputs may be one tensor, or an input.
  return getTensorName(
      index.createNode(builder, "probed", "Identity", copy, getDTypeOf(copy))
          .getResult(0));
}

Slice qat::sliceGraph(GraphOp source, ArrayRef<Value> inputs,
                      ArrayRef<Value> outputs, const SliceEdits &edits) {
  auto module = std::make_shared<OwningOpRef<ModuleOp>>(
      ModuleOp::create(source.getLoc()));
  auto builder = OpBuilder::atBlockEnd((*module)->getBody());
  auto graph = GraphOp::create(builder, source.getLoc());
  graph.setProducerAttr(source.getProducerAttr());
  if (Attribute most = source->getAttr(kMaxSizeAttr))
    graph->setAttr(kMaxSizeAttr, most);

  Slicer slicer(graph, edits);
  SmallVector<std::string> inputNames, outputNames;
  for (Value input : inputs)
    inputNames.push_back(slicer.addInput(input));
  for (FakeQuantOp quantizer : edits.switched)
    inputNames.push_back(slicer.addSwitch(quantizer));
  for (Value output : outputs)
    outputNames.push_back(slicer.addOutput(output));

  return [=](ArrayRef<Tensor> arrays) -> OwningOpRef<ModuleOp> {
    SmallVector<InputSpec> specs;
    for (auto [name, array] : llvm::zip_equal(inputNames, arrays))
      specs.push_back(
          {name, llvm::to_vector(array.getShape()), array.getType()});
    OwningOpRef<ModuleOp> copy = (*module)->clone();
    if (failed(convertToFunc(*getOnlyGraph(*copy), specs, outputNames)))
      return nullptr;
    return copy;
  };
}
