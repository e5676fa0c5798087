// What an op does, as far as the placement of quantizers is concerned.

#ifndef QAT_PLACEMENT_ROLES_H
#define QAT_PLACEMENT_ROLES_H

#include "mlir/IR/OpDefinition.h"

namespace mlir::qat {

/// Where the output channels lie in an operand that holds a layer's weights.
struct ChannelAxes {
  /// The first of the axes; counts from the end if negative.
  int64_t axis = -1;
  int64_t count = 1;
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

  /// For an affine op: the operand that it divides by.
  std::optional<unsigned> divisor = std::nullopt;
  /// For a movement: result `i` is operand `i`, as in `IdentityN`.
  bool portwise = false;
};

} // namespace mlir::qat

#include "qat/Placement/RoleInterface.h.inc"

namespace mlir::qat {

/// The role that `op` gives through `RoleInterface`, or else the one that its
/// traits imply.
PlacementRole getPlacementRole(Operation *op);

/// Attaches the interface to the ops of the qat dialect.
void registerQatRoles(DialectRegistry &registry);
/// Attaches the interface to the layers of linalg and TOSA, and to the ops that
/// usually stand between them.
void registerUpstreamRoles(DialectRegistry &registry);

} // namespace mlir::qat

#endif // QAT_PLACEMENT_ROLES_H
