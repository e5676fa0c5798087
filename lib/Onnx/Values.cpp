#include "Values.h"

#include "qat/Dialect/Shapes.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::qat;
using Name = OnnxWriter::Name;

static constexpr int64_t kToChannelsFirst[] = {0, 3, 1, 2};
static constexpr int64_t kToPlain[] = {0, 2, 3, 1};

int64_t Quantization::getOffset(bool isSigned) const {
  bool hasSignedLevels = grids.front().lowest < 0;
  return (int64_t(hasSignedLevels) - isSigned) * (int64_t(1) << (bits - 1));
}

//===----------------------------------------------------------------------===//
// KnownTensor
//===----------------------------------------------------------------------===//

KnownTensor
KnownTensor::move(function_ref<Tensor(const Tensor &)> rearrange) const {
  return {rearrange(values), channels ? rearrange(channels) : Tensor(),
          quantization};
}

KnownTensor KnownTensor::reshape(ArrayRef<int64_t> shape) const {
  return move([&](const Tensor &tensor) { return tensor.reshape(shape); });
}

KnownTensor KnownTensor::transpose(ArrayRef<int64_t> permutation) const {
  SmallVector<int64_t> shape = applyPermutation(values.getShape(), permutation);
  SmallVector<int64_t> strides =
      applyPermutation(computeStrides(values.getShape()), permutation);
  return move([&](const Tensor &tensor) {
    Tensor result(tensor.getType(), shape);
    size_t width = getByteSize(tensor.getType());
    for (int64_t to = 0; to < result.size(); ++to) {
      int64_t from = 0, rest = to;
      for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis])
        from += rest % shape[axis] * strides[axis];
      std::memcpy(&result.getMutableBytes()[to * width],
                  &tensor.getBytes()[from * width], width);
    }
    return result;
  });
}

SmallVector<Grid> KnownTensor::getGridsAlong(int64_t axis) const {
  if (!channels || channels.size() == 0)
    return {};
  int64_t count = channels.getShape()[axis];
  int64_t stride = llvm::product_of(channels.getShape().drop_front(axis + 1));
  ArrayRef<float> positions = channels.getValues<float>();
  for (auto [index, position] : llvm::enumerate(positions))
    if (position != positions[index / stride % count * stride])
      return {};
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t channel) {
    return quantization.grids[size_t(positions[channel * stride])];
  });
}

//===----------------------------------------------------------------------===//
// OnnxValues
//===----------------------------------------------------------------------===//

const KnownTensor *OnnxValues::getKnown(Value value) const {
  auto found = known.find(value);
  return found == known.end() ? nullptr : &found->second;
}

std::pair<Name, Name> OnnxValues::addParameters(ArrayRef<Grid> grids,
                                                int64_t offset,
                                                LevelType type) {
  SmallVector<int64_t> shape, zeroPoints;
  SmallVector<float> scales;
  if (grids.size() > 1)
    shape.push_back(int64_t(grids.size()));
  for (const Grid &grid : grids) {
    scales.push_back(grid.scale);
    zeroPoints.push_back(grid.zeroPoint + offset);
  }
  return {writer.addConstant(Tensor::fromFloats(shape, scales)),
          writer.addLevels(shape, zeroPoints, type)};
}

Name OnnxValues::materialize(const KnownTensor &tensor) {
  SmallVector<Grid> grids;
  if (tensor.quantization.grids.size() == 1)
    grids = tensor.quantization.grids;
  int64_t axis = -1;
  while (grids.empty() && ++axis < tensor.values.getRank())
    grids = tensor.getGridsAlong(axis);
  // Floats hold the same numbers.
  if (grids.empty())
    return writer.addConstant(tensor.values);
  // Given codes for the weights alone, ONNX Runtime would pick a kernel that
  // rounds the other operand to 8 bits.
  return writer.fence(dequantizeKnown(tensor, grids, axis, /*isSigned=*/true),
                      ScalarType::F32);
}

