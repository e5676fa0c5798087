// Makes data of the variables that a model updates. The nodes are taken in one
// of the orders in which TensorFlow may run them, and each read becomes the
// value that the last update before it has left.

#include "Frames.h"
#include "qat/Dialect/Constants.h"
#include "qat/Formats/Checkpoint.h"
#include "qat/TensorFlow/OpTable.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;

namespace {

/// The values that one variable takes during a call.
class Thread {
public:
  Thread(NodeOp variable, NodeIndex &index, Pivots &pivots, const Scope *root);

  Value get(const Scope *scope);
  /// `scope` is not that of a loop's condition.
  void set(const Scope *scope, Value value) { leave(scope, value, nullptr); }

  const bool isReference;
  /// The frames in which the variable changes.
  DenseSet<const Scope *> changing;

private:
  Value enterLoop(const Scope *frame);
  /// Gives `scope` a value that comes out of `inner`, if that is not null.
  void leave(const Scope *scope, Value value, const Scope *inner);
  NodeOp create(StringRef opName, ValueRange operands) {
    return createLike(index, next, name + "/" + opName, opName, operands);
  }

  NodeIndex &index;
  Pivots &pivots;
  std::string name;
  NodeOp next;
  llvm::MapVector<const Scope *, Value> current;
  DenseMap<const Scope *, LoopVariable> carried;
};

class Threader {
public:
  Threader(const ControlFlow &flow, NodeIndex &index)
      : flow(flow), index(index), pivots(index) {}

  LogicalResult follow(Operation *op, const llvm::StringSet<> &names);
  LogicalResult rewrite(Operation *op);
  void fetch(OpResult output);

private:
  LogicalResult write(NodeOp writer, Thread &thread);
  Value computeUpdate(NodeOp writer, Value old);

  const ControlFlow &flow;
  NodeIndex &index;
  Pivots pivots;
  llvm::StringMap<Thread> threads;
  /// The tensors that stand for a variable, and not for a value of it.
  DenseMap<Value, Thread *> aliases;
};

} // namespace

Thread::Thread(NodeOp variable, NodeIndex &index, Pivots &pivots,
               const Scope *root)
    : isReference(!variable.is("VarHandleOp")), index(index), pivots(pivots),
      name((variable.getNodeName() + "/state").str()) {
  OpBuilder builder(variable);
  ElementsAttr value = getVariableValue(variable);
  NodeOp state = index.createNode(
      builder, name, kStateOp, {}, value.getElementType(),
      {{"shared_name", builder.getStringAttr(getStorageName(variable))},
       {"value", value}});
  current[root] = state.getResult(0);
  next = createLike(index, variable, name + "/next", kNextStateOp,
                    state.getResult(0));
  state->setOperands(next.getResult(0));
}

Value Thread::enterLoop(const Scope *frame) {
  bool changes = changing.contains(frame);
  NodeOp enter = createEnter(index, frame->variables.front().enter,
                             name + "/Enter", get(frame->parent), !changes);
  if (!changes)
    return enter.getResult(0);
  pivots.anchor(enter, frame->parent);
  NodeOp merge = create("Merge", {enter.getResult(0), enter.getResult(0)});
  NodeOp branch =
      create("Switch", {merge.getResult(0), frame->condition->getResult(0)});
  NodeOp back = create("NextIteration", branch.getResult(1));
  merge.setOperand(1, back.getResult(0));
  carried[frame] = {enter, merge, back, branch};
  leave(frame->parent, create("Exit", branch.getResult(0)).getResult(0), frame);
  return merge.getResult(0);
}

Value Thread::get(const Scope *scope) {
  if (Value known = current.lookup(scope))
    return known;
  Value value = scope->isFrame() ? enterLoop(scope) : get(scope->parent);
  if (scope->isBody() && changing.contains(scope->parent)) {
    value = carried[scope->parent].branch.getResult(1);
  } else if (!scope->isFrame() && !scope->isBody()) {
    NodeOp branch = create("Switch", {value, scope->gate->getOperand(1)});
    pivots.anchor(branch, scope->parent);
    value = branch.getResult(scope->side);
  }
  return current[scope] = value;
}

