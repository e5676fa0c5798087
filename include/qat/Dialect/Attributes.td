#ifndef QAT_DIALECT_ATTRIBUTES_TD
#define QAT_DIALECT_ATTRIBUTES_TD

include "mlir/IR/AttrTypeBase.td"
include "qat/Dialect/Dialect.td"
include "qat/Dialect/Enums.td"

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

def Qat_EncodedAttr : Qat_Attr<"Encoded", "encoded"> {
  let summary = "A TensorProto that a plain elements attribute cannot stand for";
  let description = [{
    Keeps a tensor's dtype and encoding; `readTensor` gives its value. When
    `packed`, `values` are the elements. Otherwise they are the entries of the
    proto's typed list, in the type of that list: the last entry repeats, and
    no entry means zeros. Complex numbers are a flat list of their two parts
    in either case. `header`, if present, is the serialized proto without
    `values`.

    ```mlir
    #qat.encoded<tensor<8xf32>, packed = false, values = dense<1.0> : tensor<1xf32>>
    #qat.encoded<tensor<!qat.string>, packed = false, values = ["model"]>
    ```
  }];
  let parameters = (ins "::mlir::RankedTensorType":$tensorType,
                        "bool":$packed,
                        OptionalParameter<"::mlir::Attribute">:$values,
                        OptionalParameter<"::mlir::StringAttr">:$header);
  let assemblyFormat = [{
    `<` qualified($tensorType) `,` struct($packed, $values, $header) `>`
  }];
}

def Qat_VerbatimAttr : Qat_Attr<"Verbatim", "verbatim"> {
  let summary = "A serialized AttrValue that has no other spelling";
  let parameters = (ins "::mlir::StringAttr":$bytes);
  let assemblyFormat = "`<` $bytes `>`";
}

def Qat_BufferAttr : Qat_Attr<"Buffer", "buffer"> {
  let summary = "The memory that a kernel stores a tensor in";
  let description = [{
    `#qat.buffer<arena 128>` lies 128 bytes into the workspace.
    `#qat.buffer<slot 1>` is the second of the areas that follow those of fixed
    offset; each is sized on entry for the largest of its tensors.
    `#qat.buffer<output 0>` is the caller's memory for the first result.
  }];
  let parameters = (ins EnumParameter<Qat_BufferKind>:$kind,
                        "uint64_t":$position);
  let assemblyFormat = "`<` $kind $position `>`";
}

#endif // QAT_DIALECT_ATTRIBUTES_TD
