// Reductions. ONNX Runtime sums and multiplies integers as doubles, and
// saturates the result, so those two are spelled with nodes that wrap.

#include "Exporter.h"

using namespace mlir;
using namespace mlir::qat;

static OnnxWriter::Name append(OnnxWriter &writer,
                               const OnnxWriter::Name &input, int64_t rank,
                               int64_t axis, double value) {
  SmallVector<int64_t> pads(2 * rank);
  pads[rank + axis] = 1;
  return writer.add("Pad", {input, writer.addInts(pads),
                            writer.addScalar(value, ScalarType::I64)});
}

/// Drops `axis`, and keeps its element `position`.
static OnnxWriter::Name pick(OnnxWriter &writer, const OnnxWriter::Name &input,
                             int64_t axis, double position) {
  return writer.add("Gather",
                    {input, writer.addScalar(position, ScalarType::I64)},
                    {{"axis", axis}});
}

/// The last of the running sums. An added zero gives an empty axis one too.
OnnxWriter::Name OnnxExporter::sumIntegers(ReduceOp op) {
  Name result = getAs(op.getInput(), ScalarType::I64);
  int64_t rank = getRankedType(op.getInput()).getRank();
  for (int64_t axis : llvm::reverse(op.getAxes())) {
    Name sums =
        writer.add("CumSum", {append(writer, result, rank--, axis, 0),
                              writer.addScalar(double(axis), ScalarType::I64)});
    result = pick(writer, sums, axis, -1);
  }
  return result;
}

/// Multiplies the halves of each axis until one element is left.
FailureOr<OnnxWriter::Name> OnnxExporter::multiplyIntegers(ReduceOp op) {
  Name result = getAs(op.getInput(), ScalarType::I64);
  int64_t rank = getRankedType(op.getInput()).getRank();
  for (int64_t axis : llvm::reverse(op.getAxes())) {
    int64_t size = getShape(op.getInput())[axis];
    if (ShapedType::isDynamic(size))
      return refuse(op) << "a product of integers along a dynamic axis";
    if (size == 0)
      result = append(writer, result, rank, axis, 1);
    while (size > 1) {
      if (size % 2)
        result = append(writer, result, rank, axis, 1);
      size = llvm::divideCeilSigned(size, 2);
      auto half = [&](int64_t start) {
        return writer.add("Slice",
                          {result, writer.addInts(start),
                           writer.addInts(start + size), writer.addInts(axis)});
      };
      result = writer.add("Mul", {half(0), half(size)});
    }
    result = pick(writer, result, axis, 0);
    --rank;
  }
  return result;
}

/// The mean of nothing is NaN, or zero for integers.
OnnxWriter::Name OnnxExporter::divideByCount(ReduceOp op, const Name &sum,
                                             ScalarType work) {
  Name count = writer.addScalar(1, ScalarType::I64);
  for (int64_t axis : op.getAxes())
    count = writer.add("Mul", {count, getSize(op.getInput(), axis)});
  if (!isFloat(work))
    count = writer.add("Max", {count, writer.addScalar(1, ScalarType::I64)});
  return writer.add("Div", {sum, writer.cast(count, ScalarType::I64, work)});
}

/// The least and the greatest value of an integer type of up to 32 bits.
static std::pair<double, double> getLimits(ScalarType type) {
  if (type == ScalarType::Bool)
    return {0, 1};
  size_t bits = 8 * getByteSize(type);
  if (type >= ScalarType::U8)
    return {0, llvm::maxUIntN(bits)};
  return {llvm::minIntN(bits), llvm::maxIntN(bits)};
}

OnnxExporter::Result OnnxExporter::emit(ReduceOp op) {
  ReduceKind kind = op.getKind();
  ScalarType work = getWorkType(getDataType(op));
  bool isExtreme = kind == ReduceKind::Min || kind == ReduceKind::Max;
  if (!isFloat(work) && !isExtreme) {
    FailureOr<Name> total =
        kind == ReduceKind::Prod ? multiplyIntegers(op) : sumIntegers(op);
    if (failed(total))
      return failure();
    if (kind != ReduceKind::Mean)
      return finish(op, *total, ScalarType::I64);
    work = work == ScalarType::U64 ? work : ScalarType::I64;
    Name sum = writer.cast(*total, ScalarType::I64, work);
    return finish(op, divideByCount(op, sum, work), work);
  }
  if (work == ScalarType::U64)
    return refuseType(op, "a minimum or maximum along an axis");

  // Without its rows and columns an image has its axes in either layout's
  // order.
  bool isSpatial = op.getAxes() == ArrayRef<int64_t>{1, 2};
  Layout layout = isSpatial ? values.getLayout(op.getInput()) : Layout::Plain;
  auto axes = llvm::map_to_vector(
      op.getAxes(), [&](int64_t axis) { return mapAxis(axis, layout); });
  auto reduce = [&](StringRef opType) {
    return writer.add(
        opType, {getAs(op.getInput(), work, layout), writer.addInts(axes)},
        {{"keepdims", 0}, {"noop_with_empty_axes", 1}});
  };
  bool mayBeEmpty = llvm::any_of(op.getAxes(), [&](int64_t axis) {
    int64_t size = getShape(op.getInput())[axis];
    return size == 0 || ShapedType::isDynamic(size);
  });
  if (kind == ReduceKind::Mean && mayBeEmpty)
    return finish(op, divideByCount(op, reduce("ReduceSum"), work), work);

  // In the order of `ReduceKind`.
  constexpr StringLiteral kOpTypes[] = {"ReduceSum", "ReduceMean", "ReduceProd",
                                        "ReduceMin", "ReduceMax"};
  Name reduced = reduce(kOpTypes[size_t(kind)]);
  // The extreme of nothing is a limit of the type, not of the work type.
  ScalarType type = getDataType(op);
  if (mayBeEmpty && !isFloat(type) && type != work) {
    auto [lowest, highest] = getLimits(type);
    bool isMin = kind == ReduceKind::Min;
    reduced =
        writer.add(isMin ? "Min" : "Max",
                   {reduced, writer.addScalar(isMin ? highest : lowest, work)});
  }
  return finish(op, reduced, work);
}

OnnxExporter::Result OnnxExporter::emit(ArgReduceOp op) {
  ScalarType work = getWorkType(getDataType(op.getInput()));
  if (work == ScalarType::U64)
    return refuseType(op, "the position of a minimum or maximum");
  return OnnxTensor{
      writer.add(op.getKind() == ReduceKind::Min ? "ArgMin" : "ArgMax",
                 getAs(op.getInput(), work),
                 {{"axis", int64_t(op.getAxis())}, {"keepdims", 0}})};
}
