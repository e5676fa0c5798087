#include "LinearForm.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;

/// More terms would recompute long sums for each of their users.
static constexpr size_t kMostTerms = 4;
/// At this many levels, `f32` resolves an eighth of one.
static constexpr double kMostCancellation = 0x1p20;

/// On a finer lattice than this, ties are too rare to look for.
static constexpr int kFinestLattice = 256;
/// Summing floats is slow, so an average does it only if more than one value in
/// this many is a tie.
static constexpr int kFinestLatticeOfAverages = 50;
/// Beside a level of 8 bits, `f32` resolves a quarter of a step of this
/// lattice.
static constexpr int kFinestExactLattice = 4096;

Type qat::getLevelType(MLIRContext *context, const Grid &grid) {
  return quant::UniformQuantizedType::get(
      /*flags=*/0, IntegerType::get(context, grid.highest < 256 ? 8 : 16),
      Float32Type::get(context), grid.scale, grid.zeroPoint, grid.lowest,
      grid.highest);
}

Grid qat::getGridOf(Value levels) {
  return getGrid(
      cast<quant::UniformQuantizedType>(getElementTypeOrSelf(levels)));
}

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
  if (std::min(lhs.leastCeiling, rhs.leastCeiling) < INFINITY)
    return std::nullopt;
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

  // A rectifier commutes with positive factors.
  if (kind == BinaryKind::Mul && rhs.isConstant() && lhs.lowest == 0 &&
      rhs.offset.size() > 1 &&
      llvm::all_of(rhs.offset, [](double factor) { return factor > 0; })) {
    lhs.leastCeiling = lhs.highest * *llvm::min_element(rhs.offset);
    lhs.highest = INFINITY;
    return scale(lhs, rhs.offset, std::multiplies());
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

/// For each channel, its offset and its multipliers.
static SmallVector<Coefficients, 1> splitChannels(const LinearForm &form) {
  size_t count = form.offset.size();
  for (const LinearForm::Term &term : form.terms)
    count = std::max(count, term.multiplier.size());
  SmallVector<Coefficients, 1> channels(count);
  for (auto [index, channel] : llvm::enumerate(channels)) {
    channel.push_back(form.offset[index % form.offset.size()]);
    for (const LinearForm::Term &term : form.terms)
      channel.push_back(term.multiplier[index % term.multiplier.size()]);
  }
  return channels;
}

/// Scales in a simple ratio put every sum on a lattice. This is the number of
/// its points to a level, or 0. If it is even, one point in so many is a tie.
static int findLattice(ArrayRef<Coefficients> channels, int finest) {
  for (int steps = 1; steps <= finest; ++steps) {
    auto isOnLattice = [&](double value) {
      double count = value * steps;
      return std::abs(count - std::round(count)) <=
             1e-6 * std::min(std::abs(count), 1e3);
    };
    if (llvm::all_of(channels, [&](const Coefficients &values) {
          return llvm::all_of(values, isOnLattice);
        }))
      return steps;
  }
  return 0;
}

/// The same for a lattice of a power of two, which floats hold without error.
static int findExactLattice(const Coefficients &values) {
  for (int steps = 1; steps <= kFinestExactLattice; steps *= 2)
    if (llvm::all_of(values, [&](double value) {
          return value * steps == std::round(value * steps);
        }))
      return steps;
  return 0;
}

static bool hasTies(int lattice) { return lattice > 0 && lattice % 2 == 0; }

bool LinearForm::hasInexactTies(const Grid &grid) const {
  int finest = kFinestLattice;
  for (const Term &term : terms)
    if (term.average)
      finest = kFinestLatticeOfAverages;
    else if (!isa<quant::QuantizedType>(getElementTypeOrSelf(term.input)))
      return false;
  bool isPowerOfTwo = APFloat(grid.scale).getExactLog2() != INT_MIN;
  SmallVector<Coefficients, 1> channels =
      splitChannels(scale(*this, {grid.scale}, std::divides()));
  int64_t tied = llvm::count_if(channels, [&](const Coefficients &channel) {
    return hasTies(findLattice(channel, finest)) &&
           !(isPowerOfTwo && findExactLattice(channel));
  });
  // Among thousands of channels, a few are in a simple ratio by chance.
  return tied * kFinestLattice >= std::ssize(channels);
}

/// For each channel, a shift that rounds its ties up and moves no other sum.
static Coefficients getTieBreaks(const LinearForm &form) {
  SmallVector<Coefficients, 1> channels = splitChannels(form);
  auto getShift = [](int lattice) {
    return hasTies(lattice) ? 0.25 / lattice : 0;
  };
  if (int shared = findLattice(channels, kFinestLattice))
    return {getShift(shared)};
  Coefficients shifts;
  for (const Coefficients &channel : channels)
    shifts.push_back(getShift(findExactLattice(channel)));
  if (llvm::all_equal(shifts))
    shifts.resize(1);
  return shifts;
}

Value LinearForm::emitLevels(ImplicitLocOpBuilder &builder,
                             ArrayRef<int64_t> shape, const Grid &grid) const {
  auto type =
      RankedTensorType::get(shape, getLevelType(builder.getContext(), grid));
  if (grid.getLevel(float(leastCeiling)) < grid.highest)
    return nullptr;
  auto least = int32_t(grid.getLevel(float(lowest)));
  auto most = int32_t(grid.getLevel(float(highest)));

  if (terms.size() == 1 && terms.front().input.getType() == type &&
      least == grid.lowest && most == grid.highest) {
    LinearForm same = ofLevels(terms.front().input);
    if (offset == same.offset &&
        terms.front().multiplier == same.terms.front().multiplier)
      return terms.front().input;
  }

  LinearForm scaled = scale(*this, {grid.scale}, std::divides());
  if (!scaled.isFinite() || getCancellation(scaled) > kMostCancellation)
    return nullptr;
  Coefficients start = {double(grid.zeroPoint)};
  Coefficients tieBreaks = getTieBreaks(scaled);
  if (grid.ties == Rounding::HalfUp)
    start = applyPairwise(start, tieBreaks, std::plus());
  // `qat.requantize` adds the zero point first, so an odd one turns even to
  // odd.
  else if (grid.zeroPoint % 2 != 0 && *llvm::max_element(tieBreaks) > 0)
    return nullptr;
  SmallVector<Value> inputs, multipliers;
  for (const Term &term : scaled.terms) {
    inputs.push_back(term.input);
    multipliers.push_back(emitCoefficients(builder, term.multiplier));
  }
  Value shift = emitCoefficients(
      builder, applyPairwise(scaled.offset, start, std::plus()));
  return RequantizeOp::create(builder, type, inputs, multipliers, shift, least,
                              most);
}
