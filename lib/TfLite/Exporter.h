// LiteRT rounds after every operator, where qat rounds only at quantizers. So
// the export works backwards from each quantizer: it asks for a tensor under a
// `Form` and in an `Encoding`, and each op either takes the form in or passes
// it on. Tensors in between get the narrowest encoding that keeps the
// quantizer's accuracy.

#ifndef QAT_LIB_TFLITE_EXPORTER_H
#define QAT_LIB_TFLITE_EXPORTER_H

#include "Facts.h"
#include "Idioms.h"
#include "Writer.h"
#include "qat/Dialect/BlockOps.h"
#include "qat/Dialect/Shapes.h"
#include "qat/Support/OpenSizes.h"
#include "qat/TfLite/Export.h"

namespace mlir::qat::litert {

/// The constants of a layer. Each vector has an entry for each channel.
struct Filter {
  /// `int8`, in LiteRT's layout.
  Tensor levels;
  /// The channels' axis, which is the first or the last.
  int32_t axis = 0;
  std::vector<double> scales, biases;
};

class Exporter {
public:
  Exporter(func::FuncOp function, const TfLiteOptions &options)
      : function(function), options(options), loc(function.getLoc()) {}

  LogicalResult run(raw_ostream &os);

private:
  using Emit = function_ref<Id(const Target &)>;
  /// Whether a tensor may go into 16 bits that do not meet its tolerance.
  enum class Leniency { Strict, Lenient };

  // Export.cpp: the boundary, and the choice of encodings.

  LogicalResult checkFunction();
  void addOutput(Value result, StringRef name);
  Id readInput(BlockArgument input, const Target &target);
  /// Reports the first failure. The export goes on, with placeholders.
  void refuse(const Twine &what);
  Id refuse(const Twine &what, Shape shape, Encoding encoding);
  Id refuseOp(Operation *op, Encoding encoding);

  /// Each tensor is emitted once in each encoding.
  Id get(Value value, const Target &target);
  Id get(const Term &term, const Target &target);
  Id emit(Value value, const Form &form, const Target &target);
  Id dispatch(Operation *op, const Form &form, const Target &target);
  /// Readers do not tell values beyond `wanted` from its ends.
  Target choose(const Facts &known, Interval wanted, double tolerance,
                Leniency leniency = Leniency::Strict);
  /// The precision of an operator with these operands and results.
  Precision unify(ArrayRef<Target> targets, Value result);
  /// For a tensor that cannot take `form` in: `emitPlain`, and then the form.
  Id emitThenApply(const Facts &known, const Form &form, const Target &target,
                   Emit emitPlain);
  Id getThenApply(Value value, const Form &form, const Target &target);

  // Arithmetic.cpp

  Id convert(Id tensor, Encoding encoding);
  Id clamp(Id tensor, Interval bounds);
  Id apply(Id tensor, const Form &form, Encoding encoding);
  Id applyToFloats(Id tensor, const Form &form);
  Id applyToLevels(Id tensor, const Form &form, Encoding encoding);
  Id addBinary(Code code, Id lhs, Id rhs, Encoding encoding);
  Id emitSum(Value result, ArrayRef<Term> terms, Interval bounds,
             const Target &target);
  Id emitProduct(BinaryOp op, const Target &target);
  Id emitQuotient(BinaryOp op, const Target &target);
  Id emitBinary(BinaryOp op, const Form &form, const Target &target);
  Id emitSelect(SelectOp op, const Form &form, const Target &target);

  // Functions.cpp: curves.

  Target chooseSource(Value curve, const Form &form, const Target &target);
  Id emitCurve(Value curve, const Form &form, const Target &target);
  std::optional<Id> emitBuiltin(Value curve, const Target &source,
                                const Form &form, const Target &target);
  Id emitTable(Value curve, const Target &source, const Form &form,
               Encoding encoding);
  Id emitPointwise(Operation *op, const Form &form, const Target &target);
  Id emitUnary(UnaryOp op);

  // Integers.cpp: indices, masks and sizes.

