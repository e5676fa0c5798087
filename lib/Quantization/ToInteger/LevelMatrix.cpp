#include "LevelMatrix.h"

#include "qat/Dialect/ControlOps.h"
#include "qat/Numerics/FlushToZero.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::qat;
using Numbering = LevelMatrices::Numbering;

//===----------------------------------------------------------------------===//
// Following elements
//===----------------------------------------------------------------------===//

/// An element of a tensor has the sum of one number from each axis. Moving
/// these short lists shows where a chain of ops takes every element.
using Terms = SmallVector<int64_t, 0>;
using Axes = SmallVector<Terms>;

static Axes numberByStrides(ArrayRef<int64_t> shape,
                            ArrayRef<int64_t> strides) {
  Axes axes;
  for (auto [size, stride] : llvm::zip_equal(shape, strides)) {
    Terms &terms = axes.emplace_back();
    for (int64_t position : llvm::seq(size))
      terms.push_back(position * stride);
  }
  return axes;
}

static Terms merge(ArrayRef<Terms> axes) {
  Terms merged = {0};
  for (const Terms &axis : axes) {
    Terms next;
    for (int64_t outer : merged)
      for (int64_t inner : axis)
        next.push_back(outer + inner);
    merged = std::move(next);
  }
  return merged;
}

/// Fails if the numbers are no longer sums.
static FailureOr<Axes> reshape(ArrayRef<Terms> axes, ArrayRef<int64_t> shape) {
  Axes result;
  Terms rest = {0};
  for (int64_t size : shape) {
    for (; std::ssize(rest) % size != 0; axes = axes.drop_front())
      rest = merge({rest, axes.front()});
    int64_t run = std::ssize(rest) / size;
    Terms &outer = result.emplace_back();
    for (int64_t position : llvm::seq(size))
      outer.push_back(rest[position * run] - rest.front());
    Terms inner(rest.begin(), rest.begin() + run);
    if (merge({outer, inner}) != rest)
      return failure();
    rest = std::move(inner);
  }
  if (result.empty())
    return failure();
  // Only axes of size 1 are left.
  result.back() = merge({result.back(), rest, merge(axes)});
  return result;
}

/// Applies a transpose or a slice.
static Axes move(Operation *op, Axes axes) {
  ArrayRef<int64_t> shape = getShape(op->getResult(0));
  if (auto transpose = dyn_cast<TransposeOp>(op))
    return applyPermutation(axes, transpose.getPermutation());
  auto slice = cast<SliceOp>(op);
  for (auto [terms, size, begin, step] :
       llvm::zip_equal(axes, shape, slice.getBegin(), slice.getStrides())) {
    Terms taken;
    for (int64_t position : llvm::seq(size))
      taken.push_back(terms[begin + position * step]);
    terms = std::move(taken);
  }
  return axes;
}

/// Follows the quantizer's result, numbered by `strides`, through `moves`.
static FailureOr<Numbering> follow(FakeQuantOp quantizer,
                                   ArrayRef<int64_t> strides,
                                   ArrayRef<Operation *> moves, bool isTable) {
  FailureOr<Axes> axes = numberByStrides(getShape(quantizer), strides);
  ArrayRef<int64_t> shape = getShape(quantizer);
  for (Operation *op : moves) {
    // A reshape waits until its axes are needed, since they may cut blocks.
    if (!isa<ReshapeOp>(op)) {
      if (failed(axes = reshape(*axes, shape)))
        return failure();
      axes = move(op, std::move(*axes));
    }
    shape = getShape(op->getResult(0));
  }
  int64_t first = isTable ? shape.front() : llvm::product_of(shape.drop_back());
  if (failed(axes = reshape(*axes, {first, llvm::product_of(shape) / first})))
    return failure();
  Numbering numbers = {(*axes)[isTable ? 1 : 0], (*axes)[isTable ? 0 : 1]};
  // Equal numberings are spelled alike.
  int64_t origin = numbers.rows.front();
  for (int64_t &row : numbers.rows)
    row -= origin;
  for (int64_t &column : numbers.columns)
    column += origin;
  return numbers;
}

