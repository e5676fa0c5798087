// Between a frozen graph's loops and state, and nodes that TensorFlow runs.

#include "qat/Dialect/Constants.h"
#include "qat/TensorFlow/ControlFlow.h"
#include "qat/TensorFlow/OpTable.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;

/// On the `Merge` of a state's first value and its variable.
static constexpr StringLiteral kSpelledStateAttr = "_qat_state";

NodeOp qat::createLike(NodeIndex &index, Operation *before, const Twine &name,
                       StringRef opName, ValueRange operands) {
  OpBuilder builder(before);
  Type dtype = getElementTypeOrSelf(operands.front());
  if (auto reference = dyn_cast<RefType>(dtype))
    dtype = reference.getValueType();
  SmallVector<Type> dtypes{dtype};
  if (hasTrait(opName, NodeTrait::Switch))
    dtypes.push_back(dtype);
  if (hasTrait(opName, NodeTrait::Merge))
    dtypes.push_back(builder.getI32Type());
  NodeOp node = index.createNode(builder, name, opName, operands, dtypes,
                                 {{"T", TypeAttr::get(dtype)}});
  if (hasTrait(opName, NodeTrait::Merge))
    node.assign("N", builder.getI64IntegerAttr(std::ssize(operands)));
  return node;
}

NodeOp qat::createEnter(NodeIndex &index, NodeOp sibling, const Twine &name,
                        Value tensor, bool isConstant) {
  NodeOp enter = createLike(index, sibling, name, "Enter", tensor);
  for (StringRef key : {"frame_name", "parallel_iterations"})
    enter.assign(key, sibling.lookup(key));
  enter.assign("is_constant", BoolAttr::get(enter.getContext(), isConstant));
  return enter;
}

void qat::await(Operation *op, Operation *source) {
  auto node = cast<NodeInterface>(op);
  SetVector<Attribute> names;
  if (ArrayAttr after = node.getAfterAttr())
    names.insert_range(after);
  names.insert(cast<NodeInterface>(source).getNodeNameAttr());
  node.setAfterAttr(ArrayAttr::get(op->getContext(), names.getArrayRef()));
}

void qat::enterFrames(GraphOp graph) {
  std::optional<ControlFlow> flow = ControlFlow::ofStructured(graph);
  graph->removeAttr(kStructuredAttr);
  if (!flow)
    return;
  NodeIndex index(graph);
  DenseMap<std::pair<Value, const Scope *>, Value> entered;
  for (Operation *node : flow->getOrder()) {
    const Scope *target = flow->getScope(node);
    if (hasTrait(node, NodeTrait::Enter))
      target = target->parent;
    for (OpOperand &edge : node->getOpOperands()) {
      const Scope *source = flow->getScope(edge.get());
      SmallVector<const Scope *> crossed;
      for (const Scope *scope = target; !scope->contains(source);
           scope = scope->parent)
        if (scope->isFrame())
          crossed.push_back(scope);
      for (const Scope *frame : llvm::reverse(crossed)) {
        Value &inside = entered[{edge.get(), frame}];
        if (!inside)
          inside =
              createEnter(index, frame->variables.front().enter,
                          getNodeName(edge.get().getDefiningOp()) + "/enter",
                          edge.get(), /*isConstant=*/true)
                  .getResult(0);
        edge.set(inside);
      }
    }
  }
}

/// Returns the assignment.
static NodeOp spellVariable(NodeOp state, NodeIndex &index) {
  OpBuilder builder(state);
  std::string name = state.getNodeName().str();
  auto value = state.lookup<ElementsAttr>("value");
  Type dtype = value.getElementType();
  NamedAttribute dtypeAttr("dtype", TypeAttr::get(dtype));
  NodeOp handle = index.createNode(
      builder, name + "/variable", "VarHandleOp", {},
      ResourceType::get(state.getContext()),
      {dtypeAttr,
       {"shape", ShapeAttr::get(state.getContext(),
                                value.getShapedType().getShape(), false)}});
  handle.assign("shared_name", state.lookup("shared_name"));
  NodeOp isSet =
      index.createNode(builder, name + "/is_set", "VarIsInitializedOp",
                       handle.getResult(0), builder.getI1Type());
  NodeOp first = index.createNode(builder, name + "/first", "Const", {}, dtype,
                                  {dtypeAttr, {"value", value}});
  NodeOp branch = createLike(index, state, name + "/switch", "Switch",
                             {first.getResult(0), isSet.getResult(0)});
  NodeOp read = index.createNode(builder, name + "/read", "ReadVariableOp",
                                 handle.getResult(0), dtype, dtypeAttr);
  await(read, createLike(index, read, name + "/later", "Identity",
                         branch.getResult(1)));
  NodeOp merge = createLike(index, state, name, "Merge",
                            {branch.getResult(0), read.getResult(0)});
  merge.assign(kSpelledStateAttr, builder.getBoolAttr(true));

  Operation *next = state.getOperand(0).getDefiningOp();
  index.replace(state, merge);
  builder.setInsertionPoint(next);
  NodeOp assignment = index.createNode(
      builder, name + "/assign", "AssignVariableOp",
      {handle.getResult(0), next->getOperand(0)}, {}, dtypeAttr);
  await(assignment, merge);
  if (next->use_empty())
    index.erase(next);
  return assignment;
}

