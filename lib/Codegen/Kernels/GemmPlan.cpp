#include "Kernels/GemmPlan.h"

#include "qat/Dialect/TensorOps.h"

using namespace mlir;
using namespace mlir::qat;

/// A block of rows fits the second-level cache, and any thread's stack.
static constexpr int64_t kBlockBytes = 256 << 10;
static constexpr int64_t kUnpackedPanelBytes = 512 << 10;
static constexpr int64_t kLeastSharedTiles = 10;
static constexpr int64_t kMostTileRows = 14;
/// Rows that lie no static distance apart take an address register each.
static constexpr int64_t kMostPointers = 8;
/// What may be expected to stay in the first-level cache.
static constexpr int64_t kNearBytes = 16 << 10;
/// What it takes to gather one vector of operands.
static constexpr int64_t kPackSlots = 6;

static int64_t getBlockBytes(const TargetInfo &target) {
  return target.hasLittleMemory ? 2 << 10 : kBlockBytes;
}

GemmPlan::GemmPlan(Program &program, Operation *op) {
  readShape(program, op);
  weights = Weights::read(op->getOperand(1), depth, columns * groups);
  dot = rows == 1 ? DotProduct::choose(program.e.target, op, weights)
                  : DotProduct::chooseForTiles(program.e.target, op, weights);
  auto isPlain = [](const WindowAxis &axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.padBefore == 0 &&
           axis.padAfter == 0;
  };
  if (window && llvm::all_of(*window, isPlain))
    window.reset();
  considerOutliers(program, op);
  width = dot.getLanes(program.e.target);
  chooseWeightStorage(op);
  paddedDepth = llvm::alignTo(depth, dot.group);

  // Whatever follows a row meets zero weights, but it has to be readable.
  packsRows =
      window || !dot.takesInputAsStored() ||
      (paddedDepth != depth && !program.getBuffer(op->getOperand(0)).padded);
  constexpr int64_t kTypicalRows = 24, kLeastOverlappedSteps = 4;
  overlapsEpilogue = dot.instruction && dot.instruction->leavesUnitsIdle &&
                     rows.isStatic() && rows.getStatic() > kMostTileRows &&
                     getSteps() >= kLeastOverlappedSteps;
  double cost = chooseTile(program.e.target,
                           rows.isStatic() ? rows.getStatic() : kTypicalRows);
  if (window && sides[0].input.isStatic() && sides[1].input.isStatic())
    considerDirect(program, op, cost);
  else if (window && !program.e.target.hasLittleMemory)
    considerRegions(program.e.target, cost);
  if (regionSize == 0)
    chooseBlock(program.e.target);
  if (regionSize == 0 && !rows.isStatic())
    openBlockRows =
        rows.ceilDiv(tileRows).ceilDiv(rows.ceilDiv(blockRows).max(1)).max(1) *
        tileRows;
}

