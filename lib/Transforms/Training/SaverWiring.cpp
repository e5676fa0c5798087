// Tells a graph's initializers and Savers about new variables.

#include "TrainingEmitter.h"

#include "qat/Dialect/Constants.h"
#include "qat/TensorFlow/OpTable.h"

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
  if (!hasTrait(node, NodeTrait::Assigns) || node.getNumOperands() != 2)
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

/// Makes `edge` carry its constant strings, followed by `more`.
static LogicalResult appendStrings(OpOperand &edge, ArrayRef<StringRef> more,
                                   TrainingEmitter &emitter) {
  NodeOp constant = matchTrait(edge.get(), NodeTrait::Constant);
  FailureOr<SmallVector<StringRef>> strings = failure();
  if (constant)
    strings = readStrings(constant.lookup("value"));
  if (failed(strings))
    return emitError(edge.getOwner()->getLoc(), "cannot extend a ")
           << getOpDisplayName(edge.getOwner())
           << " whose keys are not constant";
  llvm::append_range(*strings, more);
  int64_t count = std::ssize(*strings);
  if (!edge.get().hasOneUse()) {
    edge.set(emitter.emitStrings("quantization_keys", count, *strings));
    return success();
  }
  constant.assign("value",
                  getStringTensor(constant.getContext(), count, *strings));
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

class SaverExtender {
public:
  SaverExtender(GraphOp graph, const ExpandOptions &options,
                TrainingEmitter &emitter);

  LogicalResult extend(StringRef scope, Saver saver);

private:
  NodeOp replaceByCopy(NodeOp save);
  LogicalResult extendSave(NodeOp save);
  void extendRestore(NodeOp restoreAll, Value file);

  GraphOp graph;
  const ExpandOptions &options;
  TrainingEmitter &emitter;
  SmallVector<StringRef> keys;
  SmallVector<Type> dtypes;
};

} // namespace

SaverExtender::SaverExtender(GraphOp graph, const ExpandOptions &options,
                             TrainingEmitter &emitter)
    : graph(graph), options(options), emitter(emitter) {
  for (TrainingVariable &variable : emitter.variables) {
    keys.push_back(variable.node.getNodeName());
    dtypes.push_back(variable.dtype);
  }
}

/// Whatever awaited `save` comes to await a copy of it, which may still grow.
NodeOp SaverExtender::replaceByCopy(NodeOp save) {
  OpBuilder builder = OpBuilder::atBlockEnd(graph.getBody());
  auto copy = cast<NodeOp>(builder.clone(*save));
  emitter.rename(copy, save.getNodeName() + "_with_ranges");
  for (NodeOp node : graph.getOps<NodeOp>()) {
    ArrayAttr after = node.getAfterAttr();
    if (!after || !llvm::is_contained(after, save.getNodeNameAttr()))
      continue;
    SmallVector<Attribute> names(after.getValue());
    llvm::replace(names, Attribute(save.getNodeNameAttr()),
                  Attribute(copy.getNodeNameAttr()));
    node.setAfterAttr(builder.getArrayAttr(names));
  }
  return copy;
}

LogicalResult SaverExtender::extendSave(NodeOp save) {
  // The ops of the first format have another name for the dtypes, and the
  // oldest has no slices.
  StringRef dtypesKey = save.is("SaveV2") ? "dtypes" : "T";
  bool hasSlices = !save.is("Save");
  auto oldTypes = save.lookup<ArrayAttr>(dtypesKey);
  if (save.getNumOperands() < (hasSlices ? 3 : 2) || !oldTypes)
    return emitError(save.getLoc())
           << save.getOpName() << " lacks its keys or its dtypes";
  if (options.inPlace)
    save = replaceByCopy(save);

  SmallVector<Value> values;
  SmallVector<Attribute> types(oldTypes.getValue());
  for (TrainingVariable &variable : emitter.variables) {
    emitter.prepare(variable);
    values.push_back(emitter.read("quantization/read", variable));
    types.push_back(TypeAttr::get(variable.dtype));
  }
  if (failed(appendStrings(save->getOpOperand(1), keys, emitter)) ||
      (hasSlices &&
       failed(appendStrings(save->getOpOperand(2),
                            SmallVector<StringRef>(keys.size()), emitter))))
    return failure();
  save.getInputsMutable().append(values);
  save.assign(dtypesKey, emitter.builder.getArrayAttr(types));
  return success();
}