/// Moves the name of `node`, and qat's notes on it, to an identity after it.
static NodeOp wrapOutput(Operation *node, NodeIndex &index) {
  std::string name = getNodeName(node).str();
  index.setName(node, name + "/value");
  OpBuilder builder(node->getContext());
  builder.setInsertionPointAfter(node);
  auto dtypes = llvm::map_to_vector(node->getResults(), [](Value port) {
    return getElementTypeOrSelf(port);
  });
  bool isSingle = dtypes.size() == 1;
  NodeOp wrapper =
      index.createNode(builder, name, isSingle ? "Identity" : "IdentityN",
                       node->getResults(), dtypes);
  wrapper.assign("T", isSingle ? Attribute(TypeAttr::get(dtypes.front()))
                               : builder.getTypeArrayAttr(dtypes));
  auto generic = dyn_cast<NodeOp>(node);
  if (DictionaryAttr attrs = generic ? generic.getAttrsAttr() : nullptr)
    for (NamedAttribute attr : attrs)
      if (attr.getName().getValue().starts_with("_qat_") &&
          attr.getName() != kSpelledStateAttr) {
        wrapper.assign(attr.getName(), attr.getValue());
        generic.assign(attr.getName(), nullptr);
      }
  return wrapper;
}

void qat::spellState(GraphOp graph) {
  NodeIndex index(graph);
  SmallVector<NodeOp> assignments;
  for (NodeOp state : llvm::filter_to_vector(graph.getOps<NodeOp>(), isState))
    assignments.push_back(spellVariable(state, index));
  if (assignments.empty() || !graph.getOutputs())
    return;
  SetVector<Operation *> outputs;
  for (StringRef name : graph.getOutputsAttr().getAsValueRange<StringAttr>())
    if (Value output = index.lookupTensor(name);
        output && !matchTrait(output, NodeTrait::Placeholder))
      outputs.insert(output.getDefiningOp());
  for (Operation *output : outputs) {
    NodeOp wrapper = wrapOutput(output, index);
    for (NodeOp assignment : assignments)
      await(wrapper, assignment);
  }
}

static void raiseVariable(NodeOp merge, NodeIndex &index) {
  NodeOp branch = matchTrait(merge.getOperand(0), NodeTrait::Switch);
  NodeOp read = matchTrait(merge.getOperand(1), NodeTrait::ReadsVariable);
  NodeOp first = branch ? matchNode(branch.getOperand(0), "Const") : nullptr;
  ElementsAttr value = first ? readElements(first.lookup("value")) : nullptr;
  if (!read || !value || !merge.getResult(1).use_empty())
    return;
  Value handle = read.getOperand(0);
  auto writers = llvm::filter_to_vector(handle.getUsers(), [](Operation *user) {
    return hasTrait(user, NodeTrait::Assigns) && user->getNumOperands() == 2 &&
           user->getNumResults() == 0;
  });
  if (writers.size() != 1 || !matchNode(handle, "VarHandleOp"))
    return;
  auto assignment = cast<NodeOp>(writers.front());
  NodeOp next = createLike(index, assignment, merge.getNodeName() + "/next",
                           kNextStateOp, assignment.getOperand(1));
  NodeOp state = createLike(index, merge, "state", kStateOp, next.getResult(0));
  state.assign("value", value);
  state.assign("shared_name",
               handle.getDefiningOp<NodeOp>().lookup("shared_name"));
  index.replace(merge, state);
  assignment->setOperands({});
  assignment.setOpName("NoOp");
  assignment.removeAttrsAttr();
}

void qat::raiseState(GraphOp graph, NodeIndex &index) {
  for (NodeOp node : llvm::make_early_inc_range(graph.getOps<NodeOp>()))
    if (node.lookup(kSpelledStateAttr) && node.getNumOperands() == 2 &&
        node.getNumResults() == 2)
      raiseVariable(node, index);
}
