#include "qat/TensorFlow/ConvertToFunc.h"
#include "qat/TensorFlow/OpTable.h"

#include "Obstacles.h"

#include "../Control/FlowTranslator.h"
#include "qat/Dialect/TensorOps.h"
#include "qat/Quantization/Passes.h"
#include "qat/Support/OpenSizes.h"
#include "qat/TensorFlow/GraphAnalysis.h"
#include "qat/TensorFlow/GraphOrder.h"
#include "qat/TensorFlow/GraphTranslator.h"
#include "qat/TensorFlow/Passes.h"

namespace mlir::qat {
#define GEN_PASS_DEF_CONVERTTOFUNCPASS
#include "qat/TensorFlow/Passes.h.inc"
} // namespace mlir::qat

using namespace mlir;
using namespace mlir::qat;

bool qat::isConvertible(Operation *node) {
  return isPlaceholder(node) || GraphTranslator::canTranslate(node) ||
         (isStructured(node->getParentOfType<GraphOp>()) && isFlowOp(node));
}

namespace {
class FunctionBuilder {
public:
  explicit FunctionBuilder(GraphOp graph)
      : graph(graph), index(graph),
        function(func::FuncOp::create(
            graph.getLoc(), "main",
            FunctionType::get(graph.getContext(), {}, {}))),
        body(function->addEntryBlock()), translator(body) {}

  LogicalResult plan(ArrayRef<InputSpec> inputSpecs,
                     ArrayRef<std::string> outputNames);
  FailureOr<func::FuncOp> build();

private:
  LogicalResult addArguments();
  LogicalResult translateNodes();
  FailureOr<SmallVector<Value>> getNextState();
  LogicalResult addReturn();
  void markUnroundedPorts();
  LogicalResult foldConstants();

  GraphOp graph;
  NodeIndex index;
  OwningOpRef<func::FuncOp> function;
  Block *body;
  GraphTranslator translator;
  llvm::MapVector<Value, InputSpec> inputs;
  SmallVector<Value> outputs, nextState;
  SmallVector<Operation *> order, states;
  std::optional<ControlFlow> flow;
};
} // namespace

LogicalResult FunctionBuilder::plan(ArrayRef<InputSpec> inputSpecs,
                                    ArrayRef<std::string> outputNames) {
  FailureOr<SmallVector<Value>> fetched =
      outputNames.empty() ? getGraphOutputs(graph)
                          : findTensors(graph, index, outputNames, "output");
  if (failed(fetched))
    return failure();
  outputs = std::move(*fetched);
  if (outputs.empty())
    return emitError(graph.getLoc(), "the graph has no outputs; name one");

  for (const InputSpec &spec : inputSpecs) {
    FailureOr<Value> tensor = findTensor(graph, index, spec.name, "input");
    if (failed(tensor))
      return failure();
    if (!inputs.try_emplace(*tensor, spec).second)
      return emitError(graph.getLoc(), "input '")
             << spec.name << "' is given twice";
  }
  FailureOr<SmallVector<Value>> own = getGraphInputs(graph);
  if (failed(own))
    return failure();
  SmallVector<Value> cuts = *own;
  llvm::append_range(cuts, inputs.keys());
  FailureOr<SmallVector<Operation *>> sorted = sortNeededNodes(
      graph, outputs, cuts, /*followControlEdges=*/isStructured(graph));
  if (failed(sorted))
    return failure();
  order = std::move(*sorted);

  // An input that the graph names stays, needed or not, unless the caller has
  // drawn another boundary.
  bool keepAll = graph.getInputs() && inputSpecs.empty() && outputNames.empty();
  DenseSet<Value> needed(outputs.begin(), outputs.end());
  for (Operation *node : order) {
    needed.insert_range(node->getOperands());
    if (isPlaceholder(node))
      own->push_back(node->getResult(0));
  }
  for (Value tensor : *own)
    if (keepAll || needed.contains(tensor))
      inputs.try_emplace(tensor, InputSpec{getTensorName(tensor), {}, {}});
  llvm::erase_if(order, isPlaceholder);
  if (failed(reportObstacles(graph, order, outputs)))
    return failure();
  if (!isStructured(graph))
    return success();
  states = llvm::filter_to_vector(order, isState);
  if (llvm::Error error = ControlFlow::analyze(order, index).moveInto(flow))
    return emitError(graph.getLoc(), toString(std::move(error)));
  for (Value output : outputs)
    if (flow->isNested(output))
      return emitError(output.getLoc(), "output '")
             << getTensorName(output) << "' lies within a loop or a branch";
  return success();
}

