#include "Proto.h"

#include "qat/TensorFlow/ControlFlow.h"

#include <deque>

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

static LogicalResult exportOp(Operation &op, proto::Node &result) {
  if (auto node = dyn_cast<NodeOp>(op))
    return exportNode(node, result);
  return emitError(op.getLoc(), "TensorFlow has no op ")
         << op.getName() << "; run --qat-expand-to-tf before exporting";
}

/// Everything but the nodes.
static LogicalResult exportRest(GraphOp graph, proto::Graph &result) {
  if (graph.getRest() && !parseBinary(*graph.getRest(), result))
    return emitError(graph.getLoc(), "`rest` is not a serialized GraphDef");
  if (graph.getProducer())
    result.mutable_versions()->set_producer(int32_t(*graph.getProducer()));
  return success();
}

/// A copy in which a frozen graph's loops and state are as TensorFlow needs
/// them; null if `graph` is so already.
static OwningOpRef<GraphOp> spellControlFlow(GraphOp graph) {
  if (!isStructured(graph) && llvm::none_of(graph.getOps<NodeOp>(), isState))
    return nullptr;
  OwningOpRef<GraphOp> copy = graph.clone();
  enterFrames(*copy);
  spellState(*copy);
  return copy;
}

LogicalResult qat::exportGraph(GraphOp graph, proto::Graph &result) {
  OwningOpRef<GraphOp> spelled = spellControlFlow(graph);
  graph = spelled ? *spelled : graph;
  if (failed(exportRest(graph, result)))
    return failure();
  for (Operation &op : *graph.getBody())
    if (failed(exportOp(op, *result.add_node())))
      return failure();
  return success();
}

/// Concatenated messages merge, so a graph can be written in pieces. A small
/// node is serialized at once, since as a message it takes ten times the room.
/// A large one waits, to reach the stream without a copy.
static LogicalResult exportBinary(GraphOp graph, raw_ostream &os) {
  constexpr size_t kLargeNodeBytes = 1 << 16;
  struct Piece {
    std::string bytes;
    proto::Graph tail;
  };
  std::deque<Piece> pieces(1);
  size_t total = 0;
  for (Operation &op : *graph.getBody()) {
    Piece &piece = pieces.back();
    if (failed(exportOp(op, *piece.tail.add_node())))
      return failure();
    size_t size = piece.tail.ByteSizeLong(), start = piece.bytes.size();
    total += size;
    if (size + start >= kLargeNodeBytes) {
      pieces.emplace_back();
      continue;
    }
    piece.bytes.resize(start + size);
    piece.tail.SerializeWithCachedSizesToArray(
        reinterpret_cast<uint8_t *>(&piece.bytes[start]));
    piece.tail.Clear();
  }
  proto::Graph &rest = pieces.back().tail;
  if (failed(exportRest(graph, rest)) ||
      failed(checkProtoSize(total + rest.ByteSizeLong(), graph.getLoc())))
    return failure();
  for (const Piece &piece : pieces)
    if (failed(writeProto(piece.tail, ProtoFormat::Binary, os << piece.bytes,
                          graph.getLoc())))
      return failure();
  return success();
}

LogicalResult qat::exportGraphDef(GraphOp graph, raw_ostream &os,
                                  ProtoFormat format) {
  if (format == ProtoFormat::Binary) {
    OwningOpRef<GraphOp> spelled = spellControlFlow(graph);
    return exportBinary(spelled ? *spelled : graph, os);
  }
  proto::Graph result;
  if (failed(exportGraph(graph, result)))
    return failure();
  return writeProto(result, format, os, graph.getLoc());
}
