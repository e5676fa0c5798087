#include "qat/Codegen/Signature.h"

#include "qat/Dialect/Dialect.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::qat;

static constexpr StringLiteral kSignatureAttr = "qat.signature";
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

Signature Signature::fromTensorFunction(func::FuncOp function) {
  return {
      makePorts(function.getArgumentTypes(), function.getAllArgAttrs(), "input"),
      makePorts(function.getResultTypes(), function.getAllResultAttrs(),
                "output")};
}

FailureOr<func::FuncOp> Signature::findEntry(ModuleOp module) {
  auto entries = llvm::filter_to_vector(
      module.getOps<func::FuncOp>(), [](func::FuncOp function) {
        return function->hasAttrOfType<DictionaryAttr>(kSignatureAttr);
      });
  if (entries.size() != 1)
    return emitError(module.getLoc(), "expected one lowered function, found ")
           << entries.size();
  return entries.front();
}

void Signature::writeTo(func::FuncOp entry) const {
  Builder builder(entry.getContext());
  auto encode = [&](ArrayRef<Port> ports) {
    SmallVector<Attribute> pairs;
    for (const Port &port : ports)
      pairs.push_back(builder.getArrayAttr(
          {builder.getStringAttr(port.name), TypeAttr::get(port.type)}));
    return builder.getArrayAttr(pairs);
  };
  entry->setAttr(
      kSignatureAttr,
      builder.getDictionaryAttr(
          {{"inputs", encode(inputs)},
           {"outputs", encode(outputs)},
           {"messages", builder.getStrArrayAttr(SmallVector<StringRef>(
                            messages.begin(), messages.end()))},
           {"triple", builder.getStringAttr(triple)},
           {"cpu", builder.getStringAttr(cpu)},
           {"own_arena_bytes", builder.getI64IntegerAttr(ownArenaBytes)},
           {"arena_bytes", builder.getI64IntegerAttr(arenaBytes)},
           {"live_bytes", builder.getI64IntegerAttr(liveBytes)}}));
}

Signature Signature::readFrom(func::FuncOp entry) {
  auto attr = entry->getAttrOfType<DictionaryAttr>(kSignatureAttr);
  auto decode = [&](StringRef key) {
    SmallVector<Port> ports;
    for (auto pair : attr.getAs<ArrayAttr>(key).getAsRange<ArrayAttr>())
      ports.push_back(
          {cast<StringAttr>(pair[0]).str(),
           cast<RankedTensorType>(cast<TypeAttr>(pair[1]).getValue())});
    return ports;
  };
  Signature signature{decode("inputs"), decode("outputs")};
  for (auto message : attr.getAs<ArrayAttr>("messages").getAsRange<StringAttr>())
    signature.messages.push_back(message.str());
  signature.triple = attr.getAs<StringAttr>("triple").str();
  signature.cpu = attr.getAs<StringAttr>("cpu").str();
  signature.ownArenaBytes = attr.getAs<IntegerAttr>("own_arena_bytes").getInt();
  signature.arenaBytes = attr.getAs<IntegerAttr>("arena_bytes").getInt();
  signature.liveBytes = attr.getAs<IntegerAttr>("live_bytes").getInt();
  return signature;
}

static llvm::json::Array describePorts(ArrayRef<Port> ports) {
  llvm::json::Array list;
  for (const Port &port : ports) {
    llvm::json::Array shape;
    for (int64_t size : port.type.getShape())
      shape.push_back(ShapedType::isDynamic(size) ? -1 : size);
    Type element = port.type.getElementType();
    llvm::json::Object entry{
        {"name", llvm::json::isUTF8(port.name) ? port.name
                                               : llvm::json::fixUTF8(port.name)},
        {"type", getName(*getScalarType(element))},
        {"shape", std::move(shape)}};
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

std::string Signature::describe() const {
  return llvm::formatv("{0}", llvm::json::Value(llvm::json::Object{
                                  {"version", kDescriptionVersion},
                                  {"inputs", describePorts(inputs)},
                                  {"outputs", describePorts(outputs)},
                                  {"target", triple},
                                  {"cpu", cpu},
                                  {"arena_bytes", arenaBytes},
                                  {"live_bytes", liveBytes}}));
}
