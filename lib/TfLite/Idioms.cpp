#include "Idioms.h"

#include "Form.h"
#include "qat/Dialect/IntegerOps.h"
#include "qat/Dialect/Shapes.h"

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::litert;

static Value skipDequantize(Value value) {
  auto op = value.getDefiningOp<DequantizeOp>();
  return op ? op.getInput() : value;
}

static BinaryOp getBinary(Value value, BinaryKind kind) {
  auto op = value.getDefiningOp<BinaryOp>();
  return op && op.getKind() == kind ? op : nullptr;
}

/// The reduction of this `kind` that `value` is, with its axes kept.
static ReduceOp getReduction(Value value, ReduceKind kind) {
  auto reshape = skipDequantize(value).getDefiningOp<ReshapeOp>();
  auto op = reshape
                ? skipDequantize(reshape.getInput()).getDefiningOp<ReduceOp>()
                : nullptr;
  if (!op || op.getKind() != kind)
    return nullptr;
  SmallVector<int64_t> kept(getShape(op.getInput()));
  for (int64_t axis : op.getAxes())
    kept[axis] = 1;
  return getShape(value) == ArrayRef(kept) ? op : nullptr;
}

ReduceOp litert::matchShift(Value value) {
  BinaryOp shift = getBinary(value, BinaryKind::Sub);
  ReduceOp top =
      shift ? getReduction(shift.getRhs(), ReduceKind::Max) : nullptr;
  return top && skipDequantize(top.getInput()) == skipDequantize(shift.getLhs())
             ? top
             : nullptr;
}

bool litert::sumsShiftedPowers(ReduceOp op) {
  auto powers = op.getInput().getDefiningOp<UnaryOp>();
  if (op.getKind() != ReduceKind::Sum || !powers ||
      powers.getKind() != UnaryKind::Exp)
    return false;
  ReduceOp top = matchShift(powers.getInput());
  return top && top.getAxes() == op.getAxes();
}

Value litert::matchSoftmax(Operation *op) {
  BinaryOp quotient = getBinary(op->getResult(0), BinaryKind::Div);
  ReduceOp total =
      quotient ? getReduction(quotient.getRhs(), ReduceKind::Sum) : nullptr;
  if (!total || total.getInput() != quotient.getLhs() ||
      !sumsShiftedPowers(total) ||
      total.getAxes() != ArrayRef(quotient.getType().getRank() - 1))
    return nullptr;
  Value shifted = quotient.getLhs().getDefiningOp<UnaryOp>().getInput();
  return shifted.getDefiningOp<BinaryOp>().getLhs();
}

namespace {
/// The ways to place the new pixels, as bits of a set.
enum Sampling : unsigned { Plain = 1, Corners = 2, HalfPixel = 4 };

struct Blend {
  Value image;
  unsigned samplings = 0;
};
} // namespace

/// Matches `low + (high - low) * share` of pixels along `axis`.
static Blend matchBlend(Value value, int64_t axis) {
  BinaryOp sum = getBinary(value, BinaryKind::Add);
  BinaryOp part = sum ? getBinary(sum.getRhs(), BinaryKind::Mul) : nullptr;
  BinaryOp gap = part ? getBinary(part.getLhs(), BinaryKind::Sub) : nullptr;
  if (!gap || gap.getRhs() != sum.getLhs() || getShape(value).size() != 4)
    return {};
  auto low = skipDequantize(gap.getRhs()).getDefiningOp<GatherOp>();
  auto high = skipDequantize(gap.getLhs()).getDefiningOp<GatherOp>();
  if (!low || !high || low.getInput() != high.getInput() ||
      int64_t(low.getAxis()) != axis || int64_t(high.getAxis()) != axis)
    return {};
  int64_t from = getShape(low.getInput())[axis], to = getShape(value)[axis];
  Tensor lower = getConstant(low.getIndices());
  Tensor upper = getConstant(high.getIndices());
  Tensor shares = getConstant(part.getRhs());
  if (!lower || !upper || !shares || lower.getShape() != ArrayRef(to) ||
      upper.getShape() != ArrayRef(to) || shares.size() != to ||
      shares.getRank() < 4 - axis || shares.getShape().end()[axis - 4] != to)
    return {};

  Blend blend = {low.getInput(), Plain | Corners | HalfPixel};
  double ratio = double(from) / double(to);
  for (int64_t index = 0; index < to; ++index) {
    int64_t first = lower.getInt(index), gap = upper.getInt(index) - first;
    double position = double(first) + double(gap) * shares.getFloat(index);
    auto expect = [&](Sampling sampling, double wanted) {
      wanted = std::clamp(wanted, 0.0, double(from - 1));
      if (gap < 0 || gap > 1 || !(std::abs(position - wanted) < 1e-3))
        blend.samplings &= ~sampling;
    };
    expect(Plain, double(index) * ratio);
    expect(Corners, double(index * (from - 1)) / std::max(double(to - 1), 1.0));
    expect(HalfPixel, (double(index) + 0.5) * ratio - 0.5);
  }
  return blend;
}

std::optional<Resize> litert::matchResize(Operation *op) {
  Blend blend = matchBlend(op->getResult(0), 1);
  if (!blend.samplings)
    blend = matchBlend(op->getResult(0), 2);
  else if (Blend columns = matchBlend(blend.image, 2);
           columns.samplings & blend.samplings)
    blend = {columns.image, columns.samplings & blend.samplings};
  if (!blend.samplings)
    return std::nullopt;
  bool halfPixel = blend.samplings & HalfPixel;
  return Resize{blend.image, !halfPixel && !(blend.samplings & Plain),
                halfPixel};
}

int64_t litert::countRepeats(GatherOp op) {
  Tensor indices = getConstant(op.getIndices());
  int64_t size = getShape(op.getInput())[op.getAxis()];
  if (!indices || indices.getRank() != 1 || size <= 0 || indices.size() % size)
    return 0;
  int64_t repeats = indices.size() / size;
  for (int64_t index = 0; index < indices.size(); ++index)
    if (indices.getInt(index) != index / repeats)
      return 0;
  return repeats;
}
