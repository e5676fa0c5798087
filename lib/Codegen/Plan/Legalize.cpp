#include "Plan/Legalize.h"

#include "Emit/Pointwise.h"
#include "Plan/Fusion.h"
#include "Plan/Sizes.h"
#include "Quantizers/ExpandQuantizers.h"
#include "qat/Codegen/Passes.h"
#include "qat/Dialect/Phases.h"
#include "qat/Dialect/QuantizerOps.h"
#include "qat/Dialect/TensorOps.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::qat {
#define GEN_PASS_DEF_LEGALIZEPASS
#include "qat/Codegen/Passes.h.inc"
} // namespace mlir::qat

using namespace mlir;
using namespace mlir::qat;

static bool isHalf(Value value) {
  return isa<Float16Type, BFloat16Type>(getElementTypeOrSelf(value));
}

bool qat::computesInHalves(Operation *op) {
  return isa_and_present<QatDialect>(op->getDialect()) &&
         !op->hasTrait<Movement>() && !isa<BitcastOp, CastOp, SelectOp>(op) &&
         llvm::any_of(op->getOperands(), isHalf);
}

namespace {
/// Computes `f16` and `bf16` arithmetic in `f32`, rounding after each op.
struct WidenHalves : RewritePattern {
  explicit WidenHalves(MLIRContext *context)
      : RewritePattern(MatchAnyOpTypeTag(), 1, context) {}

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    if (!computesInHalves(op))
      return rewriter.notifyMatchFailure(op, "no arithmetic on halves");
    auto widen = [&](Value value) {
      return getRankedType(value).clone(rewriter.getF32Type());
    };
    IRMapping widened;
    for (Value operand : llvm::make_filter_range(op->getOperands(), isHalf))
      widened.map(operand, CastOp::create(rewriter, op->getLoc(),
                                          widen(operand), operand));
    SmallVector<Value> results = rewriter.clone(*op, widened)->getResults();
    for (Value &result : llvm::make_filter_range(results, isHalf)) {
      Type half = result.getType();
      result.setType(widen(result));
      result = CastOp::create(rewriter, op->getLoc(), half, result);
    }
    rewriter.replaceOp(op, results);
    return success();
  }
};

/// Moves a reshape that keeps the channels after a pointwise op, so that a
/// layer's bias and activation reach the layer.
struct SinkReshape : OpTraitRewritePattern<Pointwise> {
  using OpTraitRewritePattern::OpTraitRewritePattern;

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    Value result = op->getResult(0);
    ReshapeOp reshape;
    for (Value operand : op->getOperands()) {
      auto candidate = operand.getDefiningOp<ReshapeOp>();
      if (candidate && !reshape && getShape(operand) == getShape(result))
        reshape = candidate;
      else if (getShape(operand).size() > 1 ||
               !operand.getDefiningOp<ConstantOp>())
        return rewriter.notifyMatchFailure(op, "an operand is not per channel");
    }
    if (!reshape || !reshape->hasOneUse() || getShape(result).empty() ||
        getShape(reshape.getInput()).empty() ||
        ShapedType::isDynamic(getShape(result).back()) ||
        getShape(reshape.getInput()).back() != getShape(result).back())
      return rewriter.notifyMatchFailure(op, "no reshape keeps the channels");

    IRMapping mapping;
    mapping.map(reshape.getResult(), reshape.getInput());
    Value early = rewriter.clone(*op, mapping)->getResult(0);
    early.setType(
        reshape.getInput().getType().clone(getElementTypeOrSelf(result)));
    rewriter.replaceOpWithNewOp<ReshapeOp>(op, result.getType(), early,
                                           reshape.getDynamicSizes());
    return success();
  }
};
} // namespace

/// Reshapes or broadcasts to a shape whose dynamic sizes are the input's, at
/// the same axes.
template <typename OpT>
static Value createLike(PatternRewriter &rewriter, Value input,
                        ArrayRef<int64_t> shape) {
  SmallVector<Value> open;
  for (auto [axis, size] : llvm::enumerate(shape))
    if (ShapedType::isDynamic(size))
      open.push_back(tensor::DimOp::create(rewriter, input.getLoc(), input,
                                           int64_t(axis)));
  return OpT::create(rewriter, input.getLoc(),
                     getRankedType(input).clone(shape), input, open);
}

