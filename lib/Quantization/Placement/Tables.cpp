#include "qat/Quantization/Placement/Tables.h"

using namespace mlir;
using namespace mlir::qat;

bool qat::isTableType(TensorType type) {
  constexpr int64_t kShortestRow = 8;
  return type.hasStaticShape() && type.getElementType().isF32() &&
         type.getRank() == 2 && type.getDimSize(0) > 0 &&
         type.getDimSize(1) >= kShortestRow;
}

static bool holdsTable(const Tensor &weights, const Tensor &table,
                       bool transposed) {
  if (!weights || !table)
    return false;
  if (!transposed)
    return weights.getBytes() == table.getBytes();
  const float *columns = weights.getValues<float>().data();
  const float *value = table.getValues<float>().data();
  int64_t rows = table.getShape()[0], length = table.getShape()[1];
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t at = 0; at < length; ++at)
      if (*value++ != columns[at * rows + row])
        return false;
  return true;
}

void qat::tieTables(PlacementPlan &plan, const Dataflow &flow,
                    function_ref<Tensor(Value)> getValues) {
  auto isTable = [&](const PlannedQuantizer &planned) {
    return planned.channels && !planned.edges.empty() &&
           flow.isLookup(planned.edges.front()->getOwner());
  };
  for (PlannedQuantizer &table :
       llvm::make_filter_range(plan.quantizers, isTable))
    for (PlannedQuantizer &weights : plan.quantizers) {
      if (!weights.channels || weights.edges.empty() || isTable(weights) ||
          weights.numBits != table.numBits || weights.channels->axisCount != 1)
        continue;
      bool transposed = weights.channels->areLast();
      auto shape = weights.channels->shape;
      while (shape.size() > 2 && shape.front() == 1)
        shape.erase(shape.begin());
      if (transposed)
        std::ranges::reverse(shape);
      if (shape != table.channels->shape ||
          !holdsTable(getValues(weights.tensor), getValues(table.tensor),
                      transposed))
        continue;
      llvm::append_range(weights.tableEdges, std::exchange(table.edges, {}));
      break;
    }
  llvm::erase_if(plan.quantizers, [](const PlannedQuantizer &planned) {
    return planned.channels && planned.edges.empty();
  });
}
