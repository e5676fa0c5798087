// The roles of the qat dialect's typed ops.

#include "qat/Quantization/Placement/Roles.h"

#include "RoleModel.h"
#include "qat/Dialect/Constants.h"
#include "qat/Dialect/OrderOps.h"
#include "qat/Dialect/QuantizerOps.h"
#include "qat/Dialect/TensorOps.h"
#include "qat/Dialect/TrainingOps.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::qat;
using Kind = PlacementRole::Kind;

#include "qat/Quantization/Placement/RoleInterface.cpp.inc"

SmallVector<unsigned, 2> qat::getFloatOperands(Operation *op) {
  SmallVector<unsigned, 2> positions;
  for (OpOperand &operand : op->getOpOperands())
    if (auto type = dyn_cast<TensorType>(operand.get().getType()))
      if (isa<FloatType, UnknownType>(getValueType(type.getElementType())))
        positions.push_back(operand.getOperandNumber());
  return positions;
}

static PlacementRole describeByTraits(Operation *op) {
  if (op->hasTrait<OpTrait::ConstantLike>() ||
      (op->getNumOperands() == 0 && op->getNumRegions() == 0 && isPure(op)))
    return {Kind::Parameter};
  if (op->hasTrait<Pointwise>() || op->hasTrait<OpTrait::Elementwise>())
    return {Kind::Pointwise, getFloatOperands(op)};
  if (op->hasTrait<Movement>())
    return {Kind::Movement, {0}};
  return {Kind::Opaque, getFloatOperands(op)};
}

PlacementRole qat::getPlacementRole(Operation *op) {
  if (auto interface = dyn_cast<RoleInterface>(op))
    return interface.getPlacementRole();
  PlacementRole role = describeByTraits(op);
  role.hints.hasBody = op->getNumRegions() > 0;
  matchPattern(op, m_Constant(&role.hints.constant));
  return role;
}

static PlacementRole describe(Conv2DOp) { return makeLayerRole({-1}); }

static PlacementRole describe(DepthwiseConv2DOp) {
  return makeLayerRole({-2, 2});
}

static PlacementRole describe(MatMulOp) {
  PlacementRole role = makeLayerRole({-1}, ChannelAxes{-2});
  role.summed = {{{-1}, {-2}}};
  role.rows.emplace();
  return role;
}

static PlacementRole describe(GatherOp op) {
  return {.kind = Kind::Movement,
          .data = {0},
          .hints = {.looksUp = op.getAxis() == 0}};
}

static PlacementRole describe(UnaryOp op) {
  bool steep = llvm::is_contained(
      {UnaryKind::Sqrt, UnaryKind::Rsqrt, UnaryKind::Exp, UnaryKind::Log},
      op.getKind());
  return {steep ? Kind::Steep : Kind::Pointwise, {0}};
}

static PlacementRole describe(BinaryOp op) {
  switch (op.getKind()) {
  case BinaryKind::Add:
  case BinaryKind::Sub:
    return {Kind::Affine, {0, 1}};
  case BinaryKind::Mul:
    return {.kind = Kind::Affine, .data = {0, 1}, .hints = {.scales = true}};
  case BinaryKind::Div:
    return {.kind = Kind::Affine, .data = {0, 1}, .divisor = 1};
  case BinaryKind::Min:
  case BinaryKind::Max:
    return {Kind::Clamp, {0, 1}};
  default:
    return {Kind::Pointwise, {0, 1}};
  }
}

static PlacementRole describe(ConcatOp op) {
  return {Kind::Join, getFloatOperands(op)};
}

static PlacementRole describe(PadOp op) {
  bool zero = matchPattern(op.getValue(), m_AnyZeroFloat());
  return {zero ? Kind::Movement : Kind::Average, {0}};
}

static PlacementRole describe(ReduceOp op) {
  if (op.getKind() == ReduceKind::Prod)
    return {Kind::Opaque, {0}};
  if (op.getKind() == ReduceKind::Sum)
    return {.kind = Kind::Average,
            .data = {0},
            .hints = {.accumulates = llvm::to_vector(op.getAxes())}};
  return {op.getKind() == ReduceKind::Mean ? Kind::Average : Kind::Movement,
          {0}};
}

static PlacementRole describe(ScanOp op) {
  PlacementRole role{Kind::Opaque, getFloatOperands(op)};
  if (op.getKind() == BinaryKind::Add)
    role.hints.accumulates = {{int64_t(op.getAxis())}};
  return role;
}

static PlacementRole describe(Pool2DOp op) {
  return {op.getKind() == PoolKind::Max ? Kind::Movement : Kind::Average, {0}};
}

static PlacementRole describe(FakeQuantOp) { return {Kind::Quantizer, {0}}; }

void qat::registerQatRoles(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, QatDialect *) {
    attachRoles<Conv2DOp, DepthwiseConv2DOp, MatMulOp, GatherOp, UnaryOp,
                BinaryOp, ConcatOp, PadOp, ReduceOp, ScanOp, Pool2DOp,
                FakeQuantOp>(context, [](auto op) { return describe(op); });
    attachKind<Kind::Parameter, ObserveOp, FoldNormOp, MinMaxOp>(context);
  });
}
