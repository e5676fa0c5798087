// Convolutions, matrix products and tables of weights.

#include "Exporter.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::litert;

//===----------------------------------------------------------------------===//
// Weights
//===----------------------------------------------------------------------===//

namespace {
/// The weights of one channel, which lie `step` apart.
struct Channel {
  Channel(Filter &filter, int64_t index)
      : count(filter.levels.size() / std::ssize(filter.scales)),
        step(filter.axis == 0 ? 1 : std::ssize(filter.scales)),
        first(filter.levels.getMutableValues<int8_t>().data() +
              (filter.axis == 0 ? index * count : index)) {}

  /// The greatest magnitude, and the sum of all.
  std::pair<int64_t, int64_t> measure() const {
    int64_t peak = 0, total = 0;
    for (int64_t index = 0; index < count; ++index) {
      int64_t magnitude = std::abs(first[index * step]);
      peak = magnitude > peak ? magnitude : peak;
      total += magnitude;
    }
    return {peak, total};
  }

  void multiply(double factor) {
    for (int64_t index = 0; factor != 1 && index < count; ++index)
      first[index * step] = int8_t(std::lround(first[index * step] * factor));
  }

  int64_t count, step;
  int8_t *first;
};
} // namespace

std::pair<Id, Id> Exporter::addFilter(Filter filter, Encoding input,
                                      Encoding result, bool roundsInput) {
  int64_t channels = std::ssize(filter.scales);
  bool isWide = input.getPrecision() == Precision::Wide;
  std::vector<float> scales, units;
  Tensor biases(!input.isQuantized() ? ScalarType::F32
                : isWide             ? ScalarType::I64
                                     : ScalarType::I32,
                channels);
  for (int64_t index = 0; index < channels; ++index) {
    Channel channel(filter, index);
    auto [peak, total] = channel.measure();
    double given = filter.scales[index], bias = filter.biases[index];
    // Weights that use all of a byte leave the finest unit for the bias.
    double scale =
        peak > 0 ? std::abs(given) / std::floor(127.0 / double(peak)) : 0;
    if (input.isQuantized()) {
      double reach =
          std::abs(given) * double(total) * input.getRange().getMagnitude();
      bias = (result.getRange() + Interval{-reach, reach}).clamp(bias);
      // Beside weights that are nearly zero, the bias must still fit. What they
      // lose by a coarser scale is far below a level of the result.
      double unit = std::max(std::abs(bias) * (isWide ? 0x1p-40 : 0x1p-30),
                             result.scale * 0x1p-24);
      scale = std::max(scale, unit / input.scale);
      if (scale * input.scale >= 128 * result.scale)
        refuse("a layer whose result has a step over 128 times finer than its "
               "sums");
    }
    scales.push_back(std::max(float(scale), std::numeric_limits<float>::min()));
    channel.multiply(peak > 0 ? given / scales.back() : 1);
    units.push_back(std::max(scales.back() * input.scale,
                             std::numeric_limits<float>::min()));
    if (input.isQuantized())
      biases.setInt(index, std::llround(bias / units.back()));
    else
      biases.setFloat(index, bias);
  }

  if (input.isQuantized() && llvm::all_equal(scales)) {
    scales.resize(1);
    units.resize(1);
  }
  Id weights = writer.addWeights(filter.levels, scales, filter.axis);
  if (input.isQuantized())
    return {weights, writer.addWeights(biases, units, 0)};
  return {roundsInput ? weights : convert(weights, Encoding()),
          writer.addConstant(biases)};
}

/// `matrix` is `rows` by `columns`.
static Tensor transposeBytes(const Tensor &matrix, int64_t rows, Shape shape) {
  Tensor result(ScalarType::I8, shape);
  const int8_t *from = matrix.getValues<int8_t>().data();
  int8_t *to = result.getMutableValues<int8_t>().data();
  for (int64_t row = 0, columns = matrix.size() / rows; row < rows; ++row)
    for (int64_t column = 0; column < columns; ++column)
      to[column * rows + row] = *from++;
  return result;
}

//===----------------------------------------------------------------------===//
// Windows
//===----------------------------------------------------------------------===//

Window litert::getWindow(WindowInterface op) {
  Window window = op.getWindow();
  bool isSame = !op->getInherentAttr("padding").value_or(Attribute());
  for (WindowAxis &axis : window)
    if (isSame && ShapedType::isDynamic(axis.input))
      axis.padBefore = ShapedType::kDynamic;
  return window;
}

