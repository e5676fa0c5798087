#include "qat/Codegen/EntryPoint.h"

#include "qat/Dialect/ControlOps.h"
#include "qat/Dialect/Dialect.h"
#include "qat/Dialect/Phases.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::qat;

static constexpr int kDescriptionVersion = 1;

static SmallVector<Port> makePorts(TypeRange types, ArrayAttr attrs,
                                   StringRef stem) {
  SmallVector<Port> ports;
  for (auto [index, type] : llvm::enumerate(types)) {
    StringAttr name;
    if (attrs)
      name = cast<DictionaryAttr>(attrs[index])
                 .getAs<StringAttr>(QatDialect::kTensorNameAttr);
    ports.push_back({name ? name.str() : (stem + Twine(index)).str(),
                     cast<RankedTensorType>(type)});
  }
  return ports;
}

FunctionType qat::getCallerType(func::FuncOp function) {
  auto batch = function->getAttrOfType<TypeAttr>(kBatchTypeAttr);
  return batch ? cast<FunctionType>(batch.getValue())
               : function.getFunctionType();
}

EntryPoint EntryPoint::fromTensorFunction(func::FuncOp function) {
  FunctionType type = getCallerType(function);
  EntryPoint entryPoint{
      makePorts(type.getInputs(), function.getAllArgAttrs(), "input"),
      makePorts(type.getResults(), function.getAllResultAttrs(), "output")};
  ArrayRef<Attribute> state = getInitialState(function);
  entryPoint.initialState.assign(state);
  entryPoint.state.assign(ArrayRef(entryPoint.inputs).take_back(state.size()));
  entryPoint.inputs.pop_back_n(state.size());
  entryPoint.outputs.pop_back_n(state.size());
  return entryPoint;
}

SmallVector<int64_t> EntryPoint::getStateOffsets() const {
  SmallVector<int64_t> offsets = {0};
  for (const Port &port : state) {
    offsets.back() = int64_t(llvm::alignTo(offsets.back(), Tensor::kAlignment));
    offsets.push_back(offsets.back() + port.type.getNumElements() *
                                           int64_t(getByteSize(*getScalarType(
                                               port.type.getElementType()))));
  }
  return offsets;
}

static FailureOr<Operation *> findEntryOp(ModuleOp module) {
  SmallVector<Operation *> entries;
  for (Operation &op : module.getOps())
    if (op.hasAttr(kEntryPointAttr))
      entries.push_back(&op);
  if (entries.size() != 1)
    return emitError(module.getLoc(), "expected one lowered function, found ")
           << entries.size();
  return entries.front();
}

FailureOr<func::FuncOp> EntryPoint::findEntry(ModuleOp module) {
  FailureOr<Operation *> entry = findEntryOp(module);
  if (failed(entry))
    return failure();
  if (auto function = dyn_cast<func::FuncOp>(*entry))
    return function;
  return emitError(module.getLoc(), "the lowered function is no func.func");
}

FailureOr<EntryPoint> EntryPoint::find(ModuleOp module) {
  FailureOr<Operation *> entry = findEntryOp(module);
  if (failed(entry))
    return failure();
  return readFrom(*entry);
}

void EntryPoint::writeTo(func::FuncOp entry) const {
  Builder builder(entry.getContext());
  auto encode = [&](ArrayRef<Port> ports) {
    SmallVector<Attribute> pairs;
    for (const Port &port : ports) {
      SmallVector<Attribute> fields = {builder.getStringAttr(port.name),
                                       TypeAttr::get(port.type)};
      if (port.isBounded)
        fields.push_back(builder.getStringAttr("bounded"));
      pairs.push_back(builder.getArrayAttr(fields));
    }
    return builder.getArrayAttr(pairs);
  };
  NamedAttrList fields(builder.getDictionaryAttr(
      {{"inputs", encode(inputs)},
       {"outputs", encode(outputs)},
       {"state", encode(state)},
       {"initial_state", builder.getArrayAttr(initialState)},
       {"messages", builder.getStrArrayAttr(SmallVector<StringRef>(
                        messages.begin(), messages.end()))},
       {"triple", builder.getStringAttr(triple)},
       {"cpu", builder.getStringAttr(cpu)},
       {"features", builder.getStringAttr(features)},
       {"own_arena_bytes", builder.getI64IntegerAttr(ownArenaBytes)},
       {"arena_bytes", builder.getI64IntegerAttr(arenaBytes)},
       {"live_bytes", builder.getI64IntegerAttr(liveBytes)}}));
  if (workspaceBytes)
    fields.set("workspace_bytes", builder.getI64IntegerAttr(*workspaceBytes));
  if (!profiled.empty())
    fields.set("profiled",
               builder.getArrayAttr(llvm::map_to_vector(
                   profiled, [&](const KernelLabel &label) -> Attribute {
                     return builder.getStrArrayAttr(
                         {label.node, label.op,
                          label.multipliesFloats ? "floats" : "integers"});
                   })));
  entry->setAttr(kEntryPointAttr, fields.getDictionary(entry.getContext()));
}

