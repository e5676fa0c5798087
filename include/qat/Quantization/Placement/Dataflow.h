// Which tensors of a graph or function are computed from its inputs, and by
// what kind of op.

#ifndef QAT_QUANTIZATION_PLACEMENT_DATAFLOW_H
#define QAT_QUANTIZATION_PLACEMENT_DATAFLOW_H

#include "qat/Quantization/Placement/GraphInterface.h"
#include "qat/Quantization/Placement/Roles.h"

#include "llvm/ADT/SetVector.h"

namespace mlir::qat {

/// An activation is a tensor whose elements depend on those of the inputs.
/// Weights, shapes and dropout masks are not activations.
class Dataflow {
public:
  /// `body` is the block of a graph or of a function. With `training`, the
  /// moments of a batch count as parameters, and dropout as data movement, so
  /// that a training graph looks like the graph that is frozen from it.
  static FailureOr<Dataflow> analyze(Block &body, bool training = false);

  /// Producers come before their users. Gradients are left out.
  ArrayRef<Operation *> getOps() const { return ops; }
  ArrayRef<Value> getInputs() const { return inputs.getArrayRef(); }
  ArrayRef<Value> getOutputs() const { return outputs; }
  bool contains(Operation *op) const { return roles.contains(op); }

  /// The op's role where it stands: dividing by an activation is steep, say.
  const PlacementRole &getRole(Operation *op) const;
  PlacementRole::Kind getKind(Operation *op) const { return getRole(op).kind; }

  bool isActivation(Value tensor) const { return activations.contains(tensor); }
  /// An activation that the caller feeds.
  bool isInput(Value tensor) const { return inputs.contains(tensor); }
  bool isOutput(Value tensor) const { return outputSet.contains(tensor); }
  /// Whether the tensor is a layer's result, or is computed from one.
  bool followsLayer(Value tensor) const { return afterLayers.contains(tensor); }
  /// Whether the op is a node in the frame of a loop.
  bool isInLoop(Operation *op) const { return inLoops.contains(op); }
  const Recurrence &getRecurrence() const { return recurrence; }
  bool isRecurrent(Operation *op) const {
    return recurrence.recurrent.contains(op);
  }
  /// Whether the tensor is moved from what a recurrent op gives.
  bool recurs(Value tensor) const {
    return isRecurrent(skipMovement(tensor).getDefiningOp());
  }
  /// Whether `tensor` is moved from a variable that updates only write into.
  bool isCache(Value tensor) const;
  bool isNested(Value tensor) const {
    return recurrence.nested.contains(tensor);
  }
  bool isList(Value tensor) const { return recurrence.lists.contains(tensor); }

  /// Whether the op computes gradients or applies them.
  bool isBackward(Operation *op) const { return backward.contains(op); }

  /// Whether the op brings in, or picks among, the huge values with which masks
  /// hide elements. No range could hold both those and the data.
  bool isMasking(Operation *op) const { return masking.contains(op); }

  /// Whether the op is a quantizer between a division and a multiplication by
  /// one activation. Those two count as data movement.
  bool hasRuntimeScale(Operation *op) const { return scaled.contains(op); }
  /// Whether the op takes rows of a constant, as the inputs tell it to.
  bool isLookup(Operation *op) const;
  /// Whether the elements that the edge reads come to be cast to integers with
  /// no layer before or between, as indices are that travel in floats.
  bool carriesIndices(OpOperand &edge) const {
    return indexEdges.contains(&edge);
  }

  /// The data operands of `op` that are activations.
  SmallVector<Value, 2> getActivationOperands(Operation *op) const;
  /// The data operand that a result of a movement is taken from.
  Value getMovedOperand(OpResult result) const;
  /// The first tensor before `tensor`, or itself, that no movement produces.
  Value skipMovement(Value tensor) const;

  /// The uses that pass the tensor's elements on, as opposed to measuring it.
  SmallVector<OpOperand *, 2> getFlowingUses(Value tensor) const;
  /// The only op with such a use, if the tensor is not also an output.
  Operation *getOnlyUser(Value tensor) const;

  /// The ops that finish a layer, in order: bias, scale, norm and clamps, with
  /// any data movement between them.
  SmallVector<Operation *> getEpilogue(Operation *layer) const;

private:
  LogicalResult findBoundary(Block &body);
  void visit(Operation *op, bool training);
  bool markDropout(Operation *op);
  void markRuntimeScale(Operation *op);
  void markAfterLayers();
  void markIndices();
  void markMasking(Operation *op, PlacementRole &role);

  SmallVector<Operation *> ops;
  SmallVector<Value> outputs;
  DenseMap<Operation *, PlacementRole> roles;
  DenseSet<Operation *> backward, inLoops, masking, scaled;
  DenseSet<OpOperand *> indexEdges;
  Recurrence recurrence;
  /// As in `GraphOutline`.
  DenseSet<Operation *> superseded;
  DenseMap<Operation *, unsigned> inferenceOperands;
  SetVector<Value> inputs;
  DenseSet<Value> activations, outputSet, afterLayers;
  /// Tensors computed from random numbers since the last layer or dropout.
  DenseSet<Value> noise;
  /// Tensors that hold the huge values of a mask.
  DenseSet<Value> masked;
};

/// A node's name. In a function: the name in the op's location, or else the
/// op's own name.
StringRef getDisplayName(Operation *op);

} // namespace mlir::qat

#endif // QAT_QUANTIZATION_PLACEMENT_DATAFLOW_H
