// Lowers the quantizers of someone else's function to upstream dialects.

#include "Emit/Arithmetic.h"
#include "Interfaces.h"
#include "Kernels/Kernels.h"
#include "Quantizers/ExpandQuantizers.h"
#include "qat/Codegen/Passes.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::qat {
#define GEN_PASS_DEF_LOWERQUANTIZERSPASS
#include "qat/Codegen/Passes.h.inc"
} // namespace mlir::qat

using namespace mlir;
using namespace mlir::qat;

/// Moves between a tensor's element type and the one that the emitters compute
/// with, in which integers are signless and halves are their bits.
static Value reinterpret(Emitter &e, Value element, Type type) {
  if (element.getType() == type)
    return element;
  if (isa<FloatType>(type) || isa<FloatType>(element.getType()))
    return e.emit<arith::BitcastOp>(type, element);
  return e.emit<UnrealizedConversionCastOp>(type, element);
}

static Value emitElement(Emitter &e, Operation *op, ValueRange elements) {
  SmallVector<Value> in;
  for (auto [element, operand] : llvm::zip(elements, op->getOperands()))
    in.push_back(element.getType().isInteger(1)
                     ? element
                     : reinterpret(e, element,
                                   getStorageType(e.getContext(),
                                                  getScalarTypeOf(operand))));
  Value result = cast<ElementInterface>(op).emitOnElements(e, in);
  return reinterpret(e, result, getElementTypeOrSelf(op->getResult(0)));
}

static Value lowerPointwise(Emitter &e, Operation *op) {
  RankedTensorType type = getRankedType(op->getResult(0));
  int64_t rank = type.getRank();
  SmallVector<AffineMap> maps;
  SmallVector<Value> dynamicSizes(rank);
  for (Value operand : op->getOperands()) {
    SmallVector<AffineExpr> indices;
    for (auto [own, size] : llvm::enumerate(getShape(operand))) {
      int64_t axis = rank - getRankedType(operand).getRank() + int64_t(own);
      indices.push_back(size == 1 ? e.getAffineConstantExpr(0)
                                  : e.getAffineDimExpr(axis));
      if (size != 1 && type.isDynamicDim(axis) && !dynamicSizes[axis])
        dynamicSizes[axis] = e.emit<tensor::DimOp>(operand, own);
    }
    maps.push_back(AffineMap::get(rank, 0, indices, e.getContext()));
  }
  maps.push_back(e.getMultiDimIdentityMap(rank));
  llvm::erase(dynamicSizes, Value());

  Value empty = e.emit<tensor::EmptyOp>(type, dynamicSizes);
  return e.emit<linalg::GenericOp>(
      type, op->getOperands(), empty, maps,
      SmallVector(rank, utils::IteratorType::parallel),
      [&](OpBuilder &, Location, ValueRange elements) {
        linalg::YieldOp::create(e, emitElement(e, op, elements));
      });
}

/// Reduces floats or booleans over `axes`.
static Value emitReduction(Emitter &e, Value input, ArrayRef<int64_t> axes,
                           Value start,
                           function_ref<Value(Value total, Value next)> step) {
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(e, e.getLoc(), input);
  for (int64_t axis : llvm::reverse(axes))
    sizes.erase(sizes.begin() + axis);
  Value empty = e.emit<tensor::EmptyOp>(sizes, start.getType());
  return e.emit<linalg::ReduceOp>(
      input, e.emit<linalg::FillOp>(start, empty), axes,
      [&](OpBuilder &, Location, ValueRange elements) {
        linalg::YieldOp::create(e, step(elements[1], elements[0]));
      });
}

static Value lowerReduce(Emitter &e, ReduceKind kind, Value input,
                         ArrayRef<int64_t> axes) {
  ScalarType type = getScalarTypeOf(input);
  return emitReduction(e, input, axes, emitIdentity(e, kind, input, type, 1),
                       [&](Value total, Value next) {
                         // Adding zero turns -0 into +0.
                         next = e.emit<arith::AddFOp>(
                             next, emitConstant(e, type, 1, 0));
                         return emitCombine(e, kind, type, total, next);
                       });
}

static SmallVector<int64_t> getAxes(Value tensor) {
  return llvm::to_vector(llvm::seq(getRankedType(tensor).getRank()));
}

