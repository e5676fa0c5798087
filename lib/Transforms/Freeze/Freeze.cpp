#include "Frames.h"

#include "qat/Dialect/Constants.h"
#include "qat/Formats/Checkpoint.h"
#include "qat/TensorFlow/ConvertToFunc.h"
#include "qat/TensorFlow/GraphAnalysis.h"
#include "qat/TensorFlow/GraphOrder.h"
#include "qat/TensorFlow/OpTable.h"
#include "qat/TensorFlow/StatedNames.h"
#include "qat/Transforms/Folding.h"
#include "qat/Transforms/Passes.h"
#include "qat/Transforms/Quantizers.h"
#include "qat/Transforms/Training.h"

#include "mlir/IR/TypeUtilities.h"

namespace mlir::qat {
#define GEN_PASS_DEF_FREEZEPASS
#include "qat/Transforms/Passes.h.inc"
} // namespace mlir::qat

using namespace mlir;
using namespace mlir::qat;

namespace {
class Freezer {
public:
  Freezer(GraphOp graph, const FreezeConfig &config, FunctionLibrary library)
      : graph(graph), config(config), index(graph),
        inliner(graph, index, std::move(library)) {}

  /// `state` has the storage names of the variables that last. If this finds
  /// more, it adds them, and the graph is of no further use.
  LogicalResult run(llvm::StringSet<> &state, bool unrolls);

private:
  using NamePair = std::pair<StringRef, StringRef>;

  SmallVector<InputSpec> chooseInputs();
  LogicalResult drawBoundary();
  LogicalResult findBoundary();
  LogicalResult sort();
  bool needs(NodeTrait traits) const {
    return llvm::any_of(
        order, [&](Operation *node) { return hasTrait(node, traits); });
  }
  LogicalResult prepareControl(const llvm::StringSet<> &state);
  LogicalResult structure();
  void bypassIdentities();
  void foldConstants();
  LogicalResult prune();
  void nameConstants(ArrayRef<NamePair> names);
  LogicalResult reportVariables();

  GraphOp graph;
  const FreezeConfig &config;
  NodeIndex index;
  Inliner inliner;
  Effects effects;
  SmallVector<std::string> inputNames;
  SmallVector<Value> inputs, outputs;
  /// The nodes that the outputs need, producers first.
  SmallVector<Operation *> order;
};
} // namespace

static ArrayAttr getNames(MLIRContext *context, ArrayRef<Value> tensors) {
  return ArrayAttr::get(
      context, llvm::map_to_vector(tensors, [&](Value tensor) -> Attribute {
        return StringAttr::get(context, getTensorName(tensor));
      }));
}

/// The caller's inputs, or else the graph's that are not bound to constants.
SmallVector<InputSpec> Freezer::chooseInputs() {
  if (!config.inputs.empty() || !graph.getInputs())
    return config.inputs;
  SmallVector<InputSpec> specs;
  for (StringRef name : graph.getInputsAttr().getAsValueRange<StringAttr>())
    if (llvm::none_of(config.consts, [&](const auto &bound) {
          return parseTensorName(bound.first) == parseTensorName(name);
        }))
      specs.push_back({name.str(), {}, {}});
  return specs;
}

LogicalResult Freezer::drawBoundary() {
  SmallVector<InputSpec> specs = chooseInputs();
  auto isMissing = [&](StringRef name) { return !index.lookupTensor(name); };
  // A name may lie in the body of a function.
  if (llvm::any_of(config.outputs, isMissing) ||
      llvm::any_of(llvm::make_first_range(config.consts), isMissing) ||
      llvm::any_of(specs, [&](auto &spec) { return isMissing(spec.name); }))
    if (failed(inliner.inlineCalls(
            llvm::to_vector(llvm::make_pointer_range(*graph.getBody())))))
      return failure();

  FailureOr<SmallVector<Value>> fetched =
      config.outputs.empty()
          ? getGraphOutputs(graph)
          : findTensors(graph, index, config.outputs, "output");
  if (failed(fetched))
    return failure();
  if (config.outputs.empty() && !graph.getOutputs() &&
      failed(narrowToModelOutputs(graph, *fetched)))
    return failure();
  if (fetched->empty())
    return emitError(graph.getLoc(), "the graph has no outputs; name one");
  graph.setOutputsAttr(getNames(graph.getContext(), *fetched));
  FailureOr<SmallVector<std::string>> names =
      cutGraph(graph, index, config, specs, *fetched);
  if (failed(names))
    return failure();
  inputNames = std::move(*names);
  return findBoundary();
}

