// What qat knows about each TensorFlow op, one row per op.

#ifndef QAT_TENSORFLOW_OPTABLE_H
#define QAT_TENSORFLOW_OPTABLE_H

#include "qat/Dialect/GraphOps.h"

#include "llvm/ADT/BitmaskEnum.h"
#include "llvm/Support/Error.h"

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

using llvm::BitmaskEnumDetail::operator|;
using llvm::BitmaskEnumDetail::operator&;

/// What passes ask about an op besides its role. An op may have several.
enum class NodeTrait : uint64_t {
  None = 0,

  // Where values come from.
  /// Must be fed.
  Placeholder = 1ULL << 0,
  /// May be fed, and otherwise returns its operand.
  HasDefault = 1ULL << 1,
  /// Returns an attribute.
  Constant = 1ULL << 2,
  /// Draws random numbers.
  Random = 1ULL << 3,

  // Variables and other state.
  /// Holds a variable, as a reference or as a resource.
  Variable = 1ULL << 4,
  /// Returns the whole value of a resource variable.
  ReadsVariable = 1ULL << 5,
  /// Returns parts of a resource variable.
  GathersVariable = 1ULL << 6,
  /// Returns a variable's shape, or whether it has a value.
  InspectsVariable = 1ULL << 7,
  /// Changes the variable that operand 0 stands for.
  WritesVariable = 1ULL << 8,
  /// Replaces the whole of that variable by operand 1.
  Assigns = 1ULL << 9,
  /// A step of an optimizer, which may change further operands too.
  Optimizes = 1ULL << 10,
  /// Writes a checkpoint.
  Saves = 1ULL << 11,
  /// Reads a checkpoint.
  Restores = 1ULL << 12,
  /// Logs its operand for TensorBoard.
  Summary = 1ULL << 13,

  // Control flow.
  /// Calls the function that an attribute names.
  Call = 1ULL << 14,
  /// Calls one of several functions.
  Conditional = 1ULL << 15,
  /// Calls a function while another one holds.
  Loop = 1ULL << 16,
  /// The primitives of the first version of control flow.
  Switch = 1ULL << 17,
  Merge = 1ULL << 18,
  Enter = 1ULL << 19,
  Exit = 1ULL << 20,
  NextIteration = 1ULL << 21,
  LoopCondition = 1ULL << 22,

  // Arithmetic.
  /// Returns its operands, and checks nothing.
  Forwards = 1ULL << 23,
  /// `-x`
  Negates = 1ULL << 24,
  /// `x + y`
  Adds = 1ULL << 25,
  /// `x - y`
  Subtracts = 1ULL << 26,
  /// `x * y`
  Multiplies = 1ULL << 27,
  /// `x / y`
  Divides = 1ULL << 28,
  /// Returns a square, as a variance needs.
  Squares = 1ULL << 29,
  /// Takes a square root, as a norm does of its variance.
  TakesRoot = 1ULL << 30,
  /// Has no bound on its slope, so that it magnifies rounding errors.
  Steep = 1ULL << 31,
  /// Clamps to bounds that are operands.
  Clamps = 1ULL << 32,
  /// Picks each element from one of two operands, as a mask does.
  Selects = 1ULL << 33,
  /// Fills positions with a scalar operand, as a mask does.
  Fills = 1ULL << 34,
  /// Reduces the axes in operand 1 to a sum, a mean or an extreme.
  Summarizes = 1ULL << 35,
  /// Returns the least or the greatest of several elements.
  PicksExtreme = 1ULL << 36,
  /// Rounds to a grid, and returns floats.
  FakeQuantizes = 1ULL << 37,

  // Layers and norms.
  /// A layer that is not a convolution.
  MatrixProduct = 1ULL << 38,
  /// Convolves each channel alone.
  Depthwise = 1ULL << 39,
  /// The transpose of a convolution.
  Transposed = 1ULL << 40,
  /// Convolves along three axes.
  Volumetric = 1ULL << 41,
  /// A batch norm that can also compute the statistics of its batch.
  FusedNorm = 1ULL << 42,

  // What freezing asks besides.
  /// Keeps the elements and their order, in another shape.
  Reshapes = 1ULL << 43,
  /// Moves blocks of the batch back into the image.
  FromBatch = 1ULL << 44,
  /// Changes the table, queue or accumulator that operand 0 stands for.
  WritesContainer = 1ULL << 45,
  /// Returns a new or changed tensor list, or the flow of such an array.
  WritesList = 1ULL << 46,
  /// Returns elements of a tensor list or array, or their number.
  ReadsList = 1ULL << 47,

  // What placement asks besides.
  /// Adds up elements, along the axes in operand 1 if it has no third.
  Accumulates = 1ULL << 55,
  /// Picks elements by their values, so that rounding changes which it gives,
  /// and how many.
  PicksByData = 1ULL << 56,
  /// Takes the slices of one axis that operand 1 lists.
  LooksUp = 1ULL << 57,
  NeverNegative = 1ULL << 58,
  /// An argument of a function whose body is the graph.
  Argument = 1ULL << 59,
  /// Rounds down, as dropout does to make a mask of noise.
  Floors = 1ULL << 60,
  /// Counts from a start to a limit, as a list of all axes does.
  Counts = 1ULL << 61,
  /// Sums products as its attribute `equation` says.
  HasEquation = 1ULL << 62,

  LLVM_MARK_AS_BITMASK_ENUM(1ULL << 63)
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
  NodeTrait traits = NodeTrait::None;
  /// Every attribute that `build` allows, apart by spaces. `name` is one that
  /// it reads, `name=A|B` a string with the values that it knows, and `~name`
  /// one that has no effect on the results. `name:kind` is a dtype or a list of
  /// them, where the kind is `float`, `integer`, `number` (either), `any`
  /// (`bool` too) or `complex`. A node with any other attribute or value is
  /// refused.
  StringLiteral attributes = "";
  /// Emits the typed ops that compute the node. Null if there are none.
  void (*build)(NodeBuilder &) = nullptr;
};

/// Null for an op that the table does not know.
const OpRow *lookupOp(StringRef opName);

/// Every row, ordered by name.
ArrayRef<const OpRow *> getOpRows();

/// Whether the op has any of `traits`, by its row or by its family, such as
/// the optimizers. An op needs no row to belong to a family.
bool hasTrait(StringRef opName, NodeTrait traits);
/// False unless `op`, which may be null, is a node.
bool hasTrait(Operation *op, NodeTrait traits);

/// The node that gives `tensor` as its first result, if it has any of `traits`
/// and as many operands as its row allows.
NodeOp matchTrait(Value tensor, NodeTrait traits);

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

/// Names an attribute, or a value of one, that the node's row does not allow.
/// Attributes that begin with `_` are notes to TensorFlow's runtime, and pass.
/// With `takesComplex`, a complex dtype passes wherever its parts would.
llvm::Error checkAttributes(NodeOp node, bool takesComplex = false);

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

#endif // QAT_TENSORFLOW_OPTABLE_H