/// Repeats each input channel, so that the depth multiplier becomes 1.
static LogicalResult expandDepthMultiplier(DepthwiseConv2DOp op,
                                           PatternRewriter &rewriter) {
  ArrayRef<int64_t> filter = getShape(op.getFilter());
  ArrayRef<int64_t> image = getShape(op.getInput());
  if (ShapedType::isDynamic(image[3]) || image[3] == op.getType().getDimSize(3))
    return rewriter.notifyMatchFailure(op, "nothing to repeat");
  int64_t n = image[0], h = image[1], w = image[2], c = image[3];
  Value input = createLike<ReshapeOp>(rewriter, op.getInput(), {n, h, w, c, 1});
  input = createLike<BroadcastOp>(rewriter, input, {n, h, w, c, filter[3]});
  input = createLike<ReshapeOp>(rewriter, input, {n, h, w, c * filter[3]});

  // Kernels read a filter as [H, W, output channel]; the rest is its type.
  RankedTensorType type = getRankedType(op.getFilter())
                              .clone({filter[0], filter[1], c * filter[3], 1});
  Value weights;
  if (auto constant = op.getFilter().getDefiningOp<ConstantOp>()) {
    FailureOr<Tensor> data = Tensor::fromAttr(constant.getValue());
    if (failed(data))
      return rewriter.notifyMatchFailure(op, "the filter's data is missing");
    weights = ConstantOp::create(
        rewriter, op.getLoc(), type,
        data->reshape(type.getShape()).toAttr(op.getContext()));
  } else {
    weights = ReshapeOp::create(rewriter, op.getLoc(), type, op.getFilter(),
                                ValueRange());
  }
  rewriter.modifyOpInPlace(op, [&] { op->setOperands({input, weights}); });
  return success();
}

/// Whether padding with `value` is what the op's own padding does.
static bool isNeutralPadding(Operation *op, Value value) {
  std::optional<Tensor> element = matchSplat(value);
  auto levels =
      dyn_cast<quant::UniformQuantizedType>(getElementTypeOrSelf(value));
  if (!element)
    return false;
  if (!isa<Pool2DOp>(op))
    return element->getFloat(0) == (levels ? levels.getZeroPoint() : 0);
  return levels && element->getInt(0) == levels.getStorageTypeMin();
}

template <typename OpT>
static LogicalResult absorbPadding(OpT op, PatternRewriter &rewriter) {
  auto pad = op.getInput().template getDefiningOp<PadOp>();
  // `SAME` padding is not known for an open side.
  if (!pad ||
      (!op.getPadding() &&
       ShapedType::isDynamicShape(getShape(pad).drop_front())) ||
      !isNeutralPadding(op, pad.getValue()))
    return rewriter.notifyMatchFailure(op, "no neutral padding");
  ArrayRef<int64_t> low = pad.getLow(), high = pad.getHigh();
  if ((low[0] | low[3] | high[0] | high[3]) != 0 ||
      llvm::any_of(pad.getInterior(), [](int64_t gap) { return gap != 0; }) ||
      llvm::is_contained(getShape(pad.getInput()), 0))
    return rewriter.notifyMatchFailure(op, "not a border around the image");

  SmallVector<int64_t> padding;
  for (auto [index, axis] : llvm::enumerate(op.getWindow())) {
    padding.append(
        {axis.padBefore + low[index + 1], axis.padAfter + high[index + 1]});
    if (std::max(padding.back(), padding.end()[-2]) >= axis.getReach())
      return rewriter.notifyMatchFailure(op, "a window would see only padding");
  }
  rewriter.modifyOpInPlace(op, [&] {
    op.getInputMutable().assign(pad.getInput());
    op.setPadding(padding);
  });
  return success();
}

