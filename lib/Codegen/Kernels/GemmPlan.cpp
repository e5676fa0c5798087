#include "Kernels/GemmPlan.h"

#include "qat/Dialect/TensorOps.h"

using namespace mlir;
using namespace mlir::qat;

/// A block of rows fits the second-level cache, and any thread's stack.
static constexpr int64_t kBlockBytes = 256 << 10;
static constexpr int64_t kUnpackedPanelBytes = 512 << 10;
static constexpr int64_t kLeastSharedTiles = 10;
/// What may be expected to stay in the first-level cache.
static constexpr int64_t kNearBytes = 16 << 10;

GemmPlan::GemmPlan(Program &program, Operation *op) {
  readShape(program, op);
  weights = Weights::read(op->getOperand(1), depth, columns * groups);
  dot = DotProduct::choose(program.e.target, op, weights);
  width = dot.getLanes(program.e.target);
  chooseWeightStorage(op);
  paddedDepth = llvm::alignTo(depth, dot.group);

  auto isPlain = [](const WindowAxis &axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.padBefore == 0 &&
           axis.padAfter == 0;
  };
  if (window && llvm::all_of(*window, isPlain))
    window.reset();
  // Whatever follows a row meets zero weights, but it has to be readable.
  packsRows =
      window || !dot.takesInputAsStored() ||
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
    if (llvm::any_of(rhs.drop_back(2),
                     [](int64_t size) { return size != 1; })) {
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
  storedWeight = weights->getNarrowestType();
  nibbles =
      weights->fit(4) && width > 1 && depth * width <= kUnpackedPanelBytes;
}

/// Picks the tile that takes the fewest issue slots, on a CPU that can start
/// two products and two loads in a cycle.
void GemmPlan::chooseTile(const TargetInfo &target) {
  constexpr int64_t kLatencySlots = 8, kMostTileRows = 14, kTypicalRows = 24;
  int64_t totalRows = rows.isStatic() ? rows.getStatic() : kTypicalRows;
  int64_t totalVectors = llvm::divideCeil(columns, width);
  int64_t registers = target.vectorRegisters - 1 - dot.getTemporaries(target);
  int64_t rowBytes =
      std::max<int64_t>(1, paddedDepth * getByteSize(dot.operand));
  int64_t mostRows = std::min(totalRows, kMostTileRows);
  if (packsRows)
    mostRows = std::clamp<int64_t>(kBlockBytes / rowBytes, 1, mostRows);
  bool convertsWeights = storedWeight != dot.weight;

  auto getTileCost = [&](int64_t height, int64_t vectors) -> double {
    if (vectors == 0)
      return 0;
    int64_t products = height * vectors + (convertsWeights ? vectors : 0);
    // Weights may come from afar, and operands are near.
    double step =
        double(std::max({products, height + vectors, kLatencySlots})) +
        0.2 * double(height) + 0.5 * double(vectors);
    // The epilogue packs four registers at a time.
    return step * double(getSteps()) +
           double(height * (2 * vectors + 3 * llvm::divideCeil(vectors, 4)));
  };
  double best = INFINITY;
  int64_t mostVectors = width == 1 ? 1 : std::min<int64_t>(totalVectors, 8);
  if (nibbles)
    mostVectors = std::clamp<int64_t>(kUnpackedPanelBytes / (rowBytes * width),
                                      1, mostVectors);
  for (int64_t vectors = 1; vectors <= mostVectors; ++vectors)
    for (int64_t height = 1;
         height <= mostRows && (height + 1) * vectors <= registers; ++height) {
      double cost = double(llvm::divideCeil(totalRows, height)) *
                    (double(int64_t(totalVectors / vectors)) *
                         getTileCost(height, vectors) +
                     getTileCost(height, totalVectors % vectors));
      if (cost < best)
        std::tie(best, tileRows, tileVectors) =
            std::tuple(cost, height, vectors);
    }
}

void GemmPlan::chooseBlock() {
  int64_t rowBytes =
      std::max<int64_t>(1, paddedDepth * getByteSize(dot.operand));
  int64_t weightBytes = paddedDepth * columns * getByteSize(storedWeight);
  // Small weights stay near for all rows, so the rows might as well. Large ones
  // are fetched again for each block, so blocks are few.
  int64_t budget = std::clamp(weightBytes, kNearBytes, kBlockBytes);
  int64_t tiles = std::max<int64_t>(1, budget / (rowBytes * tileRows));
  if (weightBytes < kBlockBytes)
    tiles = std::clamp<int64_t>(2 * budget / ((rowBytes + columns) * tileRows),
                                1, tiles);
  if (rows.isStatic()) {
    int64_t total = llvm::divideCeil(rows.getStatic(), tileRows);
    blocks = llvm::divideCeil(total, tiles);
    // Threads that share out rows keep their activations from layer to layer,
    // and those that share out panels each fetch part of the weights.
    int64_t tensorBytes = rows.getStatic() * (rowBytes + columns);
    if (weightBytes <= 4 * tensorBytes && total >= kLeastSharedTiles)
      blocks = llvm::alignTo(blocks, 2);
    blocks = std::min(blocks, total);
    tiles = llvm::divideCeil(total, blocks);
  }
  blockRows = tiles * tileRows;
  // Otherwise the first tile of each panel would wait for memory, and the rest
  // leave it idle.
  if (weights && weightBytes >= 4 * kNearBytes && tiles > 1)
    prefetchStride =
        llvm::divideCeil(getPanelSize(getPanelWidth()), tiles * getSteps());
}

Index GemmPlan::getBlocks() const {
  return rows.isStatic() ? blocks : rows.ceilDiv(blockRows);
}

Index GemmPlan::getFirstRow(const Index &block) const {
  if (!rows.isStatic())
    return block * blockRows;
  return block * rows.ceilDiv(tileRows) / blocks * tileRows;
}

int64_t GemmPlan::getPanelSize(int64_t count) const {
  int64_t size = paddedDepth * llvm::alignTo(count, width);
  return nibbles ? llvm::alignTo(size, 2 * kNibbleRun) / 2 : size;
}

int64_t GemmPlan::getMatrixSize() const {
  return columns / getPanelWidth() * getPanelSize(getPanelWidth()) +
         getPanelSize(columns % getPanelWidth());
}

/// Calls `put(position, value)` for each weight, with positions in weights.
template <typename T, typename Put>
static void forEachWeight(const GemmPlan &plan, Put put) {
  const Weights &weights = *plan.weights;
  const T *source = weights.values.getValues<T>().data();
  int64_t group = plan.dot.group, panelWidth = plan.getPanelWidth();
  int64_t matrices = weights.values.size() / (weights.depth * weights.columns);
  int64_t panel = 0;
  for (int64_t slice = 0; slice < matrices * plan.groups; ++slice) {
    const T *matrix = source +
                      slice / plan.groups * plan.depth * weights.columns +
                      slice % plan.groups * plan.columns;
    for (int64_t first = 0; first < plan.columns; first += panelWidth) {
      int64_t count = std::min(panelWidth, plan.columns - first);
      int64_t stride = llvm::alignTo(count, plan.width) * group;
      for (int64_t k = 0; k < plan.depth; ++k) {
        int64_t position = panel + k / group * stride + k % group;
        const T *row = matrix + k * weights.columns + first;
        for (int64_t column = 0; column < count; ++column)
          put(position + column * group, row[column]);
      }
      panel += plan.getPanelSize(count) * (plan.nibbles ? 2 : 1);
    }
  }
}

template <typename From, typename To>
static void copyWeights(const GemmPlan &plan, Tensor &packed) {
  To *out = packed.getMutableValues<To>().data();
  forEachWeight<From>(
      plan, [out](int64_t position, From value) { out[position] = To(value); });
}

static void copyNibbles(const GemmPlan &plan, Tensor &packed) {
  constexpr int64_t kRun = GemmPlan::kNibbleRun;
  MutableArrayRef<uint8_t> bytes = packed.getMutableValues<uint8_t>();
  llvm::fill(bytes, 0x88);
  forEachWeight<int32_t>(
      plan, [out = bytes.data()](int64_t position, int32_t value) {
        out[position / (2 * kRun) * kRun + position % kRun] +=
            value * (position & kRun ? 16 : 1);
      });
}

Tensor GemmPlan::packWeights() const {
  if (depth == 0)
    return {storedWeight, 0};
  int64_t slices = weights->values.size() / (depth * columns);
  Tensor packed(storedWeight, {slices, getMatrixSize()});
  size_t from = getByteSize(weights->values.getType());
  size_t to = getByteSize(storedWeight);
  auto *copy = copyWeights<int32_t, int32_t>;
  if (nibbles)
    copy = copyNibbles;
  else if (to == 1)
    copy =
        from == 1 ? copyWeights<int8_t, int8_t> : copyWeights<int32_t, int8_t>;
  else if (to == 2)
    copy = from == 2 ? copyWeights<int16_t, int16_t>
                     : copyWeights<int32_t, int16_t>;
  else if (to == 8)
    copy = copyWeights<int64_t, int64_t>;
  copy(*this, packed);
  return packed;
}
