// The cells of TensorFlow 1 multiply a step's input and their state at once.
// Apart, each gets a scale of its own, and the input's product can leave the
// loop.

#include "../Leftovers.h"
#include "Steps.h"
#include "qat/Dialect/Constants.h"
#include "qat/TensorFlow/ControlFlow.h"
#include "qat/TensorFlow/GraphAnalysis.h"
#include "qat/TensorFlow/OpTable.h"

using namespace mlir;
using namespace mlir::qat;

namespace {

struct Split {
  NodeOp product;
  /// The depth of each part of its input.
  SmallVector<int64_t> depths;
};

} // namespace

static std::optional<Split> match(NodeOp product, GraphAnalysis &analysis) {
  auto isSet = [&](StringRef key) {
    auto flag = product.lookup<BoolAttr>(key);
    return flag && flag.getValue();
  };
  if (!product.is("MatMul") || getRole(product) != OpRole::Layer ||
      isSet("transpose_a") || isSet("transpose_b"))
    return std::nullopt;
  NodeOp join = matchNode(product.getOperand(0), "ConcatV2");
  if (!join || !matchNode(product.getOperand(1), "Const") ||
      !analysis.getType(product.getResult(0)).hasRank())
    return std::nullopt;
  OperandRange parts = join.getOperands().drop_back();
  if (llvm::none_of(parts, [](Value part) {
        return bool(matchTrait(part, NodeTrait::ReadsList));
      }))
    return std::nullopt;
  Split split{product};
  for (Value part : parts) {
    TensorType type = analysis.getType(part);
    if (!type.hasRank() || type.getRank() != 2 || type.getDimSize(1) <= 0)
      return std::nullopt;
    split.depths.push_back(type.getDimSize(1));
  }
  TensorType weights = analysis.getType(product.getOperand(1));
  if (parts.size() < 2 || llvm::sum_of(split.depths) != weights.getDimSize(0))
    return std::nullopt;
  return split;
}

void qat::splitRecurrentProducts(GraphOp graph) {
  if (!isStructured(graph))
    return;
  SmallVector<Split> splits;
  {
    GraphAnalysis analysis(graph);
    for (NodeOp node : graph.getOps<NodeOp>())
      if (std::optional<Split> split = match(node, analysis))
        splits.push_back(std::move(*split));
  }
  NodeIndex index(graph);
  Leftovers leftovers(*graph.getBody());
  for (auto &[product, depths] : splits) {
    FailureOr<Tensor> weights = readConst(product.getOperand(1));
    if (failed(weights))
      continue;
    OpBuilder builder(product);
    Operation *join = product.getOperand(0).getDefiningOp();
    NodeOp sum;
    int64_t first = 0;
    for (auto [position, depth] : llvm::enumerate(depths)) {
      std::string name =
          (product.getNodeName() + "/part_" + Twine(position)).str();
      NodeOp rows = index.createConst(
          builder, name + "/weights",
          weights->gatherRows(depth, [&](int64_t row) { return first + row; }));
      first += depth;
      NodeOp part = createLike(index, product, name, "MatMul",
                               {join->getOperand(position), rows.getResult(0)});
      sum = !sum ? part
                 : createLike(index, product, name + "/sum", "AddV2",
                              {sum.getResult(0), part.getResult(0)});
    }
    for (Value operand : product.getOperands())
      leftovers.add(operand);
    index.replace(product, sum);
  }
  leftovers.erase();
}
