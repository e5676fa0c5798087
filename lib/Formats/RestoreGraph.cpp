#include "RestoreGraph.h"

#include "qat/Dialect/Constants.h"
#include "qat/Formats/Checkpoint.h"
#include "qat/Formats/FunctionLibrary.h"
#include "qat/TensorFlow/GraphAnalysis.h"
#include "qat/TensorFlow/OpTable.h"
#include "qat/TensorFlow/TrainingNodes.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;

/// Ends the expansion of a restore function that calls itself.
static constexpr size_t kMaxAddedNodes = 500'000;

/// Restore code puts a few identities in a row; the bound ends a cycle.
static Value skipIdentities(Value value) {
  constexpr int kLongestChain = 16;
  for (int step = 0; step < kLongestChain; ++step) {
    NodeOp identity = matchTrait(value, NodeTrait::Forwards);
    if (!identity || identity.getNumOperands() == 0)
      break;
    value = identity.getOperand(0);
  }
  return value;
}

RestoreGraph::~RestoreGraph() {
  for (Operation *node : added)
    node->dropAllReferences();
  for (Operation *node : added)
    node->erase();
}

static bool takesFileName(NodeOp call) {
  return hasTrait(call, NodeTrait::Call) && call.lookup<FuncAttr>("f") &&
         llvm::any_of(call.getOperands(), [](Value operand) {
           return isa<StringType>(getElementTypeOrSelf(operand));
         });
}

static bool restores(const FunctionLibrary &library, StringRef function) {
  SetVector<StringRef> reached;
  if (library.contains(function))
    reached.insert(function);
  for (size_t visited = 0; visited < reached.size(); ++visited) {
    for (StringRef opName : library.getOpNames(reached[visited]))
      if (hasTrait(opName, NodeTrait::Restores))
        return true;
    reached.insert_range(library.getCallees(reached[visited]));
  }
  return false;
}

LogicalResult RestoreGraph::expandCalls() {
  auto calls = llvm::filter_to_vector(graph.getOps<NodeOp>(), takesFileName);
  if (calls.empty())
    return success();
  FailureOr<FunctionLibrary> library = FunctionLibrary::read(graph);
  if (failed(library))
    return failure();
  auto builder = OpBuilder::atBlockEnd(graph.getBody());
  while (!calls.empty()) {
    NodeOp call = calls.pop_back_val();
    auto callee = call.lookup<FuncAttr>("f");
    if (!restores(*library, callee.getFunction()))
      continue;
    if (added.size() > kMaxAddedNodes)
      return emitError(graph.getLoc(), "the restore function has more than "
                                       "the limit of ")
             << kMaxAddedNodes << " nodes";
    FailureOr<FunctionInstance> body = library->instantiate(
        builder, call.getLoc(), index, callee.getFunction(), callee.getAttrs(),
        call.getInputs(), "restore");
    if (failed(body))
      return failure();
    llvm::append_range(added, body->nodes);
    llvm::copy_if(body->nodes, std::back_inserter(calls), takesFileName);
    bodies[call] = std::move(body->nodes);
  }
  return success();
}

/// The nodes that run when the model's own restore op does.
DenseSet<Operation *> RestoreGraph::findOwnNodes() {
  DenseSet<Operation *> nodes;
  SmallVector<Operation *> pending;
  if (auto name = graph->getAttrOfType<StringAttr>(kRestoreOpAttr))
    pending.push_back(index.lookupNode(parseTensorName(name).first));
  while (!pending.empty()) {
    Operation *node = pending.pop_back_val();
    if (!node || !nodes.insert(node).second)
      continue;
    for (Value operand : node->getOperands())
      pending.push_back(operand.getDefiningOp());
    if (ArrayAttr after = cast<NodeInterface>(node).getAfterAttr())
      for (StringRef name : after.getAsValueRange<StringAttr>())
        pending.push_back(index.lookupNode(name));
    llvm::append_range(pending, bodies.lookup(node));
  }
  return nodes;
}

/// A key that is not constant comes out empty, which no checkpoint has.
CheckpointEntry RestoreGraph::getEntry(OpResult port) {
  Operation *restore = port.getOwner();
  auto getString = [&](unsigned operand) -> StringRef {
    if (operand >= restore->getNumOperands())
      return "";
    Value tensor = skipIdentities(restore->getOperand(operand));
    auto [known, isNew] = strings.try_emplace(tensor);
    if (NodeOp constant = matchTrait(tensor, NodeTrait::Constant);
        constant && isNew)
      known->second = readStrings(constant.lookup("value"))
                          .value_or(SmallVector<StringRef>());
    unsigned position = port.getResultNumber();
    return position < known->second.size() ? known->second[position] : "";
  };
  return {getString(1), getString(2)};
}

