#include "Kernels/GemmOutliers.h"

#include "Emit/Arithmetic.h"

#include <map>

using namespace mlir;
using namespace mlir::qat;

// An entry has two bytes: how far it lies behind the one before it in the
// packed panel, and its weight. Zeros bridge longer gaps.
static constexpr int64_t kLongestGap = 255;

// Cycles for each row, between those of Zen 3 and Zen 5 with AVX2: of one
// weight in 16-bit products, of one in 16-bit sums over so many steps, and of
// one outlier.
static constexpr double kWordCycles = 1 / 24.0;
static constexpr std::pair<int64_t, double> kByteCycles[] = {
    {1, 1 / 30.0}, {2, 1 / 38.0}, {4, 1 / 40.0}, {8, 1 / 42.0}};
static constexpr double kOutlierCycles = 0.22;
/// Keeps the entries to a twentieth of the matrix's size, unless it is small.
static constexpr double kLargestShare = 0.024, kFewOutliers = 8192;

/// Takes the largest weights out of each 16-bit sum, until it cannot overflow.
/// Looks at one column in `stride`, and fails if the outliers are too many.
static std::optional<std::vector<GemmPlan::Outlier>>
findOutliers(const Weights &weights, const DotProduct &dot, int64_t stride) {
  int64_t columns = weights.columns, burst = dot.narrowSteps * dot.group;
  const int32_t *values = weights.values.getValues<int32_t>().data();
  double most =
      std::max(kLargestShare * double(weights.depth * columns), kFewOutliers) /
      double(stride);
  std::vector<GemmPlan::Outlier> found;
  for (int64_t first = 0; first < weights.depth; first += burst)
    for (int64_t pair = first; pair < first + dot.group; pair += 2) {
      SmallVector<int64_t, 16> depths;
      for (int64_t k = pair; k < std::min(first + burst, weights.depth);
           k += dot.group)
        depths.append({k, k + 1});
      for (int64_t column = 0; column < columns; column += stride) {
        // Operands are not negative, so weights of unlike signs cannot add up.
        int64_t positive = 0, negative = 0;
        for (int64_t k : depths) {
          int32_t weight = values[k * columns + column];
          positive += weight > 0 ? weight : 0;
          negative += weight < 0 ? weight : 0;
        }
        if (positive <= dot.largestSum && -negative <= dot.largestSum)
          continue;
        SmallVector<GemmPlan::Outlier, 16> all;
        for (int64_t k : depths)
          all.push_back({k, column, values[k * columns + column]});
        llvm::sort(all, [](const auto &lhs, const auto &rhs) {
          return std::tie(lhs.weight, lhs.depth) <
                 std::tie(rhs.weight, rhs.depth);
        });
        for (auto *next = all.begin(); -negative > dot.largestSum; ++next)
          negative -= found.emplace_back(*next).weight;
        while (positive > dot.largestSum)
          positive -= found.emplace_back(all.pop_back_val()).weight;
        if (double(found.size()) > most)
          return std::nullopt;
      }
    }
  return found;
}

void GemmPlan::considerOutliers(Program &program, Operation *op) {
  constexpr int64_t kLeastRows = 16, kSampledColumns = 128,
                    kMostDepth = 1 << 16;
  DotProduct bytes =
      DotProduct::choose(program.e.target, op, weights, /*limitsSums=*/true);
  if (bytes.largestSum == 0 || !bytes.takesInputAsStored() || window ||
      groups != 1 || !batch.empty() || depth % bytes.group != 0 ||
      depth > kMostDepth || (rows.isStatic() && rows.getStatic() < kLeastRows))
    return;

  // Some columns tell how long the sums should be. Costs are per weight.
  int64_t stride = llvm::divideCeil(columns, kSampledColumns);
  auto sampled = double(depth * llvm::divideCeil(columns, stride));
  double transposing = 0.3 / double(depth) + 0.1 / double(columns);
  std::map<double, int64_t> candidates;
  for (auto [steps, cycles] : kByteCycles) {
    bytes.narrowSteps = steps;
    auto found = findOutliers(*weights, bytes, stride);
    if (!found)
      break;
    if (!found->empty())
      cycles += transposing + kOutlierCycles * double(found->size()) / sampled;
    if (cycles < kWordCycles)
      candidates[cycles] = steps;
  }
  for (int64_t steps : llvm::make_second_range(candidates)) {
    bytes.narrowSteps = steps;
    if (auto found = findOutliers(*weights, bytes, 1)) {
      dot = bytes;
      outliers = std::move(*found);
      return;
    }
  }
}

