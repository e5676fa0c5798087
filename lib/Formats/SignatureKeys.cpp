#include "qat/Formats/SignatureKeys.h"

#include "qat/Dialect/Graph.h"
#include "qat/TensorFlow/GraphOrder.h"

#include <map>

using namespace mlir;
using namespace mlir::qat;

/// Lists of `key:port`.
constexpr StringLiteral kInputKeysAttr = "_qat_input_keys";
constexpr StringLiteral kOutputKeysAttr = "_qat_output_keys";
/// A list of `position:port`.
constexpr StringLiteral kPositionsAttr = "_qat_output_positions";

static void store(GraphOp graph, StringRef attrName,
                  ArrayRef<Signature::Entry> entries) {
  Builder builder(graph.getContext());
  for (NodeOp node : graph.getOps<NodeOp>()) {
    SmallVector<Attribute> keys;
    for (const Signature::Entry &entry : entries)
      if (auto [name, port] = parseTensorName(entry.tensor);
          name == node.getNodeName() && port < node.getNumResults())
        keys.push_back(builder.getStringAttr(entry.key + ":" + Twine(port)));
    // An earlier note may be on a node that a quantizer now follows.
    if (!keys.empty() || node.lookup(attrName))
      node.assign(attrName,
                  keys.empty() ? nullptr : builder.getArrayAttr(keys));
  }
}

static std::vector<Signature::Entry> restore(GraphOp graph,
                                             StringRef attrName) {
  // Of two notes of one key, which 0.1.0 could leave, the later is current.
  std::map<StringRef, Value> tensors;
  for (NodeOp node : graph.getOps<NodeOp>()) {
    auto keys = node.lookup<ArrayAttr>(attrName);
    for (Attribute element : keys ? keys.getValue() : ArrayRef<Attribute>()) {
      auto text = dyn_cast<StringAttr>(element);
      auto [key, port] = parseTensorName(text ? text.getValue() : "");
      if (!key.empty() && port < node.getNumResults())
        tensors[key] = node.getResult(port);
    }
  }
  std::vector<Signature::Entry> entries;
  for (auto [key, tensor] : tensors)
    entries.push_back({key.str(), getTensorName(tensor)});
  return entries;
}

/// An output that another one reads, or that has two keys, is not found again
/// among the tensors that nothing uses; nor is the order.
static void storeOutputs(GraphOp graph) {
  store(graph, kPositionsAttr, {});
  ArrayAttr names = graph.getOutputsAttr();
  if (!names)
    return;
  graph.removeOutputsAttr();
  SmallVector<Value> unused = getGraphOutputs(graph).value();
  graph.setOutputsAttr(names);

  NodeIndex index(graph);
  SmallVector<Value> outputs;
  std::vector<Signature::Entry> entries;
  for (StringRef name : names.getAsValueRange<StringAttr>()) {
    entries.push_back({std::to_string(outputs.size()), name.str()});
    outputs.push_back(index.lookupTensor(name));
  }
  if (outputs != unused)
    store(graph, kPositionsAttr, entries);
}

/// Another tool may have added or removed outputs since, and then the notes do
/// not count.
static void restoreOutputs(GraphOp graph) {
  std::vector<Signature::Entry> entries = restore(graph, kPositionsAttr);
  if (entries.empty() || graph.getOutputsAttr())
    return;
  SmallVector<StringRef> names(entries.size());
  for (const Signature::Entry &entry : entries) {
    size_t position = 0;
    if (StringRef(entry.key).getAsInteger(10, position) ||
        position >= names.size())
      return;
    names[position] = entry.tensor;
  }
  SmallVector<Value> unused = getGraphOutputs(graph).value();
  // The other results of an output's node are unused without being new.
  auto isListed = [&](Value tensor) {
    return llvm::any_of(names, [&](StringRef name) {
      return parseTensorName(name).first == getNodeName(tensor.getDefiningOp());
    });
  };
  if (llvm::all_of(unused, isListed))
    graph.setOutputsAttr(Builder(graph).getStrArrayAttr(names));
}

void qat::storeSignatureKeys(Model &model) {
  if (!model.signature)
    return;
  store(model.getGraph(), kInputKeysAttr, model.signature->inputs);
  store(model.getGraph(), kOutputKeysAttr, model.signature->outputs);
  storeOutputs(model.getGraph());
}

void qat::restoreSignatureKeys(Model &model) {
  GraphOp graph = model.getGraph();
  if (model.signature || !graph)
    return;
  restoreOutputs(graph);
  Signature signature = {"serving_default", restore(graph, kInputKeysAttr),
                         restore(graph, kOutputKeysAttr)};
  if (!signature.inputs.empty() || !signature.outputs.empty())
    model.signature = model.signatures.emplace_back(std::move(signature));
}
