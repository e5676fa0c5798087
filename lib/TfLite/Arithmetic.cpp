// Forms, and the ops on two real tensors.

#include "Exporter.h"

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::litert;

Id Exporter::addBinary(Code code, Id lhs, Id rhs, Encoding encoding) {
  SmallVector<int64_t> shape =
      broadcastShapes(writer.getShape(lhs), writer.getShape(rhs))
          .value_or(SmallVector<int64_t>(writer.getShape(lhs)));
  bool isArithmetic =
      code == Code::Add || code == Code::Sub || code == Code::Mul;
  if (shape.size() > (isArithmetic ? 6 : 5) &&
      writer.getShape(lhs) != writer.getShape(rhs))
    return refuse("a broadcast along " + Twine(shape.size()) + " axes", shape,
                  encoding);
  auto add = [&](auto options) {
    if constexpr (requires { options.shifts_only; })
      options.shifts_only = false;
    return writer.add(code, {lhs, rhs}, shape, encoding, options);
  };
  switch (code) {
  case Code::Add:
    return add(tflite::AddOptionsT());
  case Code::Sub:
    return add(tflite::SubOptionsT());
  case Code::Mul:
    return add(tflite::MulOptionsT());
  case Code::Div:
    return add(tflite::DivOptionsT());
  default:
    return writer.add(code, {lhs, rhs}, shape, encoding);
  }
}

//===----------------------------------------------------------------------===//
// Forms
//===----------------------------------------------------------------------===//

Id Exporter::convert(Id tensor, Encoding encoding) {
  if (writer.getEncoding(tensor) == encoding)
    return tensor;
  return writer.add(encoding.isQuantized() ? Code::Quantize : Code::Dequantize,
                    tensor, writer.getShape(tensor), encoding);
}

Id Exporter::clamp(Id tensor, Interval bounds) {
  Encoding encoding = writer.getEncoding(tensor);
  bounds = Form::clamping(bounds).simplify(encoding).bounds;
  auto isAt = [&](double bound, double wanted) {
    return encoding.isQuantized()
               ? encoding.getLevel(bound) == encoding.getLevel(wanted)
               : bound == wanted;
  };
  if (bounds != Interval() && isAt(bounds.low, 0)) {
    bool isCapped = bounds.high != INFINITY && isAt(bounds.high, 6);
    auto kind = isCapped ? tflite::Activation::Relu6 : tflite::Activation::Relu;
    // XNNPACK takes a sum with zero, but no maximum.
    if (!writer.fuse(tensor, kind)) {
      tensor =
          addBinary(Code::Add, tensor, writer.addScalar(0, encoding), encoding);
      writer.fuse(tensor, kind);
    }
    bounds = {-INFINITY, isCapped ? INFINITY : bounds.high};
  }
  for (auto [code, bound] :
       {std::pair(Code::Maximum, bounds.low), {Code::Minimum, bounds.high}})
    if (std::isfinite(bound))
      tensor =
          addBinary(code, tensor, writer.addScalar(bound, encoding), encoding);
  return tensor;
}

/// The shape in which the coefficients of `form` broadcast to `shape`.
static std::optional<SmallVector<int64_t>> align(const Form &form,
                                                 Shape shape) {
  SmallVector<int64_t> aligned;
  for (auto [wanted, isKept] :
       {std::pair(form.stride, false), {form.size(), true}}) {
    int64_t count = 1;
    for (; count < wanted && !shape.empty() && shape.back() > 0;
         shape = shape.drop_back()) {
      count *= shape.back();
      aligned.insert(aligned.begin(), isKept ? shape.back() : 1);
    }
    if (count != wanted)
      return std::nullopt;
  }
  return aligned;
}

Id Exporter::applyToFloats(Id tensor, const Form &form) {
  std::optional<SmallVector<int64_t>> shape =
      align(form, writer.getShape(tensor));
  if (!shape)
    return reshapeLike(
        applyToFloats(
            reshape(tensor, {ShapedType::kDynamic, form.size(), form.stride}),
            form),
        tensor);
  auto applyOne = [&](Code code, ArrayRef<double> values, double neutral) {
    if (llvm::count(values, neutral) != form.size())
      tensor = addBinary(code, tensor,
                         writer.addConstant(Encoding().encode(*shape, values)),
                         Encoding());
  };
  applyOne(Code::Mul, form.scales, 1);
  applyOne(Code::Add, form.offsets, 0);
  return tensor;
}

