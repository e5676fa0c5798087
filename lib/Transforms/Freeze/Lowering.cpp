// From the loops and branches of TensorFlow 2 to those of TensorFlow 1.

#include "Frames.h"
#include "Specializer.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qat;

/// The chains of identities that lead out of nested loops are no longer.
static constexpr unsigned kMostNestedLoops = 32;

namespace {

class InvariantHoister {
public:
  explicit InvariantHoister(NodeIndex &index) : index(index) {}

  void hoist(NodeOp condition);

private:
  bool isPassedOn(LoopVariable variable);

  NodeIndex &index;
  DenseSet<Operation *> done;
  unsigned depth = 0;
};

class Lowering {
public:
  Lowering(NodeOp site, NodeIndex &index, Inliner &inliner)
      : site(site), index(index), inliner(inliner) {}

  LogicalResult lowerLoop();
  LogicalResult lowerConditional();

private:
  /// The results of a body, and last a value that stands for its effects.
  using Results = FailureOr<SmallVector<Value>>;

  Results call(StringRef name, Attribute function, ValueRange arguments,
               ArrayRef<Type> dtypes, NodeOp pivot);
  Results branchOn(Value predicate, ValueRange arguments,
                   function_ref<Results(bool, ValueRange, NodeOp)> emitSide);
  Results choose(ArrayRef<Attribute> functions, int64_t first,
                 ValueRange arguments, NodeOp pivot);
  void finish(ArrayRef<Value> results, Operation *last);

  NodeOp create(StringRef opName, ValueRange operands) {
    return createLike(index, site, site.getNodeName() + "/" + opName, opName,
                      operands);
  }
  Value test(StringRef opName, ValueRange operands);

  NodeOp site;
  NodeIndex &index;
  Inliner &inliner;
};

} // namespace

bool InvariantHoister::isPassedOn(LoopVariable variable) {
  Value tensor = variable.next.getOperand(0);
  DenseSet<Value> seen;
  while (tensor != variable.branch.getResult(1)) {
    auto port = cast<OpResult>(tensor);
    if (NodeOp exit = matchTrait(tensor, NodeTrait::Exit))
      if (NodeOp last = matchTrait(exit.getOperand(0), NodeTrait::Switch))
        if (NodeOp inner =
                matchTrait(last.getOperand(1), NodeTrait::LoopCondition))
          hoist(inner);
    Operation *node = port.getOwner();
    if (!seen.insert(tensor).second || !hasTrait(node, NodeTrait::Forwards) ||
        node->getNumOperands() != node->getNumResults())
      return false;
    tensor = node->getOperand(port.getResultNumber());
  }
  return variable.merge.getResult(1).use_empty();
}

void InvariantHoister::hoist(NodeOp condition) {
  if (depth == kMostNestedLoops || !done.insert(condition).second)
    return;
  llvm::SaveAndRestore nested(depth, depth + 1);
  SmallVector<LoopVariable> invariants;
  std::optional<LoopVariable> kept;
  for (Operation *user : llvm::to_vector(condition->getUsers())) {
    std::optional<LoopVariable> variable =
        LoopVariable::match(user->getOperand(0).getDefiningOp());
    if (!variable || variable->branch != user)
      return;
    if (isPassedOn(*variable))
      invariants.push_back(*variable);
    else
      kept = variable;
  }
  if (!kept || invariants.empty())
    return;

  auto add = [&](StringRef suffix, StringRef opName, Value operand) {
    return createLike(index, kept->next, kept->branch.getNodeName() + suffix,
                      opName, operand);
  };
  NodeOp pivot = add("/body", "Identity", kept->branch.getResult(1));
  NodeOp end = add("/end", "Exit", kept->branch.getResult(0));
  // What a variable awaited on its way must still happen in each step.
  NodeOp effects = add("/step", "Identity", kept->next.getOperand(0));
  kept->next.setOperand(0, effects.getResult(0));
  for (LoopVariable variable : invariants) {
    NodeOp enter = variable.enter;
    enter.assign("is_constant", BoolAttr::get(enter.getContext(), true));
    for (Operation *user :
         llvm::to_vector(variable.branch.getResult(0).getUsers()))
      if (hasTrait(user, NodeTrait::Exit) && user->getNumResults() == 1) {
        rewriteAsIdentity(cast<NodeOp>(user), enter.getOperand(0));
        await(user, end);
      }
    for (NodeOp node : {variable.merge, variable.branch})
      rewriteAsIdentity(node, {enter.getResult(0), enter.getResult(0)});
    await(variable.branch, pivot);
    rewriteAsIdentity(variable.next, variable.next.getOperand(0));
    await(effects, variable.next);
  }
}

