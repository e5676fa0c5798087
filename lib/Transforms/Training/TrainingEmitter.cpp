#include "TrainingEmitter.h"

#include "qat/Dialect/Constants.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qat;

void qat::addControlInputs(NodeOp node, ArrayRef<Operation *> before) {
  SmallVector<Attribute> names;
  if (ArrayAttr after = node.getAfterAttr())
    llvm::append_range(names, after);
  for (Operation *op : before)
    if (op)
      names.push_back(cast<NodeInterface>(op).getNodeNameAttr());
  if (!names.empty())
    node.setAfterAttr(ArrayAttr::get(node.getContext(), names));
}

TrainingEmitter::TrainingEmitter(GraphOp graph)
    : index(graph), builder(graph.getContext()), loc(graph.getLoc()) {
  for (NodeOp node : graph.getOps<NodeOp>())
    if (!variableDevice && isVariable(node))
      variableDevice = node.getDeviceAttr();
}

void TrainingEmitter::moveTo(Operation *op, StringRef newScope) {
  builder.setInsertionPoint(op);
  loc = op->getLoc();
  scope = newScope.empty() ? "" : (newScope + "/").str();
  device = cast<NodeInterface>(op).getDeviceAttr();
}

Operation *TrainingEmitter::lookupNode(const Twine &name) {
  StringAttr key = builder.getStringAttr(name);
  return created.lookup_or(key, index.lookupNode(key));
}

StringAttr TrainingEmitter::claimName(const Twine &base) {
  StringAttr stem = builder.getStringAttr(base), name = stem;
  while (index.lookupNode(name) || !created.try_emplace(name).second)
    name = builder.getStringAttr(base + "_" + Twine(++lastSuffixes[stem]));
  return name;
}

void TrainingEmitter::rename(Operation *node, const Twine &base) {
  index.setName(node, claimName(base).getValue());
  created[cast<NodeInterface>(node).getNodeNameAttr()] = node;
}

NodeOp TrainingEmitter::create(const Twine &fullName, StringRef opName,
                               ValueRange inputs, ArrayRef<Type> results,
                               ArrayRef<NamedAttribute> attrs,
                               StringAttr onDevice) {
  StringAttr name = claimName(fullName);
  auto types = llvm::map_to_vector(results, [](Type dtype) -> Type {
    return UnrankedTensorType::get(dtype);
  });
  auto node = NodeOp::create(
      builder, loc, types, inputs, name, builder.getStringAttr(opName),
      attrs.empty() ? nullptr : builder.getDictionaryAttr(attrs), onDevice,
      /*after=*/nullptr, /*rest=*/nullptr);
  created[name] = node;
  return node;
}

NodeOp TrainingEmitter::createConst(const Twine &fullName, ElementsAttr value,
                                    StringAttr onDevice) {
  Type dtype = value.getElementType();
  return create(fullName, "Const", {}, dtype,
                {{"dtype", TypeAttr::get(dtype)}, {"value", value}}, onDevice);
}

NodeOp TrainingEmitter::createNode(const Twine &name, StringRef opName,
                                   ValueRange inputs, ArrayRef<Type> results,
                                   ArrayRef<NamedAttribute> attrs) {
  return create(scope + name, opName, inputs, results, attrs, device);
}

Value TrainingEmitter::emit(const Twine &name, StringRef opName,
                            ValueRange inputs, Type result, Type operandType) {
  Type f32 = builder.getF32Type();
  return createNode(name, opName, inputs, result ? result : f32,
                    {{"T", TypeAttr::get(operandType ? operandType : f32)}})
      .getResult(0);
}

NodeOp TrainingEmitter::emitSwitch(const Twine &name, Value data,
                                   Value condition, Type dtype) {
  return createNode(name, "Switch", {data, condition}, {dtype, dtype},
                    {{"T", TypeAttr::get(dtype)}});
}

NodeOp TrainingEmitter::emitMerge(const Twine &name, Value first, Value second,
                                  Type dtype) {
  return createNode(
      name, "Merge", {first, second}, {dtype, builder.getI32Type()},
      {{"N", builder.getI64IntegerAttr(2)}, {"T", TypeAttr::get(dtype)}});
}

