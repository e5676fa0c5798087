// Convolutions and matrix products.
//
// The weights of integer kernels are unsigned. Without VNNI, ONNX Runtime adds
// pairs of unsigned by signed bytes in 16 bits, which saturate. Only its
// depthwise kernel widens them first, and that one is faster on signed weights.

#include "Exporter.h"

using namespace mlir;
using namespace mlir::qat;

/// Products and a bias each get half of a 32-bit accumulator.
static constexpr double kLargestSum = 0x1p30;

/// The grid of each output channel, if an integer kernel can multiply `input`
/// by `weights`.
SmallVector<Grid> OnnxExporter::getKernelGrids(Value input,
                                               const KnownTensor &weights,
                                               int64_t channelAxis) const {
  SmallVector<Grid> grids = weights.getGridsAlong(channelAxis);
  if (!values.getGrid(input) || grids.empty() || weights.quantization.bits != 8)
    return {};
  int64_t stride =
      llvm::product_of(weights.values.getShape().drop_front(channelAxis + 1));
  SmallVector<double> sums(grids.size());
  for (auto [index, weight] :
       llvm::enumerate(weights.values.getValues<float>()))
    sums[index / stride % sums.size()] += std::abs(weight);
  for (auto [sum, grid] : llvm::zip(sums, grids))
    if (sum / grid.scale * UINT8_MAX >= kLargestSum)
      return {};
  return grids;
}

/// The addition that alone reads `layer`, and the vector that it adds.
static std::pair<BinaryOp, Tensor> matchBias(Operation *layer) {
  Value result = layer->getResult(0);
  auto sum =
      result.hasOneUse() ? dyn_cast<BinaryOp>(*result.user_begin()) : nullptr;
  if (!sum || sum.getKind() != BinaryKind::Add ||
      sum.getType() != result.getType())
    return {};
  Tensor bias = readOtherOperand(sum, result);
  int64_t channels = getShape(result).back();
  if (!bias || bias.getRank() == 0 || bias.size() != channels ||
      bias.getShape().back() != channels)
    return {};
  return {sum, bias.reshape(channels)};
}

/// Takes the addition after a float layer as the layer's own bias.
void OnnxExporter::addFloatBias(Operation *layer,
                                SmallVectorImpl<Name> &inputs) {
  auto [sum, bias] = matchBias(layer);
  if (!sum || bias.getType() != ScalarType::F32)
    return;
  inputs.push_back(writer.addConstant(bias));
  absorbed[sum] = layer->getResult(0);
}

/// The same for a fusible layer, whose kernel wants the bias in units of the
/// accumulator. Declines where that would show in the levels of the result.
bool OnnxExporter::addIntegerBias(Operation *layer, ArrayRef<Grid> grids,
                                  SmallVectorImpl<Name> &inputs) {
  constexpr double kLargestErrorInSteps = 0.125;
  auto [sum, bias] = matchBias(layer);
  const Lattice &lattice = fusible.at(layer->getResult(0));
  std::optional<Grid> output = sum ? findFusedGrid(sum, lattice) : std::nullopt;
  if (!output)
    return false;
  Tensor codes(ScalarType::I32, bias.getShape());
  for (auto [channel, unit] : llvm::enumerate(lattice.units)) {
    double code = std::nearbyint(bias.getFloat(channel) / unit);
    if (!(std::abs(code) < kLargestSum) ||
        std::abs(code * unit - bias.getFloat(channel)) >
            kLargestErrorInSteps * output->scale)
      return false;
    codes.setFloat(channel, code);
  }
  Tensor scales = llvm::all_equal(grids)
                      ? Tensor::fromFloats({}, lattice.units.front())
                      : Tensor::fromFloats(bias.getShape(), lattice.units);
  Tensor zeros(ScalarType::I32, scales.getShape());
  inputs.push_back(
      writer.add("DequantizeLinear",
                 {writer.addConstant(codes), writer.addConstant(scales),
                  writer.addConstant(zeros)},
                 {{"axis", 0}}));
  absorbed[sum] = layer->getResult(0);
  return true;
}

static Lattice getAccumulatorUnits(const Grid &input, ArrayRef<Grid> weights) {
  Lattice lattice;
  for (const Grid &grid : weights)
    lattice.units.push_back(input.scale * grid.scale);
  return lattice;
}

