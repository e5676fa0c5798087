// Walks the function, and handles constants, types and checks.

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

InFlightDiagnostic OnnxExporter::refuseType(Operation *op, StringRef what) {
  return emitError(op->getLoc(), "ONNX Runtime has no kernel for ")
         << what << " in " << qat::getName(getDataType(op->getOperand(0)));
}

ScalarType qat::getWorkType(ScalarType type) {
  if (isFloat(type))
    return type == ScalarType::F64 ? type : ScalarType::F32;
  if (getByteSize(type) < 4)
    return ScalarType::I32;
  return type == ScalarType::U32 ? ScalarType::I64 : type;
}

Tensor qat::readOtherOperand(BinaryOp op, Value one) {
  Value other = op.getLhs() == one ? op.getRhs() : op.getLhs();
  auto constant = other.getDefiningOp<ConstantOp>();
  return constant ? Tensor::fromAttr(constant.getValue()).value_or(Tensor())
                  : Tensor();
}

OnnxWriter::Name OnnxExporter::getAs(Value value, ScalarType work,
                                     Layout layout) {
  return writer.cast(values.get(value, layout), getDataType(value), work);
}

OnnxTensor OnnxExporter::finish(Operation *op, Name computed, ScalarType work,
                                Layout layout) {
  // ONNX Runtime's fused kernels are for `float32`, but its patterns are not.
  if (work == ScalarType::F64)
    computed = writer.fence(computed, work);
  return {writer.cast(computed, work, getDataType(op->getResult(0))), layout};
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
            BitcastOp, tensor::DimOp, SizesOp, ReshapeOp, BroadcastOp,
            TransposeOp, SliceOp, ConcatOp, PadOp, GatherOp, Conv2DOp,
            DepthwiseConv2DOp, MatMulOp, Pool2DOp, ReduceOp, ArgReduceOp,
            BlockMatMulOp, LookupOp, ToSizeOp, IotaOp, DynamicSliceOp,
            DynamicPadOp, StretchOp>([&](auto typed) { return emit(typed); })
      .Case<arith::AddIOp>(as("Add"))
      .Case<arith::SubIOp>(as("Sub"))
      .Case<arith::MulIOp>(as("Mul"))
      .Case<arith::MinSIOp>(as("Min"))
      .Case<arith::MaxSIOp>(as("Max"))
      .Case([&](arith::FloorDivSIOp size) {
        return emitDivision(size, /*roundsDown=*/true);
      })
      .Default([&](Operation *) { return refuse(op) << op->getName(); });
}

/// ONNX has no assertion, but it is an error to gather beyond an axis.
void OnnxExporter::emitCheck(CheckOp op) {
  Name failures = writer.cast(writer.add("Not", values.get(op.getCondition())),
                              ScalarType::Bool, ScalarType::I64);
  Name count = writer.add("ReduceSum", failures, {{"keepdims", 0}});
  checks.push_back(writer.add("Gather", {writer.addInts(0), count}));
  writer.label(op.getMessage());
}

/// Makes `output` depend on every check, so that no runtime drops them.
OnnxWriter::Name OnnxExporter::awaitChecks(const Name &output) {
  if (checks.empty())
    return output;
  if (checks.size() > 1)
    checks = {writer.add("Max", checks)};
  Name shape = writer.add("Add", {writer.add("Shape", output), checks[0]});
  return writer.add("Reshape", {output, shape}, {{"allowzero", 1}});
}

LogicalResult OnnxExporter::convert(Operation *op) {
  if (Value layer = absorbed.lookup(op)) {
    values.define(op->getResult(0),
                  values.getStored(layer, values.getLayout(layer)));
    if (auto lattice = fusible.find(layer); lattice != fusible.end())
      fusible.insert({op->getResult(0), lattice->second});
    return success();
  }
  if (llvm::all_of(op->getOperands(),
                   [&](Value operand) { return values.getKnown(operand); }))
    return evaluateKnown(op);
  if (auto check = dyn_cast<CheckOp>(op)) {
    emitCheck(check);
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

static bool isMatrixOfLevels(Operation &op) {
  return isa<ConstantOp>(op) && llvm::all_of(op.getUses(), [](OpOperand &use) {
           return isa<BlockMatMulOp, LookupOp>(use.getOwner()) &&
                  use.getOperandNumber() == 1;
         });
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
  for (Operation &op : body.without_terminator()) {
    auto isSupported = [](Type type) {
      return type.isIndex() || isPlainTensor(type);
    };
    if (!isMatrixOfLevels(op) &&
        !llvm::all_of(op.getResultTypes(), isSupported))
      return refuse(&op) << "the result type of " << op.getName();
    if (failed(convert(&op)))
      return failure();
  }
  for (auto [index, result] :
       llvm::enumerate(body.getTerminator()->getOperands()))
    writer.addOutput(
        getPortName(function.getResultAttr(index, kKey), "result", index),
        getRankedType(result), awaitChecks(values.get(result)));
  return writer.write(os, function.getLoc());
}

LogicalResult qat::exportOnnx(func::FuncOp function, raw_ostream &os) {
  return OnnxExporter().run(function, os);
}
