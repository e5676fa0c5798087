#include "Proto.h"

#include "qat/Dialect/Graph.h"

using namespace mlir;
using namespace mlir::qat;

static std::string getInputName(Value tensor) {
  StringRef node = getNodeName(tensor.getDefiningOp());
  if (cast<OpResult>(tensor).getResultNumber() == 0 && !node.contains(':'))
    return node.str();
  return getTensorName(tensor);
}

static LogicalResult exportNode(NodeOp node, proto::Node &result) {
  if (node.getRest() && !parseBinary(*node.getRest(), result))
    return emitError(node.getLoc(), "`rest` is not a serialized NodeDef");
  result.set_name(node.getNodeName().str());
  result.set_op(node.getOpName().str());
  result.set_device(node.getDevice().value_or("").str());
  for (Value input : node.getInputs())
    result.add_input(getInputName(input));
  if (ArrayAttr after = node.getAfterAttr())
    for (StringRef name : after.getAsValueRange<StringAttr>())
      result.add_input(("^" + name).str());
  if (!node.getAttrsAttr())
    return success();
  return exportAttrs(node.getAttrsAttr(), *result.mutable_attr(),
                     node.getLoc());
}

LogicalResult qat::exportGraph(GraphOp graph, proto::Graph &result) {
  if (graph.getRest() && !parseBinary(*graph.getRest(), result))
    return emitError(graph.getLoc(), "`rest` is not a serialized GraphDef");
  if (graph.getProducer())
    result.mutable_versions()->set_producer(int32_t(*graph.getProducer()));
  for (Operation &op : *graph.getBody()) {
    auto node = dyn_cast<NodeOp>(op);
    if (!node)
      return emitError(op.getLoc(), "TensorFlow has no op ")
             << op.getName() << "; run --qat-expand-to-tf before exporting";
    if (failed(exportNode(node, *result.add_node())))
      return failure();
  }
  return success();
}

LogicalResult qat::exportGraphDef(GraphOp graph, raw_ostream &os,
                                  ProtoFormat format) {
  proto::Graph result;
  if (failed(exportGraph(graph, result)))
    return failure();
  return writeProto(result, format, os, graph.getLoc());
}