void qat::hoistInvariants(NodeOp condition, NodeIndex &index) {
  InvariantHoister(index).hoist(condition);
}

Value Lowering::test(StringRef opName, ValueRange operands) {
  NodeOp node = create(opName, operands);
  node.getResult(0).setType(
      UnrankedTensorType::get(IntegerType::get(site.getContext(), 1)));
  return node.getResult(0);
}

Lowering::Results Lowering::call(StringRef name, Attribute function,
                                 ValueRange arguments, ArrayRef<Type> dtypes,
                                 NodeOp pivot) {
  if (!isa_and_present<FuncAttr>(function))
    return emitError(site.getLoc())
           << site.getOpName() << ": '" << name << "' is not a function";
  SmallVector<NodeOp> nested;
  FailureOr<NodeOp> copy = inliner.inlineWithin(
      site, site.getNodeName() + "/" + name, cast<FuncAttr>(function),
      arguments, dtypes, pivot, nested);
  if (failed(copy))
    return failure();
  // Only then does it show which variables the loop around them changes.
  for (NodeOp loop : nested)
    if (failed(lowerControl(loop, index, inliner)))
      return failure();
  NodeOp done = create("Identity", pivot.getResult(0));
  await(done, *copy);
  SmallVector<Value> results(copy->getResults());
  results.push_back(done.getResult(0));
  return results;
}

void Lowering::finish(ArrayRef<Value> results, Operation *last) {
  site.removeAfterAttr();
  rewriteAsIdentity(site, results);
  await(site, last);
}

LogicalResult Lowering::lowerLoop() {
  if (site.getNumOperands() == 0 ||
      site.getNumOperands() != site.getNumResults())
    return emitError(site.getLoc())
           << site.getOpName() << ": needs inputs, and a result for each";
  Builder builder(site);
  SmallVector<NodeOp> merges;
  SmallVector<Value> tested, current, next, results;
  for (Value initial : site.getOperands()) {
    NodeOp enter = create("Enter", initial);
    enter.assign("frame_name", site.getNodeNameAttr());
    enter.assign("is_constant", builder.getBoolAttr(false));
    enter.setAfterAttr(site.getAfterAttr());
    merges.push_back(create("Merge", {enter.getResult(0), enter.getResult(0)}));
    tested.push_back(merges.back().getResult(0));
  }
  Results more = call("cond", site.lookup("cond"), tested, builder.getI1Type(),
                      merges.front());
  if (failed(more))
    return failure();
  NodeOp holds = create("Identity", more->front());
  await(holds, more->back().getDefiningOp());
  NodeOp condition = create("LoopCond", holds.getResult(0));
  condition.removeAttrsAttr();
  for (Value value : tested) {
    NodeOp branch = create("Switch", {value, condition.getResult(0)});
    results.push_back(create("Exit", branch.getResult(0)).getResult(0));
    current.push_back(branch.getResult(1));
  }
  Results stepped =
      call("body", site.lookup("body"), current, getResultDTypes(site),
           create("Identity", current.front()));
  if (failed(stepped))
    return failure();
  for (auto [merge, value] : llvm::zip(merges, *stepped)) {
    NodeOp last = create("Identity", value);
    await(last, stepped->back().getDefiningOp());
    merge.setOperand(1,
                     create("NextIteration", last.getResult(0)).getResult(0));
  }
  finish(results, results.front().getDefiningOp());
  hoistInvariants(condition, index);
  return success();
}