/// Looks the inputs and outputs up again, after their names have moved.
LogicalResult Freezer::findBoundary() {
  FailureOr<SmallVector<Value>> fetched = getGraphOutputs(graph);
  FailureOr<SmallVector<Value>> fed =
      findTensors(graph, index, inputNames, "input");
  if (failed(fetched) || failed(fed))
    return failure();
  outputs = std::move(*fetched);
  inputs = std::move(*fed);
  return success();
}

LogicalResult Freezer::sort() {
  FailureOr<SmallVector<Operation *>> sorted = sortNeededNodes(graph, outputs);
  if (failed(sorted))
    return failure();
  order = std::move(*sorted);
  return success();
}

static bool isPlainIdentity(NodeOp node) {
  return node && !node.getAfterAttr() &&
         node.getNumOperands() == node.getNumResults() &&
         hasTrait(node, NodeTrait::Forwards);
}

void Freezer::bypassIdentities() {
  DenseSet<Value> fed(inputs.begin(), inputs.end());
  DenseSet<Value> named = fed;
  named.insert_range(outputs);
  // Backwards, each use would move once per identity in a chain.
  for (Operation *op : order) {
    auto node = dyn_cast<NodeOp>(op);
    if (!isPlainIdentity(node))
      continue;
    SmallVector<Value> operands(node.getOperands());
    Value kept;
    for (auto [operand, port] : llvm::zip_equal(operands, node.getResults())) {
      if (named.contains(port))
        kept = operand;
      // Reading a variable takes a snapshot of it.
      if (fed.contains(port) || isa<RefType>(getElementTypeOrSelf(operand)))
        continue;
      effects.bypass(port);
      port.replaceAllUsesWith(operand);
    }
    if (!kept || operands.size() == 1)
      continue;
    // The ports that nobody asks for must not keep their producers alive.
    for (auto [operand, port] : llvm::zip_equal(operands, node.getResults()))
      if (port.use_empty() && !named.contains(port))
        operand = kept;
    rewriteAsIdentity(node, operands);
  }
}

void Freezer::foldConstants() {
  GraphAnalysis analysis(graph);
  // Inside a conditional or loop, a constant would lose its place there.
  DenseSet<Operation *> guarded;
  DenseSet<Value> constant;
  for (Operation *node : order) {
    if (cast<NodeInterface>(node).getAfterAttr() || isControlNode(node) ||
        llvm::any_of(node->getOperands(), [&](Value operand) {
          return guarded.contains(operand.getDefiningOp());
        })) {
      guarded.insert(node);
      continue;
    }
    for (Value port : node->getResults())
      if (isa<NodeOp>(node) && analysis.isConstant(port) &&
          getElementTypeOrSelf(port) == analysis.getType(port).getElementType())
        constant.insert(port);
  }

  // Backwards, to compute only what the rest of the graph reads.
  DenseSet<Value> fetched(outputs.begin(), outputs.end()), read = fetched;
  SmallVector<std::pair<OpResult, ElementsAttr>> folded;
  for (Operation *node : guarded)
    read.insert_range(node->getOperands());
  for (Operation *node : llvm::reverse(order)) {
    bool stays = false;
    for (OpResult port : node->getResults()) {
      if (!read.contains(port) || matchNode(port, "Const"))
        continue;
      bool foldable = constant.contains(port) &&
                      (node->getNumResults() == 1 || !fetched.contains(port));
      ElementsAttr value = foldable ? analysis.getConstantAttr(port) : nullptr;
      if (value)
        folded.push_back({port, value});
      stays |= !value;
    }
    // The users of a loop's back edge come before it.
    if (stays || closesLoop(node))
      read.insert_range(node->getOperands());
  }

  for (auto [port, value] : folded) {
    auto node = cast<NodeOp>(port.getOwner());
    if (node.getNumResults() == 1) {
      rewriteAsConst(node, value);
      continue;
    }
    std::string name =
        (node.getNodeName() + "/port_" + Twine(port.getResultNumber())).str();
    port.replaceAllUsesWith(createConst(index, node, name, value).getResult(0));
  }
}