EntryPoint EntryPoint::readFrom(Operation *entry) {
  auto attr = entry->getAttrOfType<DictionaryAttr>(kEntryPointAttr);
  auto decode = [&](StringRef key) {
    SmallVector<Port> ports;
    for (auto pair : attr.getAs<ArrayAttr>(key).getAsRange<ArrayAttr>())
      ports.push_back(
          {cast<StringAttr>(pair[0]).str(),
           cast<RankedTensorType>(cast<TypeAttr>(pair[1]).getValue()),
           /*isBounded=*/pair.size() > 2});
    return ports;
  };
  EntryPoint entryPoint{decode("inputs"), decode("outputs")};
  if (attr.getAs<ArrayAttr>("state")) {
    entryPoint.state = decode("state");
    entryPoint.initialState.assign(
        attr.getAs<ArrayAttr>("initial_state").getValue());
  }
  for (auto message :
       attr.getAs<ArrayAttr>("messages").getAsRange<StringAttr>())
    entryPoint.messages.push_back(message.str());
  if (auto labels = attr.getAs<ArrayAttr>("profiled"))
    for (auto label : labels.getAsRange<ArrayAttr>()) {
      auto words = llvm::to_vector(label.getAsValueRange<StringAttr>());
      entryPoint.profiled.push_back(
          {words[0].str(), words[1].str(), words[2] == "floats"});
    }
  entryPoint.triple = attr.getAs<StringAttr>("triple").str();
  entryPoint.cpu = attr.getAs<StringAttr>("cpu").str();
  entryPoint.features = attr.getAs<StringAttr>("features").str();
  entryPoint.ownArenaBytes =
      attr.getAs<IntegerAttr>("own_arena_bytes").getInt();
  entryPoint.arenaBytes = attr.getAs<IntegerAttr>("arena_bytes").getInt();
  entryPoint.liveBytes = attr.getAs<IntegerAttr>("live_bytes").getInt();
  if (auto bytes = attr.getAs<IntegerAttr>("workspace_bytes"))
    entryPoint.workspaceBytes = bytes.getValue().trySExtValue();
  return entryPoint;
}

static llvm::json::Array describePorts(ArrayRef<Port> ports) {
  llvm::json::Array list;
  for (const Port &port : ports) {
    llvm::json::Array shape;
    for (int64_t size : port.type.getShape())
      shape.push_back(ShapedType::isDynamic(size) ? -1 : size);
    Type element = port.type.getElementType();
    llvm::json::Object entry{{"name", llvm::json::isUTF8(port.name)
                                          ? port.name
                                          : llvm::json::fixUTF8(port.name)},
                             {"type", getName(*getScalarType(element))},
                             {"shape", std::move(shape)}};
    if (port.isBounded)
      entry["bounded"] = true;
    if (auto levels = dyn_cast<quant::UniformQuantizedType>(element)) {
      entry["scale"] = levels.getScale();
      entry["zero_point"] = levels.getZeroPoint();
      entry["lowest"] = levels.getStorageTypeMin();
      entry["highest"] = levels.getStorageTypeMax();
    }
    list.push_back(std::move(entry));
  }
  return list;
}

std::string EntryPoint::describe() const {
  return llvm::formatv("{0}", llvm::json::Value(llvm::json::Object{
                                  {"version", kDescriptionVersion},
                                  {"inputs", describePorts(inputs)},
                                  {"outputs", describePorts(outputs)},
                                  {"state", describePorts(state)},
                                  {"target", triple},
                                  {"cpu", cpu},
                                  {"features", features},
                                  {"arena_bytes", arenaBytes},
                                  {"live_bytes", liveBytes}}));
}
