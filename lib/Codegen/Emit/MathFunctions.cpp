#include "Emit/Arithmetic.h"

#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "llvm/Support/Endian.h"

using namespace mlir;
using namespace mlir::qat;

/// Not every CPU can fuse, and all must agree.
static LogicalResult unfuse(math::FmaOp op, PatternRewriter &rewriter) {
  Value product =
      arith::MulFOp::create(rewriter, op.getLoc(), op.getA(), op.getB());
  rewriter.replaceOpWithNewOp<arith::AddFOp>(op, product, op.getC());
  return success();
}

/// Fuses in `f64`. An inexact sum is first made odd, so that rounding it again
/// does no harm. Newlib's `fmaf` lacks that step, and WebAssembly has none.
static void emulateFma(math::FmaOp op, const TargetInfo &target) {
  Emitter e(op.getLoc(), target);
  e.setInsertionPoint(op);
  auto widen = [&](Value value) {
    return emitCast(e, value, ScalarType::F32, ScalarType::F64);
  };
  auto subtract = [&](Value lhs, Value rhs) {
    return e.emit<arith::SubFOp>(lhs, rhs);
  };
  Value a = widen(op.getA()), b = widen(op.getB()), c = widen(op.getC());
  Value product = e.emit<arith::MulFOp>(a, b);
  Value sum = e.emit<arith::AddFOp>(product, c), taken = subtract(sum, product);
  Value lost = subtract(product, subtract(sum, taken));
  lost = e.emit<arith::AddFOp>(lost, subtract(c, taken));

  Value bits = e.bitcast(sum, e.getI64Type());
  Value signs = e.emit<arith::XOrIOp>(bits, e.bitcast(lost, e.getI64Type()));
  Value truncated = e.emit<arith::AddIOp>(
      bits, e.emit<arith::ShRSIOp>(signs, e.getInt(bits.getType(), 63)));
  Value odd = e.emit<arith::OrIOp>(truncated, e.getInt(bits.getType(), 1));
  Value isInexact = e.emit<arith::CmpFOp>(arith::CmpFPredicate::ONE, lost,
                                          e.getFloat(lost.getType(), 0));
  sum =
      e.bitcast(e.emit<arith::SelectOp>(isInexact, odd, bits), e.getF64Type());
  op.replaceAllUsesWith(emitCast(e, sum, ScalarType::F64, ScalarType::F32));
  op.erase();
}

static void rewriteOnly(ArrayRef<Operation *> ops, RewritePatternSet patterns) {
  FrozenRewritePatternSet frozen(std::move(patterns));
  auto config = GreedyRewriteConfig().enableFolding(false).setStrictness(
      GreedyRewriteStrictness::ExistingAndNewOps);
  for (Operation *op : ops)
    (void)applyOpPatternsGreedily(op, frozen, config);
}

/// A polynomial in three pieces picks each coefficient by two selections. One
/// shuffle of bytes does the same, and leaves the multipliers to the
/// arithmetic.
static void lookUpCoefficients(Operation *root, const TargetInfo &target) {
  if (!target.vectorBytes || target.hasLittleMemory ||
      target.instructions->getLookup() == InstructionSet::Lookup::LaneByLane)
    return;
  Emitter e(root->getLoc(), target);
  int64_t width = target.getLanes();
  DenseMap<std::pair<Value, Value>, Value> knownIndices;
  root->walk([&](arith::SelectOp outer) {
    auto inner = outer.getTrueValue().getDefiningOp<arith::SelectOp>();
    int64_t lanes = getLaneCount(outer);
    if (!inner || !getElementTypeOrSelf(outer.getType()).isF32() ||
        lanes % width != 0)
      return;
    SmallVector<int8_t> table(16);
    Value pieces[] = {inner.getTrueValue(), inner.getFalseValue(),
                      outer.getFalseValue()};
    for (auto [piece, value] : llvm::enumerate(pieces)) {
      APFloat number(0.0F);
      auto splat = value.getDefiningOp<vector::BroadcastOp>();
      if (!matchPattern(splat ? splat.getSource() : value,
                        m_ConstantFloat(&number)))
        return;
      llvm::support::endian::write32le(&table[4 * piece],
                                       number.bitcastToAPInt().getZExtValue());
    }

    e.setInsertionPoint(outer);
    Value &indices = knownIndices[{inner.getCondition(), outer.getCondition()}];
    if (!indices || indices.getParentBlock() != outer->getBlock()) {
      auto getBytesOf = [&](int64_t piece) {
        return e.getInt(e.getVectorType(e.getI32Type(), lanes),
                        0x03020100 + piece * 0x04040404);
      };
      Value first = getBytesOf(0), second = getBytesOf(1),
            third = getBytesOf(2);
      indices = e.emit<arith::SelectOp>(
          outer.getCondition(),
          e.emit<arith::SelectOp>(inner.getCondition(), first, second), third);
    }
    SmallVector<Value> parts;
    for (int64_t lane = 0; lane < lanes; lane += width)
      parts.push_back(e.instructions.emitLookup(
          e, table, e.bitcast(e.slice(indices, lane, width), e.getI8Type())));
    outer.replaceAllUsesWith(e.bitcast(e.concat(parts), e.getF32Type()));
  });
}

void qat::approximateMathFunctions(Operation *root, const TargetInfo &target) {
  if (target.architecture &&
      !target.instructions->hasMultiplyAdd(ScalarType::F32))
    root->walk([&](math::FmaOp op) {
      if (getElementTypeOrSelf(op.getType()).isF32())
        emulateFma(op, target);
    });

  SmallVector<Operation *> approximated, called;
  root->walk([&](Operation *op) {
    if (!isa<math::ExpOp, math::LogOp, math::TanhOp, math::ErfOp>(op))
      return;
    if (getElementTypeOrSelf(op->getResult(0)).isF32())
      approximated.push_back(op);
    else if (isa<math::ErfOp>(op))
      called.push_back(op);
  });

  RewritePatternSet polynomials(root->getContext());
  populateMathPolynomialApproximationPatterns(polynomials, [](StringRef name) {
    return llvm::is_contained({"math.exp", "math.log", "math.tanh", "math.erf"},
                              name);
  });
  polynomials.add(unfuse);
  bool hasPieces = llvm::any_of(approximated, llvm::IsaPred<math::ErfOp>);
  rewriteOnly(approximated, std::move(polynomials));
  if (hasPieces)
    lookUpCoefficients(root, target);

  RewritePatternSet calls(root->getContext());
  populateMathToLibmConversionPatterns(calls);
  rewriteOnly(called, std::move(calls));
}