/// Keeps the needed nodes, in the order of the file, and names the inputs.
LogicalResult Freezer::prune() {
  if (failed(sort()))
    return failure();
  // An input of the graph's own may have no part in the outputs chosen.
  DenseSet<Operation *> needed(order.begin(), order.end());
  if (config.inputs.empty() && !config.outputs.empty())
    llvm::erase_if(inputs, [&](Value input) {
      return !needed.contains(input.getDefiningOp());
    });
  SetVector<Value> fed(inputs.begin(), inputs.end());
  DenseSet<Value> covered;
  for (Value input : inputs) {
    Operation *node = input.getDefiningOp();
    needed.insert(node);
    for (Value source : node->getOperands())
      if (isPlaceholder(source.getDefiningOp())) {
        needed.insert(source.getDefiningOp());
        covered.insert(source);
      }
  }

  SmallVector<Operation *> unneeded;
  for (Operation &op : *graph.getBody()) {
    if (!needed.contains(&op)) {
      unneeded.push_back(&op);
      op.dropAllReferences();
      continue;
    }
    if (isPlaceholder(&op) && !covered.contains(op.getResult(0)))
      fed.insert(op.getResult(0));
    cast<NodeInterface>(op).setDeviceAttr(nullptr);
    if (auto node = dyn_cast<NodeOp>(op))
      for (StringRef stale : {"_class", "_output_shapes"})
        if (node.lookup(stale))
          node.assign(stale, nullptr);
  }
  for (Operation *node : unneeded)
    index.erase(node);
  graph.setInputsAttr(getNames(graph.getContext(), fed.getArrayRef()));
  return pruneFunctionLibrary(graph);
}

static LogicalResult reportUnbound(NodeOp variable) {
  InFlightDiagnostic error =
      emitError(variable.getLoc(), "the variable cannot become a constant");
  auto user = variable->use_empty() ? nullptr
                                    : dyn_cast<NodeOp>(*variable->user_begin());
  if (!user)
    return error;
  error << ", since '" << user.getNodeName()
        << "' updates it or takes its handle";
  return error;
}

LogicalResult Freezer::reportVariables() {
  for (NodeOp node : graph.getOps<NodeOp>()) {
    if (!isVariable(node))
      continue;
    if (getVariableValue(node))
      return reportUnbound(node);
    auto reason = node->getAttrOfType<StringAttr>(kNoValueAttr);
    return emitError(node.getLoc(), "the variable has no value; ")
           << (reason ? reason.getValue() : "give a checkpoint that holds it");
  }
  return success();
}

/// Gives each constant the name of the variable that it has replaced.
void Freezer::nameConstants(ArrayRef<NamePair> names) {
  for (auto [constant, variable] : names)
    if (Operation *node = index.lookupNode(constant);
        node && !index.lookupNode(variable))
      index.setName(node, variable);
}

/// Brings the loops into the form that specializing needs, and makes data of
/// the variables in `state`.
LogicalResult Freezer::prepareControl(const llvm::StringSet<> &state) {
  using enum NodeTrait;
  if (state.empty() && !needs(LoopCondition))
    return success();
  if (failed(sort()))
    return failure();
  while (!state.empty() && needs(Loop | Conditional)) {
    for (Operation *node : order)
      if (hasTrait(node, Loop | Conditional) &&
          failed(lowerControl(cast<NodeOp>(node), index, inliner)))
        return failure();
    if (failed(sort()))
      return failure();
  }
  for (Operation *node : order)
    if (hasTrait(node, LoopCondition))
      hoistInvariants(cast<NodeOp>(node), index);
  if (state.empty())
    return success();
  return success(succeeded(sort()) &&
                 succeeded(threadState(index, order, outputs, state)));
}

LogicalResult Freezer::structure() {
  if (llvm::none_of(order, [](Operation *node) { return isFlowOp(node); }))
    return success();
  structureGraph(graph, index, order);
  if (failed(sort()))
    return failure();
  bypassIdentities();
  return sort();
}

