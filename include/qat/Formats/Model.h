// Opens a model in any of the forms that people have it in.

#ifndef QAT_FORMATS_MODEL_H
#define QAT_FORMATS_MODEL_H

#include "qat/Formats/GraphDef.h"

#include <string>
#include <vector>

namespace mlir::qat {

enum class ModelKind { GraphDef, TextGraphDef, MetaGraph, SavedModel, Mlir };

StringRef getName(ModelKind kind);

struct LoadOptions {
  /// Replaces the checkpoint that lies beside the model.
  std::string checkpoint;
  /// Empty for `serving_default`, or the only signature.
  std::string signature;
  /// Chooses among a SavedModel's graphs; empty for `serve`, or the only one.
  std::vector<std::string> tags;
  /// Whether to call `attachCheckpoint`.
  bool readVariables = true;
};

struct Signature {
  struct Entry {
    std::string key;
    std::string tensor;
  };
  std::string name;
  /// Sorted by key.
  std::vector<Entry> inputs, outputs;
};

struct Model {
  OwningOpRef<ModuleOp> module;
  ModelKind kind = ModelKind::GraphDef;
  /// The prefix of the checkpoint that goes with the model, or empty.
  std::string checkpoint;
  std::vector<Signature> signatures;
  /// The signature that gave the graph its inputs and outputs, if any.
  std::optional<Signature> signature;
  /// The serialized MetaGraph without its graph, or empty.
  std::string metaGraph;
  /// The type of an `Any` that the text spelled out, and `metaGraph` so lacks.
  std::string skippedType;

  /// Null for an MLIR file that holds a function instead.
  GraphOp getGraph() const;
};

/// Loads a GraphDef, MetaGraph, SavedModel or MLIR file, told apart by content.
/// `-` is standard input.
FailureOr<Model> loadModel(StringRef path, MLIRContext *context,
                           const LoadOptions &options = {});

/// Writes `graph` inside the MetaGraph that `model` came from. Variables that
/// its collections lack, and that have the nodes `NAME/Assign` and `NAME/read`,
/// join the collection `variables`.
LogicalResult exportMetaGraph(const Model &model, raw_ostream &os);

} // namespace mlir::qat

#endif // QAT_FORMATS_MODEL_H
