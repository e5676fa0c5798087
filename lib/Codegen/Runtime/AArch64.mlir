// What the runtime needs of AArch64.

func.func private @getauxval(i64) -> i64

func.func private @qat.pause() {
  llvm.inline_asm has_side_effects "yield", "" : () -> ()
  return
}

// Sets FPCR to round to nearest and flush denormals. Returns what it was.
func.func private @qat.flush_denormals() -> i64 {
  %mode = arith.constant 0x1000000 : i64
  %saved = llvm.call_intrinsic "llvm.aarch64.get.fpcr"() : () -> i64
  call @qat.restore_denormals(%mode) : (i64) -> ()
  return %saved : i64
}

func.func private @qat.restore_denormals(%saved: i64) {
  llvm.call_intrinsic "llvm.aarch64.set.fpcr"(%saved) : (i64) -> ()
  return
}

// The feature words that TargetInfo describes.
func.func private @qat.read_cpu() -> (i32, i32, i32, i32) {
  %c0 = arith.constant 0 : i32
  %at_hwcap = arith.constant 16 : i64
  %all = call @getauxval(%at_hwcap) : (i64) -> i64
  %low = arith.trunci %all : i64 to i32
  %at_hwcap2 = arith.constant 26 : i64
  %more = call @getauxval(%at_hwcap2) : (i64) -> i64
  %second = arith.trunci %more : i64 to i32
  return %low, %second, %c0, %c0 : i32, i32, i32, i32
}
