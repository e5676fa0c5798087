// Integers and booleans that stand for themselves: indices, masks and sizes.

#include "Exporter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::litert;

static constexpr Encoding kIntegers = {ScalarType::I32};

Id Exporter::getPlain(Value value) {
  std::optional<ScalarType> type = getScalarType(getElementTypeOrSelf(value));
  if (!type || !getElementCode(*type))
    return refuse("a tensor of " + (type ? getName(*type) : "this type"),
                  getShape(value), kIntegers);
  return get(value, {{*type}});
}

/// The levels of a quantized tensor become plain integers.
Id Exporter::castTo(Id tensor, ScalarType type) {
  if (writer.getEncoding(tensor) == Encoding{type})
    return tensor;
  return writer.add(Code::Cast, tensor, writer.getShape(tensor), {type});
}

Id Exporter::emitComparison(CompareOp op) {
  static constexpr Code kCodes[] = {Code::Equal,   Code::NotEqual,
                                    Code::Less,    Code::LessEqual,
                                    Code::Greater, Code::GreaterEqual};
  Value lhs = op.getLhs(), rhs = op.getRhs();
  Target shared;
  if (isReal(lhs) && !keepsFloats && facts[op].followsQuantizer) {
    Facts both = facts[lhs] + facts[rhs];
    both.range = facts[lhs].range.join(facts[rhs].range);
    if (facts[lhs].natural == facts[rhs].natural)
      both.natural = facts[lhs].natural;
    shared = choose(both, {}, 0, Leniency::Lenient);
    if (!both.natural)
      shared = shared.raise(Precision::Wide);
  }
  auto read = [&](Value operand) {
    Id tensor = isReal(operand) ? get(operand, shared) : getPlain(operand);
    return getByteSize(writer.getEncoding(tensor).type) < 4
               ? castTo(tensor, ScalarType::I32)
               : tensor;
  };
  Id first = read(lhs), second = read(rhs);
  return addBinary(kCodes[unsigned(op.getKind())], first, second,
                   {ScalarType::Bool});
}

static std::optional<Code> getIntegerCode(BinaryKind kind, ScalarType type) {
  using enum BinaryKind;
  if (type == ScalarType::Bool && kind != LogicalAnd && kind != LogicalOr)
    return std::nullopt;
  static constexpr std::pair<BinaryKind, Code> kCodes[] = {
      {Add, Code::Add},
      {Sub, Code::Sub},
      {Mul, Code::Mul},
      {Div, Code::Div},
      {FloorDiv, Code::FloorDiv},
      {FloorMod, Code::FloorMod},
      {Min, Code::Minimum},
      {Max, Code::Maximum},
      {LogicalAnd, Code::LogicalAnd},
      {LogicalOr, Code::LogicalOr}};
  if (type == ScalarType::I64 && (kind == Div || kind == FloorDiv))
    return std::nullopt;
  for (auto [known, code] : kCodes)
    if (known == kind)
      return code;
  return std::nullopt;
}

Id Exporter::emitPlain(Operation *op, Encoding encoding) {
  Value result = op->getResult(0);
  if (Value source = facts[result].source;
      source && facts[source].natural && encoding.type != ScalarType::I64)
    return emitTable(result, Target::of(*facts[source].natural), Form(),
                     encoding);
  // LiteRT takes narrow integers for levels, so they compute in 32 bits.
  ScalarType work =
      encoding.type == ScalarType::Bool || encoding.type == ScalarType::I64
          ? encoding.type
          : ScalarType::I32;
  auto read = [&](Value operand) { return castTo(getPlain(operand), work); };
  Id tensor =
      TypeSwitch<Operation *, Id>(op)
          .Case([&](ConstantOp) {
            return writer.addConstant(getConstant(result));
          })
          .Case([&](CompareOp compare) { return emitComparison(compare); })
          .Case([&](ArgReduceOp search) { return emitArgReduction(search); })
          .Case([&](SelectOp select) {
            return emitSelect(select, Form(), {encoding});
          })
          .Case([&](ReduceOp reduction) {
            return emitReduction(reduction, Form(), {encoding});
          })
          .Case([&](SizesOp sizes) {
            SmallVector<int64_t> open(sizes.getSizes().size(),
                                      ShapedType::kDynamic);
            return reshape(emitShape(open, sizes.getSizes()), getShape(result));
          })
          .Case([&](CastOp cast) {
            Value input = cast.getInput();
            if (!isReal(input))
              return getPlain(input);
            if (facts[input].followsQuantizer && !keepsFloats)
              return refuseOp(op, encoding);
            return get(input, Target());
          })
          .Case([&](UnaryOp unary) {
            UnaryKind kind = unary.getKind();
            if (kind != UnaryKind::LogicalNot && kind != UnaryKind::Neg)
              return refuseOp(op, encoding);
            return writer.add(kind == UnaryKind::Neg ? Code::Neg
                                                     : Code::LogicalNot,
                              read(unary.getInput()), getShape(result), {work});
          })
          .Case([&](BinaryOp binary) {
            std::optional<Code> code = getIntegerCode(binary.getKind(), work);
            if (!code)
              return refuseOp(op, encoding);
            Id lhs = read(binary.getLhs()), rhs = read(binary.getRhs());
            return addBinary(*code, lhs, rhs, {work});
          })
          .Default([&](Operation *) { return refuseOp(op, encoding); });
  return castTo(tensor, encoding.type);
}