void Thread::leave(const Scope *scope, Value value, const Scope *inner) {
  Value other = scope->gate && !scope->isBody() ? get(scope->sibling) : Value();
  current.remove_if([&](const std::pair<const Scope *, Value> &entry) {
    auto holds = [&](const Scope *around) {
      return around && around->contains(entry.first);
    };
    return holds(scope) && !holds(inner) && !(inner && holds(inner->sibling));
  });
  current[scope] = value;
  if (!scope->parent)
    return next.setOperand(0, value);
  if (scope->isBody())
    return carried[scope->parent].next.setOperand(0, value);
  leave(scope->parent,
        create("Merge",
               {scope->side ? other : value, scope->side ? value : other})
            .getResult(0),
        scope);
}

static bool writes(Operation *node) {
  return hasTrait(node, NodeTrait::WritesVariable) &&
         node->getNumOperands() > 0;
}

/// Whether the node passes on the variable that its operand `position` stands
/// for. That of a reference shares its memory, and so sees later updates.
static bool passesOn(Operation *node, unsigned position) {
  if (hasTrait(node, NodeTrait::Forwards) || isAnyOf(node, {"RefIdentity"}))
    return !isAnyOf(node, {"Snapshot"}) && position < node->getNumResults();
  return position == 0 &&
         (entersConstant(node) ||
          (hasTrait(node, NodeTrait::Switch) && node->getNumResults() == 2));
}

LogicalResult Threader::follow(Operation *op, const llvm::StringSet<> &names) {
  auto node = dyn_cast<NodeOp>(op);
  if (node && isVariable(node) && node.getNumResults() == 1 &&
      getVariableValue(node) && names.contains(getStorageName(node)))
    aliases[node.getResult(0)] =
        &threads
             .try_emplace(getStorageName(node), node, index, pivots,
                          flow.getRoot())
             .first->second;
  for (auto [position, operand] : llvm::enumerate(op->getOperands())) {
    Thread *thread = aliases.lookup(operand);
    bool isWritten = thread && position == 0 && writes(op);
    bool isInBody = false;
    for (const Scope *scope = flow.getScope(op); isWritten && scope;
         scope = scope->parent) {
      if (scope->isFrame() && !isInBody)
        return emitError(op->getLoc(),
                         "the condition of a loop cannot update a "
                         "variable that the outputs read");
      isInBody = scope->isBody();
      thread->changing.insert(scope);
    }
    if (!isWritten && !(thread && passesOn(op, position)))
      continue;
    for (Value port : hasTrait(op, NodeTrait::Forwards)
                          ? op->getResults().slice(position, 1)
                          : op->getResults())
      aliases[port] = thread;
  }
  return success();
}

/// Null for an update that has no pure counterpart.
Value Threader::computeUpdate(NodeOp writer, Value old) {
  StringRef kind = writer.getOpName();
  kind.consume_front("Resource");
  kind.consume_back("VariableOp");
  SmallVector<Value> operands(writer.getOperands());
  operands.front() = old;
  auto create = [&](const Twine &opName, ValueRange inputs) {
    return createLike(index, writer, writer.getNodeName() + "/" + opName,
                      opName.str(), inputs);
  };
  if (operands.size() == 2 && kind == "Assign")
    return operands.back();
  if (operands.size() == 2 && (kind == "AssignAdd" || kind == "AssignSub"))
    return create(kind == "AssignAdd" ? "AddV2" : "Sub", operands).getResult(0);
  if (operands.size() == 5 && kind == "StridedSliceAssign") {
    NodeOp update = create("TensorStridedSliceUpdate", operands);
    update.setAttrsAttr(writer.getAttrsAttr());
    return update.getResult(0);
  }
  if (operands.size() != 3 || !kind.consume_front("Scatter"))
    return nullptr;
  bool hasCoordinates = kind.consume_front("Nd");
  if (kind == "Mul" || kind == "Div")
    return nullptr;
  if (!hasCoordinates) {
    NodeOp last =
        createConst(index, writer, writer.getNodeName() + "/axis",
                    Tensor::fromInts({}, -1).toAttr(writer.getContext()));
    await(last, create("Identity", operands[1]));
    operands[1] =
        create("ExpandDims", {operands[1], last.getResult(0)}).getResult(0);
  }
  NodeOp update = create("TensorScatter" + kind, operands);
  update.assign("Tindices", TypeAttr::get(getElementTypeOrSelf(operands[1])));
  return update.getResult(0);
}

