#include "qat/Pipelines/Boundary.h"

#include "qat/Dialect/Constants.h"
#include "qat/Dialect/ControlOps.h"
#include "qat/Support/Diagnostics.h"
#include "qat/TensorFlow/GraphAnalysis.h"
#include "qat/TensorFlow/GraphOrder.h"
#include "qat/TensorFlow/OpTable.h"
#include "qat/Transforms/Freeze.h"

using namespace mlir;
using namespace mlir::qat;

static std::string withPort(StringRef name) {
  auto [node, port] = parseTensorName(name);
  return (node + ":" + Twine(port)).str();
}

SmallVector<std::string> qat::getTensorNames(func::FuncOp function, Side side) {
  bool isInput = side == Side::Input;
  SmallVector<std::string> names;
  for (unsigned index : llvm::seq(isInput ? function.getNumArguments()
                                          : function.getNumResults())) {
    StringRef key = QatDialect::kTensorNameAttr;
    auto name = isInput ? function.getArgAttrOfType<StringAttr>(index, key)
                        : function.getResultAttrOfType<StringAttr>(index, key);
    names.push_back(
        withPort(name ? name.str()
                      : (isInput ? "arg" : "result") + std::to_string(index)));
  }
  names.pop_back_n(countStates(function));
  return names;
}

std::string qat::formatType(TensorType type) {
  std::string text = getDTypeName(type.getElementType()) + " ";
  if (!type.hasRank() || type.getRank() == 0)
    return text + (type.hasRank() ? "scalar" : "of any shape");
  for (int64_t size : type.getShape())
    text += (ShapedType::isDynamic(size) ? "?" : std::to_string(size)) + "x";
  text.pop_back();
  return text;
}

static InFlightDiagnostic reportUnknown(Model &model, StringRef name,
                                        ArrayRef<std::string> candidates) {
  return emitError(model.module->getLoc(), "no tensor is named '")
         << name << "'" << suggest(parseTensorName(name).first, candidates);
}

static FailureOr<std::string> resolveInFunction(Model &model, StringRef name,
                                                Side side) {
  FailureOr<func::FuncOp> function = convertModel(*model.module, {});
  if (failed(function))
    return failure();
  SmallVector<std::string> names = getTensorNames(*function, side);
  if (llvm::is_contained(names, withPort(name)))
    return withPort(name);
  for (std::string &candidate : names)
    candidate = parseTensorName(candidate).first.str();
  return reportUnknown(model, name, names);
}

static ArrayRef<Signature::Entry> getEntries(const Model &model, Side side) {
  if (!model.signature)
    return {};
  return side == Side::Input ? model.signature->inputs
                             : model.signature->outputs;
}

static Operation *findNode(GraphOp graph, StringRef tensor) {
  StringRef name = parseTensorName(tensor).first;
  for (Operation &node : *graph.getBody())
    if (getNodeName(&node) == name)
      return &node;
  return nullptr;
}

FailureOr<std::string> qat::resolveName(Model &model, StringRef name,
                                        Side side) {
  GraphOp graph = model.getGraph();
  if (!graph)
    return resolveInFunction(model, name, side);
  SmallVector<std::string> candidates;
  // A key wins over any node of its name but a placeholder, which is an input
  // in its own right. `name:0` always means the node.
  auto node = dyn_cast_or_null<NodeOp>(findNode(graph, name));
  bool isPlaceholder =
      side == Side::Input && node && hasTrait(node, NodeTrait::Placeholder);
  for (const Signature::Entry &entry : getEntries(model, side))
    if (candidates.emplace_back(entry.key) == name && !entry.tensor.empty() &&
        !isPlaceholder)
      return withPort(entry.tensor);
  if (!findNode(graph, name) && failed(inlineCalls(graph)))
    return failure();
  if (findNode(graph, name)) {
    StringRef what = side == Side::Input ? "input" : "output";
    if (failed(findTensor(graph, NodeIndex(graph), name, what)))
      return failure();
    return withPort(name);
  }
  for (Operation &node : *graph.getBody())
    candidates.push_back(getNodeName(&node).str());
  return reportUnknown(model, name, candidates);
}

