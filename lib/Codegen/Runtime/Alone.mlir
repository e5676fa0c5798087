// Takes the place of Pool.mlir where there are no threads and no heap, and where
// a program cannot ask what its CPU has.

func.func private @qat.cpu_fits() -> i1 {
  %true = arith.constant true
  return %true : i1
}

func.func private @qat.barrier(%address: index, %threads: index) {
  return
}

// A context holds nothing, but must not be null.
llvm.mlir.global private constant @qat.context(0 : i32) : i32

func.func @api.create(%wanted: i32) -> !llvm.ptr {
  %context = llvm.mlir.addressof @qat.context : !llvm.ptr
  return %context : !llvm.ptr
}

func.func @api.destroy(%team: !llvm.ptr) {
  return
}

func.func private @qat.claim(%team: !llvm.ptr) -> i1 {
  %false = arith.constant false
  return %false : i1
}

// No team can be claimed, so nothing reaches this.
func.func private @qat.lead(%team: !llvm.ptr, %dims: !llvm.ptr, %inputs: !llvm.ptr,
    %outputs: !llvm.ptr, %arena: !llvm.ptr) -> i32 {
  llvm.unreachable
}
