// The settings of the quantizers, apart from their ranges and from any op.

#ifndef QAT_DIALECT_QUANTIZERSPECS_H
#define QAT_DIALECT_QUANTIZERSPECS_H

#include "qat/Dialect/Dialect.h"

namespace mlir::qat {

/// The attributes of `qat.fake_quant`.
struct FakeQuantSpec {
  FakeQuantFormula formula = FakeQuantFormula::Vars;
  unsigned numBits = 8;
  bool narrowRange = false;
  /// May count from the end. `PerChannel` without one uses the last.
  std::optional<int64_t> axis;
  /// Read by `Qdq` alone, as is `rounding`.
  bool signedInput = false;
  Rounding rounding = Rounding::HalfEven;
  bool fused = false;

  std::optional<int64_t> getAxis() const {
    return formula == FakeQuantFormula::PerChannel ? axis.value_or(-1) : axis;
  }
  unsigned getFewestBits() const {
    return formula == FakeQuantFormula::Qdq ? 1 : 2;
  }
  unsigned getMostBits() const {
    return formula == FakeQuantFormula::Qdq ? 62 - signedInput : 16;
  }
  int64_t getLowestLevel() const;
  int64_t getHighestLevel() const;
};

/// The attributes of `qat.encode` and `qat.decode`.
struct CodeSpec {
  QuantizeMode mode = QuantizeMode::MinCombined;
  /// `I8`, `U8`, `I16`, `U16` or `I32`.
  ScalarType type = ScalarType::I8;
  bool narrowRange = false;
  /// May count from the end.
  std::optional<int64_t> axis;
  /// Read by encoding alone, as is `minimumRange`.
  Rounding rounding = Rounding::HalfAway;
  float minimumRange = 0.01f;
  bool fused = false;

  bool isSigned() const { return type < ScalarType::U8; }
  /// The limits of `type`, whatever `narrowRange` says.
  int64_t getLowestCode() const;
  int64_t getHighestCode() const;
};

/// The storage of one of TensorFlow's five quantized dtypes.
std::optional<ScalarType> getCodeStorage(Type dtype);
/// The inverse of `getCodeStorage`; null if no such dtype exists.
Type getCodeType(MLIRContext *context, ScalarType storage);

/// Turns an axis that may count from the end into one that does not.
inline std::optional<int64_t> resolveAxis(std::optional<int64_t> axis,
                                          int64_t rank) {
  return axis && *axis < 0 ? *axis + rank : axis;
}

} // namespace mlir::qat

#endif // QAT_DIALECT_QUANTIZERSPECS_H