LogicalResult FunctionBuilder::addArguments() {
  GraphAnalysis analysis(graph);
  for (auto &[tensor, spec] : inputs) {
    FailureOr<TensorType> type =
        getInputType(spec, tensor, analysis.getType(tensor));
    if (failed(type))
      return failure();
    auto ranked = dyn_cast<RankedTensorType>(*type);
    if (!ranked && getScalarType(type->getElementType()))
      return markNeedsShapes(emitError(tensor.getLoc()))
             << "the graph does not state the shape of input '" << spec.name
             << "'; give it, as in --input " << spec.name
             << "=1x28x28, or bind a scalar with --const";
    if (!ranked)
      ranked = RankedTensorType::get({}, type->getElementType());
    if (llvm::Error error = translator.addArgument(tensor, ranked))
      return emitError(tensor.getLoc(), "input '")
             << spec.name << "': " << toString(std::move(error));
  }
  SmallVector<Attribute> firsts;
  for (Operation *state : states) {
    auto first = cast<NodeOp>(state).lookup<ElementsAttr>("value");
    if (llvm::Error error = translator.addArgument(
            state->getResult(0), cast<RankedTensorType>(first.getType())))
      return emitError(state->getLoc(), toString(std::move(error)));
    firsts.push_back(first);
  }
  if (!firsts.empty())
    (*function)->setAttr(kStateAttr,
                         ArrayAttr::get(graph.getContext(), firsts));
  return success();
}

LogicalResult FunctionBuilder::translateNodes() {
  auto report = [](Operation *node, llvm::Error error) -> LogicalResult {
    bool isCurable = error.isA<NeedsShapesError>();
    return markNeedsShapes(emitError(node->getLoc()), isCurable)
           << getOpDisplayName(node) << ": " << toString(std::move(error));
  };
  auto translate = [&](Operation *node) { return translator.translate(node); };
  if (!flow) {
    for (Operation *node : order)
      if (llvm::Error error = translate(node))
        return report(node, std::move(error));
    return success();
  }
  FlowTranslator structures(*flow, translator, translate);
  for (Operation *node : flow->getOrder())
    if (flow->getScope(node) == flow->getRoot())
      if (llvm::Error error = structures.translate(node))
        return report(structures.getCulprit(), std::move(error));
  FailureOr<SmallVector<Value>> next = getNextState();
  if (failed(next))
    return failure();
  nextState = std::move(*next);
  structures.eraseDrafts();
  return success();
}

FailureOr<SmallVector<Value>> FunctionBuilder::getNextState() {
  NodeBuilder &b = translator.getBuilder();
  SmallVector<Value> next;
  for (Operation *state : states) {
    Value old = b.lookup(state->getResult(0));
    Value value = b.lookup(state->getOperand(0));
    b.loc = getNodeLoc(graph.getContext(), getNodeName(state));
    if (b.require(value &&
                      getElementTypeOrSelf(value) == getElementTypeOrSelf(old),
                  "the variable is given a value of another dtype"))
      next.push_back(fitSizes(
          b, value, b.getSizes(old),
          llvm::formatv("a variable keeps its shape, but {0} is given {1}",
                        old.getType(), value.getType())));
    if (llvm::Error error = b.takeError())
      return emitError(state->getLoc(), toString(std::move(error)));
  }
  return next;
}

LogicalResult FunctionBuilder::addReturn() {
  SmallVector<Value> results;
  for (Value output : outputs)
    if (!results.emplace_back(translator.lookup(output)))
      return emitError(output.getLoc(), "output '")
             << getTensorName(output)
             << (translator.getType(output)
                     ? "' is complex; take its real and imaginary parts"
                     : "' cannot be computed");
  results.append(nextState);
  auto builder = OpBuilder::atBlockEnd(body);
  func::ReturnOp::create(builder, graph.getLoc(), results);
  function->setFunctionType(builder.getFunctionType(
      body->getArgumentTypes(), ValueRange(results).getTypes()));
  for (auto [position, tensor] : llvm::enumerate(inputs.keys()))
    function->setArgAttr(position, QatDialect::kTensorNameAttr,
                         builder.getStringAttr(getTensorName(tensor)));
  for (auto [position, tensor] : llvm::enumerate(outputs))
    function->setResultAttr(position, QatDialect::kTensorNameAttr,
                            builder.getStringAttr(getTensorName(tensor)));
  for (auto [position, state] : llvm::enumerate(states))
    if (auto name = cast<NodeOp>(state).lookup<StringAttr>("shared_name"))
      function->setArgAttr(inputs.size() + position,
                           QatDialect::kTensorNameAttr, name);
  return success();
}

