#include "BlockLayers.h"

#include "IntegerConverter.h"
#include "qat/Dialect/BlockOps.h"
#include "qat/Dialect/Phases.h"
#include "qat/Dialect/SizeOps.h"
#include "qat/Dialect/SizeResolver.h"
#include "qat/Quantization/LevelMatrices.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;

/// A float layer with fewer weights saves too little to be worth unpacking.
static constexpr int64_t kLeastFloatWeights = 1 << 14;

bool qat::isOneProduct(LayerInterface layer) {
  ArrayRef<int64_t> data = getShape(layer.getDataOperand().get());
  ArrayRef<int64_t> weights = getShape(layer.getWeightsOperand().get());
  if (ShapedType::isDynamicShape(weights) || data.back() != weights.end()[-2])
    return false;
  if (isa<MatMulOp>(*layer))
    return data.size() >= weights.size() &&
           llvm::product_of(weights.drop_back(2)) == 1;
  return isa<Conv2DOp>(*layer) && !llvm::is_contained(data, 0) &&
         !llvm::is_contained(getShape(layer->getResult(0)), 0);
}

static Value emitZero(ImplicitLocOpBuilder &builder, Type element) {
  Tensor zero(*getScalarType(element), {});
  if (auto levels = dyn_cast<quant::UniformQuantizedType>(element))
    zero.setInt(0, levels.getZeroPoint());
  return ConstantOp::create(builder, RankedTensorType::get({}, element),
                            zero.toAttr(builder.getContext()));
}

/// The same as `emitPatches` below, for images with open sides.
static Value emitOpenPatches(ImplicitLocOpBuilder &builder, Conv2DOp op,
                             Value image) {
  SizeResolver sizes(&op->getParentOfType<func::FuncOp>().front());
  Value zero = emitZero(builder, getElementTypeOrSelf(image));
  // Columns first, so that their taps end up side by side.
  for (uint64_t axis : {2, 1}) {
    WindowAxis window = op.getWindow()[axis - 1];
    if (window.taps * window.stride + window.padBefore + window.padAfter == 1)
      continue;
    auto number = [&](int64_t value) { return sizes.getConstant(value); };
    OpFoldResult count = sizes.getSize(op, int64_t(axis));
    OpFoldResult total = sizes.add(sizes.mul(count, number(window.stride)),
                                   number(window.getReach() - window.stride));
    total =
        sizes.max(sizes.sub(total, sizes.getSize(op.getInput(), int64_t(axis))),
                  number(0));
    OpFoldResult low = op.getPadding() ? number(window.padBefore)
                                       : sizes.floorDiv(total, number(2));
    OpFoldResult high = sizes.max(sizes.sub(total, low), number(0));
    SmallVector<int64_t> shape(getShape(image));
    shape[axis] = ShapedType::kDynamic;
    image = DynamicPadOp::create(builder, getRankedType(image).clone(shape),
                                 image, zero, sizes.materialize(low),
                                 sizes.materialize(high), axis);
    shape[axis] = getShape(op)[axis];
    Value open =
        ShapedType::isDynamic(shape[axis]) ? sizes.materialize(count) : nullptr;
    SmallVector<Value> taps;
    for (int64_t tap : llvm::seq(window.taps))
      taps.push_back(DynamicSliceOp::create(
          builder, getRankedType(image).clone(shape), image,
          sizes.materialize(number(tap * window.dilation)), open, axis,
          window.stride));
    image =
        taps.size() == 1 ? taps.front() : ConcatOp::create(builder, taps, 3);
  }
  return image;
}

/// Lays the taps of each window side by side, in the order of the filter.
static Value emitPatches(ImplicitLocOpBuilder &builder, Conv2DOp op,
                         Value image) {
  if (ShapedType::isDynamicShape(getShape(image).drop_front()))
    return emitOpenPatches(builder, op, image);
  auto [rows, columns] = op.getWindow();
  SmallVector<int64_t> low = {0, rows.padBefore, columns.padBefore, 0};
  SmallVector<int64_t> high = {0, rows.padAfter, columns.padAfter, 0};
  SmallVector<int64_t> none(4);
  if (low != none || high != none)
    image = PadOp::create(builder, image,
                          emitZero(builder, getElementTypeOrSelf(image)), low,
                          high, none);
  if (rows.taps * columns.taps * rows.stride * columns.stride == 1)
    return image;
  SmallVector<int64_t> sizes = {-1, rows.getOutput(), columns.getOutput(), -1};
  SmallVector<int64_t> steps = {1, rows.stride, columns.stride, 1};
  SmallVector<Value> taps;
  for (int64_t y : llvm::seq(rows.taps))
    for (int64_t x : llvm::seq(columns.taps)) {
      SmallVector<int64_t> begin = {0, y * rows.dilation, x * columns.dilation,
                                    0};
      taps.push_back(SliceOp::create(builder, image, begin, sizes, steps));
    }
  return taps.size() == 1 ? taps.front() : ConcatOp::create(builder, taps, 3);
}