Restoration RestoreGraph::trace(Value value) {
  Restoration result{skipIdentities(value)};
  SetVector<Value> reached;
  reached.insert(result.value);
  for (size_t visited = 0; visited < reached.size(); ++visited) {
    auto port = cast<OpResult>(reached[visited]);
    if (hasTrait(port.getOwner(), NodeTrait::Restores)) {
      result.ports.push_back(port);
      result.entries.push_back(getEntry(port));
    } else if (restored.contains(port.getOwner())) {
      reached.insert_range(port.getOwner()->getOperands());
    }
  }
  return result;
}

/// A Saver is told its file. An initializer that `init_from_checkpoint` has
/// replaced reads another checkpoint, whose path is a constant of its own.
bool RestoreGraph::readsFixedFile(NodeOp restore, Value file) {
  return matchTrait(file, NodeTrait::Constant) &&
         llvm::all_of(file.getUsers(),
                      [](Operation *user) {
                        return hasTrait(user, NodeTrait::Restores);
                      }) &&
         !index.lookupNode(
             joinScope(getNameScope(restore.getNodeName()), "restore_all"));
}

LogicalResult RestoreGraph::analyze() {
  if (failed(expandCalls()))
    return failure();
  for (NodeOp node : graph.getOps<NodeOp>())
    if (hasTrait(node, NodeTrait::Restores) && node.getNumOperands() >= 2)
      restored.insert(node);
  SetVector<Operation *> assignments;
  for (size_t visited = 0; visited < restored.size();)
    for (Operation *user : restored[visited++]->getUsers())
      (hasTrait(user, NodeTrait::WritesVariable) ? assignments : restored)
          .insert(user);

  DenseSet<Operation *> ownNodes = findOwnNodes();
  for (Operation *assignment : assignments) {
    if (!hasTrait(assignment, NodeTrait::Assigns) ||
        assignment->getNumOperands() != 2)
      continue;
    NodeOp variable = matchTrait(skipIdentities(assignment->getOperand(0)),
                                 NodeTrait::Variable);
    Restoration restoration = trace(assignment->getOperand(1));
    if (!variable || restoration.ports.empty())
      continue;
    auto restore = restoration.ports.front().getDefiningOp<NodeOp>();
    if (restore.getNumOperands() == 0)
      continue;
    auto addTo = [&](Saver &saver) {
      saver.variables[getStorageName(variable)].push_back(restoration);
      for (const CheckpointEntry &entry : restoration.entries)
        saver.keys.insert(entry.key);
    };
    if (ownNodes.contains(assignment))
      addTo(own);
    // A Saver that qat has extended reads the ranges only if its file has them.
    Value file = restore.getOperand(0);
    if (auto branch = file.getDefiningOp<NodeOp>();
        hasTrait(branch, NodeTrait::Switch) && branch.getNumOperands() != 0)
      file = branch.getOperand(0);
    file = skipIdentities(file);
    if (savers.contains(file) || !readsFixedFile(restore, file))
      addTo(savers[file]);
  }
  return success();
}

Tensor RestoreGraph::evaluate(const Restoration &restoration,
                              ArrayRef<Tensor> tensors) {
  if (restoration.value == restoration.ports.front())
    return tensors.front();
  // A copy of the nodes in between reads constants in place of the ports.
  auto builder = OpBuilder::atBlockEnd(graph.getBody());
  IRMapping mapping;
  for (auto [port, tensor] : llvm::zip_equal(restoration.ports, tensors)) {
    added.push_back(index.createConst(builder, "restore/entry", tensor));
    mapping.map(port, added.back()->getResult(0));
  }
  SmallVector<Operation *> copies;
  auto copy = [&](Value tensor) {
    Operation *node = tensor.getDefiningOp();
    if (!mapping.contains(tensor) && restored.contains(node)) {
      copies.push_back(builder.clone(*node));
      mapping.map(node->getResults(), copies.back()->getResults());
    }
    return mapping.lookupOrDefault(tensor);
  };
  Value result = copy(restoration.value);
  for (size_t visited = 0; visited < copies.size();)
    for (OpOperand &operand : copies[visited++]->getOpOperands())
      operand.set(copy(operand.get()));
  llvm::append_range(added, copies);
  return GraphAnalysis(graph).getConstant(result);
}