Value TrainingEmitter::markTrainingOnly(Value result, unsigned operand) {
  result.getDefiningOp<NodeOp>().assign(kInferenceInputAttr,
                                        builder.getI64IntegerAttr(operand));
  return result;
}

Value TrainingEmitter::getConstant(const Twine &name, const Tensor &value) {
  ElementsAttr elements = value.toAttr(builder.getContext());
  Value &known = constants[{elements, device}];
  if (!known)
    known = createConst(scope + name, elements, device).getResult(0);
  return known;
}

Value TrainingEmitter::getFloat(const Twine &name, float value) {
  return getConstant(name, Tensor::fromFloats({}, value));
}

Value TrainingEmitter::getInt(const Twine &name, int32_t value) {
  return getConstant(name, Tensor::fromInts({}, int64_t(value)));
}

Value TrainingEmitter::getInts(const Twine &name, ArrayRef<int64_t> values) {
  return getConstant(name, Tensor::fromInts(int64_t(values.size()), values));
}

Value TrainingEmitter::emitStrings(const Twine &name, ArrayRef<int64_t> shape,
                                   ArrayRef<StringRef> strings) {
  MLIRContext *context = builder.getContext();
  Type dtype = StringType::get(context);
  return createNode(name, "Const", {}, dtype,
                    {{"dtype", TypeAttr::get(dtype)},
                     {"value", getStringTensor(context, shape, strings)}})
      .getResult(0);
}

TrainingVariable &TrainingEmitter::getVariable(const Twine &key, Type dtype,
                                               ArrayRef<int64_t> shape,
                                               double initial, bool resource) {
  std::string name = key.str();
  TrainingVariable variable{nullptr, dtype, initial, llvm::to_vector<1>(shape)};
  // Towers share their ranges, whether they are rewritten together or in turn.
  auto existing = dyn_cast_or_null<NodeOp>(lookupNode(name));
  if (existing && isVariable(existing) && existing.getNumResults() == 1) {
    TrainingVariable *&known = variablesByNode[existing];
    if (!known) {
      variable.node = existing;
      variable.initializer =
          dyn_cast_or_null<NodeOp>(lookupNode(name + "/Assign"));
      known = &earlierVariables.emplace_back(variable);
    }
    return *known;
  }

  MLIRContext *context = builder.getContext();
  variable.node =
      create(name, resource ? "VarHandleOp" : "VariableV2", {},
             resource ? Type(ResourceType::get(context))
                      : RefType::get(context, dtype),
             {{"dtype", TypeAttr::get(dtype)},
              {"shape", ShapeAttr::get(context, shape, /*unranked=*/false)}},
             variableDevice ? variableDevice : device);
  // Handles without a name of their own would share one storage.
  if (resource)
    variable.node.assign("shared_name", variable.node.getNodeNameAttr());
  return *(variablesByNode[variable.node] = &variables.emplace_back(variable));
}

/// A node that touches a variable must be on the variable's device.
NodeOp TrainingEmitter::createBeside(TrainingVariable &variable,
                                     const Twine &fullName, StringRef opName,
                                     ValueRange inputs, ArrayRef<Type> results,
                                     ArrayRef<NamedAttribute> attrs) {
  return create(fullName, opName, inputs, results, attrs,
                variable.node.getDeviceAttr());
}

NodeOp TrainingEmitter::createAssign(const Twine &fullName, StringRef opName,
                                     TrainingVariable &variable, Value value) {
  Value handle = variable.node.getResult(0);
  Attribute dtype = TypeAttr::get(variable.dtype);
  if (variable.isResource())
    return createBeside(variable, fullName, (opName + "VariableOp").str(),
                        {handle, value}, {}, {{"dtype", dtype}});
  SmallVector<NamedAttribute, 2> attrs = {{"T", dtype}};
  // Only `Assign` locks by default, and workers update concurrently.
  if (opName != "Assign")
    attrs.emplace_back("use_locking", builder.getBoolAttr(true));
  return createBeside(variable, fullName, opName, {handle, value},
                      Type(RefType::get(builder.getContext(), variable.dtype)),
                      attrs);
}

