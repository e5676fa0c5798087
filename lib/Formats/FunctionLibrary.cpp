#include "qat/Formats/FunctionLibrary.h"

#include "Nodes.h"
#include "OpOutputs.h"

using namespace mlir;
using namespace mlir::qat;

struct FunctionLibrary::State {
  proto::Graph rest;
  FunctionMap functions;
  DictionaryAttr customOutputs;
};

namespace {
/// Makes the nodes of one call. Everything is checked before the first is made.
class Instantiator {
public:
  Instantiator(const proto::Function &function,
               const FunctionLibrary::State &library, Location loc)
      : function(function), library(library), loc(loc) {}

  LogicalResult plan(DictionaryAttr callAttrs, ValueRange arguments,
                     StringRef prefix);
  FunctionInstance create(OpBuilder &builder, NodeIndex &index,
                          StringRef prefix);

private:
  /// An argument, or else a port of a node.
  struct Source {
    Value argument;
    unsigned node = 0;
    unsigned port = 0;
  };
  using Sources = SmallVector<Source, 2>;
  struct Inputs {
    Sources data, control;
  };

  InFlightDiagnostic fail() {
    return emitError(loc, "in function '")
           << function.signature().name() << "': ";
  }
  LogicalResult bindArguments(DictionaryAttr attrs, ValueRange arguments);
  LogicalResult readNodes(DictionaryAttr attrs, StringRef prefix);
  LogicalResult resolve(StringRef input, Sources &sources);
  LogicalResult resolveOutput(unsigned node, StringRef output, StringRef input,
                              Sources &sources);
  LogicalResult findOutputs(PendingNode &node, StringRef output);
  LogicalResult resolveControl(StringRef name, Sources &sources);
  LogicalResult resolveResults();

  /// A copy, since reading takes the tensor data.
  proto::Function function;
  const FunctionLibrary::State &library;
  Location loc;
  llvm::StringMap<ValueRange> argumentsByName;
  llvm::StringMap<unsigned> positions;
  std::vector<PendingNode> nodes;
  std::vector<Inputs> nodeInputs;
  Inputs results;
};
} // namespace

LogicalResult Instantiator::bindArguments(DictionaryAttr attrs,
                                          ValueRange arguments) {
  FailureOr<SmallVector<OpOutput>> declared =
      expandArgs(function.signature().input_arg(), attrs, loc);
  if (failed(declared))
    return failure();
  size_t count = 0;
  for (const OpOutput &argument : *declared) {
    if (count + argument.dtypes.size() <= arguments.size())
      argumentsByName[argument.name] =
          arguments.slice(count, argument.dtypes.size());
    count += argument.dtypes.size();
  }
  if (count != arguments.size())
    return fail() << "expected " << count << " arguments, but the call has "
                  << arguments.size();
  return success();
}

LogicalResult Instantiator::readNodes(DictionaryAttr attrs, StringRef prefix) {
  for (proto::Node &node : *function.mutable_node_def()) {
    if (!positions.try_emplace(node.name(), nodes.size()).second)
      return fail() << "two nodes are named '" << node.name() << "'";
    FailureOr<PendingNode> pending = PendingNode::read(
        node, getNodeLoc(loc.getContext(), prefix + "/" + node.name()),
        library.functions, attrs);
    if (failed(pending))
      return failure();
    nodes.push_back(std::move(*pending));
  }
  return success();
}

/// Narrows `count` ports from `first` to the one that `index` names, if any.
static bool selectPorts(StringRef index, unsigned &first, unsigned &count) {
  if (index.empty())
    return true;
  unsigned offset = 0;
  if (index.getAsInteger(10, offset) || offset >= count)
    return false;
  first += offset;
  count = 1;
  return true;
}

/// Finds the outputs of a node whose op the op table does not have. Only an
/// op's definition orders them, so the name `output` alone says nothing.
LogicalResult Instantiator::findOutputs(PendingNode &node, StringRef output) {
  const std::string &opName = node.source->op();
  FailureOr<SmallVector<OpOutput>> outputs =
      lookupOutputs(opName, node.attrs, library.customOutputs);
  if (failed(outputs) && hasOnePort(opName, node.attrs))
    outputs = SmallVector<OpOutput>{{output, node.dtypes}};
  if (failed(outputs))
    return fail() << "the outputs of " << opName << " are unknown, so there is "
                  << "no telling which port of '" << node.source->name()
                  << "' is '" << output << "'";
  node.outputs.emplace(outputs->begin(), outputs->end());
  node.dtypes.clear();
  for (const OpOutput &found : *outputs)
    llvm::append_range(node.dtypes, found.dtypes);
  return success();
}

