#include "GraphSlice.h"

#include "qat/Dialect/Graph.h"
#include "qat/Dialect/SizeOps.h"
#include "qat/TensorFlow/ControlFlow.h"
#include "qat/TensorFlow/ConvertToFunc.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;

namespace {

/// Copies the nodes that some tensors need into a graph of their own.
class Slicer {
public:
  Slicer(GraphOp source, GraphOp target, const SliceEdits &edits)
      : edits(edits), builder(OpBuilder::atBlockEnd(target.getBody())),
        index(target), flow(ControlFlow::ofStructured(source)) {
    if (flow)
      sourceIndex.emplace(source);
  }

  bool isNested(Value tensor) const { return flow && flow->isNested(tensor); }
  /// Has the values of a nested tensor kept. Call it before `addOutput`.
  void record(Value tensor);
  std::string getRoom() const { return getTensorName(room); }

  std::string addInput(Value tensor);
  std::string addSwitch(FakeQuantOp quantizer);
  std::string addOutput(Value tensor);

private:
  Value createPlaceholder(const Twine &name, Type dtype);
  Value getCopy(Value tensor);
  Value getUntappedCopy(Value tensor);
  void copyNode(Operation *node);
  void tap(Value tensor, StringRef opName, Value operand);
  void connect();

  const SliceEdits &edits;
  OpBuilder builder;
  NodeIndex index;
  DenseMap<Value, Value> copies;
  DenseMap<Operation *, Value> switches;
  /// Copied nodes whose operands still lie in the original graph.
  SmallVector<OpOperand *> pending;

  std::optional<ControlFlow> flow;
  std::optional<NodeIndex> sourceIndex;
  /// The nodes that record or replay nested tensors, and stand in their place.
  DenseMap<Value, NodeOp> taps;
  Value room;
  /// Copied nodes, each with a node of the original graph that it must await.
  SmallVector<std::pair<Operation *, Operation *>> pendingControl;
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
  if (isNested(tensor))
    tap(tensor, kReplayOp, input);
  else
    copies[tensor] = input;
  return getTensorName(input);
}

void Slicer::tap(Value tensor, StringRef opName, Value operand) {
  NodeOp node = index.createNode(builder, "tap", opName, {tensor, operand},
                                 getDTypeOf(tensor));
  pending.push_back(&node->getOpOperand(0));
  taps[tensor] = node;
}

void Slicer::record(Value tensor) {
  if (!room)
    room = createPlaceholder("room", builder.getI8Type());
  if (!taps.contains(tensor))
    tap(tensor, kRecordOp, room);
}

std::string Slicer::addSwitch(FakeQuantOp quantizer) {
  Value flag =
      createPlaceholder(getNodeName(quantizer) + "/acts", builder.getI1Type());
  switches[quantizer] = flag;
  return getTensorName(flag);
}

void Slicer::copyNode(Operation *node) {
  Operation *copy = builder.clone(*node);
  if (ArrayAttr after = cast<NodeInterface>(node).getAfterAttr(); after && flow)
    for (StringRef name : after.getAsValueRange<StringAttr>())
      pendingControl.emplace_back(copy, sourceIndex->lookupNode(name));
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
  NodeOp tapped = taps.lookup(tensor);
  return tapped ? tapped.getResult(0) : getUntappedCopy(tensor);
}

Value Slicer::getUntappedCopy(Value tensor) {
  if (!copies.contains(tensor) &&
      edits.bypassed.contains(tensor.getDefiningOp()))
    return getCopy(tensor.getDefiningOp()->getOperand(0));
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

void Slicer::connect() {
  while (!pending.empty() || !pendingControl.empty()) {
    if (pending.empty()) {
      auto [node, source] = pendingControl.pop_back_val();
      if (source->getNumResults() > 0)
        await(node, getUntappedCopy(source->getResult(0)).getDefiningOp());
      continue;
    }
    OpOperand *edge = pending.pop_back_val();
    Value tensor = edge->get();
    // A loop's `Switch` must read its `Merge`.
    std::optional<LoopVariable> variable =
        LoopVariable::match(tensor.getDefiningOp());
    bool isDirect = taps.lookup(tensor) == edge->getOwner() ||
                    (variable && isControlNode(edge->getOwner()));
    edge->set(isDirect ? getUntappedCopy(tensor) : getCopy(tensor));
  }
}

std::string Slicer::addOutput(Value tensor) {
  if (isNested(tensor)) {
    // The whole structure runs, whichever of its results are wanted.
    const Structure *whole = flow->getOutermost(tensor.getDefiningOp());
    NodeOp recording = index.createNode(
        builder, "recording", kRecordingOp,
        whole ? getCopy(whole->results.front()->getResult(0)) : room,
        {getDTypeOf(tensor), builder.getI64Type()},
        {{"record", taps.lookup(tensor).getNodeNameAttr()}});
    for (NodeOp result : whole ? whole->results : ArrayRef<NodeOp>())
      pendingControl.emplace_back(recording, result);
    connect();
    return getTensorName(recording.getResult(0));
  }
  Value copy = getCopy(tensor);
  connect();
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

  if (isStructured(source))
    graph->setAttr(kStructuredAttr, builder.getUnitAttr());
  Slicer slicer(source, graph, edits);
  SmallVector<std::string> inputNames, outputNames;
  for (Value input : inputs)
    inputNames.push_back(slicer.addInput(input));
  for (FakeQuantOp quantizer : edits.switched)
    inputNames.push_back(slicer.addSwitch(quantizer));
  SmallVector<int32_t> recorded;
  for (auto [position, output] : llvm::enumerate(outputs))
    if (slicer.isNested(output)) {
      slicer.record(output);
      recorded.push_back(int32_t(position));
    }
  for (Value output : outputs)
    outputNames.push_back(slicer.addOutput(output));
  for (int32_t position : recorded)
    outputNames.push_back(
        (parseTensorName(outputNames[position]).first + ":1").str());
  std::string room = recorded.empty() ? "" : slicer.getRoom();

  return [=](ArrayRef<Tensor> arrays) -> OwningOpRef<ModuleOp> {
    SmallVector<InputSpec> specs;
    for (auto [name, array] : llvm::zip_equal(inputNames, arrays))
      specs.push_back(
          {name, llvm::to_vector(array.getShape()), array.getType()});
    if (!recorded.empty())
      specs.push_back({room, {{ShapedType::kDynamic}}, ScalarType::I8});
    OwningOpRef<ModuleOp> copy = (*module)->clone();
    FailureOr<func::FuncOp> function =
        convertToFunc(*getOnlyGraph(*copy), specs, outputNames);
    if (failed(function))
      return nullptr;
    if (!recorded.empty())
      (*function)->setAttr(
          kRecordedAttr, DenseI32ArrayAttr::get(copy->getContext(), recorded));
    return copy;
  };
}