Value qat::emitBlockLayer(ImplicitLocOpBuilder &builder,
                          LevelMatrices &matrices, LayerInterface layer,
                          Value input) {
  std::optional<LevelMatrix> matrix;
  if (isOneProduct(layer))
    matrix = matrices.get(builder, layer.getWeightsOperand().get());
  if (!matrix || !BlockMatMulOp::sumsFit(getElementTypeOrSelf(input),
                                         getElementTypeOrSelf(matrix->levels),
                                         matrix->blockSize))
    return nullptr;
  if (auto convolution = dyn_cast<Conv2DOp>(*layer))
    input = emitPatches(builder, convolution, input);
  return BlockMatMulOp::create(builder, input, matrix->levels, matrix->scales,
                               matrix->blockSize);
}

static Value emitLookup(ImplicitLocOpBuilder &builder, LevelMatrices &matrices,
                        GatherOp op) {
  // Constant indices leave less than the table to store.
  if (op.getAxis() != 0 || op.getIndices().getDefiningOp<ConstantOp>())
    return nullptr;
  std::optional<LevelMatrix> matrix =
      matrices.get(builder, op.getInput(), /*isTable=*/true);
  if (!matrix)
    return nullptr;
  Value rows = LookupOp::create(builder, op.getIndices(), matrix->levels,
                                matrix->scales, matrix->blockSize);
  if (rows.getType() == op.getType())
    return rows;
  SmallVector<Value> sizes;
  for (auto [axis, size] : llvm::enumerate(getShape(op.getIndices())))
    if (ShapedType::isDynamic(size))
      sizes.push_back(
          tensor::DimOp::create(builder, op.getIndices(), int64_t(axis)));
  return ReshapeOp::create(builder, op.getType(), rows, sizes);
}

/// `weights @ x` is the transpose of `x' @ weights'`.
static Value emitMirroredProduct(ImplicitLocOpBuilder &builder,
                                 LevelMatrices &matrices, MatMulOp op) {
  ArrayRef<int64_t> weights = getShape(op.getLhs());
  ArrayRef<int64_t> data = getShape(op.getRhs());
  if (weights.size() != 2 || weights.back() != data.end()[-2])
    return nullptr;
  std::optional<LevelMatrix> matrix =
      matrices.get(builder, op.getLhs(), /*isTable=*/true);
  if (!matrix)
    return nullptr;
  auto swap = llvm::to_vector(llvm::seq<int64_t>(std::ssize(data)));
  std::swap(swap.back(), swap.end()[-2]);
  Value product = BlockMatMulOp::create(
      builder, TransposeOp::create(builder, op.getRhs(), swap), matrix->levels,
      matrix->scales, matrix->blockSize);
  return TransposeOp::create(builder, product, swap);
}

static bool isLarge(Value weights) {
  RankedTensorType type = getRankedType(weights);
  return type.hasStaticShape() && type.getNumElements() >= kLeastFloatWeights;
}

static Value emitFloatLayer(ImplicitLocOpBuilder &builder,
                            LevelMatrices &matrices, LayerInterface layer) {
  if (auto op = dyn_cast<MatMulOp>(*layer); op && isLarge(op.getLhs()))
    if (Value result = emitMirroredProduct(builder, matrices, op))
      return result;
  Value weights = layer.getWeightsOperand().get();
  if (!isLarge(weights))
    return nullptr;
  // Patches of floats must not take more memory than the weights give up.
  ArrayRef<int64_t> shape = getShape(layer->getResult(0));
  if (isa<Conv2DOp>(*layer) &&
      llvm::product_of(getShape(weights).take_front(2)) > 1 &&
      (ShapedType::isDynamicShape(shape.drop_front()) ||
       shape[1] * shape[2] > shape[3]))
    return nullptr;
  Value result =
      emitBlockLayer(builder, matrices, layer, layer.getDataOperand().get());
  if (result)
    result.getDefiningOp()->setAttr(kStaysFloatAttr,
                                    layer->getAttr(kStaysFloatAttr));
  return result;
}

void qat::keepWeightsAsLevels(Block &body, LevelMatrices &matrices) {
  for (Operation *op : listOps(body)) {
    if (op->use_empty())
      continue;
    ImplicitLocOpBuilder builder(op->getLoc(), op);
    Value replacement;
    if (auto gather = dyn_cast<GatherOp>(op))
      replacement = emitLookup(builder, matrices, gather);
    else if (isa<LayerInterface>(op) && op->hasAttr(kStaysFloatAttr))
      replacement = emitFloatLayer(builder, matrices, cast<LayerInterface>(op));
    if (replacement)
      op->getResult(0).replaceAllUsesWith(replacement);
  }
}

void qat::exposeLevelMatrices(func::FuncOp function) {
  if (!function.getBody().hasOneBlock())
    return;
  Block &body = function.front();
  LevelMatrices matrices;
  keepWeightsAsLevels(body, matrices);
  for (LayerInterface layer : llvm::to_vector(body.getOps<LayerInterface>())) {
    ImplicitLocOpBuilder builder(layer.getLoc(), layer);
    Value result =
        emitBlockLayer(builder, matrices, layer, layer.getDataOperand().get());
    auto product = result ? result.getDefiningOp<BlockMatMulOp>() : nullptr;
    if (product &&
        (getShape(product.getScales()).front() > 1 ||
         llvm::any_of(product.getLevels().getUsers(), llvm::IsaPred<LookupOp>)))
      layer->getResult(0).replaceAllUsesWith(result);
  }
  eraseDeadOps(body);
}