bool qat::hasScatteredAxes(ReduceOp op) {
  ArrayRef<int64_t> axes = op.getAxes();
  size_t runs = 0;
  for (auto [index, axis] : llvm::enumerate(axes))
    runs += index == 0 || axes[index - 1] + 1 != axis;
  return runs > 2 || (runs == 2 && axes.front() != 0);
}

/// Moves scattered axes last.
static LogicalResult gatherReducedAxes(ReduceOp op, PatternRewriter &rewriter) {
  if (!hasScatteredAxes(op))
    return rewriter.notifyMatchFailure(op, "the kernel covers these axes");

  ArrayRef<int64_t> axes = op.getAxes();
  int64_t rank = op.getInput().getType().getRank();
  SmallVector<int64_t> order;
  for (int64_t axis = 0; axis < rank; ++axis)
    if (!llvm::is_contained(axes, axis))
      order.push_back(axis);
  auto last = llvm::to_vector(llvm::seq<int64_t>(order.size(), rank));
  llvm::append_range(order, axes);
  Value moved =
      TransposeOp::create(rewriter, op.getLoc(), op.getInput(), order);
  rewriter.replaceOpWithNewOp<ReduceOp>(op, op.getKind(), moved, last);
  return success();
}

/// Finds the minimum and the maximum of a tensor in one pass.
static LogicalResult pairMinWithMax(ReduceOp min, PatternRewriter &rewriter) {
  RankedTensorType type = min.getType();
  if (min.getKind() != ReduceKind::Min || type.getRank() > 1 ||
      !type.hasStaticShape() || !type.getElementType().isF32())
    return rewriter.notifyMatchFailure(min, "not the low end of a range");
  auto users = min.getInput().getUsers();
  auto max = llvm::find_if(users, [&](Operation *user) {
    auto other = dyn_cast<ReduceOp>(user);
    return other && other.getKind() == ReduceKind::Max &&
           other.getAxes() == min.getAxes() &&
           other->getBlock() == min->getBlock();
  });
  if (max == users.end())
    return rewriter.notifyMatchFailure(min, "no maximum over the same axes");

  std::optional<int64_t> kept;
  for (int64_t axis : llvm::seq(min.getInput().getType().getRank()))
    if (!llvm::is_contained(min.getAxes(), axis))
      kept = axis;
  rewriter.setInsertionPoint(max->isBeforeInBlock(min) ? *max : min);
  auto both = MinMaxOp::create(rewriter, min.getLoc(), min.getInput(), kept);
  rewriter.replaceOp(*max, both.getMax());
  rewriter.replaceOp(min, both.getMin());
  return success();
}

static LogicalResult legalize(func::FuncOp function) {
  if (isFused(function))
    return success();
  if (failed(expandQuantizers(function)))
    return failure();
  hoistFromLoops(function);

  MLIRContext *context = function.getContext();
  RewritePatternSet patterns(context);
  patterns.add<WidenHalves, SinkReshape>(context);
  patterns.add(expandDepthMultiplier);
  patterns.add(absorbPadding<Conv2DOp>);
  patterns.add(absorbPadding<DepthwiseConv2DOp>);
  patterns.add(absorbPadding<Pool2DOp>);
  patterns.add(pairMinWithMax);
  patterns.add(gatherReducedAxes);
  // Every pattern makes progress, so this converges.
  (void)applyPatternsGreedily(
      function, std::move(patterns),
      GreedyRewriteConfig().setUseTopDownTraversal().setMaxIterations(
          GreedyRewriteConfig::kNoLimit));
  hoistStrides(function);

  IRRewriter rewriter(context);
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, function);
  if (failed(verifyHasKernels(function)))
    return failure();

  FunctionType batchType = function.getFunctionType();
  if (specializeToOneSample(function))
    function->setAttr(kBatchTypeAttr, TypeAttr::get(batchType));
  return success();
}

namespace {
struct LegalizePass : qat::impl::LegalizePassBase<LegalizePass> {
  void runOnOperation() override {
    if (failed(forEachTensorFunction(getOperation(), legalize)))
      signalPassFailure();
  }
};
} // namespace