OutlierSums::OutlierSums(Program &program, const GemmPlan &plan)
    : e(program.e), plan(plan),
      height(llvm::alignTo(plan.blockRows, plan.width)),
      usedRows(plan.rows.isStatic() ? height : plan.getFirstRow(1)) {
  std::vector<std::map<int64_t, int32_t>> panels(plan.getPanels());
  for (const GemmPlan::Outlier &outlier : plan.outliers)
    panels[outlier.column / plan.getPanelWidth()][plan.locateInPanel(outlier)] =
        outlier.weight;
  SmallVector<int64_t> all, firsts = {0};
  for (const auto &panel : panels) {
    int64_t last = 0;
    for (auto [position, weight] : panel) {
      for (; position - last > kLongestGap; last += kLongestGap)
        all.append({kLongestGap, 0});
      all.append({position - std::exchange(last, position), uint8_t(weight)});
    }
    firsts.push_back(std::ssize(all));
  }
  entries =
      program.addConstant(Tensor::fromInts(all.size(), all, ScalarType::U8));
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
  e.loop(0, usedRows, width, [&](const Index &top) {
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

Index OutlierSums::addEntry(const Index &place, const Index &last,
                            int64_t vectors, const Buffer &copy) {
  Index position =
      last + Index(e, e.emit<arith::IndexCastUIOp>(e.getIndexType(),
                                                   e.load(entries, place, 1)));
  Value byte = e.load(entries, place + 1, 1);
  if (copy.memref)
    e.store(e.emit<arith::SubIOp>(e.load(copy, position, 1), byte), copy,
            position, 1);
  Index lane = position / plan.dot.group;
  Index step = lane / (vectors * plan.width);
  Index column = lane % (vectors * plan.width);
  Value weight = e.emit<arith::ShLIOp>(
      e.resize(byte, 32, /*isUnsigned=*/true),
      e.emit<arith::IndexCastOp>(e.getI32Type(),
                                 e.materialize(position % plan.dot.group * 8)));
  Value weights = e.bitcast(e.splat(weight, plan.width), e.getI8Type());
  e.loop(0, usedRows, plan.width, [&](const Index &row) {
    Value bytes = e.bitcast(e.load(operands, step * height + row, plan.width),
                            e.getI8Type());
    Value sums = e.load(byColumn, column * height + row, plan.width);
    e.store(plan.dot.emitStep(e, sums, bytes, weights), byColumn,
            column * height + row, plan.width);
  });
  return position;
}

void OutlierSums::openPanel(const Index &number, int64_t vectors,
                            const Buffer &copy) {
  int64_t width = plan.width;
  auto getStart = [&](const Index &panel) {
    return Index(e, e.emit<arith::IndexCastOp>(e.getIndexType(),
                                               e.load(starts, panel, 1)));
  };
  e.loop(0, vectors * width, 1, [&](const Index &column) {
    e.loop(0, usedRows, width, [&](const Index &top) {
      e.store(emitConstant(e, ScalarType::I32, width, 0), byColumn,
              column * height + top, width);
    });
  });
  e.loop(getStart(number), getStart(number + 1), 2, e.materialize(0),
         [&](const Index &place, ValueRange last) {
           Index position = addEntry(place, {e, last.front()}, vectors, copy);
           return Emitter::Values{e.materialize(position)};
         });
  e.loop(0, vectors * width, width, [&](const Index &left) {
    e.loop(0, usedRows, width, [&](const Index &top) {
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