static SmallVector<Value> lowerMinMax(Emitter &e, MinMaxOp op) {
  SmallVector<int64_t> axes = getAxes(op.getInput());
  if (op.getAxis())
    llvm::erase(axes, int64_t(*op.getAxis()));
  return {lowerReduce(e, ReduceKind::Min, op.getInput(), axes),
          lowerReduce(e, ReduceKind::Max, op.getInput(), axes)};
}

static void lowerCheck(Emitter &e, CheckOp op) {
  Value flags = op.getCondition();
  Value all =
      emitReduction(e, flags, getAxes(flags), e.getInt(e.getI1Type(), 1),
                    [&](Value total, Value next) {
                      return e.emit<arith::AndIOp>(total, next);
                    });
  cf::AssertOp::create(e, e.emit<tensor::ExtractOp>(all, ValueRange()),
                       op.getMessage());
}

static Value lowerReshape(Emitter &e, ReshapeOp op) {
  SmallVector<Value> sizes = getValueOrCreateConstantIndexOp(
      e, e.getLoc(),
      getMixedValues(op.getType().getShape(), op.getDynamicSizes(), e));
  Value shape = e.emit<tensor::FromElementsOp>(
      RankedTensorType::get(int64_t(sizes.size()), e.getIndexType()), sizes);
  return e.emit<tensor::ReshapeOp>(op.getType(), op.getInput(), shape);
}

/// An expansion looks up one entry of a table, and has checked the index.
static Value lowerGather(Emitter &e, GatherOp op) {
  Value index = e.emit<arith::IndexCastOp>(
      e.getIndexType(),
      e.emit<tensor::ExtractOp>(op.getIndices(), ValueRange()));
  return e.emit<tensor::FromElementsOp>(
      op.getType(), e.emit<tensor::ExtractOp>(op.getInput(), index));
}

static Value lowerSizes(Emitter &e, SizesOp op) {
  auto sizes = llvm::map_to_vector(op.getSizes(), [&](Value size) {
    return e.emit<arith::IndexCastOp>(op.getType().getElementType(), size);
  });
  return e.emit<tensor::FromElementsOp>(op.getType(), sizes);
}

/// Lowers an op that `expandQuantizers` has made.
static LogicalResult lowerPrimitive(Operation *op, const TargetInfo &target) {
  Emitter e(op->getLoc(), target);
  e.setInsertionPoint(op);
  SmallVector<Value> results;
  bool isKnown = true;
  TypeSwitch<Operation *>(op)
      .Case([&](ConstantOp op) {
        results = {e.emit<arith::ConstantOp>(op.getValue())};
      })
      .Case([&](ReduceOp op) {
        results = {lowerReduce(e, op.getKind(), op.getInput(), op.getAxes())};
      })
      .Case([&](MinMaxOp op) { results = lowerMinMax(e, op); })
      .Case([&](CheckOp op) { lowerCheck(e, op); })
      .Case([&](ReshapeOp op) { results = {lowerReshape(e, op)}; })
      .Case([&](GatherOp op) { results = {lowerGather(e, op)}; })
      .Case([&](SizesOp op) { results = {lowerSizes(e, op)}; })
      .Case([&](ElementInterface op) { results = {lowerPointwise(e, op)}; })
      .Default([&](Operation *) { isKnown = false; });
  if (!isKnown)
    return op->emitOpError("cannot be lowered to upstream dialects");
  op->replaceAllUsesWith(results);
  op->erase();
  return success();
}

static bool isOurs(Operation *op) {
  return isa_and_present<QatDialect>(op->getDialect());
}

namespace {
struct LowerQuantizersPass
    : qat::impl::LowerQuantizersPassBase<LowerQuantizersPass> {
  void runOnOperation() override {
    WalkResult others = getOperation()->walk([](Operation *op) {
      auto constant = dyn_cast<ConstantOp>(op);
      bool isPlain =
          constant && constant.getValue().getType() == constant.getType();
      if (!isOurs(op) || isQuantizer(op) || isPlain || isa<ReshapeOp>(op))
        return WalkResult::advance();
      op->emitOpError("is no quantizer; only those can be lowered to upstream "
                      "dialects");
      return WalkResult::interrupt();
    });
    if (others.wasInterrupted() || failed(expandQuantizers(getOperation())))
      return signalPassFailure();

    TargetInfo anyCpu;
    anyCpu.vectorBytes = 0;
    getOperation()->walk([&](Operation *op) {
      if (isOurs(op) && failed(lowerPrimitive(op, anyCpu)))
        signalPassFailure();
    });
  }
};
} // namespace
