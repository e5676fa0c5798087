#include "Kernels/GemmOutliers.h"

#include "Emit/Arithmetic.h"

using namespace mlir;
using namespace mlir::qat;

// An entry has 32 bits: from the lowest, the weight, its column in the panel,
// and the number of its pair in the column.
static constexpr int kColumnShift = 8;
static constexpr int kPairShift = 16;

void GemmPlan::considerOutliers(Program &program, Operation *op) {
  constexpr int64_t kLeastRows = 16, kMostDepth = 2 << (32 - kPairShift);
  DotProduct bytes =
      DotProduct::choose(program.e.target, op, weights, /*limitsPairs=*/true);
  if (bytes.largestPair == 0 || !bytes.takesInputAsStored() || window ||
      groups != 1 || !batch.empty() || depth % bytes.group != 0 ||
      depth > kMostDepth || (rows.isStatic() && rows.getStatic() < kLeastRows))
    return;

  // In cycles for each row, as measured with AVX2. The gain must be clear, and
  // the entries must add little to the model's size.
  auto size = double(depth * columns);
  double gain = 0.006 * size;
  double transposing = 0.3 * double(columns) + 0.1 * double(depth);
  double most = std::min(0.01 * size, (gain - transposing) / 0.25);

  std::vector<Outlier> found;
  const int32_t *pair = weights->values.getValues<int32_t>().data();
  for (int64_t k = 0; k < depth; k += 2, pair += 2 * columns)
    for (int64_t column = 0; column < columns; ++column) {
      // Operands are not negative, so weights of unlike signs cannot add up.
      int64_t sum = pair[column] + pair[columns + column];
      if (sum <= bytes.largestPair && -sum <= bytes.largestPair)
        continue;
      found.push_back({k, column, pair[column]});
      if (double(found.size()) > most)
        return;
    }
  dot = bytes;
  outliers = std::move(found);
}

OutlierSums::OutlierSums(Program &program, const GemmPlan &plan)
    : e(program.e), plan(plan),
      height(llvm::alignTo(plan.blockRows, plan.width)) {
  int64_t panelWidth = plan.getPanelWidth();
  std::vector<SmallVector<int64_t, 0>> panels(plan.getPanels());
  for (const GemmPlan::Outlier &outlier : plan.outliers)
    panels[outlier.column / panelWidth].push_back(int32_t(
        outlier.depth / 2 << kPairShift |
        outlier.column % panelWidth << kColumnShift | uint8_t(outlier.weight)));
  SmallVector<int64_t> all, firsts = {0};
  for (ArrayRef<int64_t> panel : panels) {
    llvm::append_range(all, panel);
    firsts.push_back(std::ssize(all));
  }
  entries =
      program.addConstant(Tensor::fromInts(all.size(), all, ScalarType::I32));
  starts = program.addConstant(
      Tensor::fromInts(firsts.size(), firsts, ScalarType::I64));
}

void OutlierSums::allocate() {
  operands = e.allocateScratch(
      e.getI32Type(), llvm::alignTo(plan.getSteps(), plan.width) * height);
  byColumn = e.allocateScratch(e.getI32Type(), plan.getPanelWidth() * height);
  byRow = e.allocateScratch(e.getI32Type(), plan.getPanelWidth() * height);
}

/// Transposes as many vectors as each has lanes, by swapping ever larger
/// blocks.
static void transpose(Emitter &e, MutableArrayRef<Value> vectors) {
  int64_t width = std::ssize(vectors);
  for (int64_t block = 1; block < width; block *= 2)
    for (int64_t index = 0; index < width; ++index) {
      if (index & block)
        continue;
      Value first = vectors[index], second = vectors[index + block];
      for (int64_t shift : {int64_t(0), block})
        vectors[index + shift] =
            e.shuffle(first, second, width, [&](int64_t lane) {
              return (lane & block ? width + lane - block : lane) + shift;
            });
    }
}

void OutlierSums::openBlock(const Buffer &input, const Index &begin,
                            const Index &end) {
  int64_t width = plan.width, group = plan.dot.group;
  e.loop(0, height, width, [&](const Index &top) {
    SmallVector<Index> rowStarts;
    for (int64_t row = 0; row < width; ++row)
      rowStarts.push_back((begin + top + row).min(end - 1) * plan.depth);
    e.vectorLoop(
        0, plan.depth, width * group, {},
        [&](const Index &k, const Lanes &lanes, ValueRange) {
          Emitter::Values vectors;
          for (const Index &start : rowStarts)
            vectors.push_back(
                e.bitcast(e.load(input, start + k, lanes), e.getI32Type()));
          transpose(e, vectors);
          for (auto [step, vector] : llvm::enumerate(vectors))
            e.store(vector, operands, (k / group + step) * height + top, width);
          return Emitter::Values();
        });
  });
}

void OutlierSums::addEntry(const Index &position) {
  Value entry = e.load(entries, position, 1);
  auto getField = [&](int shift, int64_t mask) {
    return e.emit<arith::AndIOp>(
        e.emit<arith::ShRUIOp>(entry, e.getInt(entry.getType(), shift)),
        e.getInt(entry.getType(), mask));
  };
  auto getIndex = [&](Value field) {
    return Index(e, e.emit<arith::IndexCastOp>(e.getIndexType(), field));
  };
  Index column = getIndex(getField(kColumnShift, 0xff)) * height;
  Index step = getIndex(getField(kPairShift + 1, 0x7fff)) * height;
  // The lowest bit of the pair's number picks the first or the third byte.
  Value weight =
      e.emit<arith::ShLIOp>(getField(0, 0xff), getField(kPairShift - 4, 16));
  Value weights = e.bitcast(e.splat(weight, plan.width), e.getI8Type());
  e.loop(0, height, plan.width, [&](const Index &row) {
    Value bytes =
        e.bitcast(e.load(operands, step + row, plan.width), e.getI8Type());
    Value sums = e.load(byColumn, column + row, plan.width);
    e.store(plan.dot.emitStep(e, sums, bytes, weights), byColumn, column + row,
            plan.width);
  });
}

void OutlierSums::openPanel(const Index &number, int64_t vectors) {
  int64_t width = plan.width;
  auto getStart = [&](const Index &panel) {
    return Index(e, e.emit<arith::IndexCastOp>(e.getIndexType(),
                                               e.load(starts, panel, 1)));
  };
  e.loop(0, vectors * width * height, width, [&](const Index &position) {
    e.store(emitConstant(e, ScalarType::I32, width, 0), byColumn, position,
            width);
  });
  e.loop(getStart(number), getStart(number + 1), 1,
         [&](const Index &position) { addEntry(position); });
  e.loop(0, vectors * width, width, [&](const Index &left) {
    e.loop(0, height, width, [&](const Index &top) {
      Emitter::Values sums;
      for (int64_t column = 0; column < width; ++column)
        sums.push_back(e.load(byColumn, (left + column) * height + top, width));
      transpose(e, sums);
      for (auto [row, line] : llvm::enumerate(sums))
        e.store(line, byRow, (top + row) * plan.getPanelWidth() + left, width);
    });
  });
}

Value OutlierSums::load(const Index &row, int64_t vector) {
  return e.load(byRow, row * plan.getPanelWidth() + vector * plan.width,
                plan.width);
}