std::optional<tflite::Padding> litert::getPadding(const Window &window) {
  auto isValid = [](const WindowAxis &axis) {
    return axis.padBefore == 0 && axis.padAfter == 0;
  };
  auto isSame = [](const WindowAxis &axis) {
    if (ShapedType::isDynamic(axis.input))
      return ShapedType::isDynamic(axis.padBefore) ||
             (axis.stride == 1 && axis.padBefore == (axis.getReach() - 1) / 2 &&
              axis.padAfter == axis.getReach() / 2);
    WindowAxis same = makeWindow({1, axis.input, 1}, {axis.taps, 1},
                                 {axis.stride, 1}, {axis.dilation, 1}, {})[0];
    return axis.padBefore == same.padBefore &&
           axis.getOutput() == same.getOutput();
  };
  if (llvm::all_of(window, isValid))
    return tflite::Padding::Valid;
  if (llvm::all_of(window, isSame))
    return tflite::Padding::Same;
  return std::nullopt;
}

SmallVector<int64_t> litert::getWindowedShape(Shape image, const Window &window,
                                              int64_t channels) {
  return {image[0], window[0].getOutput(), window[1].getOutput(), channels};
}

std::pair<Id, tflite::Padding> Exporter::padImage(Id image, Window window,
                                                  double fill) {
  if (std::optional<tflite::Padding> padding = getPadding(window))
    return {image, *padding};
  std::optional<Id> value;
  if (fill != 0)
    value = writer.addScalar(fill, writer.getEncoding(image));
  return {pad(image, {0, window[0].padBefore, window[1].padBefore, 0},
              {0, window[0].padAfter, window[1].padAfter, 0}, value),
          tflite::Padding::Valid};
}

template <typename OptionsT>
static OptionsT describeWindow(const Window &window, tflite::Padding padding) {
  OptionsT options;
  options.padding = padding;
  options.stride_y = int32_t(window[0].stride);
  options.stride_x = int32_t(window[1].stride);
  options.dilation_y = int32_t(window[0].dilation);
  options.dilation_x = int32_t(window[1].dilation);
  return options;
}

Id Exporter::addDepthwise(Id image, Window window, Filter filter,
                          Encoding result) {
  Shape shape = writer.getShape(image);
  int64_t channels = std::ssize(filter.scales);
  auto [padded, padding] = padImage(image, window, 0);
  auto [weights, bias] =
      addFilter(std::move(filter), writer.getEncoding(image), result);
  auto options = describeWindow<tflite::DepthwiseConvOptionsT>(window, padding);
  options.multiplier = int32_t(channels / shape[3]);
  return writer.add(Code::DepthwiseConv, {padded, weights, bias},
                    getWindowedShape(shape, window, channels), result, options);
}

Id Exporter::addConvolution(Id image, Window window, Filter filter,
                            Encoding result, bool roundsInput) {
  SmallVector<int64_t> shape = getWindowedShape(writer.getShape(image), window,
                                                std::ssize(filter.scales));
  auto [padded, padding] = padImage(image, window, 0);
  auto [weights, bias] = addFilter(std::move(filter), writer.getEncoding(image),
                                   result, roundsInput);
  return writer.add(Code::Conv, {padded, weights, bias}, shape, result,
                    describeWindow<tflite::ConvOptionsT>(window, padding));
}

bool litert::padsWithZeros(PadOp op) {
  return op && op.getValue().getDefiningOp<ConstantOp>() &&
         getRealValues(op.getValue()).front() == 0;
}

/// Makes a padding of `image` part of `window`, where LiteRT has that kind.
static void absorbPadding(Value &image, Window &window) {
  auto op = image.getDefiningOp<PadOp>();
  if (!padsWithZeros(op) || llvm::count(op.getInterior(), 0) != 4 ||
      (op.getLow()[0] | op.getHigh()[0] | op.getLow()[3] | op.getHigh()[3]))
    return;
  Window wider = window;
  for (auto [side, axis] : llvm::enumerate(wider)) {
    if (ShapedType::isDynamic(axis.padBefore))
      return;
    axis.input = getShape(op.getInput())[side + 1];
    axis.padBefore += op.getLow()[side + 1];
    axis.padAfter += op.getHigh()[side + 1];
  }
  if (getPadding(wider)) {
    image = op.getInput();
    window = wider;
  }
}

//===----------------------------------------------------------------------===//
// Layers
//===----------------------------------------------------------------------===//

