// Layers, pools and reductions.

#include "Exporter.h"

using namespace mlir;
using namespace mlir::qat;
using Ints = SmallVector<int64_t>;

/// An identity that ONNX Runtime neither removes nor moves a quantizer across.
OnnxWriter::Name OnnxExporter::fence(const Name &tensor) {
  return writer.add("Sum", tensor);
}

/// ONNX Runtime quantizes float weights of its own accord if it finds their
/// layer between quantizers.
OnnxWriter::Name OnnxExporter::getLayerInput(Value input, Layout layout,
                                             const KnownTensor &weights,
                                             int64_t channelAxis) {
  Name name = values.get(input, layout);
  bool isAtRisk = !widths.empty() && getDataType(input) == ScalarType::F32 &&
                  weights.getGridsAlong(channelAxis).empty();
  return isAtRisk ? fence(name) : name;
}

/// The bias in units of the accumulator, and those units. Empty if it does not
/// fit.
static std::optional<std::pair<Tensor, Tensor>>
quantizeBias(const Tensor &bias, float inputScale, ArrayRef<Grid> grids) {
  Tensor codes(ScalarType::I32, {bias.size()});
  Tensor scales(ScalarType::F32, {bias.size()});
  for (auto [channel, grid] : llvm::enumerate(grids)) {
    float scale = inputScale * grid.scale;
    double code = std::nearbyint(bias.getFloat(channel) / scale);
    if (!(std::abs(code) < 0x1p30))
      return std::nullopt;
    codes.setFloat(channel, code);
    scales.setFloat(channel, scale);
  }
  return {{codes, scales}};
}

/// Takes the addition after a layer as the layer's own bias. Integer kernels
/// want that rounded to the accumulator's unit, which only 8 bits bear.
void OnnxExporter::addBias(Operation *layer, const KnownTensor &weights,
                           int64_t channelAxis, SmallVectorImpl<Name> &inputs) {
  Value result = layer->getResult(0);
  auto sum =
      result.hasOneUse() ? dyn_cast<BinaryOp>(*result.user_begin()) : nullptr;
  if (!sum || sum.getKind() != BinaryKind::Add ||
      sum.getType() != result.getType())
    return;
  // Constants may come later in the function than the layer.
  Value other = sum.getLhs() == result ? sum.getRhs() : sum.getLhs();
  auto constant = other.getDefiningOp<ConstantOp>();
  Tensor bias = constant
                    ? Tensor::fromAttr(constant.getValue()).value_or(Tensor())
                    : Tensor();
  int64_t channels = weights.values.getShape()[channelAxis];
  if (!bias || bias.getRank() == 0 || bias.size() != channels ||
      bias.getShape().back() != channels)
    return;

  if (!weights.channels) {
    inputs.push_back(writer.addConstant(bias.reshape(channels)));
  } else {
    std::optional<Grid> input = values.getGrid(layer->getOperand(0));
    SmallVector<Grid> grids = weights.getGridsAlong(channelAxis);
    if (!input || grids.empty() || weights.quantization.bits != 8)
      return;
    auto quantized = quantizeBias(bias, input->scale, grids);
    if (!quantized)
      return;
    auto [codes, scales] = *quantized;
    if (weights.quantization.grids.size() == 1 || channels == 1)
      scales = scales.sliceRows(0, 1).reshape({});
    Tensor zeros(ScalarType::I32, scales.getShape());
    inputs.push_back(
        writer.add("DequantizeLinear",
                   {writer.addConstant(codes), writer.addConstant(scales),
                    writer.addConstant(zeros)},
                   {{"axis", 0}}));
  }
  absorbed[sum] = result;
}

template <typename OpT>
FailureOr<OnnxExporter::Attributes> OnnxExporter::describeWindow(OpT op) {
  ArrayRef<int64_t> image = getShape(op.getInput());
  if constexpr (!std::is_same_v<OpT, Pool2DOp>)
    if (ShapedType::isDynamicShape(getShape(op.getFilter())) ||
        ShapedType::isDynamic(image.back()))
      return refuse(op)
             << "a convolution with dynamic channels or filter sizes";
  auto [rows, columns] = op.getWindow();
  Attributes attributes = {{"kernel_shape", Ints{rows.taps, columns.taps}},
                           {"strides", Ints{rows.stride, columns.stride}}};
  bool isDilated = rows.dilation != 1 || columns.dilation != 1;
  if (isDilated)
    attributes.push_back({"dilations", Ints{rows.dilation, columns.dilation}});
  if (op.getPadding() || !ShapedType::isDynamicShape(image.slice(1, 2)))
    attributes.push_back({"pads", Ints{rows.padBefore, columns.padBefore,
                                       rows.padAfter, columns.padAfter}});
  else if (isDilated)
    return refuse(op) << "SAME padding with dilation on images of dynamic size";
  else
    attributes.push_back({"auto_pad", StringRef("SAME_UPPER")});
  return attributes;
}