Id Exporter::emitCast(CastOp op, const Form &form, const Target &target) {
  Value input = op.getInput();
  if (isReal(input))
    return get({input, form}, target);
  Id tensor = getPlain(input);
  Interval range =
      form.invert(target.encoding.getRange()).clamp(facts[op].range);
  range = {std::floor(range.low), std::ceil(range.high)};
  if (!target.encoding.isQuantized() || !(range.getMagnitude() <= 32767)) {
    unify(Target(), op);
    return apply(castTo(tensor, ScalarType::F32), form, target.encoding);
  }

  // The integers are levels with a step of 1.
  if (writer.getEncoding(tensor).type != ScalarType::I64)
    tensor = castTo(tensor, ScalarType::I32);
  Encoding plain = writer.getEncoding(tensor), levels = {ScalarType::I16, 1};
  auto applyConstant = [&](Code code, double constant) {
    tensor = addBinary(code, tensor, writer.addScalar(constant, plain), plain);
  };
  if (range != facts[op].range) {
    applyConstant(Code::Maximum, range.low);
    applyConstant(Code::Minimum, range.high);
  }
  if (range.low >= 0 && range.high <= 255) {
    levels = {ScalarType::I8, 1, -128};
    applyConstant(Code::Add, -128);
  }
  return apply(writer.add(Code::Cast, tensor, getShape(op), levels), form,
               target.encoding);
}

//===----------------------------------------------------------------------===//
// Sizes
//===----------------------------------------------------------------------===//

Id Exporter::addShape(Id tensor) {
  tflite::ShapeOptionsT options;
  options.type = tflite::ElementType::Int32;
  return writer.add(Code::Shape, tensor, std::ssize(writer.getShape(tensor)),
                    kIntegers, options);
}

Id Exporter::emitShapeOf(Id tensor) {
  Shape shape = writer.getShape(tensor);
  return llvm::count(shape, ShapedType::kDynamic) <= 1 ? writer.addInts(shape)
                                                       : addShape(tensor);
}

Id Exporter::getSize(Value size) {
  if (std::optional<int64_t> known = getConstantIntValue(size))
    return writer.addInts(*known);
  if (auto found = emitted.find(size); found != emitted.end())
    return found->second.front();
  Operation *op = size.getDefiningOp();
  auto as = [&](Code code) {
    return [=, this](Operation *) {
      Id lhs = getSize(op->getOperand(0)), rhs = getSize(op->getOperand(1));
      return addBinary(code, lhs, rhs, kIntegers);
    };
  };
  auto readSize = [&](tensor::DimOp dim) {
    auto input = dyn_cast<BlockArgument>(dim.getSource());
    std::optional<int64_t> axis = dim.getConstantIndex();
    if (!input || !axis)
      return refuse("a size that does not follow from those of the inputs", 1,
                    kIntegers);
    return slice(addShape(inputs[input.getArgNumber()]), *axis, 1, 1);
  };
  Id tensor = TypeSwitch<Operation *, Id>(op)
                  .Case<tensor::DimOp>(readSize)
                  .Case<arith::AddIOp>(as(Code::Add))
                  .Case<arith::SubIOp>(as(Code::Sub))
                  .Case<arith::MulIOp>(as(Code::Mul))
                  .Case<arith::FloorDivSIOp>(as(Code::FloorDiv))
                  .Case<arith::MinSIOp>(as(Code::Minimum))
                  .Case<arith::MaxSIOp>(as(Code::Maximum))
                  .Default([&](Operation *) {
                    return refuse("a size from " + op->getName().getStringRef(),
                                  1, kIntegers);
                  });
  emitted[size].push_back(tensor);
  return tensor;
}

Id Exporter::emitShape(Shape shape, ValueRange openSizes) {
  if (openSizes.empty())
    return writer.addInts(shape);
  SmallVector<Id> parts;
  auto next = openSizes.begin();
  for (int64_t size : shape)
    parts.push_back(ShapedType::isDynamic(size) ? getSize(*next++)
                                                : writer.addInts(size));
  return concatenate(parts, 0);
}
