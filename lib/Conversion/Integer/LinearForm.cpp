#include "LinearForm.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;

/// More terms would recompute long sums for each of their users.
static constexpr size_t kMostTerms = 4;
/// At this many levels, `f32` resolves an eighth of one.
static constexpr double kMostCancellation = 0x1p20;

std::optional<Coefficients> qat::getCoefficients(const Tensor &constant) {
  if (constant.getType() != ScalarType::F32 || constant.size() == 0 ||
      (constant.getRank() > 0 && constant.getShape().back() != constant.size()))
    return std::nullopt;
  ArrayRef<float> values = constant.getValues<float>();
  if (llvm::all_equal(values))
    values = values.take_front();
  return Coefficients(values.begin(), values.end());
}

template <typename Function>
static Coefficients applyPairwise(const Coefficients &lhs,
                                  const Coefficients &rhs, Function function) {
  Coefficients result(std::max(lhs.size(), rhs.size()));
  for (auto [index, value] : llvm::enumerate(result))
    value = function(lhs[index % lhs.size()], rhs[index % rhs.size()]);
  return result;
}

template <typename Function>
static LinearForm scale(LinearForm form, const Coefficients &factor,
                        Function function) {
  for (LinearForm::Term &term : form.terms)
    term.multiplier = applyPairwise(term.multiplier, factor, function);
  form.offset = applyPairwise(form.offset, factor, function);
  return form;
}

LinearForm LinearForm::ofLevels(Value levels) {
  auto type = cast<quant::UniformQuantizedType>(getElementTypeOrSelf(levels));
  return {{{levels, {type.getScale()}}},
          {-type.getScale() * double(type.getZeroPoint())}};
}

std::optional<LinearForm> LinearForm::combine(BinaryKind kind, LinearForm lhs,
                                              const LinearForm &rhs) {
  if (lhs.isConstant() && !rhs.isConstant() && kind != BinaryKind::Sub &&
      kind != BinaryKind::Div)
    return combine(kind, rhs, lhs);
  if (kind == BinaryKind::Min || kind == BinaryKind::Max) {
    if (!rhs.isConstant() || rhs.offset.size() != 1)
      return std::nullopt;
    double bound = rhs.offset.front();
    for (double *limit : {&lhs.lowest, &lhs.highest})
      *limit = kind == BinaryKind::Min ? std::min(*limit, bound)
                                       : std::max(*limit, bound);
    return lhs;
  }

  if (lhs.isClamped() || rhs.isClamped())
    return std::nullopt;
  if (kind == BinaryKind::Mul && rhs.isConstant())
    return scale(lhs, rhs.offset, std::multiplies());
  if (kind == BinaryKind::Div && rhs.isConstant())
    return scale(lhs, rhs.offset, std::divides());
  if (kind == BinaryKind::Sub)
    return combine(BinaryKind::Add, lhs, scale(rhs, {-1}, std::multiplies()));
  if (kind != BinaryKind::Add ||
      lhs.terms.size() + rhs.terms.size() > kMostTerms)
    return std::nullopt;
  lhs.terms.append(rhs.terms);
  lhs.offset = applyPairwise(lhs.offset, rhs.offset, std::plus());
  return lhs;
}

static bool allCoefficients(const LinearForm &form,
                            function_ref<bool(const Coefficients &)> holds) {
  return holds(form.offset) &&
         llvm::all_of(form.terms, [&](const LinearForm::Term &term) {
           return holds(term.multiplier);
         });
}

bool LinearForm::isPerChannel() const {
  return !allCoefficients(
      *this, [](const Coefficients &values) { return values.size() == 1; });
}

bool LinearForm::isFinite() const {
  return allCoefficients(*this, [](const Coefficients &values) {
    return llvm::all_of(
        values, [](double value) { return std::isfinite(float(value)); });
  });
}

Value qat::emitCoefficients(ImplicitLocOpBuilder &builder,
                            const Coefficients &values) {
  SmallVector<float> rounded(values.begin(), values.end());
  SmallVector<int64_t> shape;
  if (rounded.size() > 1)
    shape.push_back(int64_t(rounded.size()));
  return ConstantOp::create(builder, Tensor::fromFloats(shape, rounded));
}

/// How many levels the terms with zero points can reach.
static double getCancellation(const LinearForm &form) {
  double total = 0;
  for (const LinearForm::Term &term : form.terms)
    if (auto levels =
            dyn_cast<quant::QuantizedType>(getElementTypeOrSelf(term.input))) {
      auto [least, most] = std::ranges::minmax(term.multiplier);
      total += std::max(-least, most) * double(levels.getStorageTypeMax());
    }
  return total;
}

/// Scales in a simple ratio put every sum on a coarse lattice, and many on a
/// tie. This is a shift that rounds those up, and moves no other sum.
static double getTieBreak(const LinearForm &form) {
  constexpr int kFinestLattice = 256;
  for (int steps = 1; steps <= kFinestLattice; ++steps)
    if (allCoefficients(form, [&](const Coefficients &values) {
          return llvm::all_of(values, [&](double value) {
            double count = value * steps;
            return std::abs(count - std::round(count)) <=
                   1e-6 * std::min(std::abs(count), 1e3);
          });
        }))
      return steps % 2 == 0 ? 0.25 / steps : 0;
  return 0;
}

Value LinearForm::emitLevels(ImplicitLocOpBuilder &builder,
                             RankedTensorType type, bool tiesUp) const {
  auto levels = cast<quant::UniformQuantizedType>(type.getElementType());
  auto zeroPoint = double(levels.getZeroPoint());
  auto getBound = [&](double limit) {
    return int32_t(std::clamp<double>(
        std::floor(limit / levels.getScale() + 0.5) + zeroPoint,
        double(levels.getStorageTypeMin()),
        double(levels.getStorageTypeMax())));
  };
  int32_t least = getBound(lowest), most = getBound(highest);

  if (terms.size() == 1 && terms.front().input.getType() == type &&
      least == levels.getStorageTypeMin() &&
      most == levels.getStorageTypeMax()) {
    LinearForm same = ofLevels(terms.front().input);
    if (offset == same.offset &&
        terms.front().multiplier == same.terms.front().multiplier)
      return terms.front().input;
  }

  LinearForm scaled = scale(*this, {levels.getScale()}, std::divides());
  if (!scaled.isFinite() || getCancellation(scaled) > kMostCancellation)
    return nullptr;
  if (tiesUp)
    zeroPoint += getTieBreak(scaled);
  SmallVector<Value> inputs, multipliers;
  for (const Term &term : scaled.terms) {
    inputs.push_back(term.input);
    multipliers.push_back(emitCoefficients(builder, term.multiplier));
  }
  Value shift = emitCoefficients(
      builder, applyPairwise(scaled.offset, {zeroPoint}, std::plus()));
  return RequantizeOp::create(builder, type, inputs, multipliers, shift, least,
                              most);
}
