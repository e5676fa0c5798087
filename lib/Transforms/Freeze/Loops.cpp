// Unrolls the loops whose predicate is known at every step. An attempt that is
// given up leaves the loop as it was, beside nodes that nothing uses.

#include "Specializer.h"
#include "qat/TensorFlow/ControlFlow.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qat;

static constexpr unsigned kMaxLoopDepth = 8;

/// On success with true, `state` is that after the last step, and `predicates`
/// has that of each step.
FailureOr<bool> Specializer::unroll(SmallVector<Value> &state,
                                    SmallVector<Value> &predicates, Step test,
                                    Step advance) {
  if (loopDepth == kMaxLoopDepth)
    return false;
  llvm::SaveAndRestore nested(loopDepth, loopDepth + 1);
  if (failed(sweep(state)))
    return failure();
  if (llvm::any_of(state, [&](Value tensor) {
        return deadPorts.contains(tensor) ||
               guarded.contains(tensor.getDefiningOp());
      }))
    return false;
  for (int64_t step = 0; step <= kMaxUnrolledSteps && inliner.hasRoom();
       ++step) {
    FailureOr<SmallVector<Value>> predicate = test(state, step);
    if (failed(predicate) || failed(sweep(*predicate)))
      return failure();
    predicates.push_back(predicate->front());
    Tensor more = analysis.getConstant(predicate->front());
    if (!more || more.getRank() != 0)
      return false;
    if (more.getFloat(0) == 0)
      return true;
    FailureOr<SmallVector<Value>> next = advance(state, step);
    if (failed(next) || failed(sweep(*next)))
      return failure();
    state = std::move(*next);
  }
  return false;
}

/// What a loop makes of constants alone may be needed as a constant.
bool Specializer::shouldUnroll(Operation *loop) const {
  SmallVector<Operation *> pending{loop};
  DenseSet<Operation *> seen;
  while (!unrolls && !pending.empty()) {
    Operation *node = pending.pop_back_val();
    if (isPlaceholder(node) || isState(node))
      return false;
    for (Value operand : node->getOperands())
      if (seen.insert(operand.getDefiningOp()).second)
        pending.push_back(operand.getDefiningOp());
  }
  return true;
}

FailureOr<bool> Specializer::unrollWhile(NodeOp node) {
  auto condition = node.lookup<FuncAttr>("cond");
  auto body = node.lookup<FuncAttr>("body");
  if (!condition || !body || node.getNumOperands() != node.getNumResults())
    return emitError(node.getLoc())
           << node.getOpName()
           << ": needs the functions 'cond' and 'body', and a result for each "
              "input";
  if (!shouldUnroll(node))
    return false;
  SmallVector<Value> state(node.getOperands()), predicates;
  auto call = [&](StringRef name, FuncAttr function, ArrayRef<Value> current,
                  int64_t step,
                  ArrayRef<Type> dtypes) -> FailureOr<SmallVector<Value>> {
    FailureOr<NodeOp> copy =
        inliner.inlineCopy(node, node.getNodeName() + name + Twine(step),
                           function, current, dtypes);
    if (failed(copy))
      return failure();
    return llvm::to_vector_of<Value>(copy->getResults());
  };
  FailureOr<bool> unrolled = unroll(
      state, predicates,
      [&](ArrayRef<Value> current, int64_t step) {
        return call("/test_", condition, current, step,
                    IntegerType::get(node.getContext(), 1));
      },
      [&](ArrayRef<Value> current, int64_t step) {
        return call("/step_", body, current, step, getResultDTypes(node));
      });
  if (succeeded(unrolled) && *unrolled) {
    addCauses(node, predicates);
    rewriteAsIdentity(node, state);
  }
  return unrolled;
}

/// A v1 loop. Each variable is `Switch(Merge(Enter, NextIteration), LoopCond)`.
struct Specializer::Frame {
  static std::optional<Frame> match(NodeOp loopCond);

  Attribute name;
  SmallVector<NodeOp> enters, merges, switches;
  SmallVector<Value> initial, next;
};

std::optional<Specializer::Frame> Specializer::Frame::match(NodeOp loopCond) {
  auto matchUnary = [](Value tensor, StringRef opName) {
    NodeOp node = matchNode(tensor, opName);
    return node && node.getNumOperands() == 1 ? node : nullptr;
  };
  Frame frame;
  for (Operation *user : loopCond->getUsers()) {
    auto branch = dyn_cast<NodeOp>(user);
    if (!isSwitch(branch) || branch.getNumOperands() != 2 ||
        branch.getNumResults() != 2)
      return std::nullopt;
    NodeOp merge = matchNode(branch.getOperand(0), "Merge");
    if (!merge || merge.getNumOperands() != 2)
      return std::nullopt;
    NodeOp enter = matchUnary(merge.getOperand(0), "Enter");
    NodeOp back = matchUnary(merge.getOperand(1), "NextIteration");
    if (!enter || !back)
      return std::nullopt;
    frame.name = enter.lookup("frame_name");
    frame.enters.push_back(enter);
    frame.merges.push_back(merge);
    frame.switches.push_back(branch);
    frame.initial.push_back(enter.getOperand(0));
    frame.next.push_back(back.getOperand(0));
  }
  return frame;
}