/// The quantizer of a constant that `moves` turn into `tensor`, or null.
static FakeQuantOp findQuantizer(Value tensor,
                                 SmallVectorImpl<Operation *> &moves) {
  for (;; tensor = moves.front()->getOperand(0)) {
    auto type = dyn_cast<RankedTensorType>(tensor.getType());
    if (!type || !type.hasStaticShape() || type.getNumElements() == 0)
      return nullptr;
    if (!isa_and_present<ReshapeOp, TransposeOp, SliceOp>(
            tensor.getDefiningOp()))
      break;
    moves.insert(moves.begin(), tensor.getDefiningOp());
  }
  auto quantizer = tensor.getDefiningOp<FakeQuantOp>();
  return quantizer && quantizer.getInput().getDefiningOp<ConstantOp>()
             ? quantizer
             : nullptr;
}

//===----------------------------------------------------------------------===//
// Rounding
//===----------------------------------------------------------------------===//

/// The size of the runs of rows that share their channels; 0 if they differ.
static int64_t findBlockSize(ArrayRef<int64_t> rows) {
  int64_t size = std::ssize(
      rows.take_while([&](int64_t row) { return row == rows.front(); }));
  for (auto [index, row] : llvm::enumerate(rows))
    if (row != rows[index / size * size])
      return 0;
  return size;
}

namespace {
/// The grids of a quantizer. A channel that gives only zeros has none.
struct ChannelGrids {
  static std::optional<ChannelGrids> read(FakeQuantOp quantizer);

  SmallVector<std::optional<Grid>> grids;
  /// Of the levels less their zero points.
  int64_t lowest = 0, highest = 0;
};
} // namespace

std::optional<ChannelGrids> ChannelGrids::read(FakeQuantOp quantizer) {
  ChannelGrids result{getGrids(quantizer)};
  std::optional<MinMax> range = getConstantRange(quantizer);
  if (!range)
    return std::nullopt;
  for (auto [channel, grid] : llvm::enumerate(result.grids)) {
    if (grid) {
      result.lowest = std::min(result.lowest, grid->lowest - grid->zeroPoint);
      result.highest =
          std::max(result.highest, grid->highest - grid->zeroPoint);
    } else if (quantizer.getSpec().formula == FakeQuantFormula::Qdq ||
               range->min.getFloat(int64_t(channel)) != 0 ||
               range->max.getFloat(int64_t(channel)) != 0) {
      return std::nullopt;
    }
  }
  if (result.lowest == result.highest || !llvm::isInt<16>(result.lowest) ||
      !llvm::isInt<16>(result.highest))
    return std::nullopt;
  return result;
}

/// Fills `levels`, and the scales of the blocks that are not all zeros. Fails
/// on a NaN, which has no level.
template <typename T>
static LogicalResult
roundWeights(const Tensor &source, ArrayRef<std::optional<Grid>> grids,
             const Numbering &positions, const Numbering &channels,
             int64_t blockSize, Tensor &levels, Tensor &blockScales) {
  // The grids of so many columns stay in the cache, as do those of a transpose.
  constexpr int64_t kColumnsAtOnce = 256;
  FlushToZero flush;
  const int64_t *columnPositions = positions.columns.data();
  const int64_t *columnChannels = channels.columns.data();
  int64_t width = std::ssize(positions.columns);
  for (int64_t first = 0; first < width; first += kColumnsAtOnce)
    for (int64_t row = 0; row < std::ssize(positions.rows); ++row) {
      const float *from = source.getValues<float>().data();
      const std::optional<Grid> *all = grids.data();
      int64_t position = positions.rows[row], channel = channels.rows[row];
      T *to = &levels.getMutableValues<T>()[row * width];
      float *scales =
          &blockScales.getMutableValues<float>()[row / blockSize * width];
      int64_t end = std::min(first + kColumnsAtOnce, width);
      for (int64_t at = first; at < end; ++at) {
        const std::optional<Grid> &optional = all[channel + columnChannels[at]];
        if (!optional)
          continue;
        const Grid &grid = *optional;
        float weight = from[position + columnPositions[at]];
        if (std::isnan(weight))
          return failure();
        to[at] = T(grid.getLevel(weight) - grid.zeroPoint);
        if (to[at] != 0)
          scales[at] = grid.scale;
      }
    }
  return success();
}

Value qat::emitLevelConstant(ImplicitLocOpBuilder &builder,
                             const Tensor &stored, const Coefficients &scales,
                             int32_t axis, int64_t lowest, int64_t highest) {
  ElementsAttr value = stored.toAttr(builder.getContext());
  constexpr unsigned kSigned = quant::QuantizationFlags::Signed;
  Type storage = value.getElementType(), real = builder.getF32Type(), element;
  if (scales.size() == 1)
    element = quant::UniformQuantizedType::get(
        kSigned, storage, real, scales.front(), 0, lowest, highest);
  else
    element = quant::UniformQuantizedPerAxisType::get(
        kSigned, storage, real, scales, SmallVector<int64_t>(scales.size()),
        axis, lowest, highest);
  return ConstantOp::create(builder, value.getShapedType().clone(element),
                            value);
}

