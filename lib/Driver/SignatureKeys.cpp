#include "SignatureKeys.h"

#include "qat/Dialect/Graph.h"

using namespace mlir;
using namespace mlir::qat;

/// Lists of `key:port`.
constexpr StringLiteral kInputKeysAttr = "_qat_input_keys";
constexpr StringLiteral kOutputKeysAttr = "_qat_output_keys";

static void store(GraphOp graph, StringRef attrName,
                  ArrayRef<Signature::Entry> entries) {
  Builder builder(graph.getContext());
  for (NodeOp node : graph.getOps<NodeOp>()) {
    SmallVector<Attribute> keys;
    for (const Signature::Entry &entry : entries)
      if (auto [name, port] = parseTensorName(entry.tensor);
          name == node.getNodeName() && port < node.getNumResults())
        keys.push_back(builder.getStringAttr(entry.key + ":" + Twine(port)));
    if (!keys.empty())
      node.assign(attrName, builder.getArrayAttr(keys));
  }
}

static std::vector<Signature::Entry> restore(GraphOp graph,
                                             StringRef attrName) {
  std::vector<Signature::Entry> entries;
  for (NodeOp node : graph.getOps<NodeOp>()) {
    auto keys = node.lookup<ArrayAttr>(attrName);
    for (Attribute element : keys ? keys.getValue() : ArrayRef<Attribute>()) {
      auto text = dyn_cast<StringAttr>(element);
      auto [key, port] = parseTensorName(text ? text.getValue() : "");
      if (!key.empty() && port < node.getNumResults())
        entries.push_back({key.str(), getTensorName(node.getResult(port))});
    }
  }
  std::ranges::sort(entries, {}, &Signature::Entry::key);
  return entries;
}

void qat::storeSignatureKeys(Model &model) {
  if (!model.signature)
    return;
  store(model.getGraph(), kInputKeysAttr, model.signature->inputs);
  store(model.getGraph(), kOutputKeysAttr, model.signature->outputs);
}

void qat::restoreSignatureKeys(Model &model) {
  GraphOp graph = model.getGraph();
  if (model.signature || !graph)
    return;
  Signature signature = {"serving_default", restore(graph, kInputKeysAttr),
                         restore(graph, kOutputKeysAttr)};
  if (!signature.inputs.empty() || !signature.outputs.empty())
    model.signature = model.signatures.emplace_back(std::move(signature));
}
