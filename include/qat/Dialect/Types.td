#ifndef QAT_DIALECT_TYPES_TD
#define QAT_DIALECT_TYPES_TD

include "mlir/IR/AttrTypeBase.td"
include "qat/Dialect/Dialect.td"

class Qat_Type<string name, string typeMnemonic, string typeSummary>
    : TypeDef<Qat_Dialect, name> {
  let mnemonic = typeMnemonic;
  let summary = typeSummary;
}

def Qat_QInt8Type : Qat_Type<"QInt8", "qint8", "TensorFlow's qint8">;
def Qat_QUInt8Type : Qat_Type<"QUInt8", "quint8", "TensorFlow's quint8">;
def Qat_QInt16Type : Qat_Type<"QInt16", "qint16", "TensorFlow's qint16">;
def Qat_QUInt16Type : Qat_Type<"QUInt16", "quint16", "TensorFlow's quint16">;
def Qat_QInt32Type : Qat_Type<"QInt32", "qint32", "TensorFlow's qint32">;
def Qat_StringType : Qat_Type<"String", "string", "A byte string">;
def Qat_ResourceType : Qat_Type<"Resource", "resource", "A resource handle">;
def Qat_VariantType : Qat_Type<"Variant", "variant", "A variant value">;
def Qat_UnknownType
    : Qat_Type<"Unknown", "unknown", "A dtype that the graph does not state">;

def Qat_RefType : Qat_Type<"Ref", "ref", "The `_ref` form of a dtype"> {
  let parameters = (ins "::mlir::Type":$valueType);
  let assemblyFormat = "`<` $valueType `>`";
}

def Qat_DTypeType
    : Qat_Type<"DType", "dtype", "A dtype known only by its number"> {
  let parameters = (ins "int32_t":$number);
  let assemblyFormat = "`<` $number `>`";
}

#endif // QAT_DIALECT_TYPES_TD
