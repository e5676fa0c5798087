// What the build function of an op table row works with.

#ifndef QAT_LIB_TENSORFLOW_NODEBUILDER_H
#define QAT_LIB_TENSORFLOW_NODEBUILDER_H

#include "Term.h"

#include "qat/TensorFlow/OpTable.h"

namespace mlir::qat {

/// Gives checked access to one node, whose operands have been counted and are
/// ranked tensors of numbers.
class NodeBuilder : public TensorBuilder {
public:
  using TensorBuilder::TensorBuilder;

  /// The typed value of any tensor of the graph that has one, or null.
  Value lookup(Value tensor) const { return values.lookup(tensor); }
  Value input(unsigned index) const { return inputs[index]; }
  /// An operand that must have `rank` axes.
  Value input(unsigned index, int64_t rank);
  Term term(unsigned index) { return {this, inputs[index]}; }
  /// The three slices of an operand whose last axis must have that size.
  std::array<Term, 3> splitTriples(unsigned index);
  /// Gives the node's next port its value.
  void yield(Value result) { results.push_back(result); }

  // Attributes. One of the wrong kind is an error, and so is a missing one
  // that has no default.
  int64_t getInt(StringRef key, std::optional<int64_t> fallback = {});
  bool getBool(StringRef key, bool fallback = false);
  float getFloat(StringRef key, std::optional<float> fallback = {});
  StringRef getString(StringRef key, std::optional<StringRef> fallback = {});
  Ints getInts(StringRef key, std::optional<Ints> fallback = {});
  SmallVector<float> getFloats(StringRef key);
  /// The element type of port 0.
  Type getResultType();

  // Operands that must be known when compiling; `what` names them in errors.
  Tensor getConstant(unsigned index, StringRef what);
  Ints getConstantInts(unsigned index, StringRef what);
  int64_t getConstantInt(unsigned index, StringRef what);
  /// Integers that may depend on dynamic sizes, and on data.
  Sizes getSymbolicInts(unsigned index, StringRef what);
  OpFoldResult getSymbolicInt(unsigned index, StringRef what);
  /// The same for sizes, of which the dynamic ones have a bound and must not be
  /// negative.
  Sizes getShapeOperand(unsigned index, StringRef what);

  /// An axis of `rank` that may count from the end; 0 after an error.
  int64_t wrapAxis(int64_t axis, int64_t rank);

  NodeOp node;
  SmallVector<Value> inputs, results;
  DenseMap<Value, Value> values;
  /// Of a complex tensor, the above hold the real part. Null for any other.
  SmallVector<Value> imaginaryInputs, imaginaryResults;
  /// Both parts of each complex tensor of the graph, which `values` lacks.
  DenseMap<Value, std::pair<Value, Value>> complexValues;

private:
  template <typename AttrT>
  AttrT getAttr(StringRef key, bool required, StringRef kind,
                function_ref<bool(AttrT)> accept = {});
};

// The rows of the table, by family.
ArrayRef<OpRow> getBitRows();
ArrayRef<OpRow> getComplexRows();
ArrayRef<OpRow> getControlRows();
ArrayRef<OpRow> getConvolutionRows();
ArrayRef<OpRow> getDetectionRows();
ArrayRef<OpRow> getDiagonalRows();
ArrayRef<OpRow> getGatherRows();
ArrayRef<OpRow> getImageRows();
ArrayRef<OpRow> getIndexingRows();
ArrayRef<OpRow> getMathRows();
ArrayRef<OpRow> getMatrixRows();
ArrayRef<OpRow> getPixelRows();
ArrayRef<OpRow> getReductionRows();
ArrayRef<OpRow> getScanRows();
ArrayRef<OpRow> getScatterRows();
ArrayRef<OpRow> getSearchRows();
ArrayRef<OpRow> getShapeRows();
ArrayRef<OpRow> getSpectralRows();

/// If the input of the `BatchToSpaceND` node is a convolution of a matching
/// `SpaceToBatchND`, computes it as one dilated convolution; otherwise null.
Value buildDilatedConvolution(NodeBuilder &b, ArrayRef<int64_t> block,
                              ArrayRef<OpFoldResult> crops);

} // namespace mlir::qat

#endif // QAT_LIB_TENSORFLOW_NODEBUILDER_H