Name OnnxValues::dequantizeKnown(const KnownTensor &tensor,
                                 ArrayRef<Grid> grids, int64_t axis,
                                 bool isSigned) {
  const Quantization &quantization = tensor.quantization;
  if (llvm::all_equal(grids))
    grids = grids.take_front();
  int64_t offset = quantization.getOffset(isSigned);
  SmallVector<int64_t> codes;
  for (auto [value, channel] : llvm::zip(tensor.values.getValues<float>(),
                                         tensor.channels.getValues<float>())) {
    const Grid &grid = quantization.grids[size_t(channel)];
    codes.push_back(std::llround(value / grid.scale) + grid.zeroPoint + offset);
  }
  LevelType type = {quantization.bits, isSigned};
  auto [scale, zeroPoint] = addParameters(grids, offset, type);
  return writer.add("DequantizeLinear",
                    {writer.addLevels(tensor.values.getShape(), codes, type),
                     scale, zeroPoint},
                    {{"axis", std::max<int64_t>(axis, 0)}});
}

OnnxTensor OnnxValues::quantize(const Name &input, Layout layout,
                                const Quantization &quantization,
                                int64_t axis) {
  Grid grid = quantization.grids.front();
  int64_t offset = quantization.getOffset(/*isSigned=*/false);
  auto [scale, zeroPoint] = addParameters(
      quantization.grids, offset, {quantization.bits, /*isSigned=*/false});
  Name codes =
      writer.add("QuantizeLinear", {input, scale, zeroPoint}, {{"axis", axis}});
  grid.zeroPoint += offset;
  if (quantization.bits == 8 && quantization.grids.size() == 1)
    return {codes, layout, grid};
  // ONNX Runtime would move such codes into nodes that have no kernel for them.
  Name numbers = writer.add("DequantizeLinear", {codes, scale, zeroPoint},
                            {{"axis", axis}});
  return {writer.fence(numbers, ScalarType::F32), layout};
}

OnnxTensor OnnxValues::requantize(const Name &input, Layout layout,
                                  const Grid &grid) {
  auto [scale, zeroPoint] =
      addParameters(grid, /*offset=*/0, {8, /*isSigned=*/false});
  return {writer.add("QuantizeLinear", {input, scale, zeroPoint}), layout,
          grid};
}

static SmallVector<int64_t> raiseRank(ArrayRef<int64_t> shape) {
  SmallVector<int64_t> raised(4 - shape.size(), 1);
  llvm::append_range(raised, shape);
  return raised;
}

OnnxTensor OnnxValues::getStored(Value value, Layout layout) {
  if (const KnownTensor *tensor = getKnown(value)) {
    if (layout == Layout::Plain || tensor->values.getRank() == 0)
      return {materialize(*tensor), layout};
    KnownTensor raised = tensor->reshape(raiseRank(tensor->values.getShape()));
    return {materialize(raised.transpose(kToChannelsFirst)), layout};
  }
  OnnxTensor tensor = computed.at(value);
  if (std::exchange(tensor.layout, layout) == layout)
    return tensor;
  if (int64_t missing = 4 - getRankedType(value).getRank())
    tensor.name = writer.add(
        "Unsqueeze",
        {tensor.name, writer.addInts(to_vector(llvm::seq(missing)))});
  ArrayRef<int64_t> permutation =
      layout == Layout::Plain ? kToPlain : kToChannelsFirst;
  tensor.name = writer.add("Transpose", tensor.name,
                           {{"perm", SmallVector<int64_t>(permutation)}});
  return tensor;
}

Name OnnxValues::get(Value value, Layout layout) {
  return dequantize(getStored(value, layout));
}

/// Runtimes fuse a node with the DequantizeLinear before it only if it is the
/// sole user, so each use gets its own.
Name OnnxValues::dequantize(const OnnxTensor &tensor) {
  if (!tensor.grid)
    return tensor.name;
  auto [scale, zeroPoint] =
      addParameters(*tensor.grid, /*offset=*/0, {8, /*isSigned=*/false});
  return writer.add("DequantizeLinear", {tensor.name, scale, zeroPoint});
}
