#include "qat/Quantization/Placement/RuntimeScales.h"

#include "qat/Quantization/Placement/Widths.h"

using namespace mlir;
using namespace mlir::qat;
using Kind = PlacementRole::Kind;

static SmallVector<int64_t, 2> getScaleAxes(const PlacementRole &role,
                                            unsigned side, Value operand) {
  if (role.isMatrixProduct())
    return role.summed[side];
  auto type = cast<TensorType>(operand.getType());
  int64_t rank = role.weightRank > 0 ? role.weightRank : type.getRank();
  // Filters that are computed have no axis of samples.
  return llvm::to_vector<2>(llvm::seq<int64_t>(side == 0 ? 1 : 0, rank));
}

/// The width of the dropped quantizer whose levels `tensor` would have had.
static std::optional<unsigned>
findLostBits(Value tensor, const DenseMap<Value, unsigned> &dropped,
             const Dataflow &flow) {
  for (Value source = flow.skipMovement(tensor);;
       tensor = flow.getMovedOperand(cast<OpResult>(tensor))) {
    if (auto found = dropped.find(tensor); found != dropped.end())
      return found->second;
    if (tensor == source)
      return std::nullopt;
  }
}

static PlannedQuantizer planRuntimeScale(Operation *layer, unsigned side,
                                         unsigned bits, const Dataflow &flow) {
  const PlacementRole &role = flow.getRole(layer);
  OpOperand &edge = layer->getOpOperand(role.data[side]);
  PlannedQuantizer quantizer{edge.get(), {&edge}};
  quantizer.name = getDisplayName(layer).str() +
                   (side == 0 ? "/input_quant" : "/second_input_quant");
  quantizer.numBits = bits;
  Operation *source = flow.skipMovement(edge.get()).getDefiningOp();
  quantizer.narrowRange = !flow.getRole(source).hints.neverNegative;
  quantizer.range = FixedRange{quantizer.narrowRange ? -1.0F : 0.0F, 1};
  quantizer.scaleAxes = getScaleAxes(role, side, edge.get());
  return quantizer;
}

static unsigned addExtraBits(unsigned bits) {
  return std::min(bits + Relaxation::kExtraBits, kMostBits);
}

void qat::relaxPlan(PlacementPlan &plan, const Dataflow &flow,
                    const Relaxation &relaxation) {
  DenseMap<Value, unsigned> dropped;
  llvm::erase_if(plan.quantizers, [&](const PlannedQuantizer &planned) {
    if (!relaxation.unrounded.contains(planned.tensor))
      return false;
    dropped[planned.tensor] = planned.numBits;
    if (!flow.isActivation(planned.tensor))
      for (OpOperand *edge : planned.edges)
        plan.floatOps.push_back({edge->getOwner(), "rounding its table hurts"});
    return true;
  });

  for (PlannedQuantizer &planned : plan.quantizers)
    if (planned.numBits >= 8 && !planned.isRuled &&
        relaxation.refined.contains(planned.tensor))
      planned.numBits = addExtraBits(planned.numBits);

  DenseSet<Operation *> inFloat;
  for (const FloatOp &entry : plan.floatOps)
    inFloat.insert(entry.op);
  for (Operation *op : flow.getOps()) {
    if (flow.getKind(op) != Kind::Layer || inFloat.contains(op))
      continue;
    for (auto [side, position] : llvm::enumerate(flow.getRole(op).data)) {
      OpOperand &edge = op->getOpOperand(position);
      std::optional<unsigned> bits = findLostBits(edge.get(), dropped, flow);
      if (!bits || !flow.isActivation(edge.get()))
        continue;
      if (relaxation.widened.contains(&edge))
        bits = addExtraBits(*bits);
      plan.quantizers.push_back(planRuntimeScale(op, side, *bits, flow));
    }
  }
}
