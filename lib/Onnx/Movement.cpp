// Sizes and data movement. Codes are moved as they are, so that the next layer
// still finds its input quantized.

#include "Exporter.h"

using namespace mlir;
using namespace mlir::qat;

OnnxWriter::Name OnnxExporter::joinSizes(ArrayRef<int64_t> shape,
                                         ValueRange dynamicSizes) {
  if (dynamicSizes.empty())
    return writer.addInts(shape);
  auto next = dynamicSizes.begin();
  auto sizes = llvm::map_to_vector(shape, [&](int64_t size) {
    if (ShapedType::isStatic(size))
      return writer.addInts(size);
    return writer.add("Unsqueeze", {values.get(*next++), writer.addInts(0)});
  });
  return writer.add("Concat", sizes, {{"axis", 0}});
}

OnnxWriter::Name OnnxExporter::getSize(Value tensor, int64_t axis) {
  int64_t size = getShape(tensor)[axis];
  if (ShapedType::isStatic(size))
    return writer.addScalar(double(size), ScalarType::I64);
  Layout layout = values.getLayout(tensor);
  return writer.add(
      "Gather",
      {writer.add("Shape", values.getStored(tensor, layout).name),
       writer.addScalar(double(mapAxis(axis, layout)), ScalarType::I64)});
}

OnnxExporter::Result OnnxExporter::emit(tensor::DimOp op) {
  Name shape =
      writer.add("Shape", values.getStored(op.getSource(), Layout::Plain).name);
  return OnnxTensor{writer.add("Gather", {shape, values.get(op.getIndex())})};
}

OnnxExporter::Result OnnxExporter::emit(SizesOp op) {
  Name sizes =
      joinSizes(Ints(op.getNumOperands(), ShapedType::kDynamic), op.getSizes());
  sizes = writer.add("Reshape", {sizes, writer.addInts(getShape(op))});
  return finish(op, sizes, ScalarType::I64);
}

OnnxExporter::Result OnnxExporter::emit(ReshapeOp op) {
  OnnxTensor tensor = values.getStored(op.getInput(), Layout::Plain);
  tensor.name = writer.add(
      "Reshape", {tensor.name, joinSizes(getShape(op), op.getDynamicSizes())},
      {{"allowzero", 1}});
  return tensor;
}

OnnxExporter::Result OnnxExporter::emitExpand(Operation *op) {
  OnnxTensor tensor = values.getStored(op->getOperand(0), Layout::Plain);
  Value result = op->getResult(0);
  ScalarType type = getDataType(result), work = getWorkType(type);
  Name expanded = writer.add(
      "Expand", {writer.cast(tensor.name, type, work),
                 joinSizes(getShape(result), op->getOperands().drop_front())});
  tensor.name = writer.cast(expanded, work, type);
  return tensor;
}

OnnxExporter::Result OnnxExporter::emit(TransposeOp op) {
  OnnxTensor tensor = values.getStored(op.getInput(), Layout::Plain);
  if (!op.getPermutation().empty())
    tensor.name = writer.add("Transpose", tensor.name,
                             {{"perm", Ints(op.getPermutation())}});
  return tensor;
}

OnnxExporter::Result OnnxExporter::emit(SliceOp op) {
  OnnxTensor tensor =
      values.getStored(op.getInput(), values.getLayout(op.getInput()));
  Ints starts, ends, axes, steps;
  for (auto [axis, begin, size, stride] :
       llvm::enumerate(op.getBegin(), op.getSizes(), op.getStrides())) {
    if (size < 0)
      continue;
    // A negative end would count from the back.
    int64_t end = begin + size * stride;
    starts.push_back(begin);
    ends.push_back(end < 0 ? INT64_MIN : end);
    axes.push_back(mapAxis(int64_t(axis), tensor.layout));
    steps.push_back(stride);
  }
  if (!axes.empty())
    tensor.name = writer.add(
        "Slice", {tensor.name, writer.addInts(starts), writer.addInts(ends),
                  writer.addInts(axes), writer.addInts(steps)});
  return tensor;
}

OnnxExporter::Result OnnxExporter::emit(ConcatOp op) {
  Layout layout = chooseLayout(op);
  auto inputs = llvm::map_to_vector(
      op.getInputs(), [&](Value input) { return values.get(input, layout); });
  if (inputs.size() > 1)
    offerFusion(op, llvm::to_vector_of<Value>(op.getInputs()),
                [](ArrayRef<float> scales) {
                  return Lattice{SmallVector<float>(scales)};
                });
  return OnnxTensor{
      writer.add("Concat", inputs, {{"axis", mapAxis(op.getAxis(), layout)}}),
      layout};
}

/// Puts `gap` fills after each element of a static axis.
static OnnxWriter::Name spread(OnnxWriter &writer, OnnxWriter::Name input,
                               const OnnxWriter::Name &fill, int64_t rank,
                               int64_t axis, int64_t size, int64_t gap) {
  // Pad at the end, and pick either an element or the fill for each position.
  // ONNX Runtime overlooks the `axes` of a Pad when it changes the layout.
  SmallVector<int64_t> pads(2 * rank);
  pads[rank + axis] = 1;
  input = writer.add("Pad", {input, writer.addInts(pads), fill});
  SmallVector<int64_t> picks;
  for (int64_t position = 0; position <= (size - 1) * (gap + 1); ++position)
    picks.push_back(position % (gap + 1) ? size : position / (gap + 1));
  return writer.add("Gather", {input, writer.addInts(picks)}, {{"axis", axis}});
}

