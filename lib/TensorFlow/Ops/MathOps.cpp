// Ops that compute each element from the operands' elements at its position.

#include "../NodeBuilder.h"

#include "qat/Dialect/Shapes.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qat;

static bool holdsFloats(Value x) {
  return isa<FloatType>(getElementTypeOrSelf(x));
}

template <UnaryKind Kind>
static void buildUnary(NodeBuilder &b) {
  b.yield(b.unary(Kind, b.input(0)));
}

/// TensorFlow fails where the typed ops would give zero. A size is exempt,
/// because an empty batch divides by zero in no run that matters.
static void checkDivisor(NodeBuilder &b) {
  Term divisor = b.term(1);
  if (!holdsFloats(divisor) && !divisor.value.getDefiningOp<SizesOp>())
    b.check(divisor.test(Predicate::Ne, divisor.with(0)),
            "an integer is divided by zero");
}

template <BinaryKind Kind>
static void buildDivision(NodeBuilder &b) {
  checkDivisor(b);
  b.yield(b.binary(Kind, b.input(0), b.input(1)));
}

template <BinaryKind Kind>
static void buildBinary(NodeBuilder &b) {
  b.yield(b.binary(Kind, b.input(0), b.input(1)));
}

template <Predicate Kind>
static void buildCompare(NodeBuilder &b) {
  b.yield(b.compare(Kind, b.input(0), b.input(1)));
}

/// Unless that is an error, shapes that do not broadcast are simply unequal.
template <Predicate Kind>
static void buildEquality(NodeBuilder &b) {
  if (b.getBool("incompatible_shape_error", true) ||
      succeeded(broadcastShapes(getShape(b.input(0)), getShape(b.input(1)))))
    return buildCompare<Kind>(b);
  b.yield(b.ints({}, Kind == Predicate::Ne, ScalarType::Bool));
}

/// As in TensorFlow, a function of halves is rounded only at its end.
template <Term (*Function)(Term)>
static void buildFormula(NodeBuilder &b) {
  Term y = Function({&b, b.widenHalves(b.input(0))});
  b.yield(b.convert(y, getElementTypeOrSelf(b.input(0))));
}

static void buildAtan2(NodeBuilder &b) {
  Term y{&b, b.widenHalves(b.input(0))}, x{&b, b.widenHalves(b.input(1))};
  b.yield(b.convert(terms::atan2(y, x), getElementTypeOrSelf(b.input(0))));
}

template <Value (*Function)(NodeBuilder &, Value)>
static void buildFunction(NodeBuilder &b) {
  b.yield(Function(b, b.input(0)));
}

static Value compareWith(NodeBuilder &b, Predicate kind, Value x,
                         double bound) {
  return b.compare(kind, x, b.scalar(bound, x));
}

static Value absolute(NodeBuilder &b, Value x) {
  return b.unary(UnaryKind::Abs, x);
}

static Value exponential(NodeBuilder &b, Value x) {
  return b.unary(UnaryKind::Exp, x);
}

static Value round(NodeBuilder &b, Value x) {
  return holdsFloats(x) ? b.unary(UnaryKind::RoundEven, x) : x;
}

static Value square(NodeBuilder &b, Value x) { return b.mul(x, x); }

static Value reciprocal(NodeBuilder &b, Value x) {
  return b.div(b.scalar(1, x), x);
}

static Value isNan(NodeBuilder &b, Value x) {
  return b.compare(Predicate::Ne, x, x);
}

static Value isInf(NodeBuilder &b, Value x) {
  return compareWith(b, Predicate::Eq, absolute(b, x), INFINITY);
}

static Value isFinite(NodeBuilder &b, Value x) {
  return compareWith(b, Predicate::Lt, absolute(b, x), INFINITY);
}

static Value relu(NodeBuilder &b, Value x) {
  return b.binary(BinaryKind::Max, x, b.scalar(0, x));
}

static Value relu6(NodeBuilder &b, Value x) {
  Value positive = relu(b, x);
  return b.binary(BinaryKind::Min, positive, b.scalar(6, x));
}

static Value leakyRelu(NodeBuilder &b, Value x) {
  Value leak = b.mul(x, b.scalar(b.getFloat("alpha", 0.2F), x));
  return b.select(compareWith(b, Predicate::Gt, x, 0), x, leak);
}