/// Becomes a direct convolution if a row then costs less than it does with
/// patches, whose products take `patchCost`.
void GemmPlan::considerDirect(Program &program, Operation *op,
                              double patchCost) {
  // Threads share out lines, and each image fetches the weights anew.
  constexpr int64_t kLeastLines = 4, kLeastRowsOfBatchedImage = 128;
  constexpr int64_t kFewLines = 32;
  auto [vertical, horizontal] = *window;
  int64_t length = horizontal.getOutput();
  int64_t imageRows = vertical.getOutput() * length;
  if (groups != 1 || horizontal.dilation != 1 || depth == 0 ||
      vertical.getOutput() < kLeastLines ||
      (rows != imageRows && imageRows < kLeastRowsOfBatchedImage))
    return;

  GemmPlan direct = *this;
  direct.isDirect = true;
  direct.overlapsEpilogue = false;
  direct.rows = imageRows;
  direct.runs = vertical.taps;
  int64_t run = depth / vertical.taps;
  direct.paddedDepth = vertical.taps * llvm::alignTo(run, dot.group);
  direct.lineSize =
      (horizontal.padBefore + horizontal.input + horizontal.padAfter) *
      (run / horizontal.taps);
  direct.packsRows = (vertical.padBefore | vertical.padAfter |
                      horizontal.padBefore | horizontal.padAfter) != 0 ||
                     !dot.takesInputAsStored() ||
                     (direct.paddedDepth != depth &&
                      !program.getBuffer(op->getOperand(0)).padded);
  // Padding adds nothing if it is made of zeros. That pays for loops of varying
  // length only where lines are few.
  direct.skipsPadding = dot.shift == dot.zeroPoint && vertical.dilation == 1 &&
                        vertical.getOutput() <= kFewLines &&
                        vertical.padBefore + vertical.padAfter > 0;
  int64_t operandBytes = getByteSize(dot.operand);
  if (direct.packsRows && getLinesRead(1) * direct.lineSize * operandBytes >
                              getBlockBytes(program.e.target))
    return;

  int64_t lanes = program.e.target.getLanes(operandBytes);
  double cost = direct.chooseTile(program.e.target, length);
  if (direct.packsRows)
    cost += double(kPackSlots * vertical.stride * direct.lineSize) /
            double(lanes * length);
  if (cost < patchCost + double(kPackSlots * vertical.taps *
                                llvm::divideCeil(run, lanes)))
    *this = std::move(direct);
}

/// The same for images with open sides.
void GemmPlan::considerRegions(const TargetInfo &target, double patchCost) {
  constexpr int64_t kMostPixels = 1024, kTypicalPixels = 840;
  // For the table, and for the lines that two regions share.
  constexpr double kTableSlots = 3, kRepeats = 1.5;
  auto [vertical, horizontal] = sides;
  int64_t run = depth / vertical.taps, channels = run / horizontal.taps;
  int64_t operandBytes = getByteSize(dot.operand);
  int64_t least = vertical.getReach() * run;
  if (groups != 1 || horizontal.dilation != 1 || depth == 0 ||
      least * operandBytes > kBlockBytes / 4)
    return;

  GemmPlan direct = *this;
  direct.isDirect = true;
  direct.rows = vertical.output * horizontal.output;
  direct.runs = vertical.taps;
  direct.paddedDepth = vertical.taps * llvm::alignTo(run, dot.group);
  // As in `chooseBlock`, large weights want few blocks.
  int64_t weightBytes = depth * columns * getByteSize(storedWeight);
  direct.regionSize = std::max(
      4 * least,
      std::clamp(2 * weightBytes, 2 * kNearBytes, kBlockBytes) / operandBytes);
  int64_t pixel = vertical.stride * horizontal.stride * channels;
  int64_t lanes = target.getLanes(operandBytes);
  double cost = direct.chooseTile(target, kTypicalPixels) + kTableSlots +
                kRepeats * double(kPackSlots * pixel) / double(lanes);
  if (cost >= patchCost + double(kPackSlots * vertical.taps *
                                 llvm::divideCeil(run, lanes)))
    return;
  direct.blockRows = kMostPixels;
  direct.choosePrefetching(kPrefetchingTiles);
  *this = std::move(direct);
}

