// What the runtime needs of the floating-point unit of a Cortex-M.

// Sets FPSCR to round to nearest and flush denormals, and leaves the rest, which
// on Helium holds the state of loops. Returns what it was.
func.func private @qat.flush_denormals() -> i64 {
  %all_but_rounding = arith.constant 0xff3fffff : i32
  %flush = arith.constant 0x1000000 : i32
  %bits = llvm.call_intrinsic "llvm.arm.get.fpscr"() : () -> i32
  %nearest = arith.andi %bits, %all_but_rounding : i32
  %mode = arith.ori %nearest, %flush : i32
  llvm.call_intrinsic "llvm.arm.set.fpscr"(%mode) : (i32) -> ()
  %saved = arith.extui %bits : i32 to i64
  return %saved : i64
}

func.func private @qat.restore_denormals(%saved: i64) {
  %bits = arith.trunci %saved : i64 to i32
  llvm.call_intrinsic "llvm.arm.set.fpscr"(%bits) : (i32) -> ()
  return
}
