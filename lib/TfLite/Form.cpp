#include "Form.h"

#include "qat/Dialect/Shapes.h"

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::litert;

/// More coefficients than this are better kept as a tensor.
static constexpr int64_t kMostCoefficients = 1 << 20;

/// Makes a form uniform whose coefficients differ only by rounding.
static Form compact(Form form) {
  auto isFlat = [](ArrayRef<double> values) {
    return llvm::all_of(values, [&](double value) {
      return std::abs(value - values[0]) <= 1e-6 * std::abs(values[0]);
    });
  };
  if (!isFlat(form.scales) || !isFlat(form.offsets))
    return form;
  return {{form.scales[0]}, {form.offsets[0]}, 1, form.bounds};
}

std::optional<Form> Form::multiplying(const Tensor &constant,
                                      ArrayRef<int64_t> shape) {
  if (constant.size() == 0 || constant.size() > kMostCoefficients)
    return std::nullopt;
  SmallVector<int64_t> own(shape.size() - constant.getRank(), 1);
  llvm::append_range(own, constant.getShape());
  size_t first = 0, last = own.size();
  while (first < last && own[first] == 1)
    ++first;
  while (first < last && own[last - 1] == 1)
    --last;
  ArrayRef<int64_t> run = shape.slice(first, last - first);
  if (ShapedType::isDynamicShape(shape.drop_front(first)) ||
      llvm::product_of(run) > kMostCoefficients ||
      llvm::is_contained(shape.drop_front(first), 0))
    return std::nullopt;

  Form form;
  form.stride = llvm::product_of(shape.drop_front(last));
  form.scales.resize(llvm::product_of(run));
  form.offsets.resize(form.scales.size());
  for (auto [position, scale] : llvm::enumerate(form.scales)) {
    int64_t rest = int64_t(position), source = 0, step = 1;
    for (size_t axis = last; axis-- > first; rest /= shape[axis]) {
      source += rest % shape[axis] % own[axis] * step;
      step *= own[axis];
    }
    scale = constant.getFloat(source);
    if (!std::isfinite(scale))
      return std::nullopt;
  }
  return compact(std::move(form));
}

std::optional<Form> Form::adding(const Tensor &constant,
                                 ArrayRef<int64_t> shape) {
  std::optional<Form> form = multiplying(constant, shape);
  if (form)
    form->offsets =
        std::exchange(form->scales, std::vector<double>(form->size(), 1));
  return form;
}

bool Form::isIncreasing() const {
  return llvm::all_of(scales, [](double scale) { return scale > 0; });
}

double Form::apply(double value, int64_t position) const {
  int64_t index = position / stride % size();
  return bounds.clamp(value * scales[index] + offsets[index]);
}

Interval Form::apply(Interval range) const {
  Interval hull = {INFINITY, -INFINITY};
  for (auto [scale, offset] : llvm::zip_equal(scales, offsets))
    hull = hull.join(range * Interval{scale, scale} + Interval{offset, offset});
  return bounds.clamp(hull);
}

Interval Form::invert(Interval range) const {
  range = bounds.clamp(range);
  Interval hull = {INFINITY, -INFINITY};
  for (auto [scale, offset] : llvm::zip_equal(scales, offsets))
    if (scale != 0)
      hull = hull.join((range - Interval{offset, offset}) *
                       Interval{1 / scale, 1 / scale});
  return hull.low <= hull.high ? hull : Interval{0, 0};
}

std::optional<Form> Form::after(const Form &inner) const {
  if (inner.isClamped() && !isUniform())
    return std::nullopt;
  Form result;
  result.bounds = inner.isClamped() ? apply(inner.bounds) : bounds;
  result.stride = isUniform()         ? inner.stride
                  : inner.isUniform() ? stride
                                      : std::gcd(stride, inner.stride);
  int64_t count =
      std::lcm(stride * size(), inner.stride * inner.size()) / result.stride;
  if (count > kMostCoefficients)
    return std::nullopt;
  result.scales.resize(count);
  result.offsets.resize(count);
  for (int64_t index = 0; index < count; ++index) {
    int64_t own = index * result.stride / stride % size();
    int64_t other = index * result.stride / inner.stride % inner.size();
    result.scales[index] = scales[own] * inner.scales[other];
    result.offsets[index] = scales[own] * inner.offsets[other] + offsets[own];
  }
  return compact(std::move(result));
}

