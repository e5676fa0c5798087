#include "Emit/Arithmetic.h"

#include "Emit/SoftFloat.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::qat;

Value qat::emitConstant(Emitter &e, ScalarType type, int64_t lanes,
                        double value) {
  Type element = type == ScalarType::Bool
                     ? e.getI1Type()
                     : getStorageType(e.getContext(), type);
  Type vector = e.getVectorType(element, lanes);
  return isa<FloatType>(element) ? e.getFloat(vector, value)
                                 : e.getInt(vector, int64_t(value));
}

Value qat::emitCompare(Emitter &e, Predicate kind, ScalarType type, Value lhs,
                       Value rhs) {
  using F = arith::CmpFPredicate;
  using I = arith::CmpIPredicate;
  // In the order of `Predicate`.
  static constexpr F kFloat[] = {F::OEQ, F::UNE, F::OLT,
                                 F::OLE, F::OGT, F::OGE};
  static constexpr I kSigned[] = {I::eq, I::ne, I::slt, I::sle, I::sgt, I::sge};
  static constexpr I kUnsigned[] = {I::eq,  I::ne,  I::ult,
                                    I::ule, I::ugt, I::uge};
  auto index = size_t(kind);
  if (type == ScalarType::F32 && e.instructions.emulatesFloats())
    return emitSoftCompare(e, kind, lhs, rhs);
  if (isFloat(type))
    return e.emit<arith::CmpFOp>(kFloat[index], lhs, rhs);
  return e.emit<arith::CmpIOp>((isUnsigned(type) ? kUnsigned : kSigned)[index],
                               lhs, rhs);
}

static Value emitSign(Emitter &e, ScalarType type, Value input) {
  auto constant = [&](double value) {
    return emitConstant(e, type, getLaneCount(input), value);
  };
  Value zero = constant(0), one = constant(1), minusOne = constant(-1);
  Value positive = emitCompare(e, Predicate::Gt, type, input, zero);
  Value negative = emitCompare(e, Predicate::Lt, type, input, zero);
  return e.emit<arith::SelectOp>(
      positive, one, e.emit<arith::SelectOp>(negative, minusOne, input));
}

Value qat::emitUnary(Emitter &e, UnaryKind kind, ScalarType type, Value input) {
  auto constant = [&](double value) {
    return emitConstant(e, type, getLaneCount(input), value);
  };
  switch (kind) {
  case UnaryKind::Abs:
    if (isFloat(type))
      return e.emit<math::AbsFOp>(input);
    return isUnsigned(type) ? input : e.emit<math::AbsIOp>(input);
  case UnaryKind::Neg:
    return isFloat(type) ? e.emit<arith::NegFOp>(input)
                         : e.emit<arith::SubIOp>(constant(0), input);
  case UnaryKind::Sign:
    return emitSign(e, type, input);
  case UnaryKind::Floor:
    return e.emit<math::FloorOp>(input);
  case UnaryKind::Ceil:
    return e.emit<math::CeilOp>(input);
  case UnaryKind::Trunc:
    return e.emit<math::TruncOp>(input);
  case UnaryKind::RoundEven:
    return e.instructions.emitRoundEven(e, input);
  case UnaryKind::RoundAway:
    return e.emit<math::TruncOp>(emitAwayBias(e, input));
  case UnaryKind::Sqrt:
    return e.emit<math::SqrtOp>(input);
  case UnaryKind::Rsqrt:
    return e.emit<math::RsqrtOp>(input);
  case UnaryKind::Exp:
    return e.emit<math::ExpOp>(input);
  case UnaryKind::Log:
    return e.emit<math::LogOp>(input);
  case UnaryKind::Tanh:
    return e.emit<math::TanhOp>(input);
  case UnaryKind::Sigmoid: {
    Value one = constant(1);
    Value decay = e.emit<math::ExpOp>(e.emit<arith::NegFOp>(input));
    return e.emit<arith::DivFOp>(one, e.emit<arith::AddFOp>(one, decay));
  }
  case UnaryKind::Erf:
    return e.emit<math::ErfOp>(input);
  case UnaryKind::Sin:
    return e.emit<math::SinOp>(input);
  case UnaryKind::Cos:
    return e.emit<math::CosOp>(input);
  case UnaryKind::LogicalNot:
    return e.emit<arith::XOrIOp>(input, constant(1));
  }
  llvm_unreachable("unknown unary kind");
}