Lowering::Results
Lowering::branchOn(Value predicate, ValueRange arguments,
                   function_ref<Results(bool, ValueRange, NodeOp)> emitSide) {
  NodeOp gate = create("Switch", {predicate, predicate});
  auto switches = llvm::map_to_vector(arguments, [&](Value argument) {
    return create("Switch", {argument, predicate});
  });
  std::array<Results, 2> sides;
  for (bool side : {false, true}) {
    auto ports = llvm::map_to_vector(
        switches, [&](NodeOp node) -> Value { return node.getResult(side); });
    sides[side] =
        emitSide(side, ports, create("Identity", gate.getResult(side)));
    if (failed(sides[side]))
      return failure();
  }
  SmallVector<Value> results;
  for (auto [no, yes] : llvm::zip_equal(*sides[0], *sides[1]))
    results.push_back(create("Merge", {no, yes}).getResult(0));
  return results;
}

/// Halves the cases until one is left. `arguments` start with the index, and
/// one that is out of range takes the last case.
Lowering::Results Lowering::choose(ArrayRef<Attribute> functions, int64_t first,
                                   ValueRange arguments, NodeOp pivot) {
  if (functions.size() == 1)
    return call("branch_" + std::to_string(first), functions.front(),
                arguments.drop_front(), getResultDTypes(site), pivot);
  auto compare = [&](StringRef opName, int64_t bound) {
    NodeOp constant =
        createConst(index, site, site.getNodeName() + "/bound",
                    Tensor::fromInts({}, bound).toAttr(site.getContext()));
    await(constant, pivot);
    return test(opName, {arguments.front(), constant.getResult(0)});
  };
  int64_t half = std::ssize(functions) / 2;
  Value isAbove = compare("GreaterEqual", 0);
  Value isLow = test("LogicalAnd", {isAbove, compare("Less", first + half)});
  isLow.getDefiningOp<NodeOp>().removeAttrsAttr();
  return branchOn(
      isLow, arguments, [&](bool low, ValueRange ports, NodeOp side) {
        return low ? choose(functions.take_front(half), first, ports, side)
                   : choose(functions.drop_front(half), first + half, ports,
                            side);
      });
}

LogicalResult Lowering::lowerConditional() {
  NodeOp selector = create("Identity", site.getOperand(0));
  selector.setAfterAttr(site.getAfterAttr());
  SmallVector<Value> arguments(site.getOperands());
  arguments.front() = selector.getResult(0);
  Results results = failure();
  if (site.getOpName().ends_with("If"))
    results = branchOn(test("ToBool", arguments.front()),
                       ArrayRef(arguments).drop_front(),
                       [&](bool side, ValueRange ports, NodeOp pivot) {
                         StringRef name = side ? "then_branch" : "else_branch";
                         return call(name, site.lookup(name), ports,
                                     getResultDTypes(site), pivot);
                       });
  else if (auto all = site.lookup<ArrayAttr>("branches"); all && !all.empty())
    results = choose(all.getValue(), 0, arguments, selector);
  else
    return emitError(site.getLoc()) << site.getOpName() << ": has no branches";
  if (failed(results))
    return failure();
  finish(ArrayRef(*results).drop_back(), results->back().getDefiningOp());
  return success();
}

LogicalResult qat::lowerControl(NodeOp site, NodeIndex &index,
                                Inliner &inliner) {
  Lowering lowering(site, index, inliner);
  if (hasTrait(site, NodeTrait::Loop))
    return lowering.lowerLoop();
  if (site.getNumOperands() == 0)
    return emitError(site.getLoc()) << site.getOpName() << ": has no inputs";
  return lowering.lowerConditional();
}
