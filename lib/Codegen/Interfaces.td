#ifndef QAT_CODEGEN_INTERFACES_TD
#define QAT_CODEGEN_INTERFACES_TD

include "mlir/IR/OpBase.td"

def Qat_ElementInterface : OpInterface<"ElementInterface"> {
  let description = [{
    A pointwise op on plain numbers, which any kernel can have fused into it.
  }];
  let cppNamespace = "::mlir::qat";
  let methods = [
    InterfaceMethod<"Computes scalars or vectors from those of the operands.",
      "::mlir::Value", "emitOnElements",
      (ins "::mlir::qat::Emitter &":$e,
           "::llvm::ArrayRef<::mlir::Value>":$operands)>
  ];
}

def Qat_KernelInterface : OpInterface<"KernelInterface"> {
  let description = [{
    An op with a loop nest of its own. Pointwise ops and views need none.
  }];
  let cppNamespace = "::mlir::qat";
  let methods = [
    InterfaceMethod<"Which pointwise ops can join the op's kernel.",
      "::mlir::qat::Fusion", "getFusion">,
    InterfaceMethod<"Whether the kernel goes pixel by pixel, as a `Sweep` says.",
      "bool", "followsSweep", (ins "const ::mlir::qat::TargetInfo &":$target)>,
    InterfaceMethod<"Emits the loops of a step whose anchor is the op.",
      "::llvm::LogicalResult", "emitKernel",
      (ins "::mlir::qat::Program &":$program, "const ::mlir::qat::Step &":$step)>
  ];
}

#endif // QAT_CODEGEN_INTERFACES_TD