/// Whether a truncating division left a remainder unlike its divisor in sign.
static Value emitRoundedUp(Emitter &e, ScalarType type, Value remainder,
                           Value divisor) {
  Value zero = emitConstant(e, type, getLaneCount(divisor), 0);
  Value inexact = emitCompare(e, Predicate::Ne, type, remainder, zero);
  Value negative = emitCompare(e, Predicate::Lt, type, remainder, zero);
  Value unlike = e.emit<arith::XOrIOp>(
      negative, emitCompare(e, Predicate::Lt, type, divisor, zero));
  return e.emit<arith::AndIOp>(inexact, unlike);
}

static Value emitFloatDivision(Emitter &e, BinaryKind kind, ScalarType type,
                               Value lhs, Value rhs) {
  if (kind != BinaryKind::FloorMod) {
    Value quotient = e.emit<arith::DivFOp>(lhs, rhs);
    return kind == BinaryKind::Div ? quotient : e.emit<math::FloorOp>(quotient);
  }
  Value remainder = e.emit<arith::RemFOp>(lhs, rhs);
  Value roundedUp = emitRoundedUp(e, type, remainder, rhs);
  return e.emit<arith::SelectOp>(
      roundedUp, e.emit<arith::AddFOp>(remainder, rhs), remainder);
}

static Value emitIntegerDivision(Emitter &e, BinaryKind kind, ScalarType type,
                                 Value lhs, Value rhs) {
  Value zero = e.getInt(lhs.getType(), 0), one = e.getInt(lhs.getType(), 1);
  rhs = e.settle(rhs);
  // Dividing by 0 traps, and so can dividing by -1: multiply by those instead.
  Value traps = emitCompare(e, Predicate::Eq, type, rhs, zero);
  if (!isUnsigned(type))
    traps =
        e.emit<arith::OrIOp>(traps, emitCompare(e, Predicate::Eq, type, rhs,
                                                e.getInt(lhs.getType(), -1)));
  lhs = e.emit<arith::SelectOp>(traps, e.emit<arith::MulIOp>(lhs, rhs), lhs);
  rhs = e.emit<arith::SelectOp>(traps, one, rhs);

  Value quotient = isUnsigned(type) ? e.emit<arith::DivUIOp>(lhs, rhs)
                                    : e.emit<arith::DivSIOp>(lhs, rhs);
  if (kind == BinaryKind::Div)
    return quotient;
  auto remainder = [&] {
    return e.emit<arith::SubIOp>(lhs, e.emit<arith::MulIOp>(quotient, rhs));
  };
  Value roundedUp = emitRoundedUp(e, type, remainder(), rhs);
  quotient = e.emit<arith::SubIOp>(
      quotient, e.emit<arith::SelectOp>(roundedUp, one, zero));
  return kind == BinaryKind::FloorDiv ? quotient : remainder();
}

template <typename FloatOp, typename IntegerOp>
static Value emitEither(Emitter &e, ScalarType type, Value lhs, Value rhs) {
  return isFloat(type) ? e.emit<FloatOp>(lhs, rhs)
                       : e.emit<IntegerOp>(lhs, rhs);
}

Value qat::emitBinary(Emitter &e, BinaryKind kind, ScalarType type, Value lhs,
                      Value rhs) {
  switch (kind) {
  case BinaryKind::Add:
    return emitEither<arith::AddFOp, arith::AddIOp>(e, type, lhs, rhs);
  case BinaryKind::Sub:
    return emitEither<arith::SubFOp, arith::SubIOp>(e, type, lhs, rhs);
  case BinaryKind::Mul:
    return emitEither<arith::MulFOp, arith::MulIOp>(e, type, lhs, rhs);
  case BinaryKind::Div:
  case BinaryKind::FloorDiv:
  case BinaryKind::FloorMod:
    return isFloat(type) ? emitFloatDivision(e, kind, type, lhs, rhs)
                         : emitIntegerDivision(e, kind, type, lhs, rhs);
  case BinaryKind::Min:
  case BinaryKind::Max: {
    // A comparison and a selection are one instruction, unlike `minimumf`.
    Predicate wins = kind == BinaryKind::Min ? Predicate::Lt : Predicate::Gt;
    return e.emit<arith::SelectOp>(emitCompare(e, wins, type, rhs, lhs), rhs,
                                   lhs);
  }
  case BinaryKind::Pow:
    return e.emit<math::PowFOp>(lhs, rhs);
  case BinaryKind::LogicalAnd:
  case BinaryKind::BitwiseAnd:
    return e.emit<arith::AndIOp>(lhs, rhs);
  case BinaryKind::LogicalOr:
    return e.emit<arith::OrIOp>(lhs, rhs);
  }
  llvm_unreachable("unknown binary kind");
}
