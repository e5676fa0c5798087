#include "Obstacles.h"

#include "qat/Dialect/Constants.h"
#include "qat/Dialect/TrainingOps.h"
#include "qat/Support/OpenSizes.h"
#include "qat/TensorFlow/ControlFlow.h"
#include "qat/TensorFlow/ConvertToFunc.h"
#include "qat/TensorFlow/GraphOrder.h"
#include "qat/TensorFlow/OpTable.h"
#include "qat/TensorFlow/StatedNames.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace mlir::qat;

/// More cuts than this are no help.
static constexpr size_t kMaxSuggestedCuts = 6;

/// What would remove the obstacle, short of a cut.
static StringRef getRemedy(Operation *op) {
  if (isa<ObserveOp>(op))
    return "observers need qat-fold-min-max first";
  using enum NodeTrait;
  auto node = dyn_cast<NodeOp>(op);
  if (!node || hasTrait(node, Call) ||
      (isVariable(node) && getVariableValue(node)))
    return "";
  if (isVariable(node))
    return "variables need their values, from --checkpoint";
  if (getRole(node) == OpRole::Quantizer)
    return "quantizers need qat-raise-quantizers first";
  return "";
}

/// Each tensor, with an edge that carries it.
using Cuts = llvm::MapVector<Value, OpOperand *>;

/// The tensors that leave the last obstacles.
static Cuts findInputCuts(ArrayRef<Operation *> nodes,
                          ArrayRef<Value> outputs) {
  DenseSet<Operation *> blocked;
  Cuts cuts;
  for (Operation *node : llvm::reverse(nodes)) {
    if (!isConvertible(node))
      blocked.insert(node);
    for (OpOperand &edge : node->getOpOperands()) {
      Operation *source = edge.get().getDefiningOp();
      if (blocked.contains(node))
        blocked.insert(source);
      else if (!isConvertible(source))
        cuts.try_emplace(edge.get(), &edge);
    }
  }
  if (llvm::any_of(outputs, [&](Value output) {
        return blocked.contains(output.getDefiningOp());
      }))
    cuts.clear();
  return cuts;
}

/// The computed tensors that enter the first obstacles.
static Cuts findOutputCuts(ArrayRef<Operation *> nodes) {
  DenseSet<Operation *> listed(nodes.begin(), nodes.end()), blocked, computed;
  Cuts cuts;
  for (Operation *node : nodes) {
    auto reads = [&](auto predicate) {
      return llvm::any_of(node->getOperands(), [&](Value operand) {
        return predicate(operand.getDefiningOp());
      });
    };
    if (!isConvertible(node) ||
        reads([&](Operation *source) { return blocked.contains(source); })) {
      blocked.insert(node);
      for (OpOperand &edge : node->getOpOperands())
        if (computed.contains(edge.get().getDefiningOp()))
          cuts.try_emplace(edge.get(), &edge);
    } else if (reads([&](Operation *source) {
                 return computed.contains(source) || !listed.contains(source);
               })) {
      computed.insert(node);
    }
  }
  return cuts;
}

/// Suggests nothing unless the user's model has a name for every cut.
static void suggestCuts(InFlightDiagnostic &error, GraphOp graph,
                        StringRef purpose, StringRef flag, const Cuts &cuts) {
  if (cuts.empty() || cuts.size() > kMaxSuggestedCuts)
    return;
  std::string flags;
  for (auto [tensor, edge] : cuts) {
    std::optional<std::string> name =
        hasStatedNames(graph) ? getStatedName(*edge) : getTensorName(tensor);
    if (!name)
      return;
    flags += (" " + flag + " " + *name).str();
  }
  error << "; " << purpose << ", use" << flags;
}

/// Returns whether an obstacle lies in a loop or a branch, where no cut helps.
static bool explainControlFlow(InFlightDiagnostic &error, GraphOp graph,
                               ArrayRef<Operation *> nodes,
                               ArrayRef<Value> outputs) {
  if (llvm::none_of(nodes, [](Operation *node) {
        return isFlowOp(getOpDisplayName(node));
      }))
    return false;
  llvm::Expected<ControlFlow> flow = ControlFlow::analyze(
      sortNeededNodes(graph, outputs).value_or(SmallVector<Operation *>()),
      NodeIndex(graph));
  if (!flow) {
    error << "; " << toString(flow.takeError());
    return false;
  }
  if (!isStructured(graph))
    error << "; loops and branches need qat-freeze first";
  for (Operation *node : nodes)
    if (const Scope *scope = flow->getScope(node);
        scope->parent && !isConvertible(node) && isStructured(graph)) {
      if (scope->gate && !scope->isBody())
        error << "; a branch goes away if its predicate is bound with --const";
      return true;
    }
  return false;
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

  bool hasLoop = llvm::any_of(obstacles, [](const auto &entry) {
    return hasTrait(entry.second.front(),
                    NodeTrait::Loop | NodeTrait::LoopCondition);
  });
  InFlightDiagnostic error =
      markNeedsShapes(emitError(graph.getLoc(), "cannot compile "), hasLoop);
  llvm::interleaveComma(obstacles, error, [&](const auto &entry) {
    error << entry.first << " ('" << getNodeName(entry.second.front()) << "'";
    if (entry.second.size() > 1)
      error << " and " << entry.second.size() - 1 << " more";
    error << ")";
  });
  for (StringRef remedy : remedies)
    error << "; " << remedy;
  if (explainControlFlow(error, graph, nodes, outputs))
    return error;
  suggestCuts(error, graph, "to start after them", "--input",
              findInputCuts(nodes, outputs));
  suggestCuts(error, graph, "to stop before them", "--output",
              findOutputCuts(nodes));
  return error;
}
