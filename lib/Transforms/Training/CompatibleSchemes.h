// The placements of TensorFlow's two rewriters, with their quantizer names and
// checkpoint keys. Neither needs shapes. See docs/migrating.md.

#ifndef QAT_LIB_TRANSFORMS_TRAINING_COMPATIBLESCHEMES_H
#define QAT_LIB_TRANSFORMS_TRAINING_COMPATIBLESCHEMES_H

#include "qat/Quantization/Placement/Plan.h"
#include "qat/TensorFlow/TrainingNodes.h"

namespace mlir::qat {

/// What the schemes ask about the nodes of a graph that is being trained.
class TrainingGraph {
public:
  static FailureOr<TrainingGraph> analyze(GraphOp graph);

  /// Whether the elements of `tensor` depend on what is fed or read, as opposed
  /// to variables, constants and random numbers.
  bool dependsOnData(Value tensor) const { return getFacts(tensor).data; }
  bool dependsOnVariable(Value tensor) const {
    return getFacts(tensor).variable;
  }
  /// Whether `tensor` is random, and does not depend on data.
  bool isNoise(Value tensor) const { return getFacts(tensor).noise; }
  /// The greatest number of layers on a path that ends with `op`.
  unsigned getDepth(Operation *op) const { return facts.lookup(op).depth; }

  /// Whether a layer of the forward pass depends on `op`.
  bool leadsToLayer(Operation *op) const { return beforeLayer.contains(op); }
  bool isBackward(Operation *op) const { return backward.contains(op); }
  bool isInLoop(Operation *op) const { return loops.contains(op); }
  bool isSuperseded(Operation *op) const { return superseded.contains(op); }

  /// Why no scheme can quantize the layer `node`; empty if one can.
  std::string findObstacle(NodeOp node) const;

  /// Where the model ends and its loss or post-processing begins: after the
  /// last layers and their biases, norms, Relus, sums, pools and reshapes. A
  /// training graph and its eval graph agree on this.
  SmallVector<Value> findModelOutputs() const;

  GraphOp graph;
  /// Producers come before their users.
  SmallVector<Operation *> order;

private:
  struct Facts {
    bool data = false;
    bool variable = false;
    bool noise = false;
    unsigned depth = 0;
  };
  Facts getFacts(Value tensor) const {
    return facts.lookup(tensor.getDefiningOp());
  }

  DenseMap<Operation *, Facts> facts;
  DenseSet<Operation *> beforeLayer, backward, loops, superseded;
};

/// Whether `node` is a convolution or a matrix product of any kind.
bool isLayerOp(StringRef opName);

struct InputsSchemeOptions {
  unsigned weightBits = 8;
  unsigned activationBits = 8;
  /// `Qdq` or `Vars`.
  FakeQuantFormula formula = FakeQuantFormula::Qdq;
  bool training = true;
  bool resource = false;
};

/// Scheme `inputs`, that of `tf.train.do_quantize_training_on_graphdef`: both
/// operands of every MatMul and Conv2D.
PlacementPlan planInputsScheme(const TrainingGraph &model,
                               const InputsSchemeOptions &options);

struct LayersSchemeOptions {
  unsigned weightBits = 8;
  unsigned activationBits = 8;
  bool training = true;
  bool symmetric = false;
  bool resource = false;
  std::optional<int64_t> delay;
  /// Empty, or a prefix of node names that ends with a slash.
  std::string scope;
};

/// On a `qat.fold_norm`: `tf.contrib.quantize` skips this layer, so its
/// checkpoints hold no ranges for it.
inline constexpr StringLiteral kUnknownToContribAttr = "qat.unknown_to_contrib";

/// Scheme `layers`, that of `tf.contrib.quantize`: the weights and the
/// activation of every layer. Norms must have been folded for training.
PlacementPlan planLayersScheme(const TrainingGraph &model,
                               const LayersSchemeOptions &options);

/// Where nothing would read a quantizer, has the name of its tensor give the
/// quantized value. Under `inPlace`, the node of that name keeps its op.
LogicalResult giveReaders(PlacementPlan &plan, const TrainingGraph &model,
                          bool inPlace);

} // namespace mlir::qat

#endif // QAT_LIB_TRANSFORMS_TRAINING_COMPATIBLESCHEMES_H