/// A float checkpoint leaves the new variables as they are, or initializes
/// them.
void SaverExtender::extendRestore(NodeOp restoreAll, Value file) {
  emitter.builder.setInsertionPoint(restoreAll);
  Type string = StringType::get(graph.getContext());
  NodeOp branch = emitter.emitSwitch(
      "quantization/Switch", file, emitHoldsKeys(emitter, file, keys), string);
  int64_t count = std::ssize(keys);
  NodeOp restore = emitter.createNode(
      "quantization/RestoreV2", "RestoreV2",
      {branch.getResult(1),
       emitter.emitStrings("quantization/tensor_names", count, keys),
       emitter.emitStrings("quantization/shape_and_slices", count,
                           SmallVector<StringRef>(count))},
      dtypes, {{"dtypes", emitter.builder.getTypeArrayAttr(dtypes)}});

  SmallVector<Operation *> assignments, awaited;
  for (auto [variable, value] :
       llvm::zip_equal(emitter.variables, restore.getResults())) {
    assignments.push_back(
        emitter.update("quantization/Assign", "Assign", variable, value)
            .getDefiningOp());
    awaited.push_back(variable.guard);
  }
  Value restored = emitter.emit("quantization/restored", "Identity",
                                branch.getResult(1), string, string);
  addControlInputs(restored.getDefiningOp<NodeOp>(), assignments);
  awaited.push_back(emitter.emitMerge("quantization/Merge", branch.getResult(0),
                                      restored, string));
  addControlInputs(restoreAll, awaited);
}

/// Whether `save` writes a checkpoint, as opposed to results of the model.
static bool savesVariables(NodeOp save) {
  return llvm::any_of(save.getOperands(), [](Value tensor) {
    constexpr int kLongestChain = 4;
    Operation *source = tensor.getDefiningOp();
    for (int step = 0; step < kLongestChain && source->getNumOperands() == 1 &&
                       hasTrait(source, NodeTrait::Forwards);
         ++step)
      source = source->getOperand(0).getDefiningOp();
    return hasTrait(source, NodeTrait::Variable | NodeTrait::ReadsVariable);
  });
}

LogicalResult SaverExtender::extend(StringRef scope, Saver saver) {
  NodeOp save = saver.save;
  auto restoreAll = dyn_cast_or_null<NodeOp>(
      emitter.index.lookupNode(joinScope(scope, "restore_all")));
  if (!restoreAll && options.requireRestore && save.is("SaveV2"))
    return emitError(save.getLoc(),
                     "graph has a SaveV2 op, but no restore_all beside it");
  if (!restoreAll && !savesVariables(save))
    return success();
  emitter.moveTo(save, scope);
  if (failed(extendSave(save)))
    return failure();
  if (restoreAll)
    extendRestore(restoreAll,
                  saver.restoreFile ? saver.restoreFile : save.getOperand(0));
  return success();
}

LogicalResult qat::extendSavers(GraphOp graph, const ExpandOptions &options,
                                TrainingEmitter &emitter) {
  llvm::MapVector<StringRef, Saver> savers;
  for (NodeOp node : graph.getOps<NodeOp>()) {
    StringRef scope = getNameScope(node.getNodeName());
    // An earlier rewrite in place has put its copy last.
    if (hasTrait(node, NodeTrait::Saves))
      savers[scope].save = node;
    // A shard is saved under a temporary name, and restored from the real.
    else if (hasTrait(node, NodeTrait::Restores) && node.getNumOperands() > 0)
      savers[scope].restoreFile = node.getOperand(0);
  }
  // A float checkpoint is a way to start without running any initializer.
  emitter.selfInitializing = true;
  SaverExtender extender(graph, options, emitter);
  for (auto [scope, saver] : savers)
    if (saver.save && failed(extender.extend(scope, saver)))
      return failure();
  return success();
}
