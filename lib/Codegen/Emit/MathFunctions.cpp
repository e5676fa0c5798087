#include "Emit/Arithmetic.h"

#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;
using namespace mlir::qat;

/// Not every CPU can fuse, and all must agree.
static LogicalResult unfuse(math::FmaOp op, PatternRewriter &rewriter) {
  Value product =
      arith::MulFOp::create(rewriter, op.getLoc(), op.getA(), op.getB());
  rewriter.replaceOpWithNewOp<arith::AddFOp>(op, product, op.getC());
  return success();
}

static void rewriteOnly(ArrayRef<Operation *> ops, RewritePatternSet patterns) {
  FrozenRewritePatternSet frozen(std::move(patterns));
  auto config = GreedyRewriteConfig().enableFolding(false).setStrictness(
      GreedyRewriteStrictness::ExistingAndNewOps);
  for (Operation *op : ops)
    (void)applyOpPatternsGreedily(op, frozen, config);
}

void qat::approximateMathFunctions(Operation *root) {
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
  rewriteOnly(approximated, std::move(polynomials));

  RewritePatternSet calls(root->getContext());
  populateMathToLibmConversionPatterns(calls);
  rewriteOnly(called, std::move(calls));
}
