// Spells typed ops as ONNX nodes.

#ifndef QAT_LIB_ONNX_EXPORTER_H
#define QAT_LIB_ONNX_EXPORTER_H

#include "Values.h"

#include "qat/Dialect/BlockOps.h"
#include "qat/Dialect/Shapes.h"
#include "qat/Dialect/SizeOps.h"
#include "qat/Dialect/TensorOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::qat {

/// The values that are common in the result of an op on codes.
struct Lattice {
  /// Small multiples of these.
  SmallVector<float> units;
  /// These themselves.
  SmallVector<float> points = {};

  /// Whether one of them lies halfway between two levels of `grid`.
  bool hasTies(const Grid &grid) const;
};

/// The type to compute `type` in. ONNX and ONNX Runtime have arithmetic only on
/// the wider types. Casting back rounds or wraps as the typed ops do.
ScalarType getWorkType(ScalarType type);

/// The operand of `op` that is not `one`, if it is a constant. It may come
/// later in the function than the op that is being exported.
Tensor readOtherOperand(BinaryOp op, Value one);

class OnnxExporter {
public:
  LogicalResult run(func::FuncOp function, raw_ostream &os);

private:
  using Name = OnnxWriter::Name;
  using Attributes = SmallVector<OnnxWriter::Attribute>;
  using Ints = SmallVector<int64_t>;
  /// A failure has been reported.
  using Result = FailureOr<OnnxTensor>;

  /// A size is an `int64` scalar.
  static ScalarType getDataType(Value value) {
    return value.getType().isIndex()
               ? ScalarType::I64
               : *getScalarType(getRankedType(value).getElementType());
  }

  // Export.cpp
  static InFlightDiagnostic refuse(Operation *op);
  static InFlightDiagnostic refuseType(Operation *op, StringRef what);
  LogicalResult convert(Operation *op);
  LogicalResult evaluateKnown(Operation *op);
  Result dispatch(Operation *op);
  void emitCheck(CheckOp op);
  Name awaitChecks(const Name &output);
  /// The real numbers of `value`, cast to `work`.
  Name getAs(Value value, ScalarType work, Layout layout = Layout::Plain);
  /// Makes the result of `op` from what has been computed in `work`.
  OnnxTensor finish(Operation *op, Name computed, ScalarType work,
                    Layout layout = Layout::Plain);

  // Quantizers.cpp
  FailureOr<Quantization> getQuantization(FakeQuantOp op);
  static std::optional<Grid> findFusedGrid(Value value, Lattice lattice);
  void offerFusion(Operation *op, ArrayRef<Value> operands,
                   function_ref<Lattice(ArrayRef<float>)> describe);
  Name roundToLevels(FakeQuantOp op, const Quantization &quantization,
                     Layout layout, int64_t axis);
  Result emit(FakeQuantOp op);

  // Pointwise.cpp
  Layout chooseLayout(Operation *op) const;
  OnnxTensor emitPointwise(Operation *op, StringRef opType);
  Result emit(UnaryOp op);
  Result emit(BinaryOp op);
  Result emit(CompareOp op);
  Result emit(SelectOp op);
  Result emit(CastOp op);
  Result emit(BitcastOp op);
  std::optional<OnnxTensor> emitClip(BinaryOp op);
  OnnxTensor emitDivision(Operation *op, bool roundsDown);
  OnnxTensor emitFloatRemainder(BinaryOp op);

  // Movement.cpp
  Name joinSizes(ArrayRef<int64_t> shape, ValueRange dynamicSizes);
  Name getSize(Value tensor, int64_t axis);
  Name clampIndices(Value indices, const Name &size);
  Name clampIndices(GatherOp op);
  Result emit(tensor::DimOp op);
  Result emit(SizesOp op);
  Result emit(ReshapeOp op);
  Result emitExpand(Operation *op);
  Result emit(BroadcastOp op) { return emitExpand(op); }
  Result emit(StretchOp op) { return emitExpand(op); }
  Result emit(TransposeOp op);
  Result emit(SliceOp op);
  Result emit(ConcatOp op);
  Result emit(PadOp op);
  Result emit(GatherOp op);
  Result emit(ToSizeOp op);
  Result emit(IotaOp op);
  Result emit(DynamicSliceOp op);
  Result emit(DynamicPadOp op);

  // Windows.cpp
  static bool padsAtRunTime(WindowInterface op);
  static Attributes describeWindow(WindowInterface op);
  Name computePads(WindowInterface op, const Name &image);
  Name getConvolved(WindowInterface op);
  Result emitAveragePool(Pool2DOp op);
  Result emitMaxPool(Pool2DOp op);
  Result emit(Pool2DOp op);

  // Layers.cpp
  SmallVector<Grid> getKernelGrids(Value input, const KnownTensor &weights,
                                   int64_t channelAxis) const;
  bool addIntegerBias(Operation *layer, ArrayRef<Grid> grids,
                      SmallVectorImpl<Name> &inputs);
  void addFloatBias(Operation *layer, SmallVectorImpl<Name> &inputs);
  Result emitConvolution(WindowInterface op);
  Result emit(Conv2DOp op) { return emitConvolution(op); }
  Result emit(DepthwiseConv2DOp op) { return emitConvolution(op); }
  OnnxTensor emitProductOfActivations(MatMulOp op);
  Result emit(MatMulOp op);

  // Blocks.cpp
  /// A matrix of levels as the file stores it.
  struct Codes {
    Name name;
    LevelType type = {};
    int64_t zeroPoint = 0;
  };
  const Codes &getCodes(Value levels, int64_t blocks);
  Name getScales(Value scales);
  /// The codes and the scale of each row that make up `input`; or else `input`.
  std::pair<Value, Value> splitRowScale(Value input) const;
  /// An integer product, times `factor` if there is one.
  OnnxTensor multiplyCodes(Value codes, const Name &weights, Value factor);
  Result emit(LookupOp op);
  Result emit(BlockMatMulOp op);

  // Reductions.cpp
  Name sumIntegers(ReduceOp op);
  FailureOr<Name> multiplyIntegers(ReduceOp op);
  Name divideByCount(ReduceOp op, const Name &sum, ScalarType work);
  Result emit(ReduceOp op);
  Result emit(ArgReduceOp op);

  OnnxWriter writer;
  OnnxValues values{writer};
  /// Additions that a layer has taken as its bias, and the layer's result.
  DenseMap<Operation *, Value> absorbed;
  /// The results of ops that ONNX Runtime can fuse with the quantizers on both
  /// sides into a right integer kernel.
  DenseMap<Value, Lattice> fusible;
  DenseMap<Value, Codes> matrices;
  DenseMap<Value, Name> scaleNames;
  /// Scalars that are zero, and fail to compute unless a check holds.
  SmallVector<Name> checks;
  /// Whether a `qat.pad` has been exported.
  bool hasPadded = false;
};

/// Where an axis lies in `layout`.
inline int64_t mapAxis(int64_t axis, Layout layout) {
  constexpr int64_t kChannelsFirst[] = {0, 2, 3, 1};
  return layout == Layout::Plain ? axis : kChannelsFirst[axis];
}

inline int64_t getChannelAxis(FakeQuantOp op) {
  return resolveAxis(op.getSpec().getAxis(),
                     getRankedType(op.getInput()).getRank())
      .value_or(0);
}

} // namespace mlir::qat

#endif // QAT_LIB_ONNX_EXPORTER_H
