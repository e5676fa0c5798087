// Reads what a MetaGraph says about its graph, and writes a graph back into it.

#include "MetaGraph.h"

#include "OpOutputs.h"
#include "Proto.h"

#include "qat/Dialect/Constants.h"
#include "qat/Dialect/Graph.h"
#include "qat/Formats/Checkpoint.h"

using namespace mlir;
using namespace mlir::qat;

/// Looks where TensorFlow's loader does, in the same order.
static StringRef findInitOp(const proto::MetaGraph &meta) {
  constexpr StringLiteral kSignature = "__saved_model_init_op";
  for (const proto::MetaGraph::SignatureEntry &entry : meta.signature_def())
    if (entry.key() == kSignature)
      for (const proto::Signature::Entry &output : entry.value().outputs())
        if (output.key() == kSignature)
          return output.value().name();
  for (StringRef key : {"saved_model_main_op", "legacy_init_op"})
    for (const proto::MetaGraph::CollectionEntry &entry : meta.collection_def())
      if (entry.key() == key && !entry.value().node_list().value().empty())
        return entry.value().node_list().value(0);
  return "";
}

void qat::annotateGraph(const proto::MetaGraph &meta, const Model &model) {
  GraphOp graph = model.getGraph();
  auto record = [&](StringRef key, StringRef node) {
    if (!node.empty())
      graph->setDiscardableAttr(key, StringAttr::get(graph.getContext(), node));
  };
  record(kRestoreOpAttr, meta.saver_def().restore_op_name());
  if (model.kind == ModelKind::SavedModel)
    record(kInitOpAttr, findInitOp(meta));
  recordCustomOutputs(graph, meta.meta_info_def().stripped_op_list().op());
}

/// The variables of every collection, local and trainable ones included.
static llvm::StringSet<> findListedVariables(const proto::MetaGraph &meta) {
  llvm::StringSet<> names;
  proto::Variable variable;
  for (const proto::MetaGraph::CollectionEntry &entry : meta.collection_def())
    if (StringRef(entry.key()).ends_with("variables"))
      for (const std::string &bytes : entry.value().bytes_list().value())
        if (parseBinary(bytes, variable))
          names.insert(parseTensorName(variable.variable_name()).first);
  return names;
}

/// The record from which TensorFlow makes a variable's Python object.
static std::optional<proto::Variable> describeVariable(NodeOp node,
                                                       const NodeIndex &index) {
  std::string name = node.getNodeName().str();
  bool isResource = node.is("VarHandleOp");
  Operation *initializer = index.lookupNode(name + "/Assign");
  Value snapshot;
  for (StringRef suffix : {"/read", "/Read/ReadVariableOp"})
    if (!snapshot)
      snapshot = index.lookupTensor(name + suffix.str());
  if (!initializer || initializer->getNumOperands() != 2 || !snapshot)
    return std::nullopt;

  proto::Variable variable;
  variable.set_variable_name(name + ":0");
  variable.set_initializer_name(name + "/Assign");
  variable.set_snapshot_name(getTensorName(snapshot));
  variable.set_initial_value_name(getTensorName(initializer->getOperand(1)));
  variable.set_is_resource(isResource);
  return variable;
}

static proto::Collection &getCollection(proto::MetaGraph &meta, StringRef key) {
  for (proto::MetaGraph::CollectionEntry &entry :
       *meta.mutable_collection_def())
    if (entry.key() == key)
      return *entry.mutable_value();
  proto::MetaGraph::CollectionEntry &entry = *meta.add_collection_def();
  entry.set_key(key.str());
  return *entry.mutable_value();
}

LogicalResult qat::exportMetaGraph(const Model &model, raw_ostream &os) {
  FailureOr<GraphOp> graph = getOnlyGraph(*model.module);
  if (failed(graph))
    return failure();
  if (!model.skippedType.empty())
    return emitError(graph->getLoc(), "the text holds a ")
           << model.skippedType
           << ", whose fields qat cannot write; give the MetaGraph in binary";
  proto::MetaGraph meta;
  if (!parseBinary(model.metaGraph, meta))
    return emitError(graph->getLoc(), "the model holds no valid MetaGraph");

  llvm::StringSet<> listed = findListedVariables(meta);
  NodeIndex index(*graph);
  for (NodeOp node : graph->getOps<NodeOp>())
    if (isVariable(node) && !listed.contains(node.getNodeName()))
      if (std::optional<proto::Variable> variable =
              describeVariable(node, index))
        getCollection(meta, "variables")
            .mutable_bytes_list()
            ->add_value(variable->SerializeAsString());
  if (failed(exportGraph(*graph, *meta.mutable_graph_def())))
    return failure();
  return writeProto(meta, ProtoFormat::Binary, os, graph->getLoc());
}