OnnxExporter::Result OnnxExporter::emit(PadOp op) {
  Layout layout = values.getLayout(op.getInput());
  ScalarType type = getDataType(op), work = getWorkType(type);
  hasPadded = true;
  std::optional<Grid> grid = values.getGrid(op.getInput());
  const KnownTensor *value = values.getKnown(op.getValue());
  bool padsCodes = grid && value && value->values.getFloat(0) == 0;
  OnnxTensor tensor =
      padsCodes ? values.getStored(op.getInput(), layout)
                : OnnxTensor{getAs(op.getInput(), work, layout), layout};
  Name fill = padsCodes
                  ? writer.addScalar(double(grid->zeroPoint), ScalarType::U8)
                  : getAs(op.getValue(), work);

  ArrayRef<int64_t> shape = getShape(op.getInput());
  Ints pads(2 * shape.size());
  for (auto [axis, size, gap] : llvm::enumerate(shape, op.getInterior())) {
    int64_t target = mapAxis(int64_t(axis), layout);
    pads[target] = op.getLow()[axis];
    pads[target + shape.size()] = op.getHigh()[axis];
    if (gap != 0 && ShapedType::isDynamic(size))
      return refuse(op) << "padding between the elements of a dynamic axis";
    if (gap != 0)
      tensor.name = spread(writer, tensor.name, fill, std::ssize(shape), target,
                           size, gap);
  }
  tensor.name = writer.cast(
      writer.add("Pad", {tensor.name, writer.addInts(pads), fill}), work, type);
  return tensor;
}

/// ONNX counts a negative index from the end, and fails on one that is too
/// high.
OnnxWriter::Name OnnxExporter::clampIndices(Value indices, const Name &size) {
  Name last = writer.add("Sub", {size, writer.addScalar(1, ScalarType::I64)});
  Name below = writer.add("Min", {getAs(indices, ScalarType::I64), last});
  return writer.add("Max", {below, writer.addScalar(0, ScalarType::I64)});
}

OnnxWriter::Name OnnxExporter::clampIndices(GatherOp op) {
  auto axis = int64_t(op.getAxis());
  int64_t size = getShape(op.getInput())[axis];
  if (const KnownTensor *known = values.getKnown(op.getIndices()))
    if (llvm::all_of(known->values.toInts(),
                     [&](int64_t index) { return index >= 0 && index < size; }))
      return values.get(op.getIndices());
  return clampIndices(op.getIndices(), getSize(op.getInput(), axis));
}

OnnxExporter::Result OnnxExporter::emit(GatherOp op) {
  OnnxTensor tensor = values.getStored(op.getInput(), Layout::Plain);
  tensor.name = writer.add("Gather", {tensor.name, clampIndices(op)},
                           {{"axis", int64_t(op.getAxis())}});
  return tensor;
}

OnnxExporter::Result OnnxExporter::emit(ToSizeOp op) {
  Name size = writer.add(
      "Min", {getAs(op.getInput(), ScalarType::I64),
              writer.addScalar(double(kSizeLimit), ScalarType::I64)});
  return OnnxTensor{writer.add(
      "Max", {size, writer.addScalar(-double(kSizeLimit), ScalarType::I64)})};
}

OnnxExporter::Result OnnxExporter::emit(IotaOp op) {
  Name range = writer.add("Range", {writer.addScalar(0, ScalarType::I64),
                                    values.get(op.getCount()),
                                    writer.addScalar(1, ScalarType::I64)});
  return finish(op, range, ScalarType::I64);
}

/// A `Slice` would take a negative end to count from the back.
OnnxExporter::Result OnnxExporter::emit(DynamicSliceOp op) {
  auto axis = int64_t(op.getAxis());
  Name step = writer.addScalar(double(op.getStep()), ScalarType::I64);
  Name begin = values.get(op.getBegin());
  Name count = op.getCount() ? values.get(op.getCount()) : getSize(op, axis);
  Name end = writer.add("Add", {begin, writer.add("Mul", {count, step})});
  OnnxTensor tensor = values.getStored(op.getInput(), Layout::Plain);
  tensor.name = writer.add(
      "Gather", {tensor.name, writer.add("Range", {begin, end, step})},
      {{"axis", axis}});
  return tensor;
}

OnnxExporter::Result OnnxExporter::emit(DynamicPadOp op) {
  ScalarType work = getWorkType(getDataType(op));
  int64_t rank = op.getType().getRank();
  hasPadded = true;
  Ints pads(2 * rank, 0);
  pads[op.getAxis()] = pads[op.getAxis() + rank] = ShapedType::kDynamic;
  Name padded = writer.add("Pad", {getAs(op.getInput(), work),
                                   joinSizes(pads, {op.getLow(), op.getHigh()}),
                                   getAs(op.getValue(), work)});
  return finish(op, padded, work);
}
