// Attaching `RoleInterface` to ops from outside their dialects.

#ifndef QAT_LIB_QUANTIZATION_PLACEMENT_ROLEMODEL_H
#define QAT_LIB_QUANTIZATION_PLACEMENT_ROLEMODEL_H

#include "qat/Quantization/Placement/Roles.h"

namespace mlir::qat {

/// A layer of operands 0 and 1, whose weights are usually the second.
inline PlacementRole makeLayerRole(ChannelAxes second,
                                   std::optional<ChannelAxes> first = {}) {
  return {PlacementRole::Kind::Layer, {0, 1}, {first, second}};
}

template <typename OpT, typename Describe>
struct RoleModel : RoleInterface::ExternalModel<RoleModel<OpT, Describe>, OpT> {
  PlacementRole getPlacementRole(Operation *op) const {
    return Describe()(cast<OpT>(op));
  }
};

/// The last argument is a lambda without captures, from an op to its role.
template <typename... OpTs, typename Describe>
void attachRoles(MLIRContext *context, Describe) {
  (OpTs::template attachInterface<RoleModel<OpTs, Describe>>(*context), ...);
}

/// For ops whose float operands are all data.
template <PlacementRole::Kind OpKind, typename... OpTs>
void attachKind(MLIRContext *context) {
  attachRoles<OpTs...>(context, [](Operation *op) {
    // GCC 12 crashes on the braced form of this.
    PlacementRole role;
    role.kind = OpKind;
    role.data = getFloatOperands(op);
    return role;
  });
}

} // namespace mlir::qat

#endif // QAT_LIB_QUANTIZATION_PLACEMENT_ROLEMODEL_H
