// Refuses the ranges that training should have set, and has not.

#include "Steps.h"

#include "qat/Dialect/Constants.h"
#include "qat/TensorFlow/GraphOrder.h"
#include "qat/TensorFlow/OpTable.h"
#include "qat/TensorFlow/TrainingNodes.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qat;

/// Null if the variable, which may be null, has no value.
static Tensor readValue(Operation *variable) {
  ElementsAttr stored = variable ? getVariableValue(variable) : nullptr;
  return stored ? Tensor::fromAttr(stored).value_or(Tensor()) : Tensor();
}

static bool isFilledWith(Operation *variable, double number) {
  Tensor value = readValue(variable);
  return value && llvm::all_of(llvm::seq(value.size()), [&](int64_t position) {
           return value.getFloat(position) == number;
         });
}

/// Whether the variable's stored value is the constant that initializes it.
/// Its name is all that tells an initializer from any other assignment.
static bool holdsInitialValue(NodeOp variable, const NodeIndex &index) {
  Tensor value = readValue(variable);
  Operation *initializer =
      index.lookupNode(joinScope(variable.getNodeName(), "Assign"));
  if (!value || !hasTrait(initializer, NodeTrait::Assigns) ||
      initializer->getNumOperands() != 2)
    return false;
  FailureOr<Tensor> initial = readConst(initializer->getOperand(1));
  return succeeded(initial) && initial->getBytes() == value.getBytes();
}

/// Whether `node` sets its variable to a result of the model.
static bool observes(Operation *node) {
  using enum NodeTrait;
  if (!hasTrait(node, WritesVariable) || node->getNumOperands() < 2)
    return false;
  Operation *source = node->getOperand(1).getDefiningOp();
  if (hasTrait(source, Forwards | Reshapes) && source->getNumOperands() != 0)
    source = source->getOperand(0).getDefiningOp();
  return hasTrait(node, Optimizes) ||
         !hasTrait(source, Constant | Placeholder | Restores);
}

/// A model may also keep a fixed range in variables. An eval graph has no
/// updates, so there the keys of the rewriters tell the two apart.
static bool isMeantToMove(NodeOp variable) {
  StringRef name = variable.getNodeName();
  return variable.lookup(kRangeVersionAttr) ||
         getNameScope(name).ends_with("_quant") ||
         name.ends_with("/Max/Variable") ||
         llvm::any_of(variable->getUsers(), observes);
}

/// Whether an activation or a limit keeps `tensor` from exceeding `most`.
static bool isLimitedTo(Value tensor, double most) {
  constexpr int kLongestPath = 16;
  for (int step = 0; step < kLongestPath; ++step) {
    Operation *op = tensor.getDefiningOp();
    auto node = dyn_cast<NodeOp>(op);
    if (op->getNumOperands() == 0)
      return false;
    if (node && node.is("Relu6"))
      return most == 6;
    if (hasTrait(op, NodeTrait::Clamps) &&
        llvm::any_of(op->getOperands(), [&](Value operand) {
          FailureOr<Tensor> limit = readConst(operand);
          return succeeded(limit) && limit->size() == 1 &&
                 limit->getFloat(0) == most;
        }))
      return true;
    if (!isFakeQuantizer(op) && !hasTrait(op, NodeTrait::Clamps) &&
        !(node && llvm::is_contained({OpRole::Identity, OpRole::Movement,
                                      OpRole::Join, OpRole::Average},
                                     getRole(node))))
      return false;
    tensor = op->getOperand(0);
  }
  return false;
}

static bool isUntrained(Operation *quantizer, const NodeIndex &index,
                        const Effects &effects) {
  NodeOp min = effects.findVariable(quantizer->getOperand(1));
  NodeOp max = effects.findVariable(quantizer->getOperand(2));
  // Scheme `inputs` starts from an empty range, which an eval graph may be
  // given.
  if (isFilledWith(min, INFINITY) && isFilledWith(max, -INFINITY))
    return true;
  if (!min || !max || !holdsInitialValue(min, index) ||
      !holdsInitialValue(max, index) || !isMeantToMove(max))
    return false;
  // Data that fill a Relu6 leave its range at the 0 and 6 that it starts with.
  StringRef key = max.getNodeName();
  Tensor runs = readValue(
      index.lookupNode(joinScope(getNameScope(key), key + "/local_step")));
  if (runs && runs.size() == 1)
    return runs.getFloat(0) == 0;
  Tensor bound = readValue(max);
  return bound.size() != 1 ||
         !isLimitedTo(quantizer->getOperand(0), bound.getFloat(0));
}

/// A layer may well be zero whatever it is given, but an input is there to
/// vary.
static bool ignoresInput(Operation *quantizer, const Effects &effects) {
  NodeOp max = effects.findVariable(quantizer->getOperand(2));
  return isPlaceholder(quantizer->getOperand(0).getDefiningOp()) &&
         isFilledWith(max, 0) && isMeantToMove(max) &&
         isFilledWith(effects.findVariable(quantizer->getOperand(1)), 0);
}

LogicalResult qat::checkRanges(ArrayRef<Operation *> nodes,
                               const NodeIndex &index, const Effects &effects) {
  SmallVector<Operation *> untrained;
  for (Operation *node : nodes) {
    if (!isFakeQuantizer(node) || node->getNumOperands() < 3)
      continue;
    if (ignoresInput(node, effects))
      return emitError(node->getLoc(),
                       "the range saw only zeros, so the input '")
             << getNodeName(node->getOperand(0).getDefiningOp())
             << "' would be ignored; run the training graph on typical data";
    if (isUntrained(node, index, effects))
      untrained.push_back(node);
  }
  if (untrained.empty())
    return success();
  InFlightDiagnostic error = emitError(
      untrained.front()->getLoc(), "the range is still at its initial value");
  if (untrained.size() > 1)
    error << ", as are " << untrained.size() - 1 << " more";
  return error << "; run the training graph on data before saving the "
                  "checkpoint";
}