/// Only a layer rounds once after a scale and an offset, and takes them more
/// exactly than as levels. So this is a depthwise convolution of one tap.
Id Exporter::applyToLevels(Id tensor, const Form &form, Encoding encoding) {
  constexpr int64_t kOpen = ShapedType::kDynamic, kEnoughChannels = 32;
  if (form.isUniform() && form.offsets[0] == 0 && form.scales[0] != 0) {
    Encoding unit = {encoding.type, float(std::abs(form.scales[0]) / 127)};
    return addBinary(Code::Mul, tensor, writer.addScalar(form.scales[0], unit),
                     encoding);
  }
  if (form.stride > 1) {
    Id rows = transpose(reshape(tensor, {kOpen, form.size(), form.stride}),
                        {0, 2, 1});
    rows = applyToLevels(rows, {form.scales, form.offsets}, encoding);
    return reshapeLike(transpose(rows, {0, 2, 1}), tensor);
  }

  Shape shape = writer.getShape(tensor);
  int64_t channels = form.size(), elements = 1;
  for (int64_t size : llvm::reverse(shape)) {
    if (size <= 0)
      break;
    elements *= size;
  }
  Id image = tensor;
  if (shape.size() == 4 && form.isPerChannel(shape[3]) &&
      shape[3] >= kEnoughChannels / 2) {
    channels = shape[3];
  } else {
    while (channels < kEnoughChannels && elements % (2 * channels) == 0)
      channels *= 2;
    int64_t pixels =
        ShapedType::isDynamicShape(shape) ? kOpen : elements / channels;
    image = reshape(tensor, {1, 1, pixels, channels});
  }
  Filter filter = {Tensor(ScalarType::I8, {1, 1, 1, channels}), 3};
  llvm::fill(filter.levels.getMutableValues<int8_t>(), 1);
  for (int64_t channel = 0; channel < channels; ++channel) {
    filter.scales.push_back(form.scales[channel % form.size()]);
    filter.biases.push_back(form.offsets[channel % form.size()]);
  }
  Window window = {WindowAxis{writer.getShape(image)[1]},
                   WindowAxis{writer.getShape(image)[2]}};
  Id result = addDepthwise(image, window, std::move(filter), encoding);
  return image == tensor ? result : reshapeLike(result, tensor);
}

Id Exporter::apply(Id tensor, const Form &whole, Encoding encoding) {
  Form form = whole.simplify(encoding);
  if (!form.isNeutral()) {
    Encoding own = writer.getEncoding(tensor);
    Precision precision = std::max(own.getPrecision(), encoding.getPrecision());
    tensor = convert(tensor, own.raise(precision));
    tensor = precision == Precision::Float
                 ? applyToFloats(tensor, form)
                 : applyToLevels(tensor, form, encoding.raise(precision));
  }
  return clamp(convert(tensor, encoding), form.bounds);
}

//===----------------------------------------------------------------------===//
// Two tensors
//===----------------------------------------------------------------------===//

Id Exporter::emitSum(Value result, ArrayRef<Term> terms, Interval bounds,
                     const Target &target) {
  SmallVector<Term, 2> parts;
  for (const Term &term : terms)
    parts.push_back({term.value, term.form.simplify(target.encoding)});
  if (parts.size() == 1) {
    parts[0].form.bounds = bounds;
    return get(parts[0], target);
  }
  Term last = parts.pop_back_val();
  bool subtracts = last.form.isUniform() && last.form.scales[0] == -1 &&
                   last.form.offsets[0] == 0;
  Facts left = facts[parts.front()], right = facts[last];
  for (const Term &term : llvm::drop_begin(parts))
    left = left + facts[term];

  // Each side matters only as far as the other can bring it back into range.
  Interval wanted = bounds.clamp(target.encoding.getRange());
  Interval rightRange = (wanted - left.range).clamp(right.range);
  Interval leftRange = wanted - rightRange;
  if (subtracts) {
    last.form = Form();
    right = facts[last];
    rightRange = Interval{0, 0} - rightRange;
  }
  Target first, second;
  if (target.encoding.isQuantized()) {
    first = choose(left, leftRange, target.tolerance + right.grain);
    second = choose(right, rightRange, target.tolerance + left.grain);
  }
  Precision precision = unify({first, second, target}, result);
  Id lhs = emitSum(result, parts, {}, first.raise(precision));
  Id rhs = get(last, second.raise(precision));
  Encoding encoding = target.encoding.raise(precision);
  // LiteRT's kernel aborts where its fixed-point factors would reach 1.
  if (std::max(writer.getEncoding(lhs).scale, writer.getEncoding(rhs).scale) >
      0x1p13 * encoding.scale)
    refuse("a sum whose step is over 8,192 times finer than an operand's");
  Id sum = addBinary(subtracts ? Code::Sub : Code::Add, lhs, rhs, encoding);
  return clamp(convert(sum, target.encoding), bounds);
}

