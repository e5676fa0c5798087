// The padding of windows, and pools.

#include "Exporter.h"

using namespace mlir;
using namespace mlir::qat;

static constexpr Layout kLayout = Layout::ChannelsFirst;

/// ONNX's `pads`, unless they depend on a dynamic size.
static std::optional<SmallVector<int64_t>> getFixedPads(WindowInterface op) {
  Window window = op.getWindow();
  for (WindowAxis &axis : window) {
    if (op.getPadding() || ShapedType::isStatic(axis.input))
      continue;
    if (axis.stride > 1 && axis.taps > 1)
      return std::nullopt;
    axis.padBefore = (axis.getReach() - 1) / 2;
    axis.padAfter = axis.getReach() - 1 - axis.padBefore;
  }
  auto [rows, columns] = window;
  return {{rows.padBefore, columns.padBefore, rows.padAfter, columns.padAfter}};
}

/// ONNX Runtime's `SAME_UPPER` knows no dilation, and crops where TensorFlow's
/// `SAME` has pixels to spare.
bool OnnxExporter::padsAtRunTime(WindowInterface op) {
  return !getFixedPads(op) &&
         llvm::any_of(op.getWindow(), [](const WindowAxis &axis) {
           return axis.dilation > 1 || axis.stride > axis.taps;
         });
}

OnnxExporter::Attributes OnnxExporter::describeWindow(WindowInterface op) {
  auto [rows, columns] = op.getWindow();
  Attributes attributes = {{"kernel_shape", Ints{rows.taps, columns.taps}},
                           {"strides", Ints{rows.stride, columns.stride}}};
  if (rows.dilation != 1 || columns.dilation != 1)
    attributes.push_back({"dilations", Ints{rows.dilation, columns.dilation}});
  if (std::optional<Ints> pads = getFixedPads(op))
    attributes.push_back({"pads", *pads});
  else if (!padsAtRunTime(op))
    attributes.push_back({"auto_pad", StringRef("SAME_UPPER")});
  return attributes;
}

/// The operand of a Pad that makes `SAME` padding. Each axis gets
/// `reach - 1 - (size - 1) % stride` in all, if that is positive.
OnnxWriter::Name OnnxExporter::computePads(WindowInterface op,
                                           const Name &image) {
  auto [rows, columns] = op.getWindow();
  Name last =
      writer.add("Sub", {writer.add("Shape", image), writer.addInts(1)});
  Name spare = writer.add(
      "Mod", {last, writer.addInts({1, 1, rows.stride, columns.stride})});
  Name most =
      writer.addInts({0, 0, rows.getReach() - 1, columns.getReach() - 1});
  Name total =
      writer.add("Max", {writer.add("Sub", {most, spare}), writer.addInts(0)});
  Name before = writer.add("Div", {total, writer.addInts(2)});
  return writer.add("Concat", {before, writer.add("Sub", {total, before})},
                    {{"axis", 0}});
}

/// The input of a convolution with the attributes of `describeWindow`.
OnnxWriter::Name OnnxExporter::getConvolved(WindowInterface op) {
  OnnxTensor image = values.getStored(op.getInput(), kLayout);
  image.name =
      writer.cast(image.name, getDataType(op.getInput()), ScalarType::F32);
  if (padsAtRunTime(op)) {
    SmallVector<Name> inputs = {image.name, computePads(op, image.name)};
    if (image.grid)
      inputs.push_back(
          writer.addScalar(double(image.grid->zeroPoint), ScalarType::U8));
    image.name = writer.add("Pad", inputs);
  }
  return values.dequantize(image);
}

OnnxExporter::Result OnnxExporter::emitAveragePool(Pool2DOp op) {
  constexpr ScalarType kWork = ScalarType::F32;
  if (getWorkType(getDataType(op)) != kWork)
    return refuseType(op, "an average pool");
  if (padsAtRunTime(op))
    return refuse(op) << "a SAME average pool whose stride exceeds its window, "
                         "on images of dynamic size";
  Name image = getAs(op.getInput(), kWork, kLayout);
  if (hasPadded && !values.getGrid(op.getInput()))
    image = writer.fence(image, kWork);

  // A window at the border averages fewer pixels.
  std::optional<Ints> pads = getFixedPads(op);
  int64_t most = llvm::product_of(op.getExtent());
  int64_t least = pads && *pads == Ints(4) ? most : 1;
  offerFusion(op, op.getInput(), [&](ArrayRef<float> scales) {
    Lattice lattice;
    for (int64_t count = least; count <= most; ++count)
      lattice.units.push_back(scales[0] / float(count));
    return lattice;
  });
  return finish(op, writer.add("AveragePool", image, describeWindow(op)), kWork,
                kLayout);
}

static bool followsPad(Value codes) {
  Operation *op = codes.getDefiningOp();
  while (op && !isa<PadOp>(op) && op->hasTrait<Movement>())
    op = op->getOperand(0).getDefiningOp();
  return isa_and_nonnull<PadOp>(op);
}

OnnxExporter::Result OnnxExporter::emitMaxPool(Pool2DOp op) {
  ScalarType type = getDataType(op);
  if (type == ScalarType::I64 || type == ScalarType::U64)
    return refuseType(op, "a max pool");
  ScalarType work = isFloat(type) ? getWorkType(type) : ScalarType::F64;
  auto pool = [&](Name image) {
    // Each window holds the pixel that its padding repeats.
    if (padsAtRunTime(op))
      image = writer.add("Pad", {image, computePads(op, image)},
                         {{"mode", StringRef("edge")}});
    return writer.add("MaxPool", image, describeWindow(op));
  };

  OnnxTensor image = values.getStored(op.getInput(), kLayout);
  if (image.grid && !followsPad(op.getInput()))
    return OnnxTensor{pool(image.name), kLayout, image.grid};
  Name numbers = writer.cast(values.dequantize(image), type, work);
  Name pooled = pool(hasPadded ? writer.fence(numbers, work) : numbers);
  if (!image.grid)
    return finish(op, pooled, work, kLayout);
  return values.requantize(pooled, kLayout, *image.grid);
}

/// ONNX Runtime turns a Pad with zeros into the padding of the pool after it,
/// where the zeros no longer count, or are too many. A fence keeps them apart.
OnnxExporter::Result OnnxExporter::emit(Pool2DOp op) {
  for (const WindowAxis &axis : op.getWindow())
    if (std::max(axis.padBefore, axis.padAfter) >= axis.taps)
      return refuse(op) << "a pool whose padding is as large as its window";
  return op.getKind() == PoolKind::Average ? emitAveragePool(op)
                                           : emitMaxPool(op);
}
