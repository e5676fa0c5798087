// The roles of the ops of linalg, TOSA, tensor and arith.

#include "RoleModel.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Tosa/IR/TosaOps.h"

using namespace mlir;
using namespace mlir::qat;
using Kind = PlacementRole::Kind;

/// The axes of input `position` that tell output channels apart, if they are
/// adjacent. A batch axis, which the other input has too, does not.
static std::optional<ChannelAxes>
findChannelAxes(linalg::LinalgOp op, unsigned position, bool hasBatchAxes) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  std::optional<ChannelAxes> axes;
  for (auto [index, expr] : llvm::enumerate(maps[position].getResults())) {
    if (!maps.back().getResultPosition(expr) ||
        (hasBatchAxes && maps[1 - position].getResultPosition(expr)))
      continue;
    auto axis = static_cast<int64_t>(index);
    if (!axes)
      axes = ChannelAxes{axis, 0};
    if (axes->axis + axes->count++ != axis)
      return std::nullopt;
  }
  return axes;
}

static PlacementRole describeLinalg(linalg::LinalgOp op) {
  auto inputs = llvm::to_vector<2>(llvm::seq<unsigned>(op.getNumDpsInputs()));
  if (linalg::isaContractionOpInterface(op))
    return {Kind::Layer,
            inputs,
            {findChannelAxes(op, 0, true), findChannelAxes(op, 1, true)}};
  if (isa<linalg::ConvolutionOpInterface>(op.getOperation()))
    return {Kind::Layer, inputs, {std::nullopt, findChannelAxes(op, 1, false)}};
  return {op.isAllParallelLoops() ? Kind::Pointwise : Kind::Opaque, inputs};
}

static void attachLinalgRoles(MLIRContext *context, linalg::LinalgDialect *) {
  using namespace linalg;
  attachRoles<GenericOp, ElementwiseOp, ContractOp, MatmulOp, BatchMatmulOp,
              MatvecOp, VecmatOp, Conv1DNwcWcfOp, Conv1DNcwFcwOp,
              Conv2DNhwcHwcfOp, Conv2DNhwcFhwcOp, Conv2DNchwFchwOp,
              Conv2DNgchwGfchwOp, Conv2DNhwgcGfhwcOp, Conv3DNdhwcDhwcfOp,
              Conv3DNcdhwFcdhwOp, DepthwiseConv1DNwcWcOp,
              DepthwiseConv2DNhwcHwcOp, DepthwiseConv2DNchwChwOp,
              DepthwiseConv2DNhwcHwcmOp>(context, [](Operation *op) {
    return describeLinalg(cast<LinalgOp>(op));
  });
  attachRoles<AddOp, SubOp, MulOp>(
      context, [](Operation *) { return PlacementRole{Kind::Affine, {0, 1}}; });
  attachRoles<MaxOp, MinOp>(
      context, [](Operation *) { return PlacementRole{Kind::Clamp, {0, 1}}; });
  attachRoles<linalg::TransposeOp, linalg::BroadcastOp, PoolingNhwcMaxOp,
              PoolingNchwMaxOp>(
      context, [](Operation *) { return PlacementRole{Kind::Movement, {0}}; });
  attachRoles<PoolingNhwcSumOp, PoolingNchwSumOp>(
      context, [](Operation *) { return PlacementRole{Kind::Average, {0}}; });
}

static void attachTosaRoles(MLIRContext *context, tosa::TosaDialect *) {
  attachRoles<tosa::Conv2DOp, tosa::Conv3DOp, tosa::TransposeConv2DOp>(
      context, [](Operation *) { return makeLayerRole({0}); });
  attachRoles<tosa::DepthwiseConv2DOp>(
      context, [](Operation *) { return makeLayerRole({-2, 2}); });
  attachRoles<tosa::MatMulOp>(context, [](Operation *) {
    return makeLayerRole({-1}, ChannelAxes{-2});
  });
  attachKind<Kind::Affine, tosa::AddOp, tosa::SubOp, tosa::MulOp>(context);
  attachKind<Kind::Clamp, tosa::ClampOp, tosa::MaximumOp, tosa::MinimumOp>(
      context);
  attachKind<Kind::Pointwise, tosa::SigmoidOp, tosa::TanhOp, tosa::ErfOp,
             tosa::AbsOp>(context);
  attachKind<Kind::Steep, tosa::ExpOp, tosa::LogOp, tosa::RsqrtOp,
             tosa::ReciprocalOp>(context);
  attachKind<Kind::Movement, tosa::ReshapeOp, tosa::TransposeOp, tosa::SliceOp,
             tosa::TileOp, tosa::MaxPool2dOp, tosa::ReduceMaxOp>(context);
  attachKind<Kind::Average, tosa::AvgPool2dOp, tosa::ReduceSumOp,
             tosa::ResizeOp>(context);
  attachKind<Kind::Join, tosa::ConcatOp>(context);
}

void qat::registerUpstreamRoles(DialectRegistry &registry) {
  registry.addExtension(attachLinalgRoles);
  registry.addExtension(attachTosaRoles);
  registry.addExtension(+[](MLIRContext *context, tensor::TensorDialect *) {
    attachKind<Kind::Shape, tensor::DimOp, tensor::EmptyOp>(context);
    attachKind<Kind::Movement, tensor::CastOp, tensor::CollapseShapeOp,
               tensor::ExpandShapeOp, tensor::ExtractSliceOp,
               tensor::ReshapeOp>(context);
    attachKind<Kind::Join, tensor::ConcatOp>(context);
  });
  registry.addExtension(+[](MLIRContext *context, arith::ArithDialect *) {
    attachKind<Kind::Affine, arith::AddFOp, arith::SubFOp, arith::MulFOp>(
        context);
    attachKind<Kind::Clamp, arith::MaximumFOp, arith::MinimumFOp,
               arith::MaxNumFOp, arith::MinNumFOp>(context);
  });
}
