#include "qat/TensorFlow/GraphOrder.h"

#include "qat/Dialect/Constants.h"
#include "qat/TensorFlow/OpTable.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;

//===----------------------------------------------------------------------===//
// Inputs and outputs
//===----------------------------------------------------------------------===//

FailureOr<Value> qat::findTensor(GraphOp graph, const NodeIndex &index,
                                 StringRef name, StringRef what) {
  if (Value tensor = index.lookupTensor(name))
    return tensor;
  StringRef nodeName = parseTensorName(name).first;
  InFlightDiagnostic error = emitError(graph.getLoc())
                             << what << " '" << name
                             << "' is not a tensor of the graph";
  if (Operation *node = index.lookupNode(nodeName))
    return error << ": the node has " << node->getNumResults() << " outputs";
  StringRef nearest;
  unsigned best = std::min<size_t>(nodeName.size() / 3, 4) + 1;
  for (Operation &node : *graph.getBody()) {
    StringRef candidate = getNodeName(&node);
    unsigned distance =
        nodeName.edit_distance_insensitive(candidate, true, best);
    if (distance < best)
      std::tie(best, nearest) = std::tie(distance, candidate);
  }
  if (!nearest.empty())
    error << "; did you mean '" << nearest << "'?";
  return error;
}

FailureOr<SmallVector<Value>> qat::findTensors(GraphOp graph,
                                               const NodeIndex &index,
                                               ArrayRef<std::string> names,
                                               StringRef what) {
  SmallVector<Value> tensors;
  for (const std::string &name : names) {
    FailureOr<Value> tensor = findTensor(graph, index, name, what);
    if (failed(tensor))
      return failure();
    tensors.push_back(*tensor);
  }
  return tensors;
}

static FailureOr<SmallVector<Value>> findNamed(GraphOp graph, ArrayAttr names,
                                               StringRef what) {
  return findTensors(
      graph, NodeIndex(graph),
      llvm::map_to_vector(names.getAsValueRange<StringAttr>(),
                          [](StringRef name) { return name.str(); }),
      what);
}

bool qat::isPlaceholder(Operation *node) {
  return hasTrait(node, NodeTrait::Placeholder) && node->getNumResults() == 1;
}

FailureOr<SmallVector<Value>> qat::getGraphInputs(GraphOp graph) {
  if (ArrayAttr names = graph.getInputsAttr())
    return findNamed(graph, names, "input");
  SmallVector<Value> inputs;
  for (Operation &node : *graph.getBody())
    if (isPlaceholder(&node))
      inputs.push_back(node.getResult(0));
  return inputs;
}

/// Whether nobody would fetch the node for its value.
static bool isHousekeeping(NodeOp node) {
  using enum NodeTrait;
  // TensorFlow leaves these unused in each conditional, loop and gradient.
  if (hasTrait(node, Switch | Exit | ReadsVariable | InspectsVariable |
                         HasDefault | WritesVariable | Restores))
    return true;
  if (node.getNumOperands() == 0)
    return true;
  auto source = node.getOperand(0).getDefiningOp<NodeOp>();
  if (node.is("Identity") &&
      hasTrait(source, Switch | Variable | ReadsVariable))
    return true;
  return llvm::any_of(node.getResults(), [](Value result) {
    return isa<StringType, ResourceType, RefType>(getElementTypeOrSelf(result));
  });
}

FailureOr<SmallVector<Value>> qat::getGraphOutputs(GraphOp graph) {
  if (ArrayAttr names = graph.getOutputsAttr())
    return findNamed(graph, names, "output");
  DenseSet<Attribute> awaited;
  for (auto node : graph.getOps<NodeInterface>())
    if (ArrayAttr after = node.getAfterAttr())
      awaited.insert(after.begin(), after.end());

  SetVector<Value> outputs;
  for (auto op : graph.getOps<NodeInterface>()) {
    auto node = dyn_cast<NodeOp>(op.getOperation());
    if (node && node.is("_Retval"))
      outputs.insert_range(node.getOperands());
    if (!op->use_empty() || awaited.contains(op.getNodeNameAttr()) ||
        (node && isHousekeeping(node)))
      continue;
    // The further results of these describe the first.
    bool onlyFirst = node && (getRole(node) == OpRole::Norm ||
                              hasTrait(node, NodeTrait::Merge));
    outputs.insert_range(
        op->getResults().take_front(onlyFirst ? 1 : op->getNumResults()));
  }
  return SmallVector<Value>(outputs.takeVector());
}

//===----------------------------------------------------------------------===//
// Order
//===----------------------------------------------------------------------===//

bool qat::closesLoop(Operation *node) {
  return hasTrait(node, NodeTrait::NextIteration);
}

static FailureOr<SmallVector<Operation *>>
sortFrom(GraphOp graph, SmallVector<Operation *> roots, ArrayRef<Value> inputs,
         bool followControlEdges) {
  std::optional<NodeIndex> index;
  if (followControlEdges)
    index.emplace(graph);
  DenseSet<Value> given(inputs.begin(), inputs.end());
  DenseMap<Operation *, bool> finished;
  SmallVector<Operation *> order, stack;

  auto getPredecessors = [&](Operation *node) {
    SmallVector<Operation *> predecessors;
    for (Value operand : node->getOperands())
      if (!given.contains(operand))
        predecessors.push_back(operand.getDefiningOp());
    ArrayAttr after = cast<NodeInterface>(node).getAfterAttr();
    if (after && followControlEdges)
      for (StringRef name : after.getAsValueRange<StringAttr>())
        predecessors.push_back(index->lookupNode(name));
    return predecessors;
  };

  for (size_t next = 0; next < roots.size(); ++next) {
    stack.push_back(roots[next]);
    while (!stack.empty()) {
      Operation *node = stack.back();
      auto [state, fresh] = finished.try_emplace(node, false);
      if (!fresh) {
        if (!std::exchange(state->second, true))
          order.push_back(node);
        stack.pop_back();
        continue;
      }
      SmallVector<Operation *> predecessors = getPredecessors(node);
      for (Operation *predecessor : llvm::reverse(predecessors)) {
        if (closesLoop(predecessor))
          roots.push_back(predecessor);
        else if (!finished.contains(predecessor))
          stack.push_back(predecessor);
        else if (!finished.lookup(predecessor))
          return emitError(node->getLoc(), "input '")
                 << getNodeName(predecessor)
                 << "' closes a cycle that is not a while loop";
      }
    }
  }
  return order;
}

FailureOr<SmallVector<Operation *>> qat::sortTopologically(GraphOp graph) {
  return sortFrom(graph,
                  llvm::to_vector(llvm::make_pointer_range(*graph.getBody())),
                  {}, /*followControlEdges=*/true);
}

FailureOr<SmallVector<Operation *>>
qat::sortNeededNodes(GraphOp graph, ArrayRef<Value> outputs,
                     ArrayRef<Value> inputs, bool followControlEdges) {
  DenseSet<Value> given(inputs.begin(), inputs.end());
  SmallVector<Operation *> roots;
  for (Value output : outputs)
    if (!given.contains(output))
      roots.push_back(output.getDefiningOp());
  return sortFrom(graph, std::move(roots), inputs, followControlEdges);
}