LogicalResult Instantiator::resolveOutput(unsigned node, StringRef output,
                                          StringRef input, Sources &sources) {
  auto [name, index] = output.split(':');
  if (!nodes[node].outputs && failed(findOutputs(nodes[node], name)))
    return failure();
  unsigned first = 0;
  for (const OpOutput &candidate : *nodes[node].outputs) {
    unsigned count = candidate.dtypes.size();
    if (candidate.name == name && selectPorts(index, first, count)) {
      for (unsigned port : llvm::seq(first, first + count))
        sources.push_back({nullptr, node, port});
      return success();
    }
    first += count;
  }
  return fail() << "'" << input << "' names no output of "
                << nodes[node].source->op();
}

/// `input` is `argument`, `argument:index`, `node:output` or
/// `node:output:index`; without an index it stands for a whole list.
LogicalResult Instantiator::resolve(StringRef input, Sources &sources) {
  auto [name, rest] = input.split(':');
  auto argument = argumentsByName.find(name);
  if (argument != argumentsByName.end()) {
    unsigned first = 0, count = argument->second.size();
    if (selectPorts(rest, first, count)) {
      for (Value value : argument->second.slice(first, count))
        sources.push_back({value});
      return success();
    }
  }
  auto node = positions.find(name);
  if (node == positions.end())
    return fail() << "'" << input << "' names no node or argument";
  return resolveOutput(node->second, rest, input, sources);
}

LogicalResult Instantiator::resolveControl(StringRef name, Sources &sources) {
  auto node = positions.find(name);
  if (node == positions.end())
    return resolve(name, sources);
  sources.push_back({nullptr, node->second});
  return success();
}

LogicalResult Instantiator::resolveResults() {
  llvm::StringMap<StringRef> returned;
  for (const proto::StringEntry &entry : function.ret())
    returned[entry.key()] = entry.value();
  for (const proto::OpDef::Arg &result : function.signature().output_arg()) {
    if (!returned.contains(result.name()))
      return fail() << "nothing is returned for '" << result.name() << "'";
    if (failed(resolve(returned[result.name()], results.data)))
      return failure();
  }
  for (const proto::StringEntry &entry : function.control_ret())
    if (failed(resolveControl(entry.value(), results.control)))
      return failure();
  return success();
}

LogicalResult Instantiator::plan(DictionaryAttr callAttrs, ValueRange arguments,
                                 StringRef prefix) {
  FailureOr<DictionaryAttr> attrs = addDefaults(function, callAttrs, loc);
  if (failed(attrs) || failed(bindArguments(*attrs, arguments)) ||
      failed(readNodes(*attrs, prefix)))
    return failure();
  for (PendingNode &node : nodes) {
    Inputs &inputs = nodeInputs.emplace_back();
    for (StringRef input : node.source->input()) {
      if (failed(input.consume_front("^")
                     ? resolveControl(input, inputs.control)
                     : resolve(input, inputs.data)))
        return failure();
      if (inputs.data.size() > kMaxPorts)
        return fail() << "a node has more than " << kMaxPorts << " inputs";
    }
  }
  return resolveResults();
}

FunctionInstance Instantiator::create(OpBuilder &builder, NodeIndex &index,
                                      StringRef prefix) {
  FunctionInstance instance;
  for (PendingNode &node : nodes) {
    StringAttr name = builder.getStringAttr(
        index.getUniqueName(prefix + "/" + node.source->name()));
    // Colocation names the nodes of the body, which are being renamed.
    NamedAttrList attrs(node.attrs);
    if (attrs.erase("_class"))
      node.attrs = attrs.getDictionary(builder.getContext());
    instance.nodes.push_back(node.create(builder, name));
    index.setName(instance.nodes.back(), name.getValue());
  }

  auto getValue = [&](const Source &source) -> Value {
    return source.argument
               ? source.argument
               : instance.nodes[source.node]->getResult(source.port);
  };
  auto getProducerName = [&](const Source &source) {
    return getNodeName(source.argument ? source.argument.getDefiningOp()
                                       : instance.nodes[source.node]);
  };
  for (auto [node, inputs] : llvm::zip(instance.nodes, nodeInputs)) {
    node->setOperands(llvm::map_to_vector(inputs.data, getValue));
    if (!inputs.control.empty())
      node.setAfterAttr(builder.getStrArrayAttr(
          llvm::map_to_vector(inputs.control, getProducerName)));
  }
  instance.results = llvm::map_to_vector(results.data, getValue);
  for (const Source &source : results.control)
    if (!source.argument)
      instance.controlResults.push_back(instance.nodes[source.node]);
  return instance;
}

//===----------------------------------------------------------------------===//
// FunctionLibrary
//===----------------------------------------------------------------------===//

static LogicalResult readRest(GraphOp graph, proto::Graph &rest) {
  if (parseBinary(graph.getRest().value_or(""), rest))
    return success();
  return emitError(graph.getLoc(), "`rest` is not a serialized GraphDef");
}

FunctionLibrary::FunctionLibrary(std::unique_ptr<State> state)
    : state(std::move(state)) {}
FunctionLibrary::FunctionLibrary(FunctionLibrary &&) noexcept = default;
FunctionLibrary &
FunctionLibrary::operator=(FunctionLibrary &&) noexcept = default;
FunctionLibrary::~FunctionLibrary() = default;

