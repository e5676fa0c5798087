// What the runtime needs of RISC-V.

func.func private @getauxval(i64) -> i64

// The encoding of `pause`, which is a harmless fence where it is unknown.
func.func private @qat.pause() {
  llvm.inline_asm has_side_effects ".4byte 0x0100000f", "" : () -> ()
  return
}

// Rounds to nearest, and returns the mode that there was. No mode flushes
// denormals, so the kernels do that themselves.
func.func private @qat.flush_denormals() -> i64 {
  %saved = llvm.inline_asm has_side_effects "fsrmi $0, 0", "=r" : () -> i64
  return %saved : i64
}

func.func private @qat.restore_denormals(%saved: i64) {
  llvm.inline_asm has_side_effects "fsrm $0", "r" %saved : (i64) -> ()
  return
}

// The feature words that TargetInfo describes: AT_HWCAP, and a bit for each
// power of two up to the bytes of a vector register.
func.func private @qat.read_cpu() -> (i32, i32, i32, i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %vector = arith.constant 0x200000 : i32
  %at_hwcap = arith.constant 16 : i64
  %all = call @getauxval(%at_hwcap) : (i64) -> i64
  %letters = arith.trunci %all : i64 to i32
  %flag = arith.andi %letters, %vector : i32
  %has_vectors = arith.cmpi ne, %flag, %c0 : i32
  %widths = scf.if %has_vectors -> i32 {
    %vlenb = llvm.inline_asm has_side_effects "csrr $0, 0xc22", "=r" : () -> i64
    %bytes = arith.trunci %vlenb : i64 to i32
    %narrower = arith.subi %bytes, %c1 : i32
    %bits = arith.ori %bytes, %narrower : i32
    scf.yield %bits : i32
  } else {
    scf.yield %c0 : i32
  }
  return %letters, %widths, %c0, %c0 : i32, i32, i32, i32
}
