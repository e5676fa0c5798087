// What can be known about the values of each tensor without running the model.
// LiteRT needs a range for every tensor, and the graph has one only at its
// quantizers.

#ifndef QAT_LIB_TFLITE_FACTS_H
#define QAT_LIB_TFLITE_FACTS_H

#include "Form.h"

#include "qat/Dialect/IntegerOps.h"

#include <unordered_map>

namespace mlir::qat::litert {

/// Whether `value` holds the integer sums of a layer or a reduction. They count
/// as real numbers, as floats and levels do, since LiteRT never stores them.
bool isAccumulator(Value value);
bool isReal(Value value);

/// The real value of one step of quantized `levels`. Constants with a scale for
/// each channel count as their levels.
double getUnit(Value levels);
std::vector<double> getRealValues(Value constant);

/// How many elements each result of `op` comes from, unless that is open.
std::optional<int64_t> countReduced(ReduceOp op);

/// The terms whose sum `op` rounds; empty unless its factors are constant.
SmallVector<Term, 2> getTerms(RequantizeOp op);

/// The only encodings in which LiteRT's narrow kernels give these functions.
inline constexpr Encoding kUnitEncoding = {ScalarType::I8, 1.0F / 256, -128};
inline constexpr Encoding kTanhEncoding = {ScalarType::I8, 1.0F / 128, 0};
/// Such an encoding serves where its step is at most so many of those wanted.
inline constexpr double kFixedEncodingSlack = 2.5;

struct Facts {
  Facts apply(const Form &form) const;
  Facts operator+(const Facts &other) const;

  Interval range;
  /// The range, but for the huge values that a mask brings.
  Interval unmasked;
  /// A step that is no coarser than the rounding of the tensor's own sources.
  double grain = 0;
  /// The encoding that the tensor has at no cost.
  std::optional<Encoding> natural;
  /// If the tensor is a curve, its source.
  Value source;
  /// The model rounds it to `natural`.
  bool isRounded = false;
  /// It stands for levels of so many bits, whose scale is found at run time.
  unsigned runTimeBits = 0;
  /// Its range comes from extremes that can dwarf its usual values.
  bool isSteep = false;
  bool followsQuantizer = false;
  bool isShared = false;
};

class FactTable {
public:
  /// Fails on a quantizer whose levels LiteRT cannot hold.
  LogicalResult analyze(Block &body);

  const Facts &operator[](Value value) const {
    return facts.at(value.getAsOpaquePointer());
  }
  Facts operator[](const Term &term) const {
    return (*this)[term.value].apply(term.form);
  }

private:
  FailureOr<Facts> infer(Operation *op) const;
  Facts inferUnrounded(Operation *op) const;
  Facts inferJoin(ValueRange operands) const;
  Facts inferBinary(BinaryOp op) const;
  Facts inferReduction(ReduceOp op) const;
  Facts inferPooling(DepthwiseConv2DOp op) const;
  Facts inferCurve(Value curve, Value source) const;
  Value findSource(Operation *op) const;
  void record(Value value, Facts found);

  std::unordered_map<void *, Facts> facts;
};

} // namespace mlir::qat::litert

#endif // QAT_LIB_TFLITE_FACTS_H