Id Exporter::emitProduct(BinaryOp op, const Target &target) {
  auto chooseFactor = [&](Value own, Value other) {
    if (!target.encoding.isQuantized())
      return Target();
    return choose(facts[own], {},
                  target.tolerance / facts[other].range.getMagnitude());
  };
  Target first = chooseFactor(op.getLhs(), op.getRhs());
  Target second = chooseFactor(op.getRhs(), op.getLhs());
  Precision precision = unify({first, second, target}, op);
  Id lhs = get(op.getLhs(), first.raise(precision));
  Id rhs = op.getRhs() == op.getLhs()
               ? lhs
               : get(op.getRhs(), second.raise(precision));
  return convert(
      addBinary(Code::Mul, lhs, rhs, target.encoding.raise(precision)),
      target.encoding);
}

/// A reciprocal has too wide a range even for 16 bits, so this divides levels.
Id Exporter::emitQuotient(BinaryOp op, const Target &target) {
  const Facts &top = facts[op.getLhs()], &bottom = facts[op.getRhs()];
  Target first, second;
  if (target.encoding.isQuantized() && !keepsFloats) {
    double least = bottom.range.getLeastMagnitude();
    first = choose(top, {}, target.tolerance * least,
                   top.isSteep ? Leniency::Strict : Leniency::Lenient);
    second = choose(bottom, {},
                    target.tolerance * least /
                        target.encoding.getRange().getMagnitude(),
                    bottom.isSteep ? Leniency::Strict : Leniency::Lenient);
  }
  Precision precision =
      std::max(unify({first, second, target}, op), Precision::Wide);
  Id lhs = get(op.getLhs(), first.raise(precision));
  Id rhs = get(op.getRhs(), second.raise(precision));
  if (precision == Precision::Float)
    return convert(addBinary(Code::Div, lhs, rhs, Encoding()), target.encoding);

  Encoding integers = {ScalarType::I32};
  auto with = [&](Code code, Id tensor, double constant, Encoding result) {
    return addBinary(code, tensor, writer.addScalar(constant, integers),
                     result);
  };
  double ratio =
      double(writer.getEncoding(lhs).scale) / writer.getEncoding(rhs).scale;
  double factor = std::clamp(
      std::floor(ratio / target.encoding.raise(precision).scale), 1.0, 65535.0);
  lhs = with(Code::Mul, castTo(lhs, ScalarType::I32), factor, integers);
  rhs = castTo(rhs, ScalarType::I32);
  // LiteRT fails a run that divides by zero.
  Id isZero = with(Code::Equal, rhs, 0, {ScalarType::Bool});
  rhs = addBinary(Code::Add, rhs, castTo(isZero, ScalarType::I32), integers);
  Id quotient = addBinary(Code::Div, lhs, rhs, integers);
  quotient = with(Code::Maximum, quotient, -32767, integers);
  quotient = with(Code::Minimum, quotient, 32767, integers);
  return convert(writer.add(Code::Cast, quotient, getShape(op),
                            {ScalarType::I16, float(ratio / factor)}),
                 target.encoding);
}

Id Exporter::emitBinary(BinaryOp op, const Form &form, const Target &target) {
  BinaryKind kind = op.getKind();
  if (form.isNeutral() && (kind == BinaryKind::Add || kind == BinaryKind::Sub))
    return emitSum(
        op,
        {{op.getLhs()},
         {op.getRhs(), Form::scaling(kind == BinaryKind::Add ? 1 : -1)}},
        form.bounds, target);
  return emitThenApply(facts[op], form, target, [&](const Target &own) {
    auto emitDirectly = [&](Code code) {
      Id lhs = get(op.getLhs(), own), rhs = get(op.getRhs(), own);
      return addBinary(code, lhs, rhs, own.encoding);
    };
    switch (kind) {
    case BinaryKind::Add:
    case BinaryKind::Sub:
      return emitBinary(op, Form(), own);
    case BinaryKind::Mul:
      return emitProduct(op, own);
    case BinaryKind::Div:
      return emitQuotient(op, own);
    case BinaryKind::Min:
      return emitDirectly(Code::Minimum);
    case BinaryKind::Max:
      return emitDirectly(Code::Maximum);
    default:
      break;
    }
    if (!keepsFloats && facts[op].followsQuantizer)
      return refuseOp(op, own.encoding);
    Id lhs = get(op.getLhs(), Target()), rhs = get(op.getRhs(), Target());
    Code code = kind == BinaryKind::Pow        ? Code::Pow
                : kind == BinaryKind::FloorDiv ? Code::FloorDiv
                                               : Code::FloorMod;
    return convert(addBinary(code, lhs, rhs, Encoding()), own.encoding);
  });
}

Id Exporter::emitSelect(SelectOp op, const Form &form, const Target &target) {
  if (!form.isUniform())
    return getThenApply(op, form, target);
  if (getShape(op).size() > 5)
    return refuse("a choice along over 5 axes", getShape(op), target.encoding);
  Id condition = getPlain(op.getCondition());
  Id onTrue = get({op.getOnTrue(), form}, target);
  Id onFalse = get({op.getOnFalse(), form}, target);
  return writer.add(Code::Select, {condition, onTrue, onFalse}, getShape(op),
                    target.encoding);
}
