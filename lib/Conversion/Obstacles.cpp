#include "Obstacles.h"

#include "qat/Analysis/GraphOrder.h"
#include "qat/Analysis/OpTable.h"
#include "qat/Conversion/ConvertToFunc.h"
#include "qat/Dialect/Constants.h"
#include "qat/Dialect/TrainingOps.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace mlir::qat;

/// More cuts than this are no help.
static constexpr size_t kMaxSuggestedCuts = 6;

/// What would remove the obstacle, short of a cut.
static StringRef getRemedy(Operation *op) {
  if (isa<ObserveOp>(op))
    return "observers need qat-fold-min-max first";
  auto node = dyn_cast<NodeOp>(op);
  if (!node || node.getOpName().ends_with("PartitionedCall") ||
      (isVariable(node) && getVariableValue(node)))
    return "";
  if (isVariable(node))
    return "variables need their values, from --checkpoint";
  if (getRole(node) == OpRole::Quantizer)
    return "quantizers need qat-raise-quantizers first";
  if (llvm::is_contained({"If", "StatelessIf", "Case", "StatelessCase"},
                         node.getOpName()) ||
      (node.is("Switch") && node.getNumOperands() == 2 &&
       !matchNode(node.getOperand(1), "LoopCond")))
    return "a conditional needs its predicate bound with --const";
  if (llvm::is_contained({"While", "StatelessWhile", "LoopCond"},
                         node.getOpName()))
    return "qat-freeze unrolls a loop only if its length follows from "
           "constants and from shapes given as in --input NAME=1x49x10";
  return "";
}

/// The tensors that leave the last obstacles.
static SetVector<Value> findInputCuts(ArrayRef<Operation *> nodes,
                                      ArrayRef<Value> outputs) {
  DenseSet<Operation *> blocked;
  SetVector<Value> cuts;
  for (Operation *node : llvm::reverse(nodes)) {
    if (!isConvertible(node))
      blocked.insert(node);
    for (Value operand : node->getOperands()) {
      if (blocked.contains(node))
        blocked.insert(operand.getDefiningOp());
      else if (!isConvertible(operand.getDefiningOp()))
        cuts.insert(operand);
    }
  }
  if (llvm::any_of(outputs, [&](Value output) {
        return blocked.contains(output.getDefiningOp());
      }))
    cuts.clear();
  return cuts;
}

/// The computed tensors that enter the first obstacles.
static SetVector<Value> findOutputCuts(ArrayRef<Operation *> nodes) {
  DenseSet<Operation *> listed(nodes.begin(), nodes.end()), blocked, computed;
  SetVector<Value> cuts;
  for (Operation *node : nodes) {
    auto reads = [&](auto predicate) {
      return llvm::any_of(node->getOperands(), [&](Value operand) {
        return predicate(operand.getDefiningOp());
      });
    };
    if (!isConvertible(node) ||
        reads([&](Operation *source) { return blocked.contains(source); })) {
      blocked.insert(node);
      for (Value operand : node->getOperands())
        if (computed.contains(operand.getDefiningOp()))
          cuts.insert(operand);
    } else if (reads([&](Operation *source) {
                 return computed.contains(source) || !listed.contains(source);
               })) {
      computed.insert(node);
    }
  }
  return cuts;
}

static void suggestCuts(InFlightDiagnostic &error, StringRef purpose,
                        StringRef flag, const SetVector<Value> &cuts) {
  if (cuts.empty() || cuts.size() > kMaxSuggestedCuts)
    return;
  error << "; " << purpose << ", use";
  for (Value cut : cuts)
    error << " " << flag << " " << getTensorName(cut);
}

LogicalResult qat::reportObstacles(GraphOp graph, ArrayRef<Operation *> nodes,
                                   ArrayRef<Value> outputs) {
  llvm::MapVector<StringRef, SmallVector<Operation *>> obstacles;
  SetVector<StringRef> remedies;
  for (Operation *node : nodes) {
    if (isConvertible(node))
      continue;
    obstacles[getOpDisplayName(node)].push_back(node);
    if (StringRef remedy = getRemedy(node); !remedy.empty())
      remedies.insert(remedy);
  }
  if (obstacles.empty())
    return success();

  InFlightDiagnostic error = emitError(graph.getLoc(), "cannot compile ");
  llvm::interleaveComma(obstacles, error, [&](const auto &entry) {
    error << entry.first << " ('" << getNodeName(entry.second.front()) << "'";
    if (entry.second.size() > 1)
      error << " and " << entry.second.size() - 1 << " more";
    error << ")";
  });
  for (StringRef remedy : remedies)
    error << "; " << remedy;
  suggestCuts(error, "to start after them", "--input",
              findInputCuts(nodes, outputs));
  suggestCuts(error, "to stop before them", "--output", findOutputCuts(nodes));
  return error;
}
