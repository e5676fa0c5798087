// Arithmetic on complex numbers, and their way through the ops that are linear.

#include "../Complex.h"

#include "qat/Dialect/Constants.h"

#include "llvm/ADT/StringSwitch.h"

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::terms;

Complex Complex::read(NodeBuilder &b, unsigned index) {
  return {b.term(index), {&b, b.imaginaryInputs[index]}};
}

Complex Complex::times(Complex other,
                       function_ref<Value(Value, Value)> multiply) const {
  auto product = [&](Term x, Term y) {
    return re.with(x.value && y.value ? multiply(x, y) : Value());
  };
  Term real = product(re, other.re), both = product(im, other.im);
  Term left = product(re, other.im), right = product(im, other.re);
  if (both.value)
    return {real - both, left + right};
  return {real, left.value ? left : right};
}

Complex Complex::operator*(Complex other) const {
  return times(other, [&](Value x, Value y) { return re.b->mul(x, y); });
}

void Complex::yield(NodeBuilder &b) const {
  // Either part may be the one that has the whole shape.
  SmallVector<Value> parts = {re, im.value ? im : re.with(0)};
  b.stretchTogether(parts);
  Sizes shape = b.getSizes(b.add(parts[0], parts[1]));
  b.yield(b.broadcast(parts[0], shape));
  b.imaginaryResults.push_back(b.broadcast(parts[1], shape));
}

static Complex readComplex(NodeBuilder &b, unsigned index) {
  Complex z = Complex::read(b, index);
  b.require(bool(z.im.value), "input {0} must be complex", index);
  return z;
}

static void buildComplex(NodeBuilder &b) {
  Complex{b.term(0), b.term(1)}.yield(b);
}

static void buildReal(NodeBuilder &b) { b.yield(readComplex(b, 0).re); }
static void buildImag(NodeBuilder &b) { b.yield(readComplex(b, 0).im); }

static void buildConjugate(NodeBuilder &b) {
  auto [re, im] = readComplex(b, 0);
  Complex{re, -im}.yield(b);
}

static void buildAngle(NodeBuilder &b) {
  auto [re, im] = readComplex(b, 0);
  b.yield(atan2(im, re));
}

/// Divides by the larger part first, whose square may be out of range.
static void buildMagnitude(NodeBuilder &b) {
  Complex z = readComplex(b, 0);
  Term x = abs(z.re), y = abs(z.im);
  Term larger = max(x, y), ratio = min(x, y) / larger;
  Term length = larger * sqrt(1 + ratio * ratio);
  // The ratio is NaN for two zeros, two infinities, and NaN.
  Term sum = x + y;
  b.yield(where(isNan(ratio) | isNan(sum), sum, length));
}

static void buildProduct(NodeBuilder &b) {
  (Complex::read(b, 0) * Complex::read(b, 1)).yield(b);
}

static void buildSquare(NodeBuilder &b) {
  (Complex::read(b, 0) * Complex::read(b, 0)).yield(b);
}

static void buildQuotient(NodeBuilder &b) {
  Complex divisor = readComplex(b, 1);
  Term re = abs(divisor.re), larger = max(re, abs(divisor.im));
  divisor = divisor.map([&](Value part) { return b.div(part, larger); });
  Term square = divisor.re * divisor.re;
  Term norm = (square + divisor.im * divisor.im) * larger;
  (Complex::read(b, 0) * Complex{divisor.re, -divisor.im})
      .map([&](Value part) { return b.div(part, norm); })
      .yield(b);
}

static void buildExponential(NodeBuilder &b) {
  auto [re, im] = readComplex(b, 0);
  Term length = exp(re), cosine = length * im.apply(UnaryKind::Cos);
  Complex{cosine, length * im.apply(UnaryKind::Sin)}.yield(b);
}

static void buildConversion(NodeBuilder &b) {
  auto to = dyn_cast<ComplexType>(getElementTypeOrSelf(b.node.getResult(0)));
  Complex z = Complex::read(b, 0);
  if (to)
    return z
        .map([&](Value part) { return b.convert(part, to.getElementType()); })
        .yield(b);
  b.require(!b.getResultType().isInteger(1),
            "cannot cast complex numbers to bool");
  b.yield(b.convert(z.re, b.getResultType()));
}