static Value scaledElu(NodeBuilder &b, Value x, double below, Value above) {
  Value power = exponential(b, x);
  Value curve = b.sub(power, b.scalar(1, x));
  if (below != 1)
    curve = b.mul(curve, b.scalar(below, x));
  return b.select(compareWith(b, Predicate::Lt, x, 0), curve, above);
}

static Value elu(NodeBuilder &b, Value x) { return scaledElu(b, x, 1, x); }

static Value selu(NodeBuilder &b, Value x) {
  return scaledElu(b, x, 1.7580993408473769,
                   b.mul(x, b.scalar(1.0507009873554805, x)));
}

static Value softplus(NodeBuilder &b, Value x) {
  Value tail = terms::log1p(terms::exp(-terms::abs({&b, x})));
  return b.add(relu(b, x), tail);
}

static Value softsign(NodeBuilder &b, Value x) {
  Value magnitude = absolute(b, x);
  return b.div(x, b.add(magnitude, b.scalar(1, x)));
}

static Value checkNumerics(NodeBuilder &b, Value x) {
  b.check(isFinite(b, x), "the tensor holds NaN or infinity");
  return x;
}

/// TensorFlow returns a NaN from either side, the typed op only from the left.
static Value extreme(NodeBuilder &b, BinaryKind kind, Value x, Value y) {
  if (b.failed())
    return {};
  if (b.folder.isConstant(x) && !b.folder.isConstant(y))
    std::swap(x, y);
  Value result = b.binary(kind, x, y);
  auto hasNoNan = [](const Tensor &known) {
    return known && llvm::none_of(llvm::seq(known.size()), [&](int64_t index) {
             return std::isnan(known.getFloat(index));
           });
  };
  if (!holdsFloats(y) || (b.folder.isConstant(y) &&
                          b.folder.spend(getRankedType(y).getNumElements()) &&
                          hasNoNan(b.folder.getTensor(y))))
    return result;
  return b.select(isNan(b, y), y, result);
}

template <BinaryKind Kind>
static void buildExtreme(NodeBuilder &b) {
  b.yield(extreme(b, Kind, b.input(0), b.input(1)));
}

static void buildClip(NodeBuilder &b) {
  Value capped = extreme(b, BinaryKind::Min, b.input(0), b.input(2));
  b.yield(extreme(b, BinaryKind::Max, capped, b.input(1)));
}

/// Multiplies the repeated squares of `x` that the bits of `y` select.
static Value raiseIntegers(NodeBuilder &b, Term x, Term y) {
  b.check(y >= 0, "an integer is raised to a negative power");
  int64_t bits = getElementTypeOrSelf(y.value).getIntOrFloatBitWidth();
  if (Tensor known = b.folder.getTensor(y)) {
    bits = 1;
    for (int64_t exponent : known.toInts())
      bits = std::max<int64_t>(bits, llvm::bit_width(uint64_t(exponent)));
  }
  Term power = x.with(1);
  for (int64_t bit = 0; bit < bits; ++bit) {
    Term isEven = terms::equal(y.apply(BinaryKind::BitwiseAnd, y.with(1)), 0);
    power = terms::where(isEven, power, power * x);
    x = x * x;
    y = y / 2;
  }
  return power;
}

static void buildPow(NodeBuilder &b) {
  Value x = b.input(0), y = b.input(1);
  Tensor exponent = b.getRank(y) == 0 ? b.folder.getTensor(y) : Tensor();
  double count = exponent ? exponent.getFloat(0) : 0;
  if (count != std::floor(count) || count < 1 ||
      count > (holdsFloats(x) ? 4 : 64))
    return b.yield(holdsFloats(y) ? b.binary(BinaryKind::Pow, x, y)
                                  : raiseIntegers(b, b.term(0), b.term(1)));
  Value power = x;
  for (int done = 1; done < count; ++done)
    power = b.mul(power, x);
  b.yield(power);
}

static void buildTruncateDiv(NodeBuilder &b) {
  checkDivisor(b);
  Value quotient = b.div(b.input(0), b.input(1));
  b.yield(holdsFloats(b.input(0)) ? b.unary(UnaryKind::Trunc, quotient)
                                  : quotient);
}