LogicalResult Threader::write(NodeOp writer, Thread &thread) {
  const Scope *scope = flow.getScope(writer);
  Value value = computeUpdate(writer, thread.get(scope));
  if (!value || writer.getNumResults() > 1)
    return emitError(writer.getLoc())
           << writer.getOpName()
           << " cannot update a variable that the outputs read";
  value = pivots.bringInto(value, scope, writer);
  thread.set(scope, value);
  rewriteAsIdentity(writer,
                    ValueRange(value).take_front(writer.getNumResults()));
  pivots.anchor(writer, scope);
  return success();
}

LogicalResult Threader::rewrite(Operation *op) {
  auto node = dyn_cast<NodeOp>(op);
  const Scope *own = flow.getScope(op);
  for (auto [position, operand] :
       llvm::enumerate(llvm::to_vector(op->getOperands()))) {
    Thread *thread = aliases.lookup(operand);
    if (!thread || passesOn(op, position) || (position == 0 && writes(op)))
      continue;
    if (position == 0 && node && node.getNumResults() == 1 &&
        readResource(node, thread->get(own), index)) {
      pivots.anchor(node, own);
      return success();
    }
    if (!thread->isReference)
      return emitError(op->getLoc())
             << getOpDisplayName(op)
             << " takes the handle of a variable that the model updates";
    const Scope *scope = own;
    if (hasTrait(op, NodeTrait::Merge))
      scope = flow.getScope(operand);
    else if (hasTrait(op, NodeTrait::Enter))
      scope = own->parent;
    op->setOperand(position, pivots.bringInto(thread->get(scope), scope, op));
  }
  Thread *written = writes(op) ? aliases.lookup(op->getOperand(0)) : nullptr;
  return written ? write(node, *written) : success();
}

/// A reference is fetched when all else has run.
void Threader::fetch(OpResult output) {
  Thread *thread = aliases.lookup(output);
  if (!thread || !thread->isReference || flow.isNested(output))
    return;
  auto node = cast<NodeOp>(output.getOwner());
  SmallVector<Value> operands(node.getOperands());
  operands.resize(node.getNumResults());
  operands[output.getResultNumber()] = thread->get(flow.getRoot());
  rewriteAsIdentity(node, operands);
  node.removeAfterAttr();
}

LogicalResult qat::threadState(NodeIndex &index, ArrayRef<Operation *> nodes,
                               ArrayRef<Value> outputs,
                               const llvm::StringSet<> &names) {
  llvm::Expected<ControlFlow> flow = ControlFlow::analyze(nodes, index);
  if (!flow)
    return emitError(
               outputs.front().getLoc(),
               "cannot follow the variables that the model updates, since ")
           << toString(flow.takeError());
  Threader threader(*flow, index);
  for (Operation *node : flow->getOrder())
    if (failed(threader.follow(node, names)))
      return failure();
  for (Operation *node : flow->getOrder())
    if (failed(threader.rewrite(node)))
      return failure();
  for (Value output : outputs)
    threader.fetch(cast<OpResult>(output));
  return success();
}