Form Form::simplify(Encoding encoding) const {
  Form result = *this;
  // Integer conversion breaks ties by up to an eighth of a level.
  if (Interval::of(offsets).getMagnitude() <= 0.13 * encoding.scale)
    llvm::fill(result.offsets, 0);
  result = compact(std::move(result));
  if (result.isUniform() && std::abs(std::abs(result.scales[0]) - 1) < 1e-6)
    result.scales[0] = std::round(result.scales[0]);
  if (!encoding.isQuantized())
    return result;
  if (encoding.getLevel(bounds.low) == encoding.getLowest())
    result.bounds.low = -INFINITY;
  if (encoding.getLevel(bounds.high) == encoding.getHighest())
    result.bounds.high = INFINITY;
  return result;
}

std::optional<Form> Form::before(TransposeOp op) const {
  if (isUniform())
    return *this;
  // The coefficients must lie along a run of axes that stays together.
  ArrayRef<int64_t> shape = getShape(op), order = op.getPermutation();
  size_t first = shape.size();
  auto take = [&](int64_t wanted) {
    int64_t count = 1;
    while (count < wanted && first > 0 && shape[first - 1] > 0)
      count *= shape[--first];
    return count;
  };
  if (take(stride) != stride)
    return std::nullopt;
  size_t last = first;
  if (take(size()) % size() != 0)
    return std::nullopt;
  for (size_t axis = first + 1; axis < last; ++axis)
    if (order[axis] != order[axis - 1] + 1)
      return std::nullopt;
  ArrayRef<int64_t> inner =
      getShape(op.getInput()).drop_front(order[last - 1] + 1);
  if (ShapedType::isDynamicShape(inner))
    return std::nullopt;
  return Form{scales, offsets, llvm::product_of(inner), bounds};
}

Tensor litert::getConstant(Value value) {
  auto constant = value.getDefiningOp<ConstantOp>();
  return constant ? Tensor::fromAttr(constant.getValue()).value_or(Tensor())
                  : Tensor();
}

static std::optional<Form> matchForm(BinaryKind kind, const Tensor &constant,
                                     bool isFirst, ArrayRef<int64_t> shape) {
  if (kind == BinaryKind::Add)
    return Form::adding(constant, shape);
  std::optional<Form> factors = Form::multiplying(constant, shape);
  if (!factors || kind == BinaryKind::Mul)
    return factors;
  if (kind == BinaryKind::Sub) {
    Form sum = *Form::adding(constant, shape);
    for (double &value : isFirst ? sum.scales : sum.offsets)
      value = -value;
    return sum;
  }
  if (kind == BinaryKind::Div && !isFirst &&
      !llvm::is_contained(factors->scales, 0)) {
    for (double &scale : factors->scales)
      scale = 1 / scale;
    return factors;
  }
  if (kind == BinaryKind::Max && factors->isUniform())
    return Form::clamping({factors->scales[0], INFINITY});
  if (kind == BinaryKind::Min && factors->isUniform())
    return Form::clamping({-INFINITY, factors->scales[0]});
  return std::nullopt;
}

std::optional<Term> litert::matchTerm(Operation *op) {
  if (!isa<UnaryOp, BinaryOp>(op) ||
      !getRankedType(op->getResult(0)).getElementType().isF32())
    return std::nullopt;
  if (auto unary = dyn_cast<UnaryOp>(op)) {
    if (unary.getKind() != UnaryKind::Neg)
      return std::nullopt;
    return Term{unary.getInput(), Form::scaling(-1)};
  }
  auto binary = cast<BinaryOp>(op);
  for (unsigned side : {1, 0}) {
    Value data = op->getOperand(1 - side);
    Tensor constant = data.getType() == binary.getType()
                          ? getConstant(op->getOperand(side))
                          : Tensor();
    if (!constant)
      continue;
    if (std::optional<Form> form =
            matchForm(binary.getKind(), constant, side == 0, getShape(data)))
      return Term{data, std::move(*form)};
  }
  return std::nullopt;
}