/// `form` varies with the channel at most.
Id Exporter::emitWeightedLayer(LayerInterface layer, const Form &form,
                               const Target &target) {
  Value data = layer.getDataOperand().get(), result = layer->getResult(0);
  Tensor levels = getConstant(layer.getWeightsOperand().get());
  Shape shape = levels.getShape();
  int64_t channels = getShape(result).back(), depth = levels.size() / channels;
  Filter filter;
  for (int64_t channel = 0; channel < channels; ++channel) {
    filter.scales.push_back(form.scales[channel % form.size()] / getUnit(data));
    filter.biases.push_back(form.offsets[channel % form.size()]);
  }
  const Facts &known = facts[data];
  Target source = known.isRounded ? Target::of(*known.natural) : Target();
  Precision precision = unify({source, target}, result);
  source = source.raise(precision);
  Encoding encoding = target.encoding.raise(precision);
  // LiteRT finds scales at run time for 8 bits. More would be lost.
  bool roundsInput = known.runTimeBits > 0 && known.runTimeBits <= 8;
  auto finish = [&](Id tensor) {
    return clamp(convert(tensor, target.encoding), form.bounds);
  };

  if (isa<MatMulOp>(*layer)) {
    filter.levels = transposeBytes(levels, depth, {channels, depth});
    Id input = get(data, source);
    auto [weights, bias] =
        addFilter(std::move(filter), source.encoding, encoding, roundsInput);
    tflite::FullyConnectedOptionsT options;
    options.keeps_rank = getShape(data).size() != 2;
    options.asymmetric_inputs = roundsInput;
    SmallVector<int64_t> sums(getShape(data));
    sums.back() = channels;
    return reshape(
        finish(writer.add(Code::FullyConnected, {input, weights, bias}, sums,
                          encoding, options)),
        getShape(result));
  }

  Window window = getWindow(cast<WindowInterface>(*layer));
  if (isa<DepthwiseConv2DOp>(*layer)) {
    // Integer conversion spells a depth multiplier as repeated channels.
    if (auto copies = data.getDefiningOp<GatherOp>();
        copies && copies.getAxis() == 3 && countRepeats(copies))
      data = copies.getInput();
    absorbPadding(data, window);
    filter.levels =
        transposeBytes(levels, 1, {1, shape[0], shape[1], channels});
    filter.axis = 3;
    return finish(
        addDepthwise(get(data, source), window, std::move(filter), encoding));
  }

  filter.levels =
      transposeBytes(levels, depth, {channels, shape[0], shape[1], shape[2]});
  if (std::optional<Id> tensor =
          emitTransposed(cast<Conv2DOp>(*layer), filter, source.encoding,
                         encoding, form.bounds))
    return convert(*tensor, target.encoding);
  roundsInput &= shape[2] == getShape(data)[3];
  absorbPadding(data, window);
  return finish(addConvolution(get(data, source), window, std::move(filter),
                               encoding, roundsInput));
}

Id Exporter::emitActivationProduct(MatMulOp op, const Form &form,
                                   const Target &target) {
  if (getShape(op).size() > 5)
    return refuse("a matrix product along over 5 axes", getShape(op),
                  target.encoding);
  Form real = *form.after(
      Form::scaling(1 / (getUnit(op.getLhs()) * getUnit(op.getRhs()))));
  return emitThenApply(facts[op], real, target, [&](const Target &own) {
    auto chooseFactor = [&](Value factor) {
      const Facts &known = facts[factor];
      if (known.runTimeBits)
        return Target();
      return Target::of(known.natural.value_or(
          Encoding{ScalarType::I8, float(getUnit(factor))}));
    };
    Target first = chooseFactor(op.getLhs()),
           second = chooseFactor(op.getRhs());
    Precision precision = unify({first, second, own}, op);
    Id lhs = get(op.getLhs(), first.raise(precision));
    Id rhs = get(op.getRhs(), second.raise(precision));
    return convert(writer.add(Code::BatchMatMul, {lhs, rhs}, getShape(op),
                              own.encoding.raise(precision),
                              tflite::BatchMatMulOptionsT()),
                   own.encoding);
  });
}

