#ifndef QAT_DIALECT_GRAPHOPS_TD
#define QAT_DIALECT_GRAPHOPS_TD

include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/RegionKindInterface.td"
include "qat/Dialect/Dialect.td"
include "qat/Dialect/Interfaces.td"

def Qat_GraphOp : Qat_Op<"graph", [
    IsolatedFromAbove, NoRegionArguments, SingleBlock] #
    GraphRegionNoTerminator.traits> {
  let summary = "A TensorFlow GraphDef";
  let description = [{
    Holds the nodes in the file's order, which need not be topological; cycles
    are legal. `version` is that of this IR. `producer` is TensorFlow's graph
    version, and `rest` the serialized GraphDef without its nodes: the function
    library, the versions, debug information and unknown fields.

    `inputs` and `outputs` name tensors, as `node` or `node:port`. When absent,
    the inputs are the placeholders and the outputs are the tensors that
    nothing uses.

    Rules:
    1. `version` is one that this release reads.
    2. Every op is a node with a name.
    3. Names are unique.
    4. Every control edge names a node.

    ```mlir
    qat.graph version 1 {
      %x = qat.node "x" "Placeholder"() {dtype = f32} : () -> tensor<*xf32>
    }
    ```
  }];
  let arguments = (ins I32Attr:$version,
                       OptionalAttr<I32Attr>:$producer,
                       OptionalAttr<StrArrayAttr>:$inputs,
                       OptionalAttr<StrArrayAttr>:$outputs,
                       OptionalAttr<StrAttr>:$rest);
  let regions = (region SizedRegion<1>:$body_region);
  let assemblyFormat = [{
    `version` $version (`producer` $producer^)? (`inputs` $inputs^)?
    (`outputs` $outputs^)? $body_region attr-dict
  }];
  let skipDefaultBuilders = 1;
  let builders = [OpBuilder<(ins)>];
  let extraClassDeclaration = [{
    static constexpr uint32_t kCurrentVersion = 1;
  }];
  let hasRegionVerifier = 1;
}

def Qat_NodeOp : Qat_Op<"node", [
    HasParent<"GraphOp">, Qat_NodeInterface,
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>]> {
  let summary = "Any TensorFlow node, known or not";
  let description = [{
    `attrs` holds TensorFlow's attributes; a default that the file leaves out
    stays out. Strings, integers (`i64`), floats (`f32`), booleans, types and
    lists are the builtin attributes. `rest` is the serialized remainder of the
    NodeDef. A node is never dead code, since any node can be fetched.

    ```mlir
    %y = qat.node "y" "Relu"(%x) after ["init"] on "/cpu:0" {T = f32}
        : (tensor<*xf32>) -> tensor<*xf32>
    ```
  }];
  let arguments = (ins Variadic<AnyTensor>:$inputs,
                       StrAttr:$node_name,
                       StrAttr:$op_name,
                       OptionalAttr<DictionaryAttr>:$attrs,
                       OptionalAttr<StrAttr>:$device,
                       OptionalAttr<StrArrayAttr>:$after,
                       OptionalAttr<StrAttr>:$rest);
  let results = (outs Variadic<AnyTensor>:$outputs);
  let assemblyFormat = [{
    $node_name $op_name `(` $inputs `)` (`after` $after^)? (`on` $device^)?
    ($attrs^)? attr-dict-with-keyword `:` functional-type($inputs, $outputs)
  }];
  let extraClassDeclaration = [{
    bool is(::llvm::StringRef opName) { return getOpName() == opName; }

    /// TensorFlow's attribute `key`; null if absent or of another kind.
    template <typename AttrT = ::mlir::Attribute>
    AttrT lookup(::llvm::StringRef key) {
      ::mlir::DictionaryAttr all = getAttrsAttr();
      return all ? ::llvm::dyn_cast_or_null<AttrT>(all.get(key)) : AttrT();
    }

    /// Sets TensorFlow's attribute `key`; a null value removes it.
    void assign(::llvm::StringRef key, ::mlir::Attribute value);
  }];
}

#endif // QAT_DIALECT_GRAPHOPS_TD
