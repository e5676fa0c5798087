// The roles of the qat dialect's ops.

#include "qat/Placement/Roles.h"

#include "RoleModel.h"
#include "qat/Analysis/OpTable.h"
#include "qat/Dialect/Constants.h"
#include "qat/Dialect/QuantizerOps.h"
#include "qat/Dialect/TensorOps.h"
#include "qat/Dialect/TrainingOps.h"

#include "llvm/ADT/StringSwitch.h"

using namespace mlir;
using namespace mlir::qat;
using Kind = PlacementRole::Kind;

#include "qat/Placement/RoleInterface.cpp.inc"

SmallVector<unsigned, 2> qat::getFloatOperands(Operation *op) {
  SmallVector<unsigned, 2> positions;
  for (OpOperand &operand : op->getOpOperands())
    if (auto type = dyn_cast<TensorType>(operand.get().getType()))
      if (isa<FloatType, UnknownType>(getValueType(type.getElementType())))
        positions.push_back(operand.getOperandNumber());
  return positions;
}

PlacementRole qat::getPlacementRole(Operation *op) {
  if (auto interface = dyn_cast<RoleInterface>(op))
    return interface.getPlacementRole();
  if (op->hasTrait<OpTrait::ConstantLike>() ||
      (op->getNumOperands() == 0 && op->getNumRegions() == 0 && isPure(op)))
    return {Kind::Parameter};
  if (op->hasTrait<Pointwise>() || op->hasTrait<OpTrait::Elementwise>())
    return {Kind::Pointwise, getFloatOperands(op)};
  if (op->hasTrait<Movement>())
    return {Kind::Movement, {0}};
  return {Kind::Opaque, getFloatOperands(op)};
}

//===----------------------------------------------------------------------===//
// TensorFlow's nodes
//===----------------------------------------------------------------------===//

static PlacementRole getLayerRole(NodeOp node) {
  LayerWeights weights = *getLayerWeights(node);
  PlacementRole role{Kind::Layer,
                     {getDataOperands(node).front(), weights.operand}};
  role.channels[1] = {weights.channelAxis, weights.channelAxisCount};
  if (!node.getOpName().contains("MatMul")) {
    role.weightRank = node.getOpName().contains("3D") ? 5 : 4;
    if (isChannelsFirst(node))
      role.resultAxis = 1 - role.weightRank;
    return role;
  }
  bool plain = node.is("MatMul");
  auto transposed = node.lookup<BoolAttr>(plain ? "transpose_a" : "adj_x");
  role.channels[0] = {transposed && transposed.getValue() ? -1 : -2};
  role.weightRank = plain ? 2 : 0;
  return role;
}

/// The axes of a factor of an einsum that it alone gives to the result, if they
/// are one axis or the last two.
static std::optional<ChannelAxes> getFreeAxes(StringRef term, StringRef other,
                                              StringRef result) {
  SmallVector<int64_t> axes;
  for (auto [position, label] : llvm::enumerate(term))
    if (label != '.' && result.contains(label) && !other.contains(label))
      axes.push_back(int64_t(position) - int64_t(term.size()));
  if (axes.empty() || term.take_back(-axes.front()).contains('.') ||
      (axes.size() > 1 && axes.front() != -2))
    return std::nullopt;
  return ChannelAxes{axes.front(), int64_t(axes.size())};
}

/// An einsum is a layer if it sums products of two factors.
static std::optional<PlacementRole> getEinsumRole(NodeOp node) {
  auto equation = node.lookup<StringAttr>("equation");
  if (!node.is("Einsum") || !equation || node.getNumOperands() != 2 ||
      node.getNumResults() != 1)
    return std::nullopt;
  auto [factors, result] = equation.getValue().split("->");
  auto [lhs, rhs] = factors.split(',');
  if (llvm::all_of(lhs, [&](char label) {
        return result.contains(label) || !rhs.contains(label);
      }))
    return std::nullopt;
  return PlacementRole{
      Kind::Layer,
      {0, 1},
      {getFreeAxes(lhs, rhs, result), getFreeAxes(rhs, lhs, result)}};
}

static bool padsWithZeros(NodeOp node) {
  if (!node.is("PadV2") || node.getNumOperands() != 3)
    return false;
  FailureOr<Tensor> value = readConst(node.getOperand(2));
  return succeeded(value) && value->size() == 1 && value->getFloat(0) == 0;
}

