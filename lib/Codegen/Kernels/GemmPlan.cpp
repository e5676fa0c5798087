#include "Kernels/GemmPlan.h"

#include "qat/Dialect/TensorOps.h"

using namespace mlir;
using namespace mlir::qat;

/// A block of rows fits the second-level cache, and any thread's stack.
static constexpr int64_t kBlockBytes = 256 << 10;
/// What may be expected to stay in the first-level cache.
static constexpr int64_t kNearBytes = 16 << 10;

GemmPlan::GemmPlan(Program &program, Operation *op) {
  readShape(program, op);
  weights = Weights::read(op->getOperand(1), depth, columns * groups);
  dot = DotProduct::choose(program.e.target, op, weights);
  width = dot.getLanes(program.e.target);
  chooseWeightStorage(op);
  paddedDepth = llvm::alignTo(depth, dot.group * (nibbles ? 2 : 1));

  auto isPlain = [](const WindowAxis &axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.padBefore == 0 &&
           axis.padAfter == 0;
  };
  if (window && llvm::all_of(*window, isPlain))
    window.reset();
  // Whatever follows a row meets zero weights, but it has to be readable.
  packsRows = window || !dot.takesInputAsStored() ||
              (paddedDepth != depth && !program.getBuffer(op->getOperand(0)).padded);
  chooseTile(program.e.target);
  chooseBlock();
}

void GemmPlan::readShape(Program &program, Operation *op) {
  ArrayRef<int64_t> rhs = getShape(op->getOperand(1));
  SmallVector<Index> result = program.getSizes(op->getResult(0));
  result.pop_back();
  if (auto conv = dyn_cast<Conv2DOp>(op)) {
    window = conv.getWindow();
    groups = getShape(conv.getInput()).back() / rhs[2];
    depth = llvm::product_of(rhs.drop_back());
  } else {
    depth = rhs.end()[-2];
    if (llvm::any_of(rhs.drop_back(2), [](int64_t size) { return size != 1; })) {
      batch.assign(result.begin(), result.end() - 1);
      result = {result.back()};
    }
  }
  rows = getProduct(result);
  columns = rhs.back() / groups;
}

void GemmPlan::chooseWeightStorage(Operation *op) {
  storedWeight = dot.weight;
  auto levels = dyn_cast<quant::UniformQuantizedType>(
      getElementTypeOrSelf(op->getOperand(0)));
  if (!levels)
    return;
  auto fit = [&](unsigned bits) {
    return llvm::isIntN(bits, weights->lowest) &&
           llvm::isIntN(bits, weights->highest);
  };
  storedWeight = fit(8) ? ScalarType::I8 : fit(16) ? ScalarType::I16 : ScalarType::I32;
  nibbles = fit(4) && width > 1;

  // Masking leaves a nibble in the high half of its byte, 16 times too large.
  // That saves an instruction where the sums have the room.
  double largestSum = 128.0 * double(depth) *
                      double(std::max(levels.getStorageTypeMax() - dot.zeroPoint,
                                      dot.zeroPoint - levels.getStorageTypeMin()));
  if (nibbles && largestSum < 0x1p31 &&
      (dot.kind == DotProduct::Kind::Bytes ||
       dot.kind == DotProduct::Kind::SignedBytes))
    nibbleShift = 4;
}

/// Picks the tile that takes the fewest issue slots, on a CPU that can start
/// two products and two loads in a cycle.
void GemmPlan::chooseTile(const TargetInfo &target) {
  constexpr int64_t kLatencySlots = 8, kMostTileRows = 14, kTypicalRows = 24;
  int64_t totalRows = rows.isStatic() ? rows.getStatic() : kTypicalRows;
  int64_t totalVectors = llvm::divideCeil(columns, width);
  int64_t registers =
      target.vectorRegisters - 1 - dot.getTemporaries(target) - nibbles;
  int64_t rowBytes = std::max<int64_t>(1, paddedDepth * getByteSize(dot.operand));
  int64_t mostRows = std::min(totalRows, kMostTileRows);
  if (packsRows)
    mostRows = std::clamp<int64_t>(kBlockBytes / rowBytes, 1, mostRows);
  bool convertsWeights = nibbles || storedWeight != dot.weight;

  auto getTileCost = [&](int64_t height, int64_t vectors) -> double {
    if (vectors == 0)
      return 0;
    int64_t products = height * vectors + (convertsWeights ? vectors : 0);
    double step = double(std::max({products, height + vectors, kLatencySlots})) +
                  0.25 * double(height + vectors);
    return step * double(getSteps()) + double(height * (2 * vectors + 3));
  };
  double best = INFINITY;
  int64_t mostVectors = width == 1 ? 1 : std::min<int64_t>(totalVectors, 8);
  for (int64_t vectors = 1; vectors <= mostVectors; ++vectors)
    for (int64_t height = 1;
         height <= mostRows && (height + 1) * vectors <= registers; ++height) {
      double cost = double(llvm::divideCeil(totalRows, height)) *
                    (double(int64_t(totalVectors / vectors)) *
                         getTileCost(height, vectors) +
                     getTileCost(height, totalVectors % vectors));
      if (cost < best)
        std::tie(best, tileRows, tileVectors) = std::tuple(cost, height, vectors);
    }
}

