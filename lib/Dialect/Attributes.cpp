#include "qat/Dialect/Dialect.h"

#include "mlir/Bytecode/BytecodeImplementation.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qat;

#define GET_ATTRDEF_CLASSES
#include "qat/Dialect/Attributes.cpp.inc"

namespace {
/// Bytecode holds most attributes as text. These two may contain resources,
/// whose data that would lose.
class QatBytecodeInterface : public BytecodeDialectInterface {
public:
  explicit QatBytecodeInterface(Dialect *dialect)
      : BytecodeDialectInterface(dialect) {}

  LogicalResult writeAttribute(Attribute attr,
                               DialectBytecodeWriter &writer) const override {
    if (auto function = dyn_cast<FuncAttr>(attr)) {
      writer.writeVarInt(Func);
      writer.writeAttribute(function.getFunction());
      writer.writeAttribute(function.getAttrs());
      return success();
    }
    auto encoded = dyn_cast<EncodedAttr>(attr);
    if (!encoded)
      return failure();
    writer.writeVarInt(encoded.getPacked() ? Packed : Listed);
    writer.writeType(encoded.getTensorType());
    writer.writeOptionalAttribute(encoded.getValues());
    writer.writeOptionalAttribute(encoded.getHeader());
    return success();
  }

  Attribute readAttribute(DialectBytecodeReader &reader) const override {
    uint64_t code = 0;
    if (failed(reader.readVarInt(code)))
      return nullptr;
    if (code == Func)
      return readFunc(reader);
    if (code == Listed || code == Packed)
      return readEncoded(reader, code == Packed);
    reader.emitError("unknown qat attribute code ") << code;
    return nullptr;
  }

private:
  /// Stored in files: never renumber these.
  enum Code : uint8_t { Func = 0, Listed = 1, Packed = 2 };

  Attribute readFunc(DialectBytecodeReader &reader) const {
    StringAttr function;
    DictionaryAttr attrs;
    if (failed(reader.readAttribute(function)) ||
        failed(reader.readAttribute(attrs)))
      return nullptr;
    return FuncAttr::get(getContext(), function, attrs);
  }

  Attribute readEncoded(DialectBytecodeReader &reader, bool packed) const {
    RankedTensorType type;
    Attribute values;
    StringAttr header;
    if (failed(reader.readType(type)) ||
        failed(reader.readOptionalAttribute(values)) ||
        failed(reader.readOptionalAttribute(header)))
      return nullptr;
    return EncodedAttr::get(getContext(), type, packed, values, header);
  }
};
} // namespace

void QatDialect::registerAttributes() {
  addInterfaces<QatBytecodeInterface>();
  addAttributes<
#define GET_ATTRDEF_LIST
#include "qat/Dialect/Attributes.cpp.inc"
      >();
}

Attribute ShapeAttr::parse(AsmParser &parser, Type) {
  SmallVector<int64_t> sizes;
  if (parser.parseLess())
    return {};
  bool unranked = succeeded(parser.parseOptionalStar());
  if (!unranked && parser.parseDimensionList(sizes, /*allowDynamic=*/true,
                                             /*withTrailingX=*/false))
    return {};
  if (parser.parseGreater())
    return {};
  return get(parser.getContext(), sizes, unranked);
}

void ShapeAttr::print(AsmPrinter &printer) const {
  printer << (getUnranked() ? "<*" : "<");
  printer.printDimensionList(getSizes());
  printer << '>';
}
