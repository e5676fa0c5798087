// Functions of one tensor. They are known by their values and not by their ops,
// since every library spells them in its own way.

#include "Curves.h"
#include "Exporter.h"

#include "llvm/ADT/TypeSwitch.h"

#include <numbers>

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::litert;

namespace {
struct Builtin {
  /// None for the identity.
  std::optional<Code> code;
  std::function<double(double)> function;
  std::optional<Encoding> fixed = std::nullopt;
  /// The slope of a leaky rectifier, or whether a GELU is approximate.
  double parameter = 0;
};
} // namespace

static SmallVector<Builtin, 0> listBuiltins(double slope) {
  using std::numbers::pi, std::numbers::sqrt2;
  return {{std::nullopt, [](double x) { return x; }},
          {Code::Logistic, [](double x) { return 1 / (1 + std::exp(-x)); },
           kUnitEncoding},
          {Code::Tanh, [](double x) { return std::tanh(x); }, kTanhEncoding},
          {Code::HardSwish,
           [](double x) { return x * std::clamp(x + 3, 0.0, 6.0) / 6; }},
          {Code::Abs, [](double x) { return std::abs(x); }},
          {Code::LeakyRelu, [=](double x) { return x < 0 ? slope * x : x; },
           std::nullopt, slope},
          {Code::Elu, [](double x) { return x < 0 ? std::expm1(x) : x; }},
          {Code::Gelu, [](double x) { return x * std::erfc(-x / sqrt2) / 2; }},
          {Code::Gelu,
           [](double x) {
             double inner = std::sqrt(2 / pi) * (x + 0.044715 * x * x * x);
             return x * (1 + std::tanh(inner)) / 2;
           },
           std::nullopt, 1}};
}

/// The factor that takes `builtin` to `values`, each within its `error`.
static std::optional<double> fit(const Builtin &builtin,
                                 ArrayRef<double> points,
                                 ArrayRef<double> values,
                                 function_ref<double(double)> error) {
  auto own = llvm::map_to_vector(points, builtin.function);
  double best =
      std::inner_product(own.begin(), own.end(), values.begin(), 0.0) /
      std::inner_product(own.begin(), own.end(), own.begin(), 0.0);
  for (double factor : {1.0, best})
    if (factor != 0 && llvm::all_of_zip(own, values, [&](double x, double y) {
          return std::abs(x * factor - y) <= error(y);
        }))
      return factor;
  return std::nullopt;
}

/// Floats have no range, so these reach far.
static std::vector<double> listFloatPoints() {
  std::vector<double> points = {-1e4, -100};
  for (int step = -256; step <= 256; ++step)
    points.push_back(step / 16.0);
  points.insert(points.end(), {100, 1e4});
  return points;
}

std::optional<Id> Exporter::emitBuiltin(Value curve, const Target &source,
                                        const Form &form,
                                        const Target &target) {
  Value input = facts[curve].source;
  bool isFloat = !source.encoding.isQuantized();
  std::vector<double> points =
      isFloat ? listFloatPoints()
              : pickPoints(source.encoding, facts[input].range);
  std::vector<double> values = evaluateCurve(curve, input, points);
  double step =
      Encoding::covering(Interval::of(values), Precision::Narrow).scale;
  auto getError = [&](double value) {
    return isFloat ? 1e-5 * (1 + std::abs(value)) : step / 8;
  };
  double slope =
      values.front() / points.front() * points.back() / values.back();

  for (const Builtin &builtin :
       listBuiltins(slope > 0 && slope < 1 ? slope : 0)) {
    std::optional<double> factor = fit(builtin, points, values, getError);
    if (!factor || (builtin.code == Code::LeakyRelu && builtin.parameter == 0))
      continue;
    Form rest = *form.after(Form::scaling(*factor));
    if (!builtin.code)
      return apply(get(input, source), rest, target.encoding);
    auto add = [&](const Target &own) {
      Id tensor = get(input, source);
      if (builtin.code == Code::Gelu) {
        tflite::GeluOptionsT gelu;
        gelu.approximates = builtin.parameter != 0;
        return writer.add(Code::Gelu, tensor, getShape(curve), own.encoding,
                          gelu);
      }
      if (builtin.code != Code::LeakyRelu)
        return writer.add(*builtin.code, tensor, getShape(curve), own.encoding);
      tflite::LeakyReluOptionsT leak;
      leak.slope = float(builtin.parameter);
      return writer.add(Code::LeakyRelu, tensor, getShape(curve), own.encoding,
                        leak);
    };
    if (isFloat)
      return apply(add(Target()), rest, target.encoding);
    if (builtin.fixed) {
      if (builtin.fixed->scale * rest.getGain() >
          kFixedEncodingSlack * target.tolerance)
        continue;
      return apply(add(Target::of(*builtin.fixed)), rest, target.encoding);
    }
    bool isDirect = rest.simplify(target.encoding).isNeutral();
    Encoding own =
        isDirect ? target.encoding
                 : Encoding::covering(
                       Form::scaling(1 / *factor).apply(Interval::of(values)),
                       Precision::Narrow);
    // XNNPACK has no hard swish of integers, but takes its two steps.
    if (builtin.code == Code::HardSwish) {
      Id x = get(input, source);
      writer.seal();
      Id gate = apply(x, {{1.0 / 6}, {0.5}},
                      Encoding::covering({0, 1}, Precision::Narrow));
      return apply(addBinary(Code::Mul, x, gate, own), rest, target.encoding);
    }
    // LiteRT's fixed-point kernels fail on greater ratios.
    if (source.encoding.scale < 64 * own.scale)
      return apply(add(Target::of(own)), rest, target.encoding);
  }
  return std::nullopt;
}