static std::optional<LevelMatrix> emitMatrix(ImplicitLocOpBuilder &builder,
                                             FakeQuantOp quantizer,
                                             const Numbering &positions,
                                             const Numbering &channels) {
  LevelMatrix matrix;
  matrix.blockSize = findBlockSize(channels.rows);
  std::optional<ChannelGrids> read = ChannelGrids::read(quantizer);
  FailureOr<Tensor> source = Tensor::fromAttr(
      quantizer.getInput().getDefiningOp<ConstantOp>().getValue());
  if (!read || failed(source))
    return std::nullopt;
  int64_t depth = std::ssize(positions.rows);
  int64_t width = std::ssize(positions.columns);
  if (llvm::all_equal(read->grids))
    matrix.blockSize = depth;
  // Smaller blocks would be more scales than levels.
  constexpr int64_t kLeastBlockSize = 4;
  if (matrix.blockSize < std::min(depth, kLeastBlockSize))
    return std::nullopt;

  bool isNarrow = llvm::isInt<8>(read->lowest) && llvm::isInt<8>(read->highest);
  Tensor levels(isNarrow ? ScalarType::I8 : ScalarType::I16, {depth, width});
  Tensor blockScales(ScalarType::F32,
                     {llvm::divideCeilSigned(depth, matrix.blockSize), width});
  auto *fill = isNarrow ? roundWeights<int8_t> : roundWeights<int16_t>;
  if (failed(fill(*source, read->grids, positions, channels, matrix.blockSize,
                  levels, blockScales)))
    return std::nullopt;

  // Any scale suits a block of zeros.
  MutableArrayRef<float> scales = blockScales.getMutableValues<float>();
  float largest = *llvm::max_element(scales);
  llvm::replace(scales, 0.0F, largest > 0 ? largest : 1.0F);
  Coefficients stated = {1};
  if (matrix.blockSize == depth)
    stated.assign(scales.begin(),
                  llvm::all_equal(scales) ? scales.begin() + 1 : scales.end());
  matrix.levels = emitLevelConstant(builder, levels, stated, /*axis=*/1,
                                    read->lowest, read->highest);
  matrix.scales = ConstantOp::create(builder, blockScales);
  return matrix;
}

std::optional<LevelMatrix> LevelMatrices::get(ImplicitLocOpBuilder &builder,
                                              Value tensor, bool isTable) {
  SmallVector<Operation *> moves;
  FakeQuantOp quantizer = findQuantizer(tensor, moves);
  if (!quantizer || getShape(tensor).size() < 2)
    return std::nullopt;
  ArrayRef<int64_t> shape = getShape(quantizer);
  FailureOr<Numbering> positions =
      follow(quantizer, computeStrides(shape), moves, isTable);
  if (failed(positions))
    return std::nullopt;
  for (const Entry &entry : byQuantizer[quantizer]) {
    if (entry.positions != *positions)
      continue;
    Operation *reader = &*builder.getInsertionPoint();
    for (Value constant : {entry.matrix.levels, entry.matrix.scales})
      if (Operation *op = constant.getDefiningOp();
          op->getBlock() != reader->getBlock())
        op->moveBefore(&op->getParentOfType<func::FuncOp>().front().front());
      else if (reader->isBeforeInBlock(op))
        op->moveBefore(reader);
    return entry.matrix;
  }

  SmallVector<int64_t> channelStrides(shape.size());
  if (std::optional<int64_t> axis =
          resolveAxis(quantizer.getSpec().getAxis(), std::ssize(shape))) {
    std::optional<MinMax> range = getConstantRange(quantizer);
    if (!range || range->min.size() != shape[*axis])
      return std::nullopt;
    channelStrides[*axis] = 1;
  }
  FailureOr<Numbering> channels =
      follow(quantizer, channelStrides, moves, isTable);
  std::optional<LevelMatrix> matrix;
  if (succeeded(channels))
    matrix = emitMatrix(builder, quantizer, *positions, *channels);
  if (matrix)
    byQuantizer[quantizer].push_back({std::move(*positions), *matrix});
  return matrix;
}
