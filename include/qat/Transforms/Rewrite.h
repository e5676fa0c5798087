// Rewrites a graph for quantization-aware training, or for its evaluation.

#ifndef QAT_TRANSFORMS_REWRITE_H
#define QAT_TRANSFORMS_REWRITE_H

#include "qat/Quantization/Placement/Widths.h"
#include "qat/Transforms/Training.h"

namespace mlir::qat {

enum class Scheme : uint8_t {
  /// As `tf.train.do_quantize_training_on_graphdef` places quantizers.
  Inputs,
  /// As `tf.contrib.quantize` does.
  Layers,
  /// So that the whole model can run in integers.
  Full
};

/// Reads `inputs`, `layers` or `full`.
std::optional<Scheme> parseScheme(StringRef name);

struct RewriteOptions {
  Scheme scheme = Scheme::Full;
  /// Whether runs update the ranges. An eval graph only reads them.
  bool training = true;
  Widths widths;
  /// For scheme `inputs`: `QuantizeAndDequantizeV2`, the default, or
  /// `FakeQuantWithMinMaxVars`, which the other schemes always use.
  std::string quantOp;
  /// For scheme `layers`: whether zero is the middle level.
  bool symmetric = false;
  /// The run from which quantizers act; 0 is the same as 1.
  int64_t delay = 0;
  /// The run from which folded norms use their moving statistics.
  std::optional<int64_t> freezeDelay;
  /// Empty, or the prefix, ending with a slash, of the nodes to quantize.
  std::string scope;

  /// Whether new variables are resource variables.
  bool resource = false;
  /// A checkpoint key is `variableScope`, then the quantizer's scope without
  /// the prefix `nameScope`.
  std::string variableScope;
  std::string nameScope;
  /// Whether each tower of a replicated model keeps ranges of its own.
  bool separateTowers = false;
  /// Whether the result is to be applied to a live TensorFlow graph. No node is
  /// then renamed or replaced, and gradients that exist are an error.
  bool inPlace = false;

  /// Names the first setting that the scheme cannot honour.
  llvm::Error verify() const;
};

/// Folds each batch norm that follows a layer through a `qat.fold_norm`, and
/// remarks on the others.
LogicalResult foldNormsForTraining(GraphOp graph,
                                   const RewriteOptions &options);

/// Folds norms, unless the scheme is `inputs`, and inserts typed quantizers and
/// observers. Remarks name what stays in float. A second call changes nothing.
LogicalResult insertTrainingQuantizers(GraphOp graph,
                                       const RewriteOptions &options);

/// The above, expanded to TensorFlow's nodes. After a failure, which is
/// reported, the graph is of no further use.
LogicalResult rewriteGraph(GraphOp graph, const RewriteOptions &options,
                           const ExpandOptions &expandOptions = {});

/// Rewrites a serialized GraphDef for training in scheme `inputs`. The handler,
/// if any, receives the remarks and warnings.
llvm::Expected<std::string>
quantizeTrainingOnGraphDef(StringRef graphDef, unsigned numBits,
                           StringRef quantOp = "QuantizeAndDequantizeV2",
                           function_ref<void(Diagnostic &)> handler = nullptr);

} // namespace mlir::qat

#endif // QAT_TRANSFORMS_REWRITE_H
