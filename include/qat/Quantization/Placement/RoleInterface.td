#ifndef QAT_QUANTIZATION_PLACEMENT_ROLEINTERFACE_TD
#define QAT_QUANTIZATION_PLACEMENT_ROLEINTERFACE_TD

include "mlir/IR/OpBase.td"

def Qat_RoleInterface : OpInterface<"RoleInterface"> {
  let description = [{
    Tells placement what an op does. A compiler that embeds the passes
    implements it, or attaches it, to have quantizers placed around its own ops.
  }];
  let cppNamespace = "::mlir::qat";
  let methods = [
    InterfaceMethod<"What the op does to its operands.",
      "::mlir::qat::PlacementRole", "getPlacementRole">
  ];
}

#endif // QAT_QUANTIZATION_PLACEMENT_ROLEINTERFACE_TD
