// Matrices of levels, which a lookup and a product may share, and products
// whose input has a scale for each row.

#include "Exporter.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;

const OnnxExporter::Codes &OnnxExporter::getCodes(Value levels,
                                                  int64_t blocks) {
  auto [entry, isNew] = matrices.try_emplace(levels);
  Codes &codes = entry->second;
  if (!isNew)
    return codes;
  auto type = cast<quant::QuantizedType>(getElementTypeOrSelf(levels));
  codes.type = {4, /*isSigned=*/true};
  while (!llvm::isIntN(codes.type.bits, type.getStorageTypeMin()) ||
         !llvm::isIntN(codes.type.bits, type.getStorageTypeMax()))
    codes.type.bits *= 2;
  // Integer kernels want unsigned bytes. Blocks would need a zero point each.
  if (codes.type.bits == 8 && blocks == 1) {
    codes.type.isSigned = false;
    codes.zeroPoint = -INT8_MIN;
  }
  SmallVector<int64_t> numbers = values.getKnown(levels)->values.toInts();
  for (int64_t &number : numbers)
    number += codes.zeroPoint;
  codes.name =
      writer.addLevels(getShape(levels).take_back(2), numbers, codes.type);
  return codes;
}

/// Dequantizes only the columns that are picked.
OnnxExporter::Result OnnxExporter::emit(LookupOp op) {
  if (!values.getKnown(op.getLevels()) || !values.getKnown(op.getScales()))
    return refuse(op) << "levels or scales that are not constant";
  int64_t blocks = getShape(op.getScales()).front();
  int64_t rank = op.getType().getRank();
  Name indices = clampIndices(
      op.getIndices(), writer.addScalar(double(getShape(op.getLevels()).back()),
                                        ScalarType::I64));
  auto pick = [&](const Name &matrix) {
    return writer.add("Gather", {matrix, indices}, {{"axis", 1}});
  };

  Codes codes = getCodes(op.getLevels(), blocks);
  // Gather takes no 4-bit type. Runtimes widen a constant once, as they load.
  if (codes.type.bits == 4)
    codes.name = writer.add("Cast", codes.name,
                            {{"to", OnnxWriter::getTypeCode(ScalarType::I8)}});
  Name levels = writer.add("Cast", pick(codes.name),
                           {{"to", OnnxWriter::getTypeCode(ScalarType::F32)}});
  if (codes.zeroPoint != 0)
    levels = writer.add(
        "Sub",
        {levels, writer.addScalar(double(codes.zeroPoint), ScalarType::F32)});
  Name scales = pick(getScales(op.getScales()));
  if (blocks > 1) {
    Ints blockOfRow;
    for (int64_t row : llvm::seq(op.getType().getShape().back()))
      blockOfRow.push_back(row / int64_t(op.getBlockSize()));
    scales = writer.add("Gather", {scales, writer.addInts(blockOfRow)});
  }
  Ints firstLast = llvm::to_vector(llvm::seq<int64_t>(1, rank));
  firstLast.push_back(0);
  return OnnxTensor{writer.add("Transpose", writer.add("Mul", {levels, scales}),
                               {{"perm", firstLast}})};
}

OnnxWriter::Name OnnxExporter::getScales(Value scales) {
  Name &name = scaleNames[scales];
  if (name.empty())
    name = values.get(scales);
  return name;
}

std::pair<Value, Value> OnnxExporter::splitRowScale(Value input) const {
  auto product = input.getDefiningOp<BinaryOp>();
  if (product && product.getKind() == BinaryKind::Mul)
    for (auto [codes, factor] :
         {std::pair<Value, Value>(product.getLhs(), product.getRhs()),
          {product.getRhs(), product.getLhs()}})
      if (values.getGrid(codes) && codes.getType() == input.getType() &&
          !values.getKnown(factor) &&
          llvm::product_of(getShape(factor).take_back()) == 1)
        return {codes, factor};
  return {input, nullptr};
}

OnnxTensor OnnxExporter::multiplyCodes(Value codes, const Name &weights,
                                       Value factor) {
  // ONNX Runtime would round a bias, or take a factor in for the whole tensor.
  Name product = writer.fence(
      writer.add("MatMul", {values.get(codes), weights}), ScalarType::F32);
  return {factor ? writer.add("Mul", {product, values.get(factor)}) : product};
}

OnnxExporter::Result OnnxExporter::emit(BlockMatMulOp op) {
  if (!values.getKnown(op.getLevels()) || !values.getKnown(op.getScales()))
    return refuse(op) << "levels or scales that are not constant";
  int64_t blocks = getShape(op.getScales()).front();
  int64_t columns = getShape(op.getScales()).back();
  const Codes &codes = getCodes(op.getLevels(), blocks);
  Name weights;
  if (blocks > 1) {
    weights = writer.addBlockwiseDequantize(
        codes.name, getScales(op.getScales()), int64_t(op.getBlockSize()));
  } else {
    Tensor scales = values.getKnown(op.getScales())->values.reshape(columns);
    weights = writer.add(
        "DequantizeLinear",
        {codes.name, writer.addConstant(scales),
         writer.addLevels(columns, Ints(columns, codes.zeroPoint), codes.type)},
        {{"axis", 1}});
  }
  auto [input, factor] = splitRowScale(op.getInput());
  if (!codes.type.isSigned && values.getGrid(input) &&
      double(op.getBlockSize()) * UINT8_MAX * UINT8_MAX <= INT32_MAX)
    return multiplyCodes(input, weights, factor);
  // ONNX Runtime would pick a kernel that rounds the input to 8 bits.
  return OnnxTensor{
      writer.add("MatMul", {values.get(op.getInput()),
                            writer.fence(weights, ScalarType::F32)})};
}