NodeOp TrainingEmitter::getInitializer(TrainingVariable &variable) {
  if (variable.initializer)
    return variable.initializer;
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointAfter(variable.node);
  StringRef name = variable.node.getNodeName();
  Tensor value(*getScalarType(variable.dtype), variable.shape);
  for (int64_t i = 0; i < value.size(); ++i)
    value.setFloat(i, variable.initial);
  NodeOp initial = createConst(name + "/Initializer/Const",
                               value.toAttr(builder.getContext()),
                               variable.node.getDeviceAttr());
  variable.initializer =
      createAssign(name + "/Assign", "Assign", variable, initial.getResult(0));
  // A VariableDef names a node that reads the variable.
  createBeside(
      variable, name + "/read",
      variable.isResource() ? "ReadVariableOp" : "Identity",
      variable.node.getResult(0), variable.dtype,
      {{variable.isResource() ? "dtype" : "T", TypeAttr::get(variable.dtype)}});
  return variable.initializer;
}

Value TrainingEmitter::emitIsInitialized(const Twine &name,
                                         TrainingVariable &variable) {
  SmallVector<NamedAttribute, 1> attrs;
  if (!variable.isResource())
    attrs.emplace_back("dtype", TypeAttr::get(variable.dtype));
  return createBeside(variable, scope + name,
                      variable.isResource() ? "VarIsInitializedOp"
                                            : "IsVariableInitialized",
                      variable.node.getResult(0), builder.getI1Type(), attrs)
      .getResult(0);
}

void TrainingEmitter::prepare(TrainingVariable &variable) {
  NodeOp initializer = getInitializer(variable);
  if (!selfInitializing || variable.guard || initializer.getNumOperands() != 2)
    return;
  llvm::SaveAndRestore inScope(
      scope, (variable.node.getNodeName() + "/first_use/").str());
  llvm::SaveAndRestore onDevice(device, variable.node.getDeviceAttr());
  NodeOp branch =
      emitSwitch("Switch", initializer.getOperand(1),
                 emitIsInitialized("IsInitialized", variable), variable.dtype);
  Value assigned = update("Assign", "Assign", variable, branch.getResult(0));
  variable.guard =
      emitMerge("Merge", assigned, branch.getResult(1), variable.dtype);
}

Value TrainingEmitter::read(const Twine &name, TrainingVariable &variable,
                            Operation *after) {
  bool resource = variable.isResource();
  NodeOp node = createBeside(
      variable, scope + name, resource ? "ReadVariableOp" : "Identity",
      variable.node.getResult(0), variable.dtype,
      {{resource ? "dtype" : "T", TypeAttr::get(variable.dtype)}});
  addControlInputs(node, after ? after : variable.guard.getOperation());
  return node.getResult(0);
}

Value TrainingEmitter::update(const Twine &name, StringRef opName,
                              TrainingVariable &variable, Value value) {
  NodeOp node = createAssign(scope + name, opName, variable, value);
  addControlInputs(node, variable.guard.getOperation());
  return variable.isResource() ? read(name + "/value", variable, node)
                               : node.getResult(0);
}

Value TrainingEmitter::getRunCounter(bool resource) {
  if (Operation *counter = lookupNode(scope + "Identity");
      counter && counter->getNumResults() == 1)
    return counter->getResult(0);
  Type i64 = builder.getI64Type();
  TrainingVariable &runs =
      getVariable(StringRef(scope).drop_back(), i64, {}, 0, resource);
  prepare(runs);
  Value one =
      getConstant("one", Tensor::fromInts({}, int64_t(1), ScalarType::I64));
  return emit("Identity", "Identity",
              update("AssignAdd", "AssignAdd", runs, one), i64, i64);
}

Value TrainingEmitter::getHasRun(int64_t count, bool resource) {
  Value &known = hasRun[count];
  if (known)
    return known;
  llvm::SaveAndRestore inScope(scope, std::string("fake_quantization_step/"));
  Value limit =
      getConstant("limit", Tensor::fromInts({}, count, ScalarType::I64));
  known = emit("reached", "GreaterEqual", {getRunCounter(resource), limit},
               builder.getI1Type(), builder.getI64Type());
  return known;
}
