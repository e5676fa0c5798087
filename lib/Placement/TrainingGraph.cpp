#include "qat/Analysis/GraphOrder.h"
#include "qat/Analysis/OpTable.h"
#include "qat/Analysis/TrainingNodes.h"
#include "qat/Dialect/Constants.h"
#include "qat/Placement/CompatibleSchemes.h"

using namespace mlir;
using namespace mlir::qat;

bool qat::isLayerOp(StringRef opName) {
  const OpRow *row = lookupOp(opName);
  return (row && row->role == OpRole::Layer) ||
         llvm::is_contained({"Conv3D", "Conv3DBackpropInputV2", "Einsum",
                             "SparseMatMul", "BatchMatMulV3"},
                            opName);
}

FailureOr<TrainingGraph> TrainingGraph::analyze(GraphOp graph) {
  FailureOr<SmallVector<Operation *>> order = sortTopologically(graph);
  if (failed(order))
    return failure();
  TrainingGraph model;
  model.graph = graph;
  model.order = std::move(*order);
  model.backward = findBackwardNodes(graph);
  model.loops = findLoopNodes(graph);
  model.superseded = findSupersededLayers(graph);

  for (Operation *op : model.order) {
    Facts own;
    for (Value operand : op->getOperands()) {
      Facts other = model.getFacts(operand);
      own = {own.data || other.data, own.variable || other.variable,
             own.noise || other.noise, std::max(own.depth, other.depth)};
    }
    if (auto node = dyn_cast<NodeOp>(op)) {
      if (isVariable(node))
        own.variable = true;
      else if (node.getOpName().contains("Random"))
        own = {.noise = true};
      else if (getRole(node) == OpRole::Shape)
        own = {};
      else if (node.getNumOperands() == 0)
        own.data = !node.is("Const");
      own.data |= node.is("PlaceholderWithDefault");
      own.depth += isLayerOp(node.getOpName());
      // A keep probability may be fed, and a mask is noise all the same.
      own.noise &= own.depth == 0 && !own.variable;
    }
    model.facts[op] = own;
  }
  return model;
}

std::string TrainingGraph::findObstacle(NodeOp node) const {
  if (isInLoop(node))
    return "it lies in a loop";
  auto dtype = node.lookup<TypeAttr>("T");
  if (dtype && !isa<FloatType>(dtype.getValue()))
    return "it computes in " + getDTypeName(dtype.getValue());
  return "";
}