void GemmPlan::readShape(Program &program, Operation *op) {
  ArrayRef<int64_t> rhs = getShape(op->getOperand(1));
  SmallVector<Index> result = program.getSizes(op->getResult(0));
  result.pop_back();
  if (auto conv = dyn_cast<Conv2DOp>(op)) {
    window = conv.getWindow();
    sides = getWindowSides(program, op);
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
  packsPanels = multipliesActivations(op);
  if (!levels || packsPanels)
    return;
  storedWeight = weights->getNarrowestType();
  nibbles =
      weights->fit(4) && width > 1 && depth * width <= kUnpackedPanelBytes;
}

/// Picks the tile that takes the fewest issue slots, on a CPU that can start
/// two products and two loads in a cycle. Returns the slots for each row.
double GemmPlan::chooseTile(const TargetInfo &target, int64_t totalRows) {
  constexpr int64_t kRegistersBesideEpilogue = 20;
  int64_t totalVectors = llvm::divideCeil(columns, width);
  int64_t registers = target.vectorRegisters - 1 - dot.getTemporaries(target);
  if (overlapsEpilogue)
    registers = std::min(registers, kRegistersBesideEpilogue);
  int64_t rowBytes =
      std::max<int64_t>(1, paddedDepth * getByteSize(dot.operand));
  int64_t mostRows = std::min(totalRows, kMostTileRows);
  if (packsRows && !isDirect)
    mostRows =
        std::clamp<int64_t>(getBlockBytes(target) / rowBytes, 1, mostRows);
  if (overlapsEpilogue)
    mostRows = std::min(mostRows, getSteps());
  if (regionSize != 0 || (!rows.isStatic() && !packsRows))
    mostRows = std::min(mostRows, kMostPointers);
  bool convertsWeights = storedWeight != dot.weight;

  auto getTileCost = [&](int64_t height, int64_t vectors) -> double {
    if (vectors == 0)
      return 0;
    int64_t products = height * vectors + (convertsWeights ? vectors : 0);
    // Each pair of rows is joined first.
    if (dot.pairsRows())
      products = llvm::divideCeil(height, 2) * (2 * vectors + 1);
    // Widening takes the multiplier too.
    if (dot.largestSum != 0 && dot.narrowSteps == 1)
      products *= 2;
    // Weights may come from afar, and operands are near.
    bool isFar = rowBytes * width * vectors >= 2 * kNearBytes;
    double step = countStepSlots(products, height, vectors, isFar);
    // The epilogue packs four registers at a time.
    return step * double(getSteps()) +
           double(height * (2 * vectors + 3 * llvm::divideCeil(vectors, 4)));
  };
  // The weights of each step take registers, and so do sums of two steps.
  int64_t rowsOfOthers = takesTwoSteps() ? 3 : 1;
  int64_t perRow = target.instructions->loadsAhead() || dot.takesLanes();
  int64_t rowGroup = dot.pairsRows() ? 2 : 1;
  double best = INFINITY;
  int64_t mostVectors = width == 1 ? 1 : std::min<int64_t>(totalVectors, 8);
  if (nibbles || packsPanels)
    mostVectors = std::clamp<int64_t>(kUnpackedPanelBytes / (rowBytes * width),
                                      1, mostVectors);
  for (int64_t vectors = 1; vectors <= mostVectors; ++vectors)
    for (int64_t height = 1;
         height <= mostRows &&
         (llvm::divideCeilSigned(height, rowGroup) * rowGroup + rowsOfOthers) *
                     vectors +
                 (height - 1) * perRow <=
             registers;
         ++height) {
      double cost = double(llvm::divideCeil(totalRows, height)) *
                    (double(int64_t(totalVectors / vectors)) *
                         getTileCost(height, vectors) +
                     getTileCost(height, totalVectors % vectors));
      if (cost < best)
        std::tie(best, tileRows, tileVectors) =
            std::tuple(cost, height, vectors);
    }
  return best / double(totalRows);
}

void GemmPlan::chooseBlock(const TargetInfo &target) {
  int64_t unitRows = getUnitRows(), operandBytes = getByteSize(dot.operand);
  int64_t unitTiles = llvm::divideCeil(unitRows, tileRows);
  int64_t inputBytes = std::max<int64_t>(
      1, operandBytes * (isDirect ? (*window)[0].stride * lineSize
                                  : tileRows * paddedDepth));
  int64_t unitBytes = inputBytes + unitRows * columns;
  int64_t weightBytes = paddedDepth * columns * getByteSize(storedWeight);
  // Small weights stay near for all rows, so the rows might as well. Large ones
  // are fetched again for each block, so blocks are few.
  int64_t budget = std::clamp(weightBytes, kNearBytes, kBlockBytes);
  // Each block packs the panels anew.
  if (packsPanels)
    budget = kBlockBytes;
  budget = std::min(budget, getBlockBytes(target));
  int64_t units = std::max<int64_t>(1, budget / inputBytes);
  if (weightBytes < kBlockBytes)
    units = std::clamp<int64_t>(2 * budget / unitBytes, 1, units);
  if (rows.isStatic()) {
    int64_t total = llvm::divideCeil(rows.getStatic(), unitRows);
    blocks = llvm::divideCeil(total, units);
    // Threads that share out rows keep their activations from layer to layer,
    // and those that share out panels each fetch part of the weights.
    if (weightBytes <= 4 * total * unitBytes &&
        (!packsPanels || batch.empty()) &&
        total * unitTiles >= kLeastSharedTiles)
      blocks = llvm::alignTo(blocks, 2);
    blocks = std::min(blocks, total);
    units = llvm::divideCeil(total, blocks);
    // The arithmetic of even shares could overflow 32 bits.
    if (!target.hasThreads)
      blocks = 0;
  }
  blockRows = units * unitRows;
  if (!target.hasLittleMemory)
    choosePrefetching(rows.isStatic() ? units * unitTiles
                                      : std::min(units, kPrefetchingTiles));
}

/// Otherwise the first tile of each panel would wait for memory, and the rest
/// leave it idle.
void GemmPlan::choosePrefetching(int64_t tiles) {
  int64_t weightBytes = paddedDepth * columns * getByteSize(storedWeight);
  if (weights && weightBytes >= 4 * kNearBytes && tiles > 1)
    prefetchStride =
        llvm::divideCeil(getPanelSize(getPanelWidth()), tiles * getSteps());
}

bool GemmPlan::skipsSides() const {
  // Each tap gets a loop of its own.
  constexpr int64_t kMostTaps = 3, kLeastSteps = 16;
  if (!skipsPadding || dot.pairsRows())
    return false;
  const WindowAxis &axis = (*window)[1];
  int64_t channels = depth / runs / axis.taps;
  return tileRows == axis.getOutput() && axis.padBefore + axis.padAfter > 0 &&
         axis.taps <= kMostTaps && channels % dot.group == 0 &&
         channels / dot.group >= kLeastSteps;
}

int64_t GemmPlan::getScratchSize() const {
  if (regionSize != 0)
    return regionSize;
  return isDirect ? getLinesRead(blockRows / getUnitRows()) * lineSize
                  : blockRows * paddedDepth;
}

Index GemmPlan::getBlocks() const {
  if (!rows.isStatic())
    return rows.ceilDiv(openBlockRows);
  return blocks != 0 ? blocks : rows.ceilDiv(blockRows);
}

Index GemmPlan::getFirstRow(const Index &block) const {
  if (!rows.isStatic())
    return block * openBlockRows;
  if (blocks == 0)
    return block * blockRows;
  return block * rows.ceilDiv(getUnitRows()) / blocks * getUnitRows();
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
  int64_t run = plan.depth / plan.runs, panel = 0;
  for (int64_t slice = 0; slice < matrices * plan.groups; ++slice) {
    const T *matrix = source +
                      slice / plan.groups * plan.depth * weights.columns +
                      slice % plan.groups * plan.columns;
    for (int64_t first = 0; first < plan.columns; first += panelWidth) {
      int64_t count = std::min(panelWidth, plan.columns - first);
      int64_t stride = llvm::alignTo(count, plan.width) * group;
      for (int64_t k = 0; k < plan.depth; ++k) {
        int64_t padded = k / run * (plan.paddedDepth / plan.runs) + k % run;
        int64_t position = panel + padded / group * stride + padded % group;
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

int64_t GemmPlan::locateInPanel(const Outlier &outlier) const {
  int64_t column = outlier.column % getPanelWidth();
  int64_t count = std::min(getPanelWidth(), columns - outlier.column + column);
  int64_t lane =
      outlier.depth / dot.group * llvm::alignTo(count, width) + column;
  return lane * dot.group + outlier.depth % dot.group;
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
  int64_t panelWidth = getPanelWidth();
  for (const Outlier &outlier : outliers)
    packed.getMutableBytes()[outlier.column / panelWidth *
                                 getPanelSize(panelWidth) +
                             locateInPanel(outlier)] = 0;
  return packed;
}
