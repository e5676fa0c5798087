#ifndef QAT_DIALECT_CONTROLOPS_TD
#define QAT_DIALECT_CONTROLOPS_TD

include "mlir/Interfaces/DestinationStyleOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "qat/Dialect/Dialect.td"
include "qat/Dialect/Interfaces.td"

def Qat_ScatterOp : Qat_Op<"scatter", [
    AllTypesMatch<["input", "result"]>, DestinationStyleOpInterface, Pure,
    Qat_AxesWithRules, Qat_Sizes]> {
  let summary = "Replaces the slices of an axis that `indices` selects";
  let description = [{
    `updates` has the type that `qat.gather` would give for the same input and
    indices. An index outside the axis changes nothing, and of equal indices
    the last one counts.

    Compiled code writes into the memory of `input` if nothing reads that
    later. A list that a loop fills, or a cache in a model's state, then costs
    only what is written.
  }];
  let arguments = (ins AnyRankedTensor:$input,
                       RankedTensorOf<[I32, I64]>:$indices,
                       AnyRankedTensor:$updates, I64Attr:$axis);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $input `[` $indices `]` `with` $updates attr-dict `:` type($input) `,`
    type($indices) `,` type($updates)
  }];
  let extraClassDeclaration = [{
    ::mlir::MutableOperandRange getDpsInitsMutable() { return getInputMutable(); }
  }];
  let hasVerifier = 1;
}

def Qat_CopyOp : Qat_Op<"copy", [
    AllTypesMatch<["input", "result"]>, Pure, Qat_Axes]> {
  let summary = "The same tensor, in memory of its own";
  let description = [{
    `qat-fuse` puts one wherever a loop, a branch, a scatter or the state would
    otherwise overwrite what is still to be read.
  }];
  let arguments = (ins AnyRankedTensor:$input);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

#endif // QAT_DIALECT_CONTROLOPS_TD