template <typename OpT>
OnnxExporter::Result OnnxExporter::emitConvolution(OpT op) {
  FailureOr<Attributes> attributes = describeWindow(op);
  if (failed(attributes))
    return failure();
  // A depthwise filter is a filter with one input channel in each group.
  Ints shape(getShape(op.getFilter()));
  if (isa<DepthwiseConv2DOp>(*op))
    shape[3] *= std::exchange(shape[2], 1);
  attributes->push_back(
      {"group", getShape(op.getInput())[3] / std::max<int64_t>(shape[2], 1)});

  const Ints toOutputsFirst = {3, 2, 0, 1};
  SmallVector<Name> inputs;
  if (const KnownTensor *filter = values.getKnown(op.getFilter())) {
    KnownTensor weights = filter->reshape(shape).transpose(toOutputsFirst);
    inputs = {getLayerInput(op.getInput(), Layout::ChannelsFirst, weights,
                            /*channelAxis=*/0),
              values.materialize(weights)};
    addBias(op, weights, /*channelAxis=*/0, inputs);
  } else {
    inputs.push_back(values.get(op.getInput(), Layout::ChannelsFirst));
    Name weights = writer.add(
        "Reshape", {values.get(op.getFilter()), writer.addInts(shape)});
    inputs.push_back(
        writer.add("Transpose", weights, {{"perm", toOutputsFirst}}));
  }
  return OnnxTensor{writer.add("Conv", inputs, *attributes),
                    Layout::ChannelsFirst};
}

OnnxExporter::Result OnnxExporter::emit(Conv2DOp op) {
  return emitConvolution(op);
}

OnnxExporter::Result OnnxExporter::emit(DepthwiseConv2DOp op) {
  return emitConvolution(op);
}

OnnxExporter::Result OnnxExporter::emit(MatMulOp op) {
  const KnownTensor *weights = values.getKnown(op.getRhs());
  SmallVector<Name> inputs = {
      weights ? getLayerInput(op.getLhs(), Layout::Plain, *weights,
                              weights->values.getRank() - 1)
              : values.get(op.getLhs()),
      values.get(op.getRhs())};
  // Given codes for the weights alone, ONNX Runtime picks a kernel that rounds
  // the other operand to 8 bits.
  if (weights && weights->channels && !values.getGrid(op.getLhs()))
    inputs[1] = fence(inputs[1]);
  if (weights && getShape(op).size() == 2 && isFloat(getDataType(op)))
    addBias(op, *weights, /*channelAxis=*/1, inputs);
  return OnnxTensor{writer.add(inputs.size() == 3 ? "Gemm" : "MatMul", inputs)};
}

OnnxExporter::Result OnnxExporter::emit(Pool2DOp op) {
  FailureOr<Attributes> attributes = describeWindow(op);
  if (failed(attributes))
    return failure();
  constexpr Layout kLayout = Layout::ChannelsFirst;
  if (op.getKind() == PoolKind::Average)
    return OnnxTensor{writer.add("AveragePool",
                                 values.get(op.getInput(), kLayout),
                                 *attributes),
                      kLayout};
  OnnxTensor tensor = values.getStored(op.getInput(), kLayout);
  // ONNX Runtime would pool the codes of a quantizer on either side, though it
  // has no kernel for those of 4 bits.
  if (!tensor.grid && widths.contains(4) && getDataType(op) == ScalarType::F32)
    tensor.name = fence(writer.add("MaxPool", fence(tensor.name), *attributes));
  else
    tensor.name = writer.add("MaxPool", tensor.name, *attributes);
  return tensor;
}

OnnxExporter::Result OnnxExporter::emit(ReduceOp op) {
  // In the order of `ReduceKind`.
  constexpr StringLiteral kOpTypes[] = {"ReduceSum", "ReduceMean", "ReduceProd",
                                        "ReduceMin", "ReduceMax"};
  // Without its rows and columns an image has its axes in either layout's
  // order.
  bool isSpatial = op.getAxes() == ArrayRef<int64_t>{1, 2};
  Layout layout = isSpatial ? values.getLayout(op.getInput()) : Layout::Plain;
  auto axes = llvm::map_to_vector(
      op.getAxes(), [&](int64_t axis) { return mapAxis(axis, layout); });
  bool isBoolean = getDataType(op) == ScalarType::Bool;
  auto castIfBoolean = [&](const Name &name, ScalarType type) {
    return isBoolean ? writer.add("Cast", name,
                                  {{"to", OnnxWriter::getTypeCode(type)}})
                     : name;
  };
  Name reduced = writer.add(
      kOpTypes[size_t(op.getKind())],
      {castIfBoolean(values.get(op.getInput(), layout), ScalarType::I32),
       writer.addInts(axes)},
      {{"keepdims", 0}, {"noop_with_empty_axes", 1}});
  return OnnxTensor{castIfBoolean(reduced, ScalarType::Bool)};
}

OnnxExporter::Result OnnxExporter::emit(ArgReduceOp op) {
  return OnnxTensor{
      writer.add(op.getKind() == ReduceKind::Min ? "ArgMin" : "ArgMax",
                 values.get(op.getInput()),
                 {{"axis", int64_t(op.getAxis())}, {"keepdims", 0}})};
}