OnnxExporter::Result OnnxExporter::emitConvolution(WindowInterface op) {
  constexpr ScalarType kWork = ScalarType::F32;
  Value input = op.getInput(), filter = op->getOperand(1);
  ScalarType type = getDataType(input);
  if (getWorkType(type) != kWork)
    return refuseType(op, "a convolution");
  int64_t channels = getShape(input).back();
  if (ShapedType::isDynamicShape(getShape(filter)) ||
      ShapedType::isDynamic(channels))
    return refuse(op) << "a convolution with dynamic channels or filter sizes";

  // A depthwise filter is a filter with one input channel in each group.
  Ints shape(getShape(filter));
  if (isa<DepthwiseConv2DOp>(*op))
    shape[3] *= std::exchange(shape[2], 1);
  int64_t groups = channels / std::max<int64_t>(shape[2], 1);
  Attributes attributes = describeWindow(op);
  attributes.push_back({"group", groups});

  const Ints toOutputsFirst = {3, 2, 0, 1};
  SmallVector<Name> inputs = {getConvolved(op)};
  if (const KnownTensor *known = values.getKnown(filter)) {
    KnownTensor weights = known->reshape(shape).transpose(toOutputsFirst);
    SmallVector<Grid> grids = getKernelGrids(input, weights, /*channelAxis=*/0);
    // QLinearConv fails on weights with several zero points.
    if (grids.empty() ||
        !llvm::all_equal(llvm::map_range(
            grids, [](const Grid &grid) { return grid.zeroPoint; }))) {
      inputs.push_back(writer.cast(values.materialize(weights), type, kWork));
      addFloatBias(op, inputs);
    } else {
      bool isDepthwise = groups > 1 && shape[2] == 1 && shape[3] == groups;
      inputs.push_back(values.dequantizeKnown(weights, grids, /*axis=*/0,
                                              /*isSigned=*/isDepthwise));
      fusible[op->getResult(0)] =
          getAccumulatorUnits(*values.getGrid(input), grids);
      addIntegerBias(op, grids, inputs);
    }
  } else {
    Name weights =
        writer.add("Reshape", {getAs(filter, kWork), writer.addInts(shape)});
    inputs.push_back(
        writer.add("Transpose", weights, {{"perm", toOutputsFirst}}));
  }
  return finish(op, writer.add("Conv", inputs, attributes), kWork,
                Layout::ChannelsFirst);
}

OnnxTensor OnnxExporter::emitProductOfActivations(MatMulOp op) {
  Name lhs = values.get(op.getLhs()), rhs = values.get(op.getRhs());
  int64_t depth = getShape(op.getLhs()).back();
  if (ShapedType::isDynamic(depth) ||
      double(depth) * UINT8_MAX * UINT8_MAX > INT32_MAX)
    return {writer.add("MatMul", {lhs, writer.fence(rhs, ScalarType::F32)})};
  offerFusion(op, {op.getLhs(), op.getRhs()}, [](ArrayRef<float> scales) {
    return Lattice{{scales[0] * scales[1]}};
  });
  return {writer.add("MatMul", {lhs, rhs})};
}

OnnxExporter::Result OnnxExporter::emit(MatMulOp op) {
  ScalarType work = getWorkType(getDataType(op));
  const KnownTensor *weights = values.getKnown(op.getRhs());
  int64_t axis = getRankedType(op.getRhs()).getRank() - 1;
  auto [input, factor] = splitRowScale(op.getLhs());
  SmallVector<Grid> grids;
  if (weights)
    grids = getKernelGrids(input, *weights, axis);
  // The integer kernels take a vector of scales only for a single matrix.
  if (axis > 1 && !llvm::all_equal(grids))
    grids.clear();
  if (factor && !grids.empty())
    return multiplyCodes(
        input,
        values.dequantizeKnown(*weights, grids, axis, /*isSigned=*/false),
        factor);

  bool isMatrix = getShape(op).size() == 2;
  Name product;
  if (!grids.empty()) {
    SmallVector<Name> inputs = {
        values.get(op.getLhs()),
        values.dequantizeKnown(*weights, grids, axis, /*isSigned=*/false)};
    fusible[op] = getAccumulatorUnits(*values.getGrid(op.getLhs()), grids);
    if (isMatrix && addIntegerBias(op, grids, inputs))
      return OnnxTensor{writer.add("Gemm", inputs)};
    product = writer.add("MatMul", inputs);
  } else if (values.getGrid(op.getLhs()) && values.getGrid(op.getRhs())) {
    product = emitProductOfActivations(op).name;
  } else {
    SmallVector<Name> inputs = {getAs(op.getLhs(), work),
                                getAs(op.getRhs(), work)};
    if (isMatrix && weights)
      addFloatBias(op, inputs);
    if (work == ScalarType::F32)
      return finish(
          op, writer.add(inputs.size() == 3 ? "Gemm" : "MatMul", inputs), work);
    // ONNX Runtime would take a factor on either side in as a `float32`.
    for (Name &input : inputs)
      input = writer.fence(input, work);
    product = writer.add("MatMul", inputs);
    return finish(op, isFloat(work) ? product : writer.fence(product, work),
                  work);
  }

  // It would also take an addition in as a bias, and round that.
  auto lattice = fusible.find(op);
  if (lattice != fusible.end() && findFusedGrid(op, lattice->second))
    return OnnxTensor{product};
  fusible.erase(op);
  return OnnxTensor{writer.fence(product, work)};
}