LogicalResult Freezer::run(llvm::StringSet<> &state, bool unrolls) {
  raiseState(graph, index);
  if (failed(runInitOp(graph, index)))
    return failure();
  graph->removeDiscardableAttr(kInitOpAttr);
  graph->removeDiscardableAttr(kRestoreOpAttr);
  if (failed(drawBoundary()) || failed(sort()) ||
      failed(inliner.inlineCalls(order)))
    return failure();
  recordStatedNames(graph);
  stripTraining(graph, index);
  if (failed(findBoundary()) || failed(sort()) ||
      failed(prepareControl(state)) ||
      failed(
          specializeGraph(graph, index, inliner, effects, outputs, unrolls)) ||
      failed(sort()))
    return failure();
  bypassIdentities();
  if (failed(structure()))
    return failure();
  // Until the end, no analysis may take a node in a loop for a constant.
  Attribute isStructured = graph->getAttr(kStructuredAttr);
  graph->removeAttr(kStructuredAttr);
  removeDropout(graph, order);
  bypassIdentities();
  size_t known = state.size();
  if (failed(sort()) ||
      failed(effects.check(graph, outputs, order, config.requireFrozen, state)))
    return failure();
  if (state.size() > known)
    return success();
  if (failed(checkRanges(order, index, effects)))
    return failure();
  SmallVector<NamePair> names;
  for (auto [constant, variable] : effects.getConstants())
    names.emplace_back(getNodeName(constant), variable.getNodeName());
  foldConstants();
  if (failed(prune()))
    return failure();
  if (isStructured)
    graph->setAttr(kStructuredAttr, isStructured);
  nameConstants(names);
  return config.requireFrozen ? reportVariables() : success();
}

static bool hasLoops(GraphOp graph) {
  return llvm::any_of(graph.getOps<NodeOp>(), [](NodeOp node) {
    return hasTrait(node, NodeTrait::LoopCondition);
  });
}

static bool canBecomeFunction(GraphOp graph) {
  ScopedDiagnosticHandler quiet(graph.getContext(), [](Diagnostic &) {});
  PrivateResources resources;
  OwningOpRef<ModuleOp> trial = ModuleOp::create(graph.getLoc());
  GraphOp copy = graph.clone();
  trial->push_back(copy);
  bool converts = succeeded(raiseQuantizers(copy)) &&
                  succeeded(foldMinMax(*copy.getBody(), {})) &&
                  succeeded(convertToFunc(copy));
  resources.releaseAllBut({});
  return converts;
}

/// Which variables last, and whether loops must be unrolled, shows only in the
/// frozen graph. Freezing then starts over.
LogicalResult qat::freezeGraph(GraphOp graph, const FreezeConfig &config) {
  OwningOpRef<GraphOp> original;
  if (llvm::any_of(graph.getOps<NodeOp>(), [](NodeOp node) {
        using enum NodeTrait;
        // An op without a row may be a function of the library.
        return !lookupOp(node.getOpName()) ||
               hasTrait(node,
                        Variable | Call | Conditional | Loop | LoopCondition);
      }))
    original = graph.clone();
  llvm::StringSet<> state;
  for (bool unrolls = false;;) {
    if (unrolls)
      enterFrames(graph);
    graph->removeAttr(kStructuredAttr);
    FailureOr<FunctionLibrary> library = FunctionLibrary::read(graph);
    size_t known = state.size();
    if (failed(library) ||
        failed(Freezer(graph, config, std::move(*library)).run(state, unrolls)))
      return failure();
    if (state.size() == known) {
      if (unrolls || config.unrolling == Unrolling::Never || !hasLoops(graph) ||
          (config.unrolling == Unrolling::WhereNeeded &&
           canBecomeFunction(graph)))
        break;
      unrolls = true;
    }
    OwningOpRef<GraphOp> copy = original->clone();
    graph->setAttrs((*copy)->getAttrDictionary());
    graph.getProperties() = copy->getProperties();
    graph.getBodyRegion().takeBody(copy->getBodyRegion());
  }
  warnOfBatchStatistics(graph);
  return success();
}

namespace {
struct Freeze : qat::impl::FreezePassBase<Freeze> {
  using Base::Base;

  LogicalResult freeze(GraphOp graph) {
    FailureOr<SmallVector<InputSpec>> specs =
        parseInputSpecs(inputs, graph.getLoc());
    if (failed(specs) ||
        (!checkpoint.empty() && failed(attachCheckpoint(graph, checkpoint))))
      return failure();
    FreezeConfig config;
    config.inputs = std::move(*specs);
    config.outputs.assign(outputs.begin(), outputs.end());
    config.requireFrozen = !checkpoint.empty();
    if (unroll)
      config.unrolling = Unrolling::Always;
    for (StringRef binding : consts) {
      if (!binding.contains('='))
        return emitError(graph.getLoc(), "'")
               << binding << "' is not of the form NAME=VALUE";
      auto [name, value] = binding.rsplit('=');
      config.consts.emplace_back(name, value);
    }
    return freezeGraph(graph, config);
  }

  void runOnOperation() override {
    FailureOr<GraphOp> graph = getOnlyGraph(getOperation());
    if (failed(graph) || failed(freeze(*graph)))
      signalPassFailure();
  }
};
} // namespace
