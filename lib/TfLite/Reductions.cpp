// Reductions, pools and softmax.

#include "Exporter.h"

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::litert;

Id Exporter::reduce(Code code, Id tensor, ReduceOp op, Encoding encoding) {
  return writer.add(code, {tensor, writer.addInts(op.getAxes())}, getShape(op),
                    encoding, tflite::ReduceOptionsT());
}

Id Exporter::emitReduction(ReduceOp op, const Form &form,
                           const Target &target) {
  Value input = op.getInput();
  ReduceKind kind = op.getKind();
  if (kind == ReduceKind::Min || kind == ReduceKind::Max) {
    if (!form.isUniform() || !form.isIncreasing())
      return getThenApply(op, form, target);
    bool isBool = target.encoding.type == ScalarType::Bool;
    Code code = kind == ReduceKind::Min
                    ? (isBool ? Code::ReduceAll : Code::ReduceMin)
                    : (isBool ? Code::ReduceAny : Code::ReduceMax);
    return reduce(code, get({input, form}, target), op, target.encoding);
  }
  Code code = kind == ReduceKind::Sum    ? Code::Sum
              : kind == ReduceKind::Mean ? Code::Mean
                                         : Code::ReduceProd;
  if (!isReal(op)) {
    if (kind == ReduceKind::Mean || getByteSize(target.encoding.type) < 4)
      return refuseOp(op, target.encoding);
    return reduce(code, getPlain(input), op, target.encoding);
  }

  // On levels a sum is a multiple of the mean, whose range is the input's.
  std::optional<int64_t> count =
      kind == ReduceKind::Mean ? 1 : countReduced(op);
  if (kind == ReduceKind::Prod || count.value_or(0) == 0) {
    if (!keepsFloats && facts[op].followsQuantizer)
      return refuseOp(op, target.encoding);
    return apply(reduce(code, get(input, Target()), op, Encoding()),
                 *form.after(Form::scaling(1 / getUnit(input))),
                 target.encoding);
  }
  double factor = double(*count) / getUnit(input);
  return emitThenApply(
      facts[op].apply(Form::scaling(1 / factor)),
      *form.after(Form::scaling(factor)), target, [&](const Target &own) {
        Target source;
        if (own.encoding.isQuantized())
          source = choose(facts[input], {}, own.tolerance);
        Precision precision = unify({source, own}, op);
        return convert(reduce(Code::Mean, get(input, source.raise(precision)),
                              op, own.encoding.raise(precision)),
                       own.encoding);
      });
}

Id Exporter::emitArgReduction(ArgReduceOp op) {
  Value input = op.getInput();
  const Facts &known = facts[input];
  Target source;
  if (isReal(input) && !keepsFloats)
    source = choose(known, {}, 0, Leniency::Lenient);
  Id tensor = isReal(input) ? get(input, source) : getPlain(input);
  ScalarType type = writer.getEncoding(tensor).type;
  if (type == ScalarType::I64)
    return refuse("the position of an extreme of int64", getShape(op), {type});
  if (type == ScalarType::I16)
    tensor = castTo(tensor, ScalarType::I32);
  auto add = [&](Code code, auto options) {
    options.type = tflite::ElementType::Int64;
    return writer.add(code, {tensor, writer.addInts(int64_t(op.getAxis()))},
                      getShape(op), {ScalarType::I64}, options);
  };
  return op.getKind() == ReduceKind::Max
             ? add(Code::ArgMax, tflite::ArgMaxOptionsT())
             : add(Code::ArgMin, tflite::ArgMinOptionsT());
}

Id Exporter::emitSoftmax(Value logits, const Form &form, const Target &target) {
  // So far below every other logit, a masked one has no share even in 16 bits.
  constexpr double kMaskedGap = 12;
  // A logit that is this far off moves its share by 6%.
  constexpr double kLogitTolerance = 1.0 / 16;
  Target source;
  if (target.encoding.isQuantized() && !keepsFloats) {
    const Facts &known = facts[logits];
    source = choose(known, known.unmasked + Interval{-kMaskedGap, 0},
                    kLogitTolerance);
    if (kUnitEncoding.scale * form.getGain() >
        kFixedEncodingSlack * target.tolerance)
      source = source.raise(Precision::Wide);
  }
  Encoding shares = kUnitEncoding;
  if (source.getPrecision() != Precision::Narrow)
    shares = source.encoding.isQuantized() ? Encoding{ScalarType::I16, 0x1p-15F}
                                           : Encoding();
  tflite::SoftmaxOptionsT options;
  options.beta = 1;
  return apply(writer.add(Code::Softmax, get(logits, source), getShape(logits),
                          shares, options),
               form, target.encoding);
}

static tflite::PoolOptionsT describePool(const Window &window,
                                         tflite::Padding padding) {
  tflite::PoolOptionsT options;
  options.padding = padding;
  options.stride_y = int32_t(window[0].stride);
  options.stride_x = int32_t(window[1].stride);
  options.height = int32_t(window[0].taps);
  options.width = int32_t(window[1].taps);
  return options;
}

Id Exporter::emitAveragePool(Value image, Window window, const Form &form,
                             const Target &target) {
  int64_t channels = getShape(image)[3];
  SmallVector<int64_t> shape =
      getWindowedShape(getShape(image), window, channels);
  std::optional<tflite::Padding> padding = getPadding(window);
  if (!padding)
    return refuse("an average pool with explicit padding", shape,
                  target.encoding);
  Target source;
  if (target.encoding.isQuantized())
    source = choose(facts[image], {}, target.tolerance / form.getGain());
  source = source.raise(target.getPrecision());
  Id input = get(image, source);
  if (padding != tflite::Padding::Valid || !form.isUniform() || channels <= 0 ||
      !source.encoding.isQuantized())
    return apply(writer.add(Code::AveragePool, input, shape, source.encoding,
                            describePool(window, *padding)),
                 form, target.encoding);

  // As a convolution it rounds only once, and XNNPACK takes it.
  int64_t taps = window[0].taps * window[1].taps;
  Filter filter = {
      Tensor(ScalarType::I8, {1, window[0].taps, window[1].taps, channels}), 3,
      std::vector<double>(channels, form.scales[0] / double(taps)),
      std::vector<double>(channels, form.offsets[0])};
  llvm::fill(filter.levels.getMutableValues<int8_t>(), 1);
  Id result = addDepthwise(input, window, std::move(filter),
                           target.encoding.raise(source.getPrecision()));
  return clamp(convert(result, target.encoding), form.bounds);
}

Id Exporter::emitPool(Pool2DOp op, const Form &form, const Target &target) {
  Window window = getWindow(op);
  if (op.getKind() == PoolKind::Average)
    return emitAveragePool(op.getInput(), window, form, target);
  if (!form.isIncreasing() || !form.isPerChannel(getShape(op)[3]))
    return getThenApply(op, form, target);
  auto [image, padding] =
      padImage(get({op.getInput(), form}, target), window, -INFINITY);
  return writer.add(Code::MaxPool, image, getShape(op), target.encoding,
                    describePool(window, padding));
}