/// Copies the nodes of the loop that `results` need, reading `state`.
SmallVector<Value> Specializer::copyStep(const Frame &frame,
                                         ArrayRef<Value> state,
                                         ArrayRef<Value> results,
                                         const Twine &suffix) {
  IRMapping mapping;
  DenseSet<Operation *> boundary;
  for (auto [merge, branch, value] :
       llvm::zip_equal(frame.merges, frame.switches, state)) {
    mapping.map(merge->getResult(0), value);
    mapping.map(branch->getResult(1), value);
    boundary.insert_range(ArrayRef<Operation *>{merge, branch});
  }
  SetVector<Operation *> originals;
  auto reach = [&](Operation *op) {
    auto node = dyn_cast<NodeOp>(op);
    if (isEnter(node) && node.lookup("frame_name") == frame.name &&
        node.getNumOperands() == 1 && node.getNumResults() == 1)
      mapping.map(node.getResult(0), node.getOperand(0));
    else if (!boundary.contains(op))
      originals.insert(op);
  };
  for (Value result : results)
    reach(result.getDefiningOp());
  for (size_t visited = 0; visited < originals.size();) {
    Operation *op = originals[visited++];
    for (Value operand : op->getOperands())
      reach(operand.getDefiningOp());
    llvm::for_each(getControlInputs(op), reach);
  }

  OpBuilder builder(frame.switches.front());
  for (Operation *op : originals) {
    // Without a mapping, so that no operand is mapped twice.
    Operation *copy = builder.clone(*op);
    mapping.map(op, copy);
    mapping.map(op->getResults(), copy->getResults());
    index.setName(copy, getNodeName(op) + suffix);
    inliner.addGrowth(1,
                      4 * getNodeName(op).size() + 64 * op->getNumOperands());
  }
  for (Operation *op : originals) {
    auto copy = cast<NodeInterface>(mapping.lookup(op));
    for (OpOperand &operand : copy->getOpOperands())
      operand.set(mapping.lookupOrDefault(operand.get()));
    SmallVector<StringRef> after;
    for (Operation *source : getControlInputs(op))
      if (originals.contains(source))
        after.push_back(getNodeName(mapping.lookup(source)));
    copy.setAfterAttr(after.empty() ? nullptr : builder.getStrArrayAttr(after));
    // Each copy of an inner loop is a frame of its own.
    if (auto node = dyn_cast<NodeOp>(*copy); isEnter(node))
      if (auto name = node.lookup<StringAttr>("frame_name"))
        node.assign("frame_name",
                    builder.getStringAttr(name.getValue() + suffix));
  }
  return llvm::map_to_vector(
      results, [&](Value result) { return mapping.lookupOrDefault(result); });
}

LogicalResult Specializer::unrollFrame(NodeOp exit) {
  NodeOp last = exit.getNumOperands() == 1
                    ? matchNode(exit.getOperand(0), "Switch")
                    : nullptr;
  NodeOp loopCond = last && last.getNumOperands() == 2
                        ? matchNode(last.getOperand(1), "LoopCond")
                        : nullptr;
  if (!loopCond || loopCond.getNumOperands() != 1 ||
      !triedLoops.insert(loopCond).second)
    return success();
  std::optional<Frame> frame = Frame::match(loopCond);
  if (!frame || !llvm::all_of(frame->merges, [&](NodeOp merge) {
        return shouldUnroll(merge);
      }))
    return success();

  // The copies have no `Enter`, which is where the loop awaits updates.
  for (NodeOp enter : frame->enters)
    if (failed(sweepNodes(getControlInputs(enter))))
      return failure();

  SmallVector<Value> state = frame->initial, predicates;
  FailureOr<bool> unrolled = unroll(
      state, predicates,
      [&](ArrayRef<Value> current, int64_t step) {
        return FailureOr(copyStep(*frame, current, loopCond.getOperand(0),
                                  "/test_" + Twine(step)));
      },
      [&](ArrayRef<Value> current, int64_t step) {
        return FailureOr(
            copyStep(*frame, current, frame->next, "/step_" + Twine(step)));
      });
  if (failed(unrolled) || !*unrolled)
    return unrolled;
  for (auto [branch, value] : llvm::zip_equal(frame->switches, state))
    for (Operation *user : llvm::to_vector(branch.getResult(0).getUsers()))
      if (hasTrait(user, NodeTrait::Exit) && user->getNumResults() == 1) {
        effects.addCauses(user, predicates);
        rewriteAsIdentity(cast<NodeOp>(user), value);
      }
  return success();
}
