#include "Nodes.h"

#include "qat/Dialect/Graph.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
/// Reads all nodes, then resolves all edges, then creates the ops: a node may
/// read one that comes later, and an unknown op's ports are those that are
/// used.
class GraphImporter {
public:
  GraphImporter(proto::Graph &source, Location loc)
      : source(source), loc(loc), builder(loc.getContext()) {}

  LogicalResult run(GraphOp graph);

private:
  struct Edge {
    unsigned node;
    unsigned port;
  };
  struct Inputs {
    SmallVector<Edge, 2> data;
    SmallVector<Attribute, 0> control;
  };

  LogicalResult readNodes();
  LogicalResult resolveInput(StringRef input, Location user, Inputs &inputs);
  LogicalResult countPorts(size_t count, Location user);
  void keepRest(GraphOp graph);

  proto::Graph &source;
  Location loc;
  OpBuilder builder;
  std::vector<PendingNode> nodes;
  std::vector<StringAttr> names;
  DenseMap<StringRef, unsigned> positions;
  size_t totalPorts = 0;
};
} // namespace

LogicalResult GraphImporter::countPorts(size_t count, Location user) {
  totalPorts += count;
  if (totalPorts <= kMaxTotalPorts)
    return success();
  return emitError(user, "the graph has more than ")
         << kMaxTotalPorts << " tensors";
}

LogicalResult GraphImporter::readNodes() {
  if (source.node_size() > kMaxNodes)
    return emitError(loc, "the graph has ")
           << source.node_size() << " nodes; the limit is " << kMaxNodes;
  FunctionMap functions = indexFunctions(source.library());
  for (proto::Node &node : *source.mutable_node()) {
    if (node.name().empty())
      return emitError(loc, "node number ") << nodes.size() << " has no name";
    StringAttr name = names.emplace_back(builder.getStringAttr(node.name()));
    Location nodeLoc = NameLoc::get(name);
    if (node.op().empty())
      return emitError(nodeLoc, "the node has no op");
    if (!positions.try_emplace(name.getValue(), nodes.size()).second)
      return emitError(nodeLoc, "two nodes have this name");
    FailureOr<PendingNode> pending =
        PendingNode::read(node, nodeLoc, functions);
    if (failed(pending) || failed(countPorts(pending->dtypes.size(), nodeLoc)))
      return failure();
    nodes.push_back(std::move(*pending));
  }
  return success();
}

LogicalResult GraphImporter::resolveInput(StringRef input, Location user,
                                          Inputs &inputs) {
  auto fail = [&] { return emitError(user, "input '") << input << "' "; };
  bool isControl = input.starts_with('^');
  auto [name, port] =
      isControl ? std::pair(input.drop_front(), 0U) : parseTensorName(input);
  auto found = positions.find(name);
  if (found == positions.end())
    return fail() << "names no node of the graph";
  if (isControl) {
    inputs.control.push_back(names[found->second]);
    return success();
  }
  if (!inputs.control.empty())
    return fail() << "follows a control input";

  PendingNode &producer = nodes[found->second];
  size_t ports = producer.dtypes.size();
  if (failed(producer.usePort(port)))
    return fail() << "names a port that does not exist: "
                  << producer.source->op() << " has "
                  << (producer.outputs ? Twine(ports).str()
                                       : "at most " + Twine(kMaxPorts).str());
  inputs.data.push_back({found->second, port});
  return countPorts(producer.dtypes.size() - ports, user);
}

void GraphImporter::keepRest(GraphOp graph) {
  source.clear_node();
  if (int32_t producer = source.versions().producer()) {
    graph.setProducer(producer);
    source.mutable_versions()->clear_producer();
    if (source.versions().ByteSizeLong() == 0)
      source.clear_versions();
  }
  if (source.ByteSizeLong() != 0)
    graph.setRest(source.SerializeAsString());
}

LogicalResult GraphImporter::run(GraphOp graph) {
  if (failed(readNodes()))
    return failure();
  std::vector<Inputs> allInputs(nodes.size());
  for (auto [node, inputs] : llvm::zip(nodes, allInputs))
    for (const std::string &input : node.source->input())
      if (failed(resolveInput(input, node.loc, inputs)))
        return failure();

  builder.setInsertionPointToEnd(graph.getBody());
  std::vector<NodeOp> ops;
  for (auto [node, name] : llvm::zip(nodes, names))
    ops.push_back(node.create(builder, name));
  for (auto [op, inputs] : llvm::zip(ops, allInputs)) {
    op->setOperands(llvm::map_to_vector(inputs.data, [&](Edge edge) -> Value {
      return ops[edge.node]->getResult(edge.port);
    }));
    if (!inputs.control.empty())
      op.setAfterAttr(builder.getArrayAttr(inputs.control));
  }
  keepRest(graph);
  return success();
}

OwningOpRef<ModuleOp> qat::importGraph(proto::Graph &graph, Location loc) {
  loc.getContext()->loadDialect<QatDialect>();
  OwningOpRef<ModuleOp> module = ModuleOp::create(loc);
  auto builder = OpBuilder::atBlockEnd(module->getBody());
  if (failed(GraphImporter(graph, loc).run(GraphOp::create(builder, loc))))
    return nullptr;
  return module;
}
