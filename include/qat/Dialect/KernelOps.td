#ifndef QAT_DIALECT_KERNELOPS_TD
#define QAT_DIALECT_KERNELOPS_TD

include "mlir/Interfaces/SideEffectInterfaces.td"
include "qat/Dialect/Attributes.td"
include "qat/Dialect/Dialect.td"

def Qat_KernelOp : Qat_Op<"kernel", [
    NoRegionArguments, RecursiveMemoryEffects, SingleBlock]> {
  let summary = "One step of a compiled function, which stores its results";
  let description = [{
    The ops of the region run as one loop nest, and only what it yields reaches
    memory. The last op is the root. The anchor, which chooses the loop nest,
    is the one op that is not pointwise, or else the root. Pointwise ops after
    the anchor are applied to its accumulators, and those before it to the
    elements that it reads.

    A kernel that is `by_rows` takes each row of the last axis through all its
    ops before the next. It may hold several reductions of that axis, reshapes
    that keep it, and pointwise ops, and may yield any of their results.

    A kernel with `joins_next` runs together with the one after it, a matrix of
    their batch at a time. That is for two integer products with a kernel by
    rows between them, as in attention.

    A reshape, transpose, slice or broadcast that stands outside every kernel
    is a view: it rearranges its operand and has no memory of its own.

    Rules:
    1. The region yields the kernel's results. Unless it is `by_rows`, those are
       the results of its root.
    2. It holds no op that is unused. Unless it is `by_rows`, it holds at most
       one that is not pointwise.
    3. `buffers`, once memory is planned, has one entry for each result.
    4. A tensor at an offset in the arena has a static shape, and the offset is
       a multiple of 64 below 2^56.

    ```mlir
    %y = qat.kernel in [#qat.buffer<arena 0>] -> tensor<1x8xf32> {
      %0 = qat.matmul %x, %w : (tensor<1x4xf32>, tensor<4x8xf32>) -> tensor<1x8xf32>
      %1 = qat.unary tanh %0 : (tensor<1x8xf32>) -> tensor<1x8xf32>
      qat.yield %1 : tensor<1x8xf32>
    }
    ```
  }];
  let arguments = (ins OptionalAttr<
      TypedArrayAttrBase<Qat_BufferAttr, "array of buffers">>:$buffers,
      UnitAttr:$by_rows, UnitAttr:$joins_next);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$body_region);
  let assemblyFormat = [{
    (`by_rows` $by_rows^)? (`in` $buffers^)? (`->` type($results)^)?
    $body_region attr-dict
  }];
  let extraClassDeclaration = [{
    ::mlir::Operation *getRoot() { return getBody()->back().getPrevNode(); }
    ::mlir::Operation *getAnchor();
    /// The tensors within the kernel that become its results.
    ::mlir::OperandRange getStored() { return getBody()->back().getOperands(); }
    /// Null until memory is planned.
    BufferAttr getBuffer(unsigned result);
  }];
  let hasRegionVerifier = 1;
}

def Qat_YieldOp : Qat_Op<"yield", [HasParent<"KernelOp">, Pure, Terminator]> {
  let summary = "Names the tensors that a kernel stores";
  let arguments = (ins Variadic<AnyRankedTensor>:$tensors);
  let assemblyFormat = "attr-dict ($tensors^ `:` type($tensors))?";
}

#endif // QAT_DIALECT_KERNELOPS_TD