/// Integer conversion spells an average pool as a convolution with ones, whose
/// sums get a factor for each position. This divides them by their counts.
static std::optional<Form> undoCounts(DepthwiseConv2DOp op, const Form &form) {
  Tensor ones = getConstant(op.getFilter());
  Shape shape = getShape(op);
  if (llvm::count(ones.getValues<int8_t>(), 1) != ones.size() ||
      llvm::count(op.getDilations(), 1) != 2 ||
      ShapedType::isDynamicShape(shape.drop_front()))
    return std::nullopt;
  auto countTaps = [](const WindowAxis &axis, int64_t position) {
    int64_t first = position * axis.stride - axis.padBefore;
    return std::min(first + axis.taps, axis.input) -
           std::max<int64_t>(first, 0);
  };
  auto [rows, columns] = op.getWindow();
  Form counts = {{}, std::vector<double>(shape[1] * shape[2]), shape[3]};
  for (int64_t y = 0; y < shape[1]; ++y)
    for (int64_t x = 0; x < shape[2]; ++x)
      counts.scales.push_back(
          double(countTaps(rows, y) * countTaps(columns, x)) /
          getUnit(op.getInput()));
  std::optional<Form> rest = form.after(counts);
  return rest && rest->isUniform() ? rest : std::nullopt;
}

Id Exporter::emitLayer(LayerInterface layer, const Form &form,
                       const Target &target) {
  Value result = layer->getResult(0), weights = layer.getWeightsOperand().get();
  if (!isAccumulator(result))
    return refuse("a layer whose operands are not both quantized",
                  getShape(result), target.encoding);
  Tensor levels = getConstant(weights);
  if (levels && (levels.getType() != ScalarType::I8 ||
                 cast<quant::QuantizedType>(getElementTypeOrSelf(weights))
                         .getStorageTypeMin() < -127))
    return refuse("weights beyond 127 steps from zero; they must be symmetric, "
                  "and of at most 8 bits",
                  getShape(result), target.encoding);
  auto product = dyn_cast<MatMulOp>(*layer);
  if (product &&
      (!levels || llvm::product_of(levels.getShape().drop_back(2)) > 1))
    return emitActivationProduct(product, form, target);
  if (ShapedType::isDynamic(getShape(layer.getDataOperand().get()).back()))
    return refuse("a layer whose number of channels is open" + kShapeAdvice,
                  getShape(result), target.encoding);
  if (!levels || levels.size() == 0)
    return refuse("a layer whose weights are empty or computed",
                  getShape(result), target.encoding);

  int64_t channels = getShape(result).back();
  if (form.isPerChannel(channels))
    return emitWeightedLayer(layer, form, target);
  if (auto sums = dyn_cast<DepthwiseConv2DOp>(*layer))
    if (std::optional<Form> rest = undoCounts(sums, form))
      return emitAveragePool(sums.getInput(), sums.getWindow(), *rest, target);

  // The layer takes the scale of each channel, and the rest follows it.
  bool hasChannels = form.stride == 1 && form.size() % channels == 0;
  int64_t count = hasChannels ? channels : 1;
  Form own = {std::vector<double>(count), std::vector<double>(count)};
  Form rest = form;
  for (auto [index, scale] : llvm::enumerate(form.scales))
    own.scales[index % count] =
        std::max(own.scales[index % count], std::abs(scale));
  for (auto [index, scale] : llvm::enumerate(rest.scales))
    scale = scale == 0 ? 0 : scale / own.scales[index % count];
  return emitThenApply(facts[result], rest, target, [&](const Target &plain) {
    return emitWeightedLayer(layer, own, plain);
  });
}

Id Exporter::emitLookup(LookupOp op, const Form &form, const Target &target) {
  Tensor levels = getConstant(op.getLevels());
  Tensor scales = getConstant(op.getScales());
  if (!levels || !scales || levels.getType() != ScalarType::I8)
    return refuse("a table of over 8 bits", getShape(op), target.encoding);
  int64_t rows = levels.getShape().back(), depth = levels.size() / rows;
  Tensor table = transposeBytes(levels, depth, {rows, depth});
  if (target.encoding.isQuantized() && !form.isPerChannel(depth))
    return getThenApply(op, form, target);
  Id indices = getPlain(op.getIndices());
  if (!target.encoding.isQuantized()) {
    Id codes =
        gather(writer.addConstant(table, {ScalarType::I8, 1}), indices, 0);
    Id steps =
        gather(writer.addConstant(scales.reshape({rows, 1})), indices, 0);
    return apply(
        addBinary(Code::Mul, convert(codes, Encoding()), steps, Encoding()),
        form, Encoding());
  }
  // A table in the reader's own levels gives just what rounding its rows would.
  Tensor stored(target.encoding.type, table.getShape());
  for (int64_t index = 0; index < table.size(); ++index)
    stored.setInt(
        index,
        target.encoding.getLevel(form.apply(
            table.getFloat(index) * scales.getFloat(index / depth), index)));
  return gather(writer.addConstant(stored, target.encoding), indices, 0);
}
