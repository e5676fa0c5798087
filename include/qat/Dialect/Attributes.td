#ifndef QAT_DIALECT_ATTRIBUTES_TD
#define QAT_DIALECT_ATTRIBUTES_TD

include "mlir/IR/AttrTypeBase.td"
include "qat/Dialect/Dialect.td"

class Qat_Attr<string name, string attrMnemonic> : AttrDef<Qat_Dialect, name> {
  let mnemonic = attrMnemonic;
}

def Qat_ShapeAttr : Qat_Attr<"Shape", "shape"> {
  let summary = "A TensorFlow shape";
  let description = [{
    `#qat.shape<?x28x28>`, `#qat.shape<>` for a scalar and `#qat.shape<*>` for
    an unknown rank. An unknown size is `ShapedType::kDynamic`.
  }];
  let parameters = (ins ArrayRefParameter<"int64_t">:$sizes, "bool":$unranked);
  let hasCustomAssemblyFormat = 1;
}

def Qat_FuncAttr : Qat_Attr<"Func", "func"> {
  let summary = "A function of the graph's library, with attributes";
  let parameters = (ins "::mlir::StringAttr":$function,
                        "::mlir::DictionaryAttr":$attrs);
  let assemblyFormat = "`<` $function `,` $attrs `>`";
}

#endif // QAT_DIALECT_ATTRIBUTES_TD