/// The kinds that are finer than the op table's roles, or outside them.
static std::optional<Kind> getKindByName(StringRef opName) {
  if (opName.contains("Random") || opName.ends_with("TruncatedNormal"))
    return opName.contains("Queue") ? Kind::Opaque : Kind::Random;
  return llvm::StringSwitch<std::optional<Kind>>(opName)
      .Cases(
          {"Const", "Variable", "VariableV2", "VarHandleOp", "ReadVariableOp"},
          Kind::Parameter)
      .Cases({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault", "_Arg"},
             Kind::Input)
      .Cases({"ZerosLike", "OnesLike"}, Kind::Shape)
      .Cases({"Maximum", "Minimum", "ClipByValue"}, Kind::Clamp)
      .Cases({"Rsqrt", "Sqrt", "Log", "Log1p", "Exp", "Expm1", "Reciprocal",
              "Inv", "Tan"},
             Kind::Steep)
      .Case("Neg", Kind::Affine)
      // One range after a conditional learns from whichever branch runs.
      .Case("Merge", Kind::Pointwise)
      .Default(std::nullopt);
}

static Kind getKind(NodeOp node) {
  if (std::optional<Kind> kind = getKindByName(node.getOpName()))
    return *kind;
  switch (getRole(node)) {
  case OpRole::Bias:
  case OpRole::Norm:
  case OpRole::Sum:
  case OpRole::Product:
    return Kind::Affine;
  case OpRole::Activation:
    return Kind::Clamp;
  case OpRole::Identity:
  case OpRole::Movement:
    return Kind::Movement;
  case OpRole::Join:
    return Kind::Join;
  case OpRole::Average:
    return Kind::Average;
  case OpRole::Pointwise:
    return Kind::Pointwise;
  case OpRole::Quantizer:
    return Kind::Quantizer;
  case OpRole::Shape:
    return Kind::Shape;
  case OpRole::Layer:
  case OpRole::Other:
    break;
  }
  return Kind::Opaque;
}

static PlacementRole describe(NodeOp node) {
  if (getRole(node) == OpRole::Layer)
    return getLayerRole(node);
  if (std::optional<PlacementRole> role = getEinsumRole(node))
    return *role;
  if (((node.is("Switch") || node.is("RefSwitch")) && node->getNumOperands()) ||
      padsWithZeros(node))
    return {Kind::Movement, {0}};
  PlacementRole role{getKind(node), getFloatOperands(node)};
  if (role.kind == Kind::Movement || role.kind == Kind::Average ||
      role.kind == Kind::Join || role.kind == Kind::Quantizer)
    role.data = getDataOperands(node);
  role.portwise = getRole(node) == OpRole::Identity;
  if (getRole(node) == OpRole::Product && node.getOpName().contains("Div"))
    role.divisor = 1;
  return role;
}

//===----------------------------------------------------------------------===//
// Typed ops
//===----------------------------------------------------------------------===//

static PlacementRole describe(Conv2DOp) { return makeLayerRole({-1}); }

static PlacementRole describe(DepthwiseConv2DOp) {
  return makeLayerRole({-2, 2});
}

static PlacementRole describe(MatMulOp) {
  return makeLayerRole({-1}, ChannelAxes{-2});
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
  case BinaryKind::Mul:
    return {Kind::Affine, {0, 1}};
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
  bool sums =
      op.getKind() == ReduceKind::Sum || op.getKind() == ReduceKind::Mean;
  return {sums ? Kind::Average : Kind::Movement, {0}};
}

static PlacementRole describe(Pool2DOp op) {
  return {op.getKind() == PoolKind::Max ? Kind::Movement : Kind::Average, {0}};
}

static PlacementRole describe(FakeQuantOp) { return {Kind::Quantizer, {0}}; }

void qat::registerQatRoles(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, QatDialect *) {
    attachRoles<NodeOp, Conv2DOp, DepthwiseConv2DOp, MatMulOp, UnaryOp,
                BinaryOp, ConcatOp, PadOp, ReduceOp, Pool2DOp, FakeQuantOp>(
        context, [](auto op) { return describe(op); });
    attachKind<Kind::Parameter, ObserveOp, FoldNormOp, MinMaxOp>(context);
  });
}
