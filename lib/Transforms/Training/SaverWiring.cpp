// Tells a graph's initializers and Savers about new variables.

#include "TrainingEmitter.h"

#include "qat/Dialect/Constants.h"

using namespace mlir;
using namespace mlir::qat;

/// The float variables on which `tensors` depend.
static DenseSet<Operation *> findWeights(ArrayRef<Value> tensors) {
  DenseSet<Operation *> weights, seen;
  SmallVector<Value> pending(tensors);
  while (!pending.empty()) {
    Operation *op = pending.pop_back_val().getDefiningOp();
    if (!seen.insert(op).second)
      continue;
    llvm::append_range(pending, op->getOperands());
    if (auto node = dyn_cast<NodeOp>(op); node && isVariable(node))
      if (auto dtype = node.lookup<TypeAttr>("dtype");
          dtype && isa<FloatType>(dtype.getValue()))
        weights.insert(op);
  }
  return weights;
}

static SmallVector<NodeOp> getControlInputs(NodeOp node,
                                            const NodeIndex &index) {
  SmallVector<NodeOp> inputs;
  if (ArrayAttr after = node.getAfterAttr())
    for (StringRef name : after.getAsValueRange<StringAttr>())
      if (auto input = dyn_cast_or_null<NodeOp>(index.lookupNode(name)))
        inputs.push_back(input);
  return inputs;
}

/// The variable of which `node` is the initializer, or null. Its name is all
/// that tells an initializer from any other assignment.
static Operation *getInitializedVariable(NodeOp node) {
  if ((!node.is("Assign") && !node.is("AssignVariableOp")) ||
      node.getNumOperands() != 2)
    return nullptr;
  Operation *variable = node.getOperand(0).getDefiningOp();
  return node.getNodeName() == (getNodeName(variable) + "/Assign").str()
             ? variable
             : nullptr;
}

SmallVector<NodeOp> qat::findInitOps(GraphOp graph, const NodeIndex &index,
                                     ArrayRef<Value> tensors) {
  // An op that initializes only some weights may run after a restore, when the
  // ranges must survive.
  DenseSet<Operation *> weights = findWeights(tensors);
  SmallVector<NodeOp> initOps;
  for (NodeOp node : graph.getOps<NodeOp>()) {
    if (weights.empty() || !node.is("NoOp"))
      continue;
    SmallVector<NodeOp> inputs = getControlInputs(node, index);
    // A group that spans devices has a NoOp for each.
    for (size_t i = 0, count = inputs.size(); i < count; ++i)
      if (inputs[i].is("NoOp"))
        inputs.append(getControlInputs(inputs[i], index));
    DenseSet<Operation *> covered;
    for (NodeOp input : inputs)
      if (Operation *variable = getInitializedVariable(input);
          weights.contains(variable))
        covered.insert(variable);
    if (covered.size() == weights.size())
      initOps.push_back(node);
  }
  return initOps;
}

static Value emitStrings(TrainingEmitter &emitter, const Twine &name,
                         ArrayRef<StringRef> strings) {
  MLIRContext *context = emitter.builder.getContext();
  Type dtype = StringType::get(context);
  return emitter
      .createNode(name, "Const", {}, dtype,
                  {{"dtype", TypeAttr::get(dtype)},
                   {"value", getStringTensor(context, int64_t(strings.size()),
                                             strings)}})
      .getResult(0);
}

/// Makes `edge` carry its constant strings, followed by `more`.
static LogicalResult appendStrings(OpOperand &edge, ArrayRef<StringRef> more,
                                   TrainingEmitter &emitter) {
  NodeOp constant = matchNode(edge.get(), "Const");
  FailureOr<SmallVector<StringRef>> strings = failure();
  if (constant)
    strings = readStrings(constant.lookup("value"));
  if (failed(strings))
    return emitError(edge.getOwner()->getLoc(),
                     "cannot extend a SaveV2 whose keys are not constant");
  llvm::append_range(*strings, more);
  if (!edge.get().hasOneUse()) {
    edge.set(emitStrings(emitter, "quantization_keys", *strings));
    return success();
  }
  constant.assign("value", getStringTensor(constant.getContext(),
                                           int64_t(strings->size()), *strings));
  constant.assign("_output_shapes", nullptr);
  constant.getResult(0).setType(
      UnrankedTensorType::get(StringType::get(constant.getContext())));
  return success();
}

