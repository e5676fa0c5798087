// What qat knows about each TensorFlow op, one row per op.

#ifndef QAT_ANALYSIS_OPTABLE_H
#define QAT_ANALYSIS_OPTABLE_H

#include "qat/Dialect/GraphOps.h"

namespace mlir::qat {

class NodeBuilder;

/// What an op means to quantizer placement and to folding.
enum class OpRole : uint8_t {
  /// None of the below.
  Other,
  /// A convolution or matrix product of data and weights.
  Layer,
  /// Adds operand 1, a vector, to each channel.
  Bias,
  /// A fused batch normalization.
  Norm,
  /// Clamps to fixed bounds, as Relu and Relu6 do.
  Activation,
  /// Returns its operands as they are.
  Identity,
  /// Each result is a copy of an element of the one data operand, or padding:
  /// reshapes, slices, maximum pooling, ...
  Movement,
  /// Each result is a copy of an element of one of several data operands.
  Join,
  /// Adds or subtracts its operands.
  Sum,
  /// Multiplies or divides its operands.
  Product,
  /// Each result is an average of elements of the data operand.
  Average,
  /// Any other function of the operands' elements at one position.
  Pointwise,
  /// One of TensorFlow's quantization ops.
  Quantizer,
  /// Reads only the shape of its operand.
  Shape,
};

struct OpRow {
  StringLiteral name;
  /// A letter per operand: `d` for data, `w` for weights, `p` for a parameter
  /// such as an axis. `*` repeats the letter before it any number of times.
  StringLiteral operands;
  /// `name:dtype` for each output, apart by spaces. A dtype is spelled out
  /// (`int32`), read from an attribute (`$T`, or `$T=int32` with a default) or
  /// from a list attribute (`[Tout]`). `&` after it makes a reference, and `*N`
  /// repeats it as often as attribute `N` says.
  StringLiteral outputs;
  OpRole role = OpRole::Other;
  /// Emits the typed ops that compute the node. Null if there are none.
  void (*build)(NodeBuilder &) = nullptr;
};

/// Null for an op that the table does not know.
const OpRow *lookupOp(StringRef opName);

/// Every row, ordered by name.
ArrayRef<const OpRow *> getOpRows();

/// A named output of an op, which stands for zero or more consecutive ports.
struct OpOutput {
  StringRef name;
  SmallVector<Type, 1> dtypes;
};

/// The outputs of a node of op `row` with TensorFlow's attributes `attrs`,
/// which may be null. A dtype that the attributes do not state is
/// `!qat.unknown`. Fails if they do not state a plausible number of ports.
FailureOr<SmallVector<OpOutput>>
getOpOutputs(const OpRow &row, DictionaryAttr attrs, MLIRContext *context);

/// Whether `row` allows `count` operands.
bool acceptsOperandCount(const OpRow &row, size_t count);

/// `Other` for an unknown op and for a node with a wrong number of operands.
OpRole getRole(NodeOp node);

/// The positions of the operands that carry data, not weights or parameters.
SmallVector<unsigned> getDataOperands(NodeOp node);

/// Where a layer has its weights, and how they map to output channels.
struct LayerWeights {
  unsigned operand;
  /// The first axis of the weights that tells output channels apart, counted
  /// from the end: -1 is the last.
  int64_t channelAxis;
  /// How many axes from `channelAxis` on do so together, in row-major order: 2
  /// for a depthwise filter, otherwise 1.
  int64_t channelAxisCount = 1;
};

/// Empty unless the role is `Layer`.
std::optional<LayerWeights> getLayerWeights(NodeOp node);

/// Whether the node's `data_format` has channels on axis 1, not on the last.
bool isChannelsFirst(NodeOp node);

/// Whether `op`, which may be null, is a node of one of `opNames`.
bool isAnyOf(Operation *op, ArrayRef<StringRef> opNames);

/// TensorFlow's name of the op, or MLIR's for a typed one.
StringRef getOpDisplayName(Operation *op);

} // namespace mlir::qat

#endif // QAT_ANALYSIS_OPTABLE_H
