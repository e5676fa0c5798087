#include "qat/Numerics/Quantizers.h"

#include "Formulas.h"
#include "qat/Numerics/FlushToZero.h"

#include <vector>

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::formulas;

/// Calls `visit(index, channel)` for each element, in order.
template <typename Visit>
static void forEachElement(const Tensor &tensor, std::optional<int64_t> axis,
                           Visit visit) {
  axis = resolveAxis(axis, tensor.getRank());
  ArrayRef<int64_t> shape = tensor.getShape();
  int64_t channels = axis ? shape[*axis] : 1;
  int64_t run = llvm::product_of(shape.drop_front(axis ? *axis + 1 : 0));
  for (int64_t index = 0; index < tensor.size();)
    for (int64_t channel = 0; channel < channels; ++channel)
      for (int64_t end = index + run; index < end; ++index)
        visit(index, channel);
}

/// One `Formula` for each channel of `range`.
template <typename Formula, typename T = float, typename Spec, typename... Rest>
static std::vector<Formula> makeFormulas(const Spec &spec, const MinMax &range,
                                         Rest... rest) {
  std::vector<Formula> result;
  for (auto [min, max] :
       llvm::zip_equal(range.min.getValues<T>(), range.max.getValues<T>()))
    result.emplace_back(spec, min, max, rest...);
  return result;
}

template <typename T, typename Formula>
static Tensor apply(const std::vector<Formula> &formulas, const Tensor &input,
                    std::optional<int64_t> axis) {
  Tensor result(input.getType(), input.getShape());
  ArrayRef<T> from = input.getValues<T>();
  MutableArrayRef<T> to = result.getMutableValues<T>();
  forEachElement(input, axis, [&](int64_t index, int64_t channel) {
    to[index] = formulas[channel](from[index]);
  });
  return result;
}

MinMax qat::measureRange(const Tensor &input, std::optional<int64_t> axis) {
  FlushToZero flush;
  SmallVector<int64_t> shape;
  if (axis)
    shape.push_back(input.getShape()[*resolveAxis(axis, input.getRank())]);
  MinMax range{{input.getType(), shape}, {input.getType(), shape}};
  std::vector<double> mins(range.min.size(), INFINITY);
  std::vector<double> maxs(range.max.size(), -INFINITY);
  forEachElement(input, axis, [&](int64_t index, int64_t channel) {
    double value = input.getFloat(index);
    mins[channel] = std::min(mins[channel], value);
    maxs[channel] = std::max(maxs[channel], value);
  });
  for (int64_t channel = 0; channel < range.min.size(); ++channel) {
    // Adding zero turns -0 into +0.
    range.min.setFloat(channel, mins[channel] + 0.0);
    range.max.setFloat(channel, maxs[channel] + 0.0);
  }
  return range;
}

static Tensor applyScaled(const FakeQuantSpec &spec, const Tensor &input,
                          const MinMax &range, bool clamps) {
  if (input.getType() == ScalarType::F64)
    return apply<double>(
        makeFormulas<ScaledRange<double>, double>(spec, range, clamps), input,
        spec.axis);
  return apply<float>(makeFormulas<ScaledRange<float>>(spec, range, clamps),
                      input, spec.axis);
}

Tensor qat::fakeQuantize(const FakeQuantSpec &spec, const Tensor &input,
                         const MinMax &range) {
  FlushToZero flush;
  if (spec.formula == FakeQuantFormula::Qdq)
    return applyScaled(spec, input, range, /*clamps=*/true);
  return apply<float>(makeFormulas<NudgedRange>(spec, range), input,
                      spec.getAxis());
}

Tensor qat::fakeQuantizeMeasured(const FakeQuantSpec &spec,
                                 const Tensor &input) {
  FlushToZero flush;
  return applyScaled(spec, input, measureRange(input, spec.axis),
                     /*clamps=*/false);
}

Tensor qat::quantize(const Grid &grid, const Tensor &input) {
  FlushToZero flush;
  Tensor levels(ScalarType::I64, input.getShape());
  llvm::transform(input.getValues<float>(),
                  levels.getMutableValues<int64_t>().begin(),
                  [&](float value) { return grid.getLevel(value); });
  return levels;
}

std::array<Tensor, 3> qat::getFakeQuantGradients(const FakeQuantSpec &spec,
                                                 const Tensor &gradient,
                                                 const Tensor &input,
                                                 const MinMax &range) {
  FlushToZero flush;
  std::array results = {Tensor(ScalarType::F32, input.getShape()),
                        Tensor(ScalarType::F32, range.min.getShape()),
                        Tensor(ScalarType::F32, range.max.getShape())};
  MutableArrayRef<float> inside = results[0].getMutableValues<float>();
  MutableArrayRef<float> below = results[1].getMutableValues<float>();
  MutableArrayRef<float> above = results[2].getMutableValues<float>();
  auto ranges = makeFormulas<NudgedRange>(spec, range);
  forEachElement(input, spec.getAxis(), [&](int64_t index, int64_t channel) {
    const NudgedRange &nudged = ranges[channel];
    float incoming = gradient.getValues<float>()[index];
    float value = input.getValues<float>()[index];
    if (nudged.isZero) {
      inside[index] = incoming;
      return;
    }
    inside[index] =
        incoming * float(nudged.low <= value && value <= nudged.high);
    below[channel] += incoming * float(value < nudged.low);
    above[channel] += incoming * float(value > nudged.high);
  });
  return results;
}

Encoded qat::encode(const CodeSpec &spec, const Tensor &input,
                    const MinMax &range) {
  FlushToZero flush;
  Encoded result{{spec.type, input.getShape()},
                 {{ScalarType::F32, range.min.getShape()},
                  {ScalarType::F32, range.max.getShape()}}};
  auto encoders = makeFormulas<Encoder>(spec, range);
  for (auto [channel, encoder] : llvm::enumerate(encoders)) {
    result.range.min.getMutableValues<float>()[channel] = encoder.low;
    result.range.max.getMutableValues<float>()[channel] = encoder.high;
  }
  ArrayRef<float> values = input.getValues<float>();
  forEachElement(input, spec.axis, [&](int64_t index, int64_t channel) {
    result.codes.setInt(index, encoders[channel](values[index]));
  });
  return result;
}

Tensor qat::decode(const CodeSpec &spec, const Tensor &codes,
                   const MinMax &range) {
  FlushToZero flush;
  Tensor result(ScalarType::F32, codes.getShape());
  MutableArrayRef<float> values = result.getMutableValues<float>();
  auto decoders = makeFormulas<Decoder>(spec, range);
  forEachElement(codes, spec.axis, [&](int64_t index, int64_t channel) {
    values[index] = decoders[channel](float(codes.getInt(index)));
  });
  return result;
}