static void buildConstant(NodeBuilder &b) {
  auto value = b.node.lookup<EncodedAttr>("value");
  RankedTensorType type = value ? value.getTensorType() : nullptr;
  if (!b.require(type && isa<ComplexType>(type.getElementType()) &&
                     type.hasStaticShape(),
                 "attribute 'value' must be a complex tensor") ||
      !b.checkType(type) || !b.reserve(type.getNumElements()))
    return;
  // No entry means zeros, and the last entry of a list repeats.
  ScalarType part =
      *getScalarType(cast<ComplexType>(type.getElementType()).getElementType());
  int64_t count = type.getNumElements();
  Tensor list = value.getValues()
                    ? readTensor(value.getValues()).value_or(Tensor())
                    : Tensor(part, value.getHeader() ? 0 : 2);
  if (!b.require(list.size() > 0 && list.size() % 2 == 0 &&
                     (!value.getPacked() || list.size() == 2 * count),
                 "attribute 'value' must be a valid tensor"))
    return;
  auto read = [&](int64_t offset) {
    Tensor elements(part, type.getShape());
    for (int64_t index : llvm::seq(count))
      elements.setFloat(
          index, list.getFloat(std::min(2 * index, list.size() - 2) + offset));
    return Term{&b, b.constant(elements)};
  };
  Complex{read(0), read(1)}.yield(b);
}

/// Builds the node on the real parts of its operands, and again on the others.
static void buildEachPart(NodeBuilder &b) {
  auto build = lookupOp(b.node.getOpName())->build;
  SmallVector<Value> real = b.inputs;
  for (auto [input, imaginary] : llvm::zip_equal(b.inputs, b.imaginaryInputs))
    input = imaginary ? imaginary : input;
  build(b);
  b.imaginaryResults = std::exchange(b.results, {});
  b.inputs = real;
  if (!b.failed())
    build(b);
}

void qat::buildComplexNode(NodeBuilder &b) {
  using enum OpRole;
  const OpRow *row = lookupOp(b.node.getOpName());
  auto isOf = [&](ArrayRef<OpRow> rows) {
    return llvm::is_contained(llvm::make_pointer_range(rows), row);
  };
  if (isOf(getComplexRows()) || isOf(getSpectralRows()) ||
      isAnyOf(b.node, {"Rank", "Shape", "ShapeN", "Size"}))
    return row->build(b);
  if ((llvm::is_contained({Movement, Join, Identity, Sum}, row->role) &&
       !hasTrait(b.node, NodeTrait::PicksExtreme)) ||
      isAnyOf(b.node, {"Fill", "Mean", "Neg", "PadV2", "PlaceholderWithDefault",
                       "Select", "SelectV2", "Sum", "ZerosLike"}))
    return buildEachPart(b);
  auto build = llvm::StringSwitch<void (*)(NodeBuilder &)>(row->name)
                   .Case("Cast", buildConversion)
                   .Case("Const", buildConstant)
                   .Cases({"Div", "RealDiv"}, buildQuotient)
                   .Case("Exp", buildExponential)
                   .Case("Mul", buildProduct)
                   .Case("Square", buildSquare)
                   .Default(nullptr);
  if (b.require(build != nullptr, "complex numbers are not supported"))
    build(b);
}

ArrayRef<OpRow> qat::getComplexRows() {
  using enum NodeTrait;
  using enum OpRole;
  constexpr StringLiteral kPart = "output:$Tout=float32";
  constexpr StringLiteral kTypes = "T:complex Tout:float";
  static const OpRow rows[] = {
      {"Angle", "p", kPart, Other, None, kTypes, buildAngle},
      {"Complex", "pp", "out:$Tout=complex64", Other, None,
       "T:float Tout:complex", buildComplex},
      {"ComplexAbs", "p", "y:$Tout=float32", Other, NeverNegative, kTypes,
       buildMagnitude},
      {"Conj", "p", "output:$T=complex64", Other, None, "T:complex",
       buildConjugate},
      {"Imag", "p", kPart, Other, None, kTypes, buildImag},
      {"Real", "p", kPart, Other, None, kTypes, buildReal},
  };
  return rows;
}