namespace {

/// The ops of one `tf.train.Saver`; of a sharded one, those of one shard.
struct Saver {
  NodeOp save;
  Value restoreFile;
};

} // namespace

static LogicalResult extendSaver(StringRef scope, Saver saver,
                                 bool requireRestore,
                                 TrainingEmitter &emitter) {
  NodeOp save = saver.save;
  auto restoreAll = dyn_cast_or_null<NodeOp>(emitter.index.lookupNode(
      scope.empty() ? "restore_all" : (scope + "/restore_all").str()));
  if (!restoreAll && requireRestore)
    return emitError(save.getLoc(),
                     "graph has a SaveV2 op, but no restore_all beside it");
  if (!restoreAll) {
    emitWarning(save.getLoc(), "this op belongs to no tf.train.Saver, and will "
                               "not save the ranges");
    return success();
  }
  auto oldTypes = save.lookup<ArrayAttr>("dtypes");
  if (save.getNumOperands() < 3 || !oldTypes)
    return emitError(save.getLoc(), "SaveV2 lacks its keys or its dtypes");

  emitter.moveTo(save, scope);
  SmallVector<StringRef> keys;
  SmallVector<Type> types;
  SmallVector<Value> values;
  for (TrainingVariable &variable : emitter.variables) {
    keys.push_back(variable.node.getNodeName());
    types.push_back(variable.dtype);
    emitter.prepare(variable);
    values.push_back(variable.isResource() || variable.guard
                         ? emitter.read("quantization/read", variable)
                         : variable.node.getResult(0));
  }
  SmallVector<StringRef> slices(keys.size());
  if (failed(appendStrings(save->getOpOperand(1), keys, emitter)) ||
      failed(appendStrings(save->getOpOperand(2), slices, emitter)))
    return failure();
  ArrayAttr newTypes = emitter.builder.getTypeArrayAttr(types);
  save.getInputsMutable().append(values);
  save.assign("dtypes", emitter.builder.getArrayAttr(
                            llvm::to_vector(llvm::concat<const Attribute>(
                                oldTypes.getValue(), newTypes.getValue()))));

  emitter.builder.setInsertionPoint(restoreAll);
  NodeOp restore = emitter.createNode(
      "quantization/RestoreV2", "RestoreV2",
      {saver.restoreFile ? saver.restoreFile : save.getOperand(0),
       emitStrings(emitter, "quantization/tensor_names", keys),
       emitStrings(emitter, "quantization/shape_and_slices", slices)},
      types, {{"dtypes", newTypes}});
  SmallVector<Operation *> assignments;
  for (auto [variable, value] :
       llvm::zip_equal(emitter.variables, restore.getResults()))
    assignments.push_back(
        emitter.update("quantization/Assign", "Assign", variable, value)
            .getDefiningOp());
  addControlInputs(restoreAll, assignments);
  return success();
}

LogicalResult qat::extendSavers(GraphOp graph, bool requireRestore,
                                TrainingEmitter &emitter) {
  llvm::MapVector<StringRef, Saver> savers;
  for (NodeOp node : graph.getOps<NodeOp>()) {
    if (node.is("SaveV2")) {
      Saver &saver = savers[getNameScope(node.getNodeName())];
      saver.save = saver.save ? saver.save : node;
    } else if (node.is("RestoreV2") && node.getNumOperands() > 0) {
      // A shard is saved under a temporary name, and restored from the real.
      savers[getNameScope(node.getNodeName())].restoreFile = node.getOperand(0);
    } else if (node.is("Save") || node.is("SaveSlices")) {
      emitWarning(node.getLoc(), "this Saver writes the V1 format, and will "
                                 "not save the ranges; make a new one");
    }
  }
  for (auto [scope, saver] : savers)
    if (saver.save &&
        failed(extendSaver(scope, saver, requireRestore, emitter)))
      return failure();
  return success();
}
