// The clock of a profile, on 64-bit Linux.

func.func private @clock_gettime(i32, !llvm.ptr) -> i32

// In nanoseconds.
func.func private @qat.now() -> index {
  %monotonic = arith.constant 1 : i32
  %one = arith.constant 1 : i64
  %billion = arith.constant 1000000000 : i64
  %place = llvm.alloca %one x !llvm.struct<(i64, i64)> : (i64) -> !llvm.ptr
  %status = call @clock_gettime(%monotonic, %place) : (i32, !llvm.ptr) -> i32
  %time = llvm.load %place : !llvm.ptr -> !llvm.struct<(i64, i64)>
  %seconds = llvm.extractvalue %time[0] : !llvm.struct<(i64, i64)>
  %rest = llvm.extractvalue %time[1] : !llvm.struct<(i64, i64)>
  %whole = arith.muli %seconds, %billion : i64
  %sum = arith.addi %whole, %rest : i64
  %now = arith.index_cast %sum : i64 to index
  return %now : index
}