static void buildTruncateMod(NodeBuilder &b) {
  checkDivisor(b);
  Value x = b.input(0), y = b.input(1);
  if (!holdsFloats(x))
    return b.yield(b.sub(x, b.mul(b.div(x, y), y)));
  Value top = absolute(b, x), bottom = absolute(b, y);
  Value rest = b.binary(BinaryKind::FloorMod, top, bottom);
  b.yield(b.mul(rest, b.unary(UnaryKind::Sign, x)));
}

static void buildSquaredDifference(NodeBuilder &b) {
  b.yield(square(b, b.sub(b.input(0), b.input(1))));
}

template <BinaryKind Kind>
static void buildZeroIfRhsIs(NodeBuilder &b) {
  Value y = b.input(1), zero = b.scalar(0, y);
  Value result = b.binary(Kind, b.input(0), y);
  b.yield(b.select(b.compare(Predicate::Eq, y, zero), zero, result));
}

static void yieldUnlessLhsIsZero(NodeBuilder &b, Term result) {
  Term x = b.term(0);
  b.yield(terms::where(terms::equal(x, 0), x, result));
}

static void buildXdivy(NodeBuilder &b) {
  yieldUnlessLhsIsZero(b, b.term(0) / b.term(1));
}

template <Term (*Logarithm)(Term)>
static void buildXlog(NodeBuilder &b) {
  yieldUnlessLhsIsZero(b, b.term(0) * Logarithm(b.term(1)));
}

static void buildAddN(NodeBuilder &b) {
  Value sum = b.input(0);
  for (Value term : llvm::drop_begin(b.inputs))
    sum = b.add(sum, term);
  b.yield(sum);
}

static void buildBiasAdd(NodeBuilder &b) {
  Value x = b.input(0), bias = b.input(1, 1);
  int64_t rank = b.getRank(x);
  if (!b.require(rank >= 2, "cannot add a bias to {0}", x.getType()))
    return;
  int64_t axis = isChannelsFirst(b.node) ? 1 : rank - 1;
  b.checkEqual(b.getSizes(x)[axis], b.getSizes(bias)[0],
               llvm::formatv("the bias {0} does not fit the channels of {1}",
                             bias.getType(), x.getType()));
  b.yield(b.add(x, b.alignVector(bias, axis, rank)));
}

static void buildSelectV2(NodeBuilder &b) {
  b.yield(b.select(b.input(0), b.input(1), b.input(2)));
}

/// The first version picks whole rows by a vector.
static void buildSelect(NodeBuilder &b) {
  Value condition = b.input(0);
  if (int64_t rank = b.getRank(b.input(1));
      b.getRank(condition) == 1 && rank > 1)
    condition = b.alignVector(condition, 0, rank);
  b.yield(b.select(condition, b.input(1), b.input(2)));
}

static void buildCast(NodeBuilder &b) {
  Type from = getElementTypeOrSelf(b.input(0)), to = b.getResultType();
  bool narrows = isa<FloatType>(from) && isa<FloatType>(to) &&
                 cast<FloatType>(to).getFPMantissaWidth() <
                     cast<FloatType>(from).getFPMantissaWidth();
  b.require(!narrows || !b.getBool("Truncate"),
            "attribute 'Truncate' is not supported where the mantissa shrinks");
  b.yield(b.convert(b.input(0), to));
}