Id Exporter::emitTable(Value curve, const Target &source, const Form &form,
                       Encoding encoding) {
  Value input = facts[curve].source;
  Id indices = castTo(get(input, source), ScalarType::I32);
  Encoding integers = {ScalarType::I32};
  int64_t first = source.encoding.getLowest();
  if (source.getPrecision() == Precision::Wide && facts[input].range.low >= 0)
    first = 0;
  indices = addBinary(first == 0 ? Code::Maximum : Code::Add, indices,
                      writer.addScalar(double(-first), integers), integers);

  std::vector<double> points;
  for (int64_t level = first; level <= source.encoding.getHighest(); ++level)
    points.push_back(getTablePoint(source.encoding, level));
  std::vector<double> values = evaluateCurve(curve, input, points);
  for (double &value : values)
    value = form.apply(value);
  return gather(
      writer.addConstant(encoding.encode(std::ssize(values), values), encoding),
      indices, 0);
}

Target Exporter::chooseSource(Value curve, const Form &form,
                              const Target &target) {
  Value input = facts[curve].source;
  const Facts &known = facts[input];
  if (known.natural)
    return Target::of(*known.natural);
  if (keepsFloats || !known.followsQuantizer)
    return Target();
  double slope = 0;
  if (known.range.isFinite()) {
    std::vector<double> points = pickPoints(
        Encoding::covering(known.range, Precision::Wide), known.range);
    std::vector<double> values = evaluateCurve(curve, input, points);
    for (double &value : values)
      value = target.encoding.getRange().clamp(form.apply(value));
    for (size_t next = 1; next < points.size(); ++next)
      slope = std::max(slope, std::abs(values[next] - values[next - 1]) /
                                  (points[next] - points[next - 1]));
  }
  // At 16 bits a sum of products is finer than the levels that it comes from,
  // however steep the function is.
  return choose(known, {}, slope > 0 ? target.tolerance / slope : 0,
                known.isSteep ? Leniency::Strict : Leniency::Lenient);
}

/// Whether delegates have kernels for the ops from `source` to `factor`.
static bool isCheapFactor(Value factor, Value source) {
  auto skipTerms = [&](Value value, bool onlyIdentities) {
    std::optional<Term> term;
    while (value != source && (term = matchTerm(value.getDefiningOp())) &&
           (!onlyIdentities || term->form.isIdentity()))
      value = term->value;
    return value;
  };
  factor = skipTerms(factor, false);
  auto gate = factor.getDefiningOp<UnaryOp>();
  return factor == source || (gate && gate.getKind() == UnaryKind::Sigmoid &&
                              skipTerms(gate.getInput(), true) == source);
}

Id Exporter::emitCurve(Value curve, const Form &form, const Target &target) {
  if (!form.isUniform())
    return getThenApply(curve, form, target);
  Operation *op = curve.getDefiningOp();
  Target source = chooseSource(curve, form, target);
  if (target.getPrecision() == Precision::Float)
    source = Target();
  bool isFloat = source.getPrecision() == Precision::Float;
  if (isFloat || (source.getPrecision() == Precision::Narrow &&
                  target.getPrecision() == Precision::Narrow))
    if (std::optional<Id> tensor = emitBuiltin(curve, source, form, target))
      return *tensor;
  if (isFloat)
    return apply(emitPointwise(op, Form(), Target()), form, target.encoding);

  auto product = dyn_cast<BinaryOp>(op);
  if (product && product.getKind() == BinaryKind::Mul &&
      llvm::all_of(op->getOperands(), [&](Value factor) {
        return !getConstant(factor) &&
               isCheapFactor(factor, facts[curve].source);
      }))
    return emitBinary(product, form, target);
  return emitTable(curve, source, form, target.encoding);
}

Id Exporter::emitUnary(UnaryOp op) {
  using enum UnaryKind;
  static constexpr std::pair<UnaryKind, Code> kCodes[] = {
      {Abs, Code::Abs},     {Neg, Code::Neg},     {Sign, Code::Sign},
      {Floor, Code::Floor}, {Ceil, Code::Ceil},   {RoundEven, Code::Round},
      {Sqrt, Code::Sqrt},   {Rsqrt, Code::Rsqrt}, {Exp, Code::Exp},
      {Log, Code::Log},     {Tanh, Code::Tanh},   {Sigmoid, Code::Logistic},
      {Sin, Code::Sin},     {Cos, Code::Cos}};
  for (auto [kind, code] : kCodes)
    if (kind == op.getKind())
      return writer.add(code, get(op.getInput(), Target()), getShape(op),
                        Encoding());
  return refuseOp(op, Encoding());
}

Id Exporter::emitPointwise(Operation *op, const Form &form,
                           const Target &target) {
  return TypeSwitch<Operation *, Id>(op)
      .Case([&](BinaryOp binary) { return emitBinary(binary, form, target); })
      .Case([&](SelectOp select) { return emitSelect(select, form, target); })
      .Case([&](CastOp cast) { return emitCast(cast, form, target); })
      .Case([&](UnaryOp unary) {
        return apply(emitUnary(unary), form, target.encoding);
      })
      .Default([&](Operation *) { return refuseOp(op, target.encoding); });
}
