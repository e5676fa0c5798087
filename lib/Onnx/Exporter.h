// Spells typed ops as ONNX nodes.

#ifndef QAT_LIB_ONNX_EXPORTER_H
#define QAT_LIB_ONNX_EXPORTER_H

#include "Values.h"

#include "qat/Dialect/Shapes.h"
#include "qat/Dialect/TensorOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::qat {

class OnnxExporter {
public:
  LogicalResult run(func::FuncOp function, raw_ostream &os);

private:
  using Name = OnnxWriter::Name;
  using Attributes = SmallVector<OnnxWriter::Attribute>;
  /// A failure has been reported.
  using Result = FailureOr<OnnxTensor>;

  static ScalarType getDataType(Value tensor) {
    return *getScalarType(getRankedType(tensor).getElementType());
  }

  // Export.cpp
  static InFlightDiagnostic refuse(Operation *op);
  LogicalResult convert(Operation *op);
  LogicalResult evaluateKnown(Operation *op);
  Result dispatch(Operation *op);
  FailureOr<Quantization> getQuantization(FakeQuantOp op);
  Result emit(FakeQuantOp op);

  // Pointwise.cpp
  Layout chooseLayout(Operation *op) const;
  OnnxTensor emitPointwise(Operation *op, StringRef opType);
  Result emit(UnaryOp op);
  Result emit(BinaryOp op);
  Result emit(CompareOp op);
  Result emit(SelectOp op) { return emitPointwise(op, "Where"); }
  Result emit(CastOp op);
  std::optional<OnnxTensor> emitClip(BinaryOp op);
  OnnxTensor emitFloorDiv(Operation *op, ScalarType type);

  // Movement.cpp; a size is an `int64` scalar.
  Name joinSizes(ArrayRef<int64_t> shape, ValueRange dynamicSizes);
  Result emit(tensor::DimOp op);
  Result emit(SizesOp op);
  Result emit(ReshapeOp op);
  Result emit(BroadcastOp op);
  Result emit(TransposeOp op);
  Result emit(SliceOp op);
  Result emit(ConcatOp op);
  Result emit(PadOp op);
  Result emit(GatherOp op);

  // Layers.cpp
  Name fence(const Name &tensor);
  Name getLayerInput(Value input, Layout layout, const KnownTensor &weights,
                     int64_t channelAxis);
  void addBias(Operation *layer, const KnownTensor &weights,
               int64_t channelAxis, SmallVectorImpl<Name> &inputs);
  template <typename OpT>
  FailureOr<Attributes> describeWindow(OpT op);
  template <typename OpT>
  Result emitConvolution(OpT op);
  Result emit(Conv2DOp op);
  Result emit(DepthwiseConv2DOp op);
  Result emit(MatMulOp op);
  Result emit(Pool2DOp op);
  Result emit(ReduceOp op);
  Result emit(ArgReduceOp op);

  OnnxWriter writer;
  OnnxValues values{writer};
  /// Additions that a layer has taken as its bias, and the layer's result.
  DenseMap<Operation *, Value> absorbed;
  /// The widths of the function's quantizers.
  llvm::SmallDenseSet<unsigned> widths;
};

/// Where an axis lies in `layout`.
inline int64_t mapAxis(int64_t axis, Layout layout) {
  constexpr int64_t kChannelsFirst[] = {0, 2, 3, 1};
  return layout == Layout::Plain ? axis : kChannelsFirst[axis];
}

} // namespace mlir::qat

#endif // QAT_LIB_ONNX_EXPORTER_H