ArrayRef<OpRow> qat::getMathRows() {
  using enum NodeTrait;
  using enum OpRole;
  using B = BinaryKind;
  using P = Predicate;
  using U = UnaryKind;
  static const OpRow rows[] = {
      {"Abs", "d", "y:$T", Pointwise, None, "T:number", buildUnary<U::Abs>},
      {"Acos", "d", "y:$T", Pointwise, Steep, "T:float",
       buildFormula<terms::acos>},
      {"Acosh", "d", "y:$T", Pointwise, Steep, "T:float",
       buildFormula<terms::acosh>},
      {"Add", "dd", "z:$T", Sum, Adds, "T:number", buildBinary<B::Add>},
      {"AddN", "dd*", "sum:$T", Sum, None, "N T:number", buildAddN},
      {"AddV2", "dd", "z:$T", Sum, Adds, "T:number", buildBinary<B::Add>},
      {"Asin", "d", "y:$T", Pointwise, Steep, "T:float",
       buildFormula<terms::asin>},
      {"Asinh", "d", "y:$T", Pointwise, None, "T:float",
       buildFormula<terms::asinh>},
      {"Atan2", "dd", "z:$T", Pointwise, None, "T:float", buildAtan2},
      {"Atanh", "d", "y:$T", Pointwise, Steep, "T:float",
       buildFormula<terms::atanh>},
      {"BiasAdd", "dp", "output:$T", Bias, None,
       "T:number data_format=NHWC|NCHW", buildBiasAdd},
      {"BiasAddV1", "dp", "output:$T", Bias, None, "T:number", buildBiasAdd},
      {"Cast", "d", "y:$DstT", Pointwise, None, "SrcT:any DstT:any Truncate",
       buildCast},
      {"Ceil", "d", "y:$T", Pointwise, None, "T:float", buildUnary<U::Ceil>},
      {"CheckNumerics", "d", "output:$T", Identity, None, "T:float ~message",
       buildFunction<checkNumerics>},
      {"ClipByValue", "dpp", "output:$T", Pointwise, Clamps, "T:number",
       buildClip},
      {"Cos", "d", "y:$T", Pointwise, None, "T:float", buildUnary<U::Cos>},
      {"Cosh", "d", "y:$T", Pointwise, None, "T:float",
       buildFormula<terms::cosh>},
      {"Div", "dd", "z:$T", Product, Divides, "T:number",
       buildDivision<B::Div>},
      {"DivNoNan", "dd", "z:$T", Pointwise, None, "T:float",
       buildZeroIfRhsIs<B::Div>},
      {"Elu", "d", "activations:$T", Pointwise, None, "T:float",
       buildFunction<elu>},
      {"Equal", "dd", "z:bool", Pointwise, None,
       "T:any incompatible_shape_error", buildEquality<P::Eq>},
      {"Erf", "d", "y:$T", Pointwise, None, "T:float", buildUnary<U::Erf>},
      {"Erfc", "d", "y:$T", Pointwise, None, "T:float",
       buildFormula<terms::erfc>},
      {"Erfinv", "d", "y:$T", Pointwise, Steep, "T:float",
       buildFormula<terms::erfinv>},
      {"Exp", "d", "y:$T", Pointwise, Steep, "T:float", buildUnary<U::Exp>},
      {"Expm1", "d", "y:$T", Pointwise, Steep, "T:float",
       buildFormula<terms::expm1>},
      {"Floor", "d", "y:$T", Pointwise, Floors, "T:float",
       buildUnary<U::Floor>},
      {"FloorDiv", "dd", "z:$T", Pointwise, None, "T:number",
       buildDivision<B::FloorDiv>},
      {"FloorMod", "dd", "z:$T", Pointwise, None, "T:number",
       buildDivision<B::FloorMod>},
      {"Greater", "dd", "z:bool", Pointwise, None, "T:number",
       buildCompare<P::Gt>},
      {"GreaterEqual", "dd", "z:bool", Pointwise, None, "T:number",
       buildCompare<P::Ge>},
      {"Inv", "d", "y:$T", Pointwise, Steep, "T:number",
       buildFunction<reciprocal>},
      {"IsFinite", "d", "y:bool", Pointwise, None, "T:float",
       buildFunction<isFinite>},
      {"IsInf", "d", "y:bool", Pointwise, None, "T:float",
       buildFunction<isInf>},
      {"IsNan", "d", "y:bool", Pointwise, None, "T:float",
       buildFunction<isNan>},
      {"LeakyRelu", "d", "activations:$T=float32", Pointwise, None,
       "alpha T:float", buildFunction<leakyRelu>},
      {"Less", "dd", "z:bool", Pointwise, None, "T:number",
       buildCompare<P::Lt>},
      {"LessEqual", "dd", "z:bool", Pointwise, None, "T:number",
       buildCompare<P::Le>},
      {"Log", "d", "y:$T", Pointwise, Steep, "T:float", buildUnary<U::Log>},
      {"Log1p", "d", "y:$T", Pointwise, Steep, "T:float",
       buildFormula<terms::log1p>},
      {"LogicalAnd", "dd", "z:bool", Pointwise, None, "",
       buildBinary<B::LogicalAnd>},
      {"LogicalNot", "d", "y:bool", Pointwise, None, "",
       buildUnary<U::LogicalNot>},
      {"LogicalOr", "dd", "z:bool", Pointwise, None, "",
       buildBinary<B::LogicalOr>},
      {"Maximum", "dd", "z:$T", Pointwise, Clamps, "T:number",
       buildExtreme<B::Max>},
      {"Minimum", "dd", "z:$T", Pointwise, Clamps, "T:number",
       buildExtreme<B::Min>},
      {"Mod", "dd", "z:$T", Pointwise, None, "T:number", buildTruncateMod},
      {"Mul", "dd", "z:$T", Product, Multiplies, "T:number",
       buildBinary<B::Mul>},
      {"MulNoNan", "dd", "z:$T", Pointwise, None, "T:float",
       buildZeroIfRhsIs<B::Mul>},
      {"Neg", "d", "y:$T", Pointwise, Negates, "T:number", buildUnary<U::Neg>},
      {"NotEqual", "dd", "z:bool", Pointwise, None,
       "T:any incompatible_shape_error", buildEquality<P::Ne>},
      {"Pow", "dd", "z:$T", Pointwise, None, "T:number", buildPow},
      {"RealDiv", "dd", "z:$T", Product, Divides, "T:number",
       buildDivision<B::Div>},
      {"Reciprocal", "d", "y:$T", Pointwise, Steep, "T:number",
       buildFunction<reciprocal>},
      {"Relu", "d", "activations:$T", Activation, NeverNegative, "T:number",
       buildFunction<relu>},
      {"Relu6", "d", "activations:$T", Activation, NeverNegative, "T:number",
       buildFunction<relu6>},
      {"Rint", "d", "y:$T", Pointwise, None, "T:float", buildFunction<round>},
      {"Round", "d", "y:$T", Pointwise, None, "T:number", buildFunction<round>},
      {"Rsqrt", "d", "y:$T", Pointwise, Steep | TakesRoot, "T:float",
       buildUnary<U::Rsqrt>},
      {"Select", "pdd", "output:$T", Pointwise, Selects, "T:any", buildSelect},
      {"SelectV2", "pdd", "output:$T", Pointwise, Selects, "T:any",
       buildSelectV2},
      {"Selu", "d", "activations:$T", Pointwise, None, "T:float",
       buildFunction<selu>},
      {"Sigmoid", "d", "y:$T", Pointwise, NeverNegative, "T:float",
       buildUnary<U::Sigmoid>},
      {"Sign", "d", "y:$T", Pointwise, None, "T:number", buildUnary<U::Sign>},
      {"Sin", "d", "y:$T", Pointwise, None, "T:float", buildUnary<U::Sin>},
      {"Sinh", "d", "y:$T", Pointwise, None, "T:float",
       buildFormula<terms::sinh>},
      {"Softplus", "d", "activations:$T", Pointwise, None, "T:float",
       buildFunction<softplus>},
      {"Softsign", "d", "activations:$T", Pointwise, None, "T:float",
       buildFunction<softsign>},
      {"Sqrt", "d", "y:$T", Pointwise, Steep | TakesRoot, "T:float",
       buildUnary<U::Sqrt>},
      {"Square", "d", "y:$T", Pointwise, Squares, "T:number",
       buildFunction<square>},
      {"SquaredDifference", "dd", "z:$T", Pointwise, Squares, "T:number",
       buildSquaredDifference},
      {"Sub", "dd", "z:$T", Sum, Subtracts, "T:number", buildBinary<B::Sub>},
      {"Tan", "d", "y:$T", Pointwise, Steep, "T:float",
       buildFormula<terms::tan>},
      {"Tanh", "d", "y:$T", Pointwise, None, "T:float", buildUnary<U::Tanh>},
      {"TruncateDiv", "dd", "z:$T", Pointwise, None, "T:number",
       buildTruncateDiv},
      {"TruncateMod", "dd", "z:$T", Pointwise, None, "T:number",
       buildTruncateMod},
      {"Xdivy", "dd", "z:$T", Pointwise, None, "T:float", buildXdivy},
      {"Xlog1py", "dd", "z:$T", Pointwise, Steep, "T:float",
       buildXlog<terms::log1p>},
      {"Xlogy", "dd", "z:$T", Pointwise, Steep, "T:float",
       buildXlog<terms::log>},
  };
  return rows;
}
