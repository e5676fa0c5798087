// What an op does, as far as the placement of quantizers is concerned.

#ifndef QAT_QUANTIZATION_PLACEMENT_ROLES_H
#define QAT_QUANTIZATION_PLACEMENT_ROLES_H

#include "mlir/IR/BuiltinAttributeInterfaces.h"
#include "mlir/IR/OpDefinition.h"

namespace mlir::qat {

/// Where the output channels lie in an operand that holds a layer's weights.
struct ChannelAxes {
  /// The first of the axes; counts from the end if negative.
  int64_t axis = -1;
  int64_t count = 1;
};

/// Says that a product takes the last axes of its usual input as a row, and
/// gives the channels of its usual weights as the last axes of its result.
struct RowProduct {
  /// How many axes a row has.
  int64_t depthAxes = 1;
  /// Whether the weights have their channels before those axes.
  bool transposed = false;
};

/// What an op can be in the idioms that placement recognizes: dropout, masks
/// and the moments of a batch. An op that takes no part in them sets none.
struct RoleHints {
  /// Reduces the batch, as moments, losses and observers do.
  bool reducesBatch = false;
  /// Returns a square, as a variance needs.
  bool squares = false;
  /// Only logs its operands.
  bool logs = false;
  /// Normalizes, perhaps by the statistics of each batch.
  bool isNorm = false;
  bool measuresBatch = false;
  /// Adds a vector to the channels, and is made for nothing else.
  bool isBias = false;

  /// Rounds down, which makes a mask of noise.
  bool floors = false;
  /// Can drop elements of one operand where another is a mask.
  bool appliesMask = false;
  /// Multiplies or divides its first operand.
  bool scales = false;
  /// Puts the elements of an operand that need not be data into its result.
  bool substitutes = false;
  /// Returns the least or the greatest of several elements.
  bool picksExtreme = false;

  /// Takes the rows of its first operand that its second lists.
  bool looksUp = false;
  bool neverNegative = false;
  /// Adds up its first operand along these axes. If none is listed, it may do
  /// so along any axis of any operand.
  std::optional<SmallVector<int64_t>> accumulates;

  /// Runs ops of its own, which placement does not see.
  bool hasBody = false;
  /// The value that the op returns, if it is a constant.
  ElementsAttr constant;
  /// What messages call this kind of op, if not by the op's name.
  StringRef opName;
};

struct PlacementRole {
  enum class Kind : uint8_t {
    /// Computes in float.
    Opaque,
    /// Gives a value that the caller feeds.
    Input,
    /// Gives a constant or the value of a variable.
    Parameter,
    /// Gives a value that does not depend on the elements of its operands.
    Shape,
    Random,
    /// Sums products of its two data operands.
    Layer,
    /// Pointwise; a bias or a scale when only one operand is computed from the
    /// inputs. Batch norm is one too.
    Affine,
    /// Pointwise; bounds its operand, as Relu does.
    Clamp,
    /// Any other pointwise op that tolerates rounded operands.
    Pointwise,
    /// Pointwise, and magnifies the rounding of its operands without bound, as
    /// a logarithm does.
    Steep,
    /// Each result element is an element of the one data operand, or zero.
    /// Max pooling is one too.
    Movement,
    /// Each result element is an element of one of the data operands.
    Join,
    /// Sums or interpolates elements of the one data operand.
    Average,
    /// Rounds the one data operand to levels.
    Quantizer
  };

  Kind kind = Kind::Opaque;
  /// The operands whose elements reach the results, as opposed to shapes, axes
  /// and conditions. For a layer: the usual input, then the usual weights.
  SmallVector<unsigned, 2> data;

  /// For a layer: the channels of each data operand, should it be the weights.
  /// Without a value there can be only one range for the whole operand.
  std::array<std::optional<ChannelAxes>, 2> channels = {};
  /// For a layer: the rank of the weights, or 0 if the op allows several.
  int64_t weightRank = 0;
  /// For a layer with the usual weights: the channel axis of the result, from
  /// the end.
  int64_t resultAxis = -1;

  /// For a matrix product: the axes of each data operand that it sums over.
  /// Negative ones count from the end.
  std::array<SmallVector<int64_t, 2>, 2> summed = {};
  std::optional<RowProduct> rows = std::nullopt;

  /// For an affine op: the operand that it divides by.
  std::optional<unsigned> divisor = std::nullopt;
  /// For a movement: result `i` is operand `i`, as in `IdentityN`.
  bool portwise = false;

  RoleHints hints = {};

  bool isMatrixProduct() const { return !summed[0].empty(); }
};

} // namespace mlir::qat

#include "qat/Quantization/Placement/RoleInterface.h.inc"

namespace mlir::qat {

/// The role that `op` gives through `RoleInterface`, or else the one that its
/// traits imply.
PlacementRole getPlacementRole(Operation *op);

/// The positions of the operands that may be tensors of floats.
SmallVector<unsigned, 2> getFloatOperands(Operation *op);

/// Attaches the interface to the typed ops of the qat dialect.
void registerQatRoles(DialectRegistry &registry);
/// Attaches the interface to the layers of linalg and TOSA, and to the ops that
/// usually stand between them.
void registerUpstreamRoles(DialectRegistry &registry);

} // namespace mlir::qat

#endif // QAT_QUANTIZATION_PLACEMENT_ROLES_H
