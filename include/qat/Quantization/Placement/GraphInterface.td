#ifndef QAT_QUANTIZATION_PLACEMENT_GRAPHINTERFACE_TD
#define QAT_QUANTIZATION_PLACEMENT_GRAPHINTERFACE_TD

include "mlir/IR/OpBase.td"

def Qat_GraphInterface : OpInterface<"GraphInterface"> {
  let description = [{
    Tells placement about a block of named nodes. Unlike the block of a
    function, it has no order, arguments, terminator or exact types to read.
  }];
  let cppNamespace = "::mlir::qat";
  let methods = [
    InterfaceMethod<"The boundary and the order. A failure has been reported.",
      "::mlir::FailureOr<::mlir::qat::GraphOutline>", "getOutline">,
    InterfaceMethod<"A function that infers the types of tensors on demand.",
      "::mlir::qat::TypeInference", "createTypeInference">,
    InterfaceMethod<"Creates a node with a `float32` result.",
      "::mlir::Operation *", "createPrimitive",
      (ins "::mlir::OpBuilder &":$builder, "::mlir::qat::NodeIndex &":$index,
           "::llvm::StringRef":$name, "::mlir::qat::Primitive":$kind,
           "::mlir::ValueRange":$operands)>
  ];
}

#endif // QAT_QUANTIZATION_PLACEMENT_GRAPHINTERFACE_TD