  Id getPlain(Value value);
  Id castTo(Id tensor, ScalarType type);
  Id emitPlain(Operation *op, Encoding encoding);
  Id emitComparison(CompareOp op);
  Id emitCast(CastOp op, const Form &form, const Target &target);
  /// An `index`, as a vector of one `int32`.
  Id getSize(Value size);
  Id emitShape(Shape shape, ValueRange openSizes);
  Id addShape(Id tensor);
  /// What a reshape takes to give the shape of `tensor`.
  Id emitShapeOf(Id tensor);

  // Layers.cpp

  /// The weights and the bias, for a layer that reads `input`.
  std::pair<Id, Id> addFilter(Filter filter, Encoding input, Encoding result,
                              bool roundsInput = false);
  Id emitLayer(LayerInterface layer, const Form &form, const Target &target);
  Id emitWeightedLayer(LayerInterface layer, const Form &form,
                       const Target &target);
  Id emitActivationProduct(MatMulOp op, const Form &form, const Target &target);
  Id addConvolution(Id image, Window window, Filter filter, Encoding result,
                    bool roundsInput = false);
  /// Makes up for padding that LiteRT's two kinds lack.
  std::pair<Id, tflite::Padding> padImage(Id image, Window window, double fill);
  Id addDepthwise(Id image, Window window, Filter filter, Encoding result);
  Id emitLookup(LookupOp op, const Form &form, const Target &target);

  // Transposed.cpp

  /// Nothing if `op` is no transposed convolution.
  std::optional<Id> emitTransposed(Conv2DOp op, const Filter &filter,
                                   Encoding input, Encoding result,
                                   Interval bounds);
  Id addTransposed(Id image, Conv2DOp op, Filter filter, Shape strides,
                   tflite::Padding padding, Encoding result);
  Id addPhases(Id image, Conv2DOp op, const Filter &filter, Shape strides,
               Encoding result, Interval bounds);

  // Movement.cpp

  Id reshape(Id tensor, Shape shape);
  Id reshapeLike(Id tensor, Id like);
  Id transpose(Id tensor, Shape order);
  Id slice(Id tensor, Shape begin, Shape sizes, Shape strides);
  Id pad(Id tensor, Shape low, Shape high, std::optional<Id> fill);
  Id spread(Id tensor, size_t axis, int64_t gap, std::optional<Id> fill);
  Id concatenate(ArrayRef<Id> parts, size_t axis);
  Id gather(Id table, Id indices, size_t axis);
  Id repeat(Id tensor, size_t axis, int64_t count);
  Id emitMovement(Operation *op, const Form &form, const Target &target);
  Id emitBroadcast(BroadcastOp op, Id input);
  Id emitGather(GatherOp op, Id input);
  Id emitPad(PadOp op, const Form &form, const Target &target);
  Id emitResize(Value result, const Resize &resize, const Form &form,
                const Target &target);

  // Reductions.cpp

  Id reduce(Code code, Id tensor, ReduceOp op, Encoding encoding);
  Id emitReduction(ReduceOp op, const Form &form, const Target &target);
  Id emitArgReduction(ArgReduceOp op);
  Id emitSoftmax(Value logits, const Form &form, const Target &target);
  Id emitAveragePool(Value image, Window window, const Form &form,
                     const Target &target);
  Id emitPool(Pool2DOp op, const Form &form, const Target &target);

  func::FuncOp function;
  const TfLiteOptions &options;
  FactTable facts;
  Writer writer;
  SmallVector<Id> inputs;
  DenseMap<Value, SmallVector<Id, 1>> emitted;
  /// The model itself computes in floats between its layers.
  bool keepsFloats = false;
  /// Of the op that is being emitted.
  Location loc;
  unsigned depth = 0;
  bool hasFailed = false;
};

/// Along an open size, the padding `SAME` is open too.
Window getWindow(WindowInterface op);
bool padsWithZeros(PadOp op);
/// Whether a window's padding is what LiteRT calls `Same`, or `Valid`.
std::optional<tflite::Padding> getPadding(const Window &window);
SmallVector<int64_t> getWindowedShape(Shape image, const Window &window,
                                      int64_t channels);

} // namespace mlir::qat::litert

#endif // QAT_LIB_TFLITE_EXPORTER_H
