// The reference results of the ops of OrderOps.td.

#include "Evaluate.h"
#include "Kernels.h"

#include "qat/Dialect/OrderOps.h"

#include <cmath>
#include <queue>

using namespace mlir;
using namespace mlir::qat;

using Operands = ArrayRef<Tensor>;
using Ints = SmallVector<int64_t>;

static Results compute(ScanOp op, Operands in) {
  auto axis = int64_t(op.getAxis());
  Ints shape(in[0].getShape()), begin(shape.size(), 0), steps(shape.size(), 1);
  int64_t length = std::exchange(shape[axis], 1);
  if (in[0].size() == 0)
    return SmallVector<Tensor>{in[0]};
  SmallVector<Tensor> totals;
  for (; begin[axis] < length; ++begin[axis]) {
    Tensor next = kernels::slice(in[0], begin, steps, shape);
    totals.push_back(totals.empty()
                         ? next
                         : kernels::binary(op.getKind(), totals.back(), next));
  }
  return SmallVector<Tensor>{kernels::concat(totals, axis, in[0].getShape())};
}

static Results compute(FindTrueOp, Operands in) {
  Ints positions;
  for (int64_t position : llvm::seq(in[0].size()))
    if (in[0].getInt(position) != 0)
      positions.push_back(position);
  positions.resize(in[0].size(), -1);
  return SmallVector<Tensor>{
      Tensor::fromInts(in[0].getShape(), positions, ScalarType::I64)};
}

static Results compute(TopKOp op, Operands in) {
  Ints shape(in[0].getShape());
  int64_t count = op.getCount() ? in[1].getInt(0) : getShape(op).back();
  int64_t length = std::exchange(shape.back(), count);
  if (count < 0 || count > length)
    return op.emitError("cannot take the ")
           << count << " largest of " << length << " values";
  return SmallVector<Tensor>{
      kernels::withWorkType(in[0].getType(), [&]<typename T>(T) {
        kernels::Values<T> values(in[0]);
        Ints positions;
        for (int64_t start = 0; start < in[0].size(); start += length) {
          auto order = llvm::to_vector(llvm::seq(length));
          llvm::sort(order, [&](int64_t lhs, int64_t rhs) {
            T x = values[start + lhs], y = values[start + rhs];
            if (std::isnan(x) || std::isnan(y))
              return std::pair(!std::isnan(x), lhs) <
                     std::pair(!std::isnan(y), rhs);
            return std::pair(y, lhs) < std::pair(x, rhs);
          });
          positions.append(order.begin(), order.begin() + count);
        }
        return Tensor::fromInts(shape, positions, ScalarType::I64);
      })};
}

static float getIntersectionOverUnion(const float *first, const float *second) {
  float shared = 1, firstArea = 1, secondArea = 1;
  for (int side : {0, 1}) {
    auto [firstLow, firstHigh] = std::minmax(first[side], first[side + 2]);
    auto [secondLow, secondHigh] = std::minmax(second[side], second[side + 2]);
    firstArea *= firstHigh - firstLow;
    secondArea *= secondHigh - secondLow;
    shared *= std::max(
        std::min(firstHigh, secondHigh) - std::max(firstLow, secondLow), 0.0F);
  }
  return firstArea > 0 && secondArea > 0
             ? shared / (firstArea + secondArea - shared)
             : 0;
}

/// The picks of one row, with their scores.
static SmallVector<std::pair<int64_t, float>>
suppressRow(ArrayRef<float> scores, Operands in,
            function_ref<float(int64_t, int64_t)> getOverlap) {
  auto mostOverlap = float(in[3].getFloat(0)), least = float(in[4].getFloat(0));
  float sigma = in.size() > 5 ? float(in[5].getFloat(0)) : 0;
  // The position is negated, so that the earlier of equal scores is on top.
  std::priority_queue<std::pair<float, int64_t>> candidates;
  for (auto [box, score] : llvm::enumerate(scores))
    if (score > least)
      candidates.emplace(score, -int64_t(box));

  SmallVector<std::pair<int64_t, float>> picks;
  while (!candidates.empty() && std::ssize(picks) < in[2].getInt(0)) {
    auto [before, box] = candidates.top();
    candidates.pop();
    float score = scores[-box];
    for (int64_t pick : llvm::make_first_range(llvm::reverse(picks))) {
      float overlap = getOverlap(-box, pick);
      if (sigma > 0)
        score *= std::exp(-0.5F / sigma * overlap * overlap);
      else if (overlap > mostOverlap)
        score = least;
      if (!(score > least))
        break;
    }
    if (score == before)
      picks.emplace_back(-box, score);
    else if (score > least)
      candidates.emplace(score, box);
  }
  return picks;
}

static Results compute(SuppressOp op, Operands in) {
  ArrayRef<int64_t> shape = in[1].getShape();
  int64_t count = shape[2], width = op.getOverlaps() ? count : 4;
  bool sharesBoxes = getShape(op.getBoxes())[1] == 1;
  if (!llvm::equal(in[0].getShape(),
                   Ints{shape[0], sharesBoxes ? 1 : shape[1], count, width}))
    return op.emitError("the boxes do not fit the scores");
  Tensor picks(ScalarType::I64, shape), scores(ScalarType::F32, shape);
  llvm::fill(picks.getMutableValues<int64_t>(), -1);
  for (int64_t row : llvm::seq(shape[0] * shape[1])) {
    const float *boxes = in[0].getValues<float>().data() +
                         (sharesBoxes ? row / shape[1] : row) * count * width;
    auto getOverlap = [&](int64_t box, int64_t pick) {
      return op.getOverlaps()
                 ? boxes[box * width + pick]
                 : getIntersectionOverUnion(boxes + 4 * box, boxes + 4 * pick);
    };
    int64_t place = row * count;
    for (auto [box, score] : suppressRow(
             in[1].getValues<float>().slice(place, count), in, getOverlap)) {
      picks.setInt(place, box);
      scores.setFloat(place++, score);
    }
  }
  return SmallVector<Tensor>{picks, scores};
}

void qat::attachOrderOpEvaluations(MLIRContext *context) {
  attachEvaluation<ScanOp, FindTrueOp, TopKOp, SuppressOp>(
      context, [](auto op, Operands in) { return compute(op, in); });
}
