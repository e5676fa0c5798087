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

def Qat_AxesInterface : OpInterface<"AxesInterface"> {
  let description = [{
    Tells which axes of an op's results run along which axes of its operands.
    The op may read an operand anywhere along an axis that has no link, so an op
    without this interface is never taken to keep samples apart.
  }];
  let cppNamespace = "::mlir::qat";
  let methods = [
    InterfaceMethod<"The links of one result.",
      "::mlir::qat::AxisLinks", "getAxisLinks", (ins "unsigned":$result)>,
    InterfaceMethod<"Adds the rules that the links do not imply.",
      "void", "addSizeRules", (ins "::mlir::qat::SizeRules &":$rules), "",
      "(void)rules;">
  ];
}

// Declare the methods: `getAxisLinks` alone, or `addSizeRules` too.
def Qat_Axes : DeclareOpInterfaceMethods<Qat_AxesInterface>;
def Qat_AxesWithRules
    : DeclareOpInterfaceMethods<Qat_AxesInterface, ["addSizeRules"]>;

def Qat_SizeInterface : OpInterface<"SizeInterface"> {
  let description = [{
    An op that computes the dynamic sizes of its results. An op whose dynamic
    axes are all linked to those of operands does not need this interface.
  }];
  let cppNamespace = "::mlir::qat";
  let methods = [
    InterfaceMethod<"The size of a dynamic axis of a result.",
      "::mlir::OpFoldResult", "deriveSize",
      (ins "::mlir::qat::SizeResolver &":$resolver, "unsigned":$result,
           "int64_t":$axis)>
  ];
}

def Qat_Sizes : DeclareOpInterfaceMethods<Qat_SizeInterface>;

def Qat_ViewInterface : OpInterface<"ViewInterface"> {
  let description = [{
    An op whose result is its first operand read with other strides, so that it
    needs no memory of its own.
  }];
  let cppNamespace = "::mlir::qat";
  let methods = [
    InterfaceMethod<"Where each axis of the result lies in the input.",
      "::llvm::SmallVector<::mlir::qat::ViewAxis>", "getViewAxes">
  ];
  let extraTraitClassDeclaration = [{
    ::mlir::qat::AxisLinks getAxisLinks(unsigned) {
      return ::mlir::qat::getViewLinks($_op, $_op.getViewAxes());
    }
  }];
}

def Qat_View : TraitList<[Qat_AxesInterface,
                          DeclareOpInterfaceMethods<Qat_ViewInterface>]>;

def Qat_LayerInterface : OpInterface<"LayerInterface"> {
  let description = [{
    An op that sums products of its data and its weights. The last axis of its
    result counts the output channels. The weights need not be constant: in
    attention they are a second activation.
  }];
  let cppNamespace = "::mlir::qat";
  let methods = [
    InterfaceMethod<"The data.", "::mlir::OpOperand &", "getDataOperand">,
    InterfaceMethod<"The weights.", "::mlir::OpOperand &", "getWeightsOperand">,
    InterfaceMethod<"The axes of the weights that count output channels.",
      "::mlir::qat::AxisRange", "getChannelAxes">,
    InterfaceMethod<"The number of products in one sum, which may be dynamic.",
      "int64_t", "getDepth">
  ];
}

def Qat_Layer : DeclareOpInterfaceMethods<Qat_LayerInterface>;

// Each result element depends only on the operand elements at its position,
// after NumPy broadcasting. A dynamic size never stretches.
def Qat_PointwiseTrait : NativeOpTrait<"Pointwise"> {
  let cppNamespace = "::mlir::qat";
}
def Qat_Pointwise : TraitList<[Qat_PointwiseTrait, Qat_AxesInterface]>;

// Each result element is a copy of an input element, or padding.
def Qat_Movement : NativeOpTrait<"Movement"> {
  let cppNamespace = "::mlir::qat";
}

// The operands after the first are the dynamic sizes of the result.
def Qat_StatedSizes : NativeOpTrait<"StatedSizes"> {
  let cppNamespace = "::mlir::qat";
}

#endif // QAT_DIALECT_INTERFACES_TD
