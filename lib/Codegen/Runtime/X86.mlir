// What the runtime needs of x86-64.

func.func private @qat.pause() {
  llvm.call_intrinsic "llvm.x86.sse2.pause"() : () -> ()
  return
}

// Sets MXCSR to round to nearest, mask all exceptions, and flush denormal
// operands and results. Returns what it was.
func.func private @qat.flush_denormals() -> i64 {
  %c1 = arith.constant 1 : i64
  %mode = arith.constant 0x9fc0 : i64
  %slot = llvm.alloca %c1 x i32 : (i64) -> !llvm.ptr
  llvm.call_intrinsic "llvm.x86.sse.stmxcsr"(%slot) : (!llvm.ptr) -> ()
  %bits = llvm.load %slot : !llvm.ptr -> i32
  call @qat.restore_denormals(%mode) : (i64) -> ()
  %saved = arith.extui %bits : i32 to i64
  return %saved : i64
}

func.func private @qat.restore_denormals(%saved: i64) {
  %c1 = arith.constant 1 : i64
  %slot = llvm.alloca %c1 x i32 : (i64) -> !llvm.ptr
  %bits = arith.trunci %saved : i64 to i32
  llvm.store %bits, %slot : i32, !llvm.ptr
  llvm.call_intrinsic "llvm.x86.sse.ldmxcsr"(%slot) : (!llvm.ptr) -> ()
  return
}

func.func private @qat.cpuid(%leaf: i32, %subleaf: i32) -> (i32, i32, i32) {
  %all = llvm.inline_asm has_side_effects "cpuid", "={ax},={bx},={cx},={dx},0,2" %leaf, %subleaf
      : (i32, i32) -> !llvm.struct<(i32, i32, i32, i32)>
  %eax = llvm.extractvalue %all[0] : !llvm.struct<(i32, i32, i32, i32)>
  %ebx = llvm.extractvalue %all[1] : !llvm.struct<(i32, i32, i32, i32)>
  %ecx = llvm.extractvalue %all[2] : !llvm.struct<(i32, i32, i32, i32)>
  return %eax, %ebx, %ecx : i32, i32, i32
}

// `word`, without the bits of `dependent` unless `state` has all of `needed`.
func.func private @qat.require_state(%word: i32, %dependent: i32, %state: i32, %needed: i32) -> i32 {
  %present = arith.andi %state, %needed : i32
  %enabled = arith.cmpi eq, %present, %needed : i32
  %lost = arith.andi %word, %dependent : i32
  %reduced = arith.xori %word, %lost : i32
  %result = arith.select %enabled, %word, %reduced : i32
  return %result : i32
}

// The feature words that TargetInfo describes. AVX and AVX-512 count only if
// the operating system saves their registers.
func.func private @qat.read_cpu() -> (i32, i32, i32, i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c7 = arith.constant 7 : i32
  %osxsave = arith.constant 0x8000000 : i32
  %avx = arith.constant 0x10000000 : i32
  %avx512f = arith.constant 0x10000 : i32
  %avx_state = arith.constant 0x6 : i32
  %avx512_state = arith.constant 0xe6 : i32
  %leaf0:3 = call @qat.cpuid(%c0, %c0) : (i32, i32) -> (i32, i32, i32)
  %leaf1:3 = call @qat.cpuid(%c1, %c0) : (i32, i32) -> (i32, i32, i32)
  %leaf7:3 = call @qat.cpuid(%c7, %c0) : (i32, i32) -> (i32, i32, i32)
  %leaf71:3 = call @qat.cpuid(%c7, %c1) : (i32, i32) -> (i32, i32, i32)
  %has_leaf7 = arith.cmpi uge, %leaf0#0, %c7 : i32
  %ebx7 = arith.select %has_leaf7, %leaf7#1, %c0 : i32
  %ecx7 = arith.select %has_leaf7, %leaf7#2, %c0 : i32
  %eax71 = arith.select %has_leaf7, %leaf71#0, %c0 : i32

  %saving = arith.andi %leaf1#2, %osxsave : i32
  %can_ask = arith.cmpi ne, %saving, %c0 : i32
  %state = scf.if %can_ask -> i32 {
    %halves = llvm.inline_asm has_side_effects "xgetbv", "={ax},={dx},{cx}" %c0
        : (i32) -> !llvm.struct<(i32, i32)>
    %low = llvm.extractvalue %halves[0] : !llvm.struct<(i32, i32)>
    scf.yield %low : i32
  } else {
    scf.yield %c0 : i32
  }
  %first = call @qat.require_state(%leaf1#2, %avx, %state, %avx_state) : (i32, i32, i32, i32) -> i32
  %second = call @qat.require_state(%ebx7, %avx512f, %state, %avx512_state) : (i32, i32, i32, i32) -> i32
  return %first, %second, %ecx7, %eax71 : i32, i32, i32, i32
}
