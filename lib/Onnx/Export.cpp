// Walks the function, and handles constants and quantizers.

#include "qat/Onnx/Export.h"

#include "Exporter.h"

#include "qat/Interpreter/Interpreter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qat;

InFlightDiagnostic OnnxExporter::refuse(Operation *op) {
  return emitError(op->getLoc(), "ONNX cannot express ");
}

static int64_t getChannelAxis(FakeQuantOp op) {
  return resolveAxis(op.getSpec().getAxis(),
                     getRankedType(op.getInput()).getRank())
      .value_or(0);
}

FailureOr<Quantization> OnnxExporter::getQuantization(FakeQuantOp op) {
  SmallVector<std::optional<Grid>> grids = getGrids(op);
  if (grids.empty())
    return refuse(op) << "a quantizer without a constant float32 range";
  Quantization quantization = {op.getNumBits()};
  if (!llvm::is_contained({4U, 8U, 16U}, quantization.bits))
    return refuse(op) << "a width of " << quantization.bits
                      << " bits; its quantizers have 4, 8 or 16";
  for (const std::optional<Grid> &grid : grids) {
    if (!grid)
      return refuse(op) << "a quantizer whose range is empty or not finite";
    quantization.grids.push_back(*grid);
  }
  return quantization;
}

OnnxExporter::Result OnnxExporter::emit(FakeQuantOp op) {
  FailureOr<Quantization> quantization = getQuantization(op);
  if (failed(quantization))
    return failure();
  if (quantization->grids.size() > 1 && op.getNarrowRange())
    return refuse(op) << "a narrow range per channel on activations";
  Layout layout = values.getLayout(op.getInput());
  return values.quantize(values.get(op.getInput(), layout), layout,
                         *quantization, mapAxis(getChannelAxis(op), layout));
}

static Tensor numberChannels(ArrayRef<int64_t> shape, int64_t axis,
                             int64_t count) {
  Tensor channels(ScalarType::F32, shape);
  int64_t stride = count > 1 ? llvm::product_of(shape.drop_front(axis + 1)) : 1;
  for (auto [index, channel] :
       llvm::enumerate(channels.getMutableValues<float>()))
    channel = float(index / stride % count);
  return channels;
}

/// Computes an op on known tensors now. Weights keep their grids while they
/// are only moved about.
LogicalResult OnnxExporter::evaluateKnown(Operation *op) {
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return values.getKnown(operand)->values;
  });
  FailureOr<SmallVector<Tensor>> results = evaluate(op, operands);
  if (failed(results))
    return failure();
  SmallVector<KnownTensor> known;
  for (const Tensor &result : *results)
    known.push_back({result});

  if (auto quantizer = dyn_cast<FakeQuantOp>(op)) {
    FailureOr<Quantization> quantization = getQuantization(quantizer);
    if (failed(quantization))
      return failure();
    known[0].channels =
        numberChannels(operands[0].getShape(), getChannelAxis(quantizer),
                       int64_t(quantization->grids.size()));
    known[0].quantization = std::move(*quantization);
  } else if (isa<ReshapeOp, TransposeOp, SliceOp>(op)) {
    const KnownTensor &source = *values.getKnown(op->getOperand(0));
    known[0].quantization = source.quantization;
    operands[0] = source.channels;
    if (source.channels)
      known[0].channels = evaluate(op, operands).value().front();
  }
  for (auto [result, tensor] : llvm::zip(op->getResults(), known))
    values.define(result, std::move(tensor));
  return success();
}

OnnxExporter::Result OnnxExporter::dispatch(Operation *op) {
  auto as = [&](StringRef opType) {
    return [=, this](Operation *size) { return emitPointwise(size, opType); };
  };
  return TypeSwitch<Operation *, Result>(op)
      .Case<FakeQuantOp, UnaryOp, BinaryOp, CompareOp, SelectOp, CastOp,
            tensor::DimOp, SizesOp, ReshapeOp, BroadcastOp, TransposeOp,
            SliceOp, ConcatOp, PadOp, GatherOp, Conv2DOp, DepthwiseConv2DOp,
            MatMulOp, Pool2DOp, ReduceOp, ArgReduceOp>(
          [&](auto typed) { return emit(typed); })
      .Case<arith::AddIOp>(as("Add"))
      .Case<arith::SubIOp>(as("Sub"))
      .Case<arith::MulIOp>(as("Mul"))
      .Case<arith::MinSIOp>(as("Min"))
      .Case<arith::MaxSIOp>(as("Max"))
      .Case([&](arith::FloorDivSIOp size) {
        return emitFloorDiv(size, ScalarType::I64);
      })
      .Default([&](Operation *) { return refuse(op) << op->getName(); });
}

LogicalResult OnnxExporter::convert(Operation *op) {
  if (Value layer = absorbed.lookup(op)) {
    values.define(op->getResult(0),
                  values.getStored(layer, values.getLayout(layer)));
    return success();
  }
  if (llvm::all_of(op->getOperands(),
                   [&](Value operand) { return values.getKnown(operand); }))
    return evaluateKnown(op);
  if (auto check = dyn_cast<CheckOp>(op)) {
    emitWarning(op->getLoc(), "ONNX has no assertions, so it will not report: ")
        << check.getMessage();
    return success();
  }
  Result result = dispatch(op);
  if (succeeded(result))
    values.define(op->getResult(0), std::move(*result));
  return result;
}

static bool isPlainTensor(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && tensor.getElementType().isIntOrFloat() &&
         getScalarType(tensor.getElementType());
}

static std::string getPortName(Attribute name, StringRef kind, size_t index) {
  auto text = dyn_cast_or_null<StringAttr>(name);
  if (text && text.getValue().contains(':') && llvm::json::isUTF8(text))
    return text.str();
  return (kind + Twine(index) + ":0").str();
}

LogicalResult OnnxExporter::run(func::FuncOp function, raw_ostream &os) {
  if (!function.getBody().hasOneBlock() ||
      !llvm::all_of(function.getArgumentTypes(), isPlainTensor) ||
      !llvm::all_of(function.getResultTypes(), isPlainTensor))
    return refuse(function)
           << "a function of type " << function.getFunctionType();
  constexpr StringLiteral kKey = QatDialect::kTensorNameAttr;
  for (auto [index, argument] : llvm::enumerate(function.getArguments())) {
    Name name = getPortName(function.getArgAttr(index, kKey), "arg", index);
    writer.addInput(name, getRankedType(argument));
    values.define(argument, OnnxTensor{name});
  }
  Block &body = function.front();
  for (FakeQuantOp quantizer : body.getOps<FakeQuantOp>())
    widths.insert(quantizer.getNumBits());
  for (Operation &op : body.without_terminator()) {
    auto isSupported = [](Type type) {
      return type.isIndex() || isPlainTensor(type);
    };
    if (!llvm::all_of(op.getResultTypes(), isSupported))
      return refuse(&op) << "the result type of " << op.getName();
    if (failed(convert(&op)))
      return failure();
  }
  for (auto [index, result] :
       llvm::enumerate(body.getTerminator()->getOperands()))
    writer.addOutput(
        getPortName(function.getResultAttr(index, kKey), "result", index),
        getRankedType(result), values.get(result));
  return writer.write(os, function.getLoc());
}

LogicalResult qat::exportOnnx(func::FuncOp function, raw_ostream &os) {
  return OnnxExporter().run(function, os);
}