FailureOr<SmallVector<std::string>> qat::getRequiredInputs(Model &model) {
  if (!model.getGraph()) {
    FailureOr<func::FuncOp> function = convertModel(*model.module, {});
    if (failed(function))
      return failure();
    return getTensorNames(*function, Side::Input);
  }
  FailureOr<SmallVector<Value>> inputs = getGraphInputs(model.getGraph());
  if (failed(inputs))
    return failure();
  SmallVector<std::string> names;
  for (Value input : *inputs)
    if (!matchNode(input, "PlaceholderWithDefault"))
      names.push_back(getTensorName(input));
  return names;
}

TensorType qat::getStatedType(Model &model, StringRef tensor) {
  TensorType unknown =
      UnrankedTensorType::get(UnknownType::get(model.module->getContext()));
  GraphOp graph = model.getGraph();
  if (!graph) {
    func::FuncOp function = convertModel(*model.module, {}).value();
    for (auto [name, type] : llvm::zip(getTensorNames(function, Side::Input),
                                       function.getArgumentTypes()))
      if (name == tensor && isa<TensorType>(type))
        return cast<TensorType>(type);
    return unknown;
  }
  Value value = NodeIndex(graph).lookupTensor(tensor);
  if (!value)
    return unknown;
  if (auto node = value.getDefiningOp<NodeOp>())
    if (TensorType declared = getDeclaredType(node))
      return declared;
  return GraphAnalysis(graph).getType(value);
}

/// `roots` and what they are computed from, as far back as `stops`.
static SetVector<Value> findSources(ArrayRef<Value> roots,
                                    ArrayRef<Value> stops = {}) {
  SetVector<Value> sources(llvm::from_range, roots);
  for (size_t index = 0; index < sources.size(); ++index)
    if (!llvm::is_contained(stops, sources[index]))
      sources.insert_range(sources[index].getDefiningOp()->getOperands());
  return sources;
}

LogicalResult qat::verifyIsNoLabel(Model &model,
                                   const InferenceOptions &options,
                                   StringRef tensor, Intent intent,
                                   Location loc) {
  GraphOp graph = model.getGraph();
  if (!graph)
    return success();
  NodeIndex index(graph);
  Value cut = index.lookupTensor(tensor);
  auto isCut = [&](const Signature::Entry &entry) {
    return index.lookupTensor(entry.tensor) == cut;
  };
  if (!cut || cut.getDefiningOp()->getNumOperands() == 0 ||
      matchNode(cut, "PlaceholderWithDefault") ||
      llvm::any_of(getEntries(model, Side::Input), isCut))
    return success();
  FailureOr<SmallVector<Value>> outputs =
      options.outputs.empty()
          ? getGraphOutputs(graph)
          : findTensors(graph, index, options.outputs, "output");
  if (failed(outputs))
    return failure();

  auto refuse = [&](const Twine &effect) {
    return emitError(loc, "the array for '")
           << tensor << "' would " << effect << "; if it holds labels, "
           << (intent == Intent::Stated
                   ? "leave it out"
                   : "pick the others with --input NAME=FILE.npz");
  };
  if (llvm::is_contained(*outputs, cut))
    return refuse("replace that output, and all that computes it");
  auto inputs = llvm::map_to_vector(options.inputs, [&](const InputSpec &spec) {
    return index.lookupTensor(spec.name);
  });
  SetVector<Value> before = findSources(cut);
  SetVector<Value> used = findSources(*outputs, inputs);
  for (Value input : inputs)
    if (input != cut && before.contains(input) && used.contains(cut) &&
        (intent == Intent::Presumed || !used.contains(input)))
      return refuse("replace what the model computes from '" +
                    getTensorName(input) + "'");
  return success();
}