void FunctionBuilder::markUnroundedPorts() {
  // An identity shares the value of its operand, so either may have the mark.
  DenseSet<Value> unrounded;
  SmallVector<Operation *> nodes = order;
  for (Value tensor : inputs.keys())
    nodes.push_back(tensor.getDefiningOp());
  for (Operation *op : nodes)
    if (auto node = dyn_cast<NodeOp>(op); node && node.lookup(kUnroundedAttr))
      for (Value tensor : node.getResults())
        unrounded.insert(translator.lookup(tensor));
  auto mark = UnitAttr::get(graph.getContext());
  for (BlockArgument argument : body->getArguments())
    if (unrounded.contains(argument))
      function->setArgAttr(argument.getArgNumber(), kUnroundedPortAttr, mark);
  for (OpOperand &result : body->getTerminator()->getOpOperands())
    if (unrounded.contains(result.get()))
      function->setResultAttr(result.getOperandNumber(), kUnroundedPortAttr,
                              mark);
}

/// Goes backwards, so that only the constants that live ops read are computed.
LogicalResult FunctionBuilder::foldConstants() {
  SmallVector<Operation *> ops;
  body->walk<WalkOrder::PreOrder>([&](Operation *op) { ops.push_back(op); });
  DenseSet<Operation *> live;
  SmallVector<std::pair<Operation *, ElementsAttr>> folded;
  for (Operation *op : llvm::reverse(ops)) {
    if (op->getNumResults() != 0 && !live.contains(op) && !isControl(op))
      continue;
    live.insert(op);
    if (op->getNumResults() == 1 && !isa<ConstantOp>(op) &&
        translator.isConstant(op->getResult(0))) {
      folded.push_back({op, translator.getConstantAttr(op->getResult(0))});
      if (!folded.back().second)
        return emitError(op->getLoc(), "cannot compute the constant");
      live.erase(op);
      continue;
    }
    for (Value operand : op->getOperands())
      live.insert(operand.getDefiningOp());
  }
  for (auto [op, value] : folded) {
    OpBuilder builder(op);
    op->getResult(0).replaceAllUsesWith(
        ConstantOp::create(builder, op->getLoc(), value.getType(), value));
  }
  for (Operation *op : llvm::reverse(ops))
    if (!live.contains(op))
      op->erase();
  return success();
}

FailureOr<func::FuncOp> FunctionBuilder::build() {
  if (failed(addArguments()))
    return failure();
  if (failed(translateNodes()) || failed(addReturn()))
    return failure();
  markUnroundedPorts();
  if (failed(foldConstants()))
    return failure();
  return function.release();
}

FailureOr<func::FuncOp> qat::convertToFunc(GraphOp graph,
                                           ArrayRef<InputSpec> inputs,
                                           ArrayRef<std::string> outputs) {
  graph.getContext()->getOrLoadDialect<func::FuncDialect>();
  FunctionBuilder builder(graph);
  if (failed(builder.plan(inputs, outputs)))
    return failure();
  FailureOr<func::FuncOp> function = builder.build();
  if (failed(function))
    return failure();
  OpBuilder(graph).insert(*function);
  graph.erase();
  return function;
}

namespace {
struct ConvertToFunc : qat::impl::ConvertToFuncPassBase<ConvertToFunc> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<GraphOp> graph = getOnlyGraph(getOperation());
    if (failed(graph))
      return signalPassFailure();
    FailureOr<SmallVector<InputSpec>> specs =
        parseInputSpecs(inputs, graph->getLoc());
    if (failed(specs) || failed(convertToFunc(*graph, *specs, outputs)))
      signalPassFailure();
  }
};
} // namespace
