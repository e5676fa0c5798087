#include "qat/Quantization/Placement/Plan.h"

#include "QuantizerBuilder.h"
#include "qat/Quantization/Placement/GraphInterface.h"
#include "qat/Quantization/Placement/Roles.h"

using namespace mlir;
using namespace mlir::qat;

int64_t Channels::getCount() const {
  ArrayRef<int64_t> sizes = ArrayRef(shape).slice(axis, axisCount);
  return ShapedType::isDynamicShape(sizes) ? ShapedType::kDynamic
                                           : ShapedType::getNumElements(sizes);
}

SmallVector<FakeQuantOp> qat::applyPlan(Block &body,
                                        const PlacementPlan &plan) {
  std::optional<NodeIndex> index;
  if (auto graph = dyn_cast<GraphOp>(body.getParentOp()))
    index.emplace(graph);
  llvm::StringMap<unsigned> nameCounts;
  auto quantizers =
      llvm::map_to_vector(plan.quantizers, [&](const auto &planned) {
        FakeQuantOp quantizer =
            buildQuantizer(planned, index ? &*index : nullptr);
        // A function has no tensor names for statistics to go by.
        auto observer = quantizer.getMin().getDefiningOp<ObserveOp>();
        if (observer && !index) {
          unsigned earlier = nameCounts[planned.name]++;
          observer.setNodeName(planned.name +
                               (earlier ? "_" + std::to_string(earlier) : ""));
        }
        return quantizer;
      });
  // Last, since a lookup's result may have a quantizer too.
  for (const PlannedQuantizer &planned : plan.quantizers)
    rescaleLookups(planned, index ? &*index : nullptr);
  return quantizers;
}

std::string qat::getObservedName(FakeQuantOp quantizer) {
  if (!isa<GraphOp>(quantizer->getParentOp())) {
    Value min = quantizer.getMin();
    auto observer = min ? min.getDefiningOp<ObserveOp>() : nullptr;
    return observer ? observer.getNodeName().value_or("").str() : "";
  }
  auto tensor = cast<OpResult>(quantizer.getInput());
  StringRef name = getNodeName(tensor.getOwner());
  if (tensor.getResultNumber() > 0)
    return getTensorName(tensor);
  name.consume_back(kUnquantizedSuffix);
  return name.str();
}

/// The one op that reads the elements of `op`'s one result, or null.
static Operation *getOnlyReader(Operation *op) {
  Operation *reader = nullptr;
  for (Operation *user : op->getUsers()) {
    PlacementRole::Kind kind = getPlacementRole(user).kind;
    if (kind == PlacementRole::Kind::Shape ||
        kind == PlacementRole::Kind::Parameter)
      continue;
    if (reader && reader != user)
      return nullptr;
    reader = user;
  }
  return op->getNumResults() == 1 ? reader : nullptr;
}

FakeQuantOp qat::findRangeOwner(FakeQuantOp quantizer) {
  FakeQuantOp owner = quantizer;
  bool joined = false;
  SmallPtrSet<Operation *, 8> seen;
  for (Operation *op = getOnlyReader(quantizer); op && seen.insert(op).second;
       op = getOnlyReader(op)) {
    PlacementRole::Kind kind = getPlacementRole(op).kind;
    auto next = dyn_cast<FakeQuantOp>(op);
    if (next && joined && !next.getAxis() && !quantizer.getAxis() &&
        next.getNumBits() == quantizer.getNumBits() &&
        next.getFormula() == quantizer.getFormula()) {
      owner = next;
      joined = false;
    } else if (kind == PlacementRole::Kind::Join) {
      joined = true;
    } else if (kind != PlacementRole::Kind::Movement) {
      break;
    }
  }
  return owner;
}

void qat::reportFloatOps(const PlacementPlan &plan) {
  for (const FloatOp &entry : plan.floatOps)
    emitRemark(entry.op->getLoc(), "stays in float: ") << entry.reason;
}
