// For a target whose floats have no mode. They always round to nearest, and the
// kernels flush denormals themselves.

func.func private @qat.flush_denormals() -> i64 {
  %c0 = arith.constant 0 : i64
  return %c0 : i64
}

func.func private @qat.restore_denormals(%saved: i64) {
  return
}