void GemmPlan::chooseBlock() {
  int64_t rowBytes = std::max<int64_t>(1, paddedDepth * getByteSize(dot.operand));
  int64_t weightBytes = paddedDepth * columns * getByteSize(storedWeight);
  // Small weights stay near for all rows, so the rows might as well. Large ones
  // are fetched again for each block, so blocks are few.
  int64_t budget = std::clamp(weightBytes, kNearBytes, kBlockBytes);
  int64_t tiles = std::max<int64_t>(1, budget / (rowBytes * tileRows));
  if (weightBytes < kBlockBytes)
    tiles = std::clamp<int64_t>(2 * budget / ((rowBytes + columns) * tileRows), 1,
                                tiles);
  if (rows.isStatic()) {
    int64_t total = llvm::divideCeil(rows.getStatic(), tileRows);
    tiles = llvm::divideCeil(total, llvm::divideCeil(total, tiles));
  }
  blockRows = tiles * tileRows;
}

/// Calls `put(position, step, value)` for each weight, where `position` is that
/// of the first step that shares the element.
template <typename T, typename Put>
static void forEachWeight(const GemmPlan &plan, Put put) {
  const Weights &weights = *plan.weights;
  const T *source = weights.values.getValues<T>().data();
  int64_t group = plan.dot.group, sharing = plan.nibbles ? 2 : 1;
  int64_t paddedColumns = llvm::alignTo(plan.columns, plan.width);
  int64_t panelWidth = plan.getPanelWidth();
  int64_t storedDepth = plan.paddedDepth / sharing;
  int64_t matrices = weights.values.size() / (weights.depth * weights.columns);
  for (int64_t slice = 0; slice < matrices * plan.groups; ++slice) {
    const T *matrix = source + slice / plan.groups * plan.depth * weights.columns +
                      slice % plan.groups * plan.columns;
    for (int64_t first = 0; first < plan.columns; first += panelWidth) {
      int64_t stride = std::min(panelWidth, paddedColumns - first) * group;
      int64_t count = std::min(panelWidth, plan.columns - first);
      int64_t panel = (slice * paddedColumns + first) * storedDepth;
      for (int64_t k = 0; k < plan.depth; ++k) {
        int64_t step = k / group;
        int64_t position = panel + step / sharing * stride + k % group;
        const T *row = matrix + k * weights.columns + first;
        for (int64_t column = 0; column < count; ++column)
          put(position + column * group, step, row[column]);
      }
    }
  }
}

template <typename From, typename To>
static void copyWeights(const GemmPlan &plan, Tensor &packed) {
  To *out = packed.getMutableValues<To>().data();
  forEachWeight<From>(plan, [out](int64_t position, int64_t, From value) {
    out[position] = To(value);
  });
}

Tensor GemmPlan::packWeights() const {
  if (depth == 0)
    return {storedWeight, 0};
  int64_t slices = weights->values.size() / (depth * columns);
  Tensor packed(storedWeight, {slices, int64_t(llvm::alignTo(columns, width)),
                               paddedDepth / (nibbles ? 2 : 1)});
  if (nibbles) {
    uint8_t *out = packed.getMutableValues<uint8_t>().data();
    forEachWeight<int32_t>(*this, [out](int64_t position, int64_t step, int32_t value) {
      out[position] |= (value & 15) << (step % 2 * 4);
    });
    return packed;
  }
  size_t from = getByteSize(weights->values.getType());
  switch (getByteSize(storedWeight)) {
  case 1:
    (from == 1 ? copyWeights<int8_t, int8_t> : copyWeights<int32_t, int8_t>)(*this, packed);
    break;
  case 2:
    (from == 2 ? copyWeights<int16_t, int16_t> : copyWeights<int32_t, int16_t>)(*this, packed);
    break;
  case 4:
    copyWeights<int32_t, int32_t>(*this, packed);
    break;
  default:
    copyWeights<int64_t, int64_t>(*this, packed);
  }
  return packed;
}
