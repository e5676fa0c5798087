#ifndef QAT_DIALECT_BLOCKOPS_TD
#define QAT_DIALECT_BLOCKOPS_TD

include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "qat/Dialect/Dialect.td"
include "qat/Dialect/Interfaces.td"

// An op that reads a matrix of weights as levels, with a scale for each block
// of a column.
class Qat_BlockOp<string mnemonic>
    : Qat_Op<mnemonic, [Pure, InferTypeOpAdaptor, Qat_Axes]> {
  dag matrixArguments = (ins AnyStaticShapeTensor:$levels,
                             StaticShapeTensorOf<[F32]>:$scales,
                             I64Attr:$block_size);
  let results = (outs RankedTensorOf<[F32]>:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

def Qat_BlockMatMulOp : Qat_BlockOp<"block_matmul"> {
  let summary = "Multiplies `[..., K]` by weights with a scale for each block";
  let description = [{
    Weight `[k, n]` is `float(levels[k, n]) * scales[k / block_size, n]`, where
    the stored levels are read. The last block may be shorter than the others.

    A quantized `input` counts as its levels less the zero point. The products
    of each block are summed exactly. The result starts from zero and adds
    `float(sum) * scale` for each block in turn, rounding to `f32` after each
    step. For an `f32` input, the order of the sum is unspecified.

    Rules:
    1. `levels` is a `[K, N]` matrix that is not empty, perhaps behind axes of
       size 1. It is quantized to a signed type of 8 or 16 bits, and its zero
       points are 0.
    2. `block_size` is from 1 to `K`, and `scales` has a row for each block.
    3. `input` is `f32` or quantized per tensor, and its last size is `K`.
    4. The types prove that the sum of a block fits `i32`.
  }];
  let arguments = !con((ins AnyRankedTensor:$input), matrixArguments);
  let extraClassDeclaration = [{
    /// Whether rule 4 holds for these element types.
    static bool sumsFit(::mlir::Type input, ::mlir::Type levels,
                        int64_t blockSize);
  }];
}

def Qat_LookupOp : Qat_BlockOp<"lookup"> {
  let summary = "The columns of a matrix of weights that `indices` selects";
  let description = [{
    Element `[..., k]` of the result is weight `[k, indices[...]]`. The weights,
    and rules 1 and 2, are those of `qat.block_matmul`. So the matrix is the
    transpose of an embedding table, and a product can share its levels.

    An index outside the matrix is clamped into it, as for `qat.gather`.
  }];
  let arguments = !con((ins RankedTensorOf<[I32, I64]>:$indices),
                       matrixArguments);
}

#endif // QAT_DIALECT_BLOCKOPS_TD
