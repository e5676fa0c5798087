#ifndef QAT_DIALECT_INTERFACES_TD
#define QAT_DIALECT_INTERFACES_TD

include "mlir/IR/OpBase.td"

def Qat_NodeInterface : OpInterface<"NodeInterface"> {
  let description = [{
    An op that can stand in a `qat.graph`, where it has a unique name, perhaps
    a device, and control edges. A control edge is the name of the node that
    must run first.
  }];
  let cppNamespace = "::mlir::qat";
  let methods = [
    InterfaceMethod<"The node's name; null outside a graph.",
      "::mlir::StringAttr", "getNodeNameAttr">,
    InterfaceMethod<"Renames the node, and nothing that refers to it.",
      "void", "setNodeNameAttr", (ins "::mlir::StringAttr":$name)>,
    InterfaceMethod<"The node's device, or null.",
      "::mlir::StringAttr", "getDeviceAttr">,
    InterfaceMethod<"Sets the device; null removes it.",
      "void", "setDeviceAttr", (ins "::mlir::StringAttr":$device)>,
    InterfaceMethod<"The names of the control inputs, or null.",
      "::mlir::ArrayAttr", "getAfterAttr">,
    InterfaceMethod<"Sets the control inputs; null removes them.",
      "void", "setAfterAttr", (ins "::mlir::ArrayAttr":$names)>
  ];
}

// The last arguments of a typed op that implements Qat_NodeInterface.
defvar Qat_NodeArguments = (ins OptionalAttr<StrAttr>:$node_name,
                                OptionalAttr<StrAttr>:$device,
                                OptionalAttr<StrArrayAttr>:$after);

def Qat_WindowInterface : OpInterface<"WindowInterface"> {
  let description = [{
    An op that slides a window over the rows and columns of NHWC images.
  }];
  let cppNamespace = "::mlir::qat";
  let methods = [
    InterfaceMethod<"The images.", "::mlir::Value", "getInput">,
    InterfaceMethod<"The window, with `SAME` padding worked out.",
      "::mlir::qat::Window", "getWindow">,
    InterfaceMethod<"The strides over rows and columns.",
      "::llvm::ArrayRef<int64_t>", "getStrides">,
    InterfaceMethod<"Sets the strides, and not the result's type.",
      "void", "setStrides", (ins "::llvm::ArrayRef<int64_t>":$strides)>,
    InterfaceMethod<"`[top, bottom, left, right]`, or nothing for `SAME`.",
      "::std::optional<::llvm::ArrayRef<int64_t>>", "getPadding">,
    InterfaceMethod<"Sets the padding, and not the result's type.",
      "void", "setPadding", (ins "::llvm::ArrayRef<int64_t>":$padding)>
  ];
}

// Each result element depends only on the operand elements at its position,
// after NumPy broadcasting. A dynamic size never stretches.
def Qat_Pointwise : NativeOpTrait<"Pointwise"> {
  let cppNamespace = "::mlir::qat";
}

// Each result element is a copy of an input element, or padding.
def Qat_Movement : NativeOpTrait<"Movement"> {
  let cppNamespace = "::mlir::qat";
}

#endif // QAT_DIALECT_INTERFACES_TD