FailureOr<FunctionLibrary> FunctionLibrary::read(GraphOp graph) {
  auto state = std::make_unique<State>();
  if (failed(readRest(graph, state->rest)))
    return failure();
  state->functions = indexFunctions(state->rest.library());
  state->customOutputs =
      graph->getAttrOfType<DictionaryAttr>(kCustomOutputsAttr);
  return FunctionLibrary(std::move(state));
}

bool FunctionLibrary::contains(StringRef function) const {
  return state->functions.contains(function);
}

size_t FunctionLibrary::getNumNodes(StringRef function) const {
  return state->functions.at(function)->node_def_size();
}

SmallVector<StringRef> FunctionLibrary::getCallees(StringRef function) const {
  SmallVector<StringRef> callees;
  for (const proto::Node &node : state->functions.at(function)->node_def()) {
    StringRef callee = node.op();
    if (hasTrait(callee, NodeTrait::Call))
      for (const proto::AttrEntry &entry : node.attr())
        if (entry.key() == "f")
          callee = entry.value().func().name();
    if (contains(callee))
      callees.push_back(callee);
  }
  return callees;
}

SmallVector<StringRef> FunctionLibrary::getOpNames() const {
  SmallVector<StringRef> names;
  for (const proto::Function &function : state->rest.library().function())
    for (const proto::Node &node : function.node_def())
      names.push_back(node.op());
  return names;
}

SmallVector<StringRef> FunctionLibrary::getOpNames(StringRef function) const {
  return llvm::map_to_vector(
      state->functions.at(function)->node_def(),
      [](const proto::Node &node) { return StringRef(node.op()); });
}

FailureOr<FunctionInstance>
FunctionLibrary::instantiate(OpBuilder &builder, Location loc, NodeIndex &index,
                             StringRef function, DictionaryAttr attrs,
                             ValueRange arguments, StringRef prefix) const {
  const proto::Function *definition = state->functions.lookup(function);
  if (!definition)
    return emitError(loc, "the graph's library has no function '")
           << function << "'";
  Instantiator instantiator(*definition, *state, loc);
  if (failed(instantiator.plan(attrs, arguments, prefix)))
    return failure();
  return instantiator.create(builder, index, prefix);
}

//===----------------------------------------------------------------------===//
// Pruning
//===----------------------------------------------------------------------===//

using NameSink = function_ref<void(StringRef)>;

static void visitCallees(const Repeated<proto::AttrEntry> &attrs,
                         NameSink use) {
  auto visit = [&](const proto::FunctionRef &callee) {
    use(callee.name());
    visitCallees(callee.attr(), use);
  };
  for (const proto::AttrEntry &entry : attrs) {
    if (entry.value().has_func())
      visit(entry.value().func());
    llvm::for_each(entry.value().list().func(), visit);
  }
}

static SetVector<StringRef> findReachable(GraphOp graph,
                                          const proto::Library &library) {
  FunctionMap functions = indexFunctions(library);
  llvm::StringMap<StringRef> gradients;
  for (const proto::Library::Gradient &gradient : library.gradient())
    gradients[gradient.function_name()] = gradient.gradient_func();

  SetVector<StringRef> reachable;
  auto use = [&](StringRef name) {
    if (functions.contains(name))
      reachable.insert(name);
  };
  AttrTypeWalker walker;
  walker.addWalk([&](FuncAttr callee) { use(callee.getFunction()); });
  for (NodeOp node : graph.getOps<NodeOp>()) {
    use(node.getOpName());
    if (node.getAttrsAttr())
      walker.walk(node.getAttrsAttr());
  }
  for (size_t visited = 0; visited < reachable.size();) {
    StringRef name = reachable[visited++];
    use(gradients.lookup(name));
    for (const proto::Node &node : functions[name]->node_def()) {
      use(node.op());
      visitCallees(node.attr(), use);
    }
  }
  return reachable;
}

LogicalResult qat::pruneFunctionLibrary(GraphOp graph) {
  proto::Graph rest;
  if (failed(readRest(graph, rest)))
    return failure();
  SetVector<StringRef> reachable = findReachable(graph, rest.library());
  proto::Library kept;
  for (const proto::Function &function : rest.library().function())
    if (reachable.contains(function.signature().name()))
      *kept.add_function() = function;
  for (const proto::Library::Gradient &gradient : rest.library().gradient())
    if (reachable.contains(gradient.function_name()))
      *kept.add_gradient() = gradient;

  rest.clear_debug_info();
  rest.clear_library();
  if (kept.function_size() != 0)
    rest.mutable_library()->Swap(&kept);
  else
    graph->removeDiscardableAttr(kCustomOutputsAttr);
  std::string bytes = rest.SerializeAsString();
  graph.setRestAttr(bytes.empty() ? nullptr
                                  : StringAttr::get(graph.getContext(), bytes));
  return success();
}
