#include "qat/Transforms/GraphTransforms.h"

#include "qat/Dialect/Constants.h"
#include "qat/TensorFlow/GraphAnalysis.h"
#include "qat/TensorFlow/GraphOrder.h"
#include "qat/TensorFlow/OpTable.h"
#include "qat/Transforms/Folding.h"
#include "qat/Transforms/Passes.h"
#include "qat/Transforms/Rewrite.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qat;

SmallVector<StringRef> TransformCall::getAll(StringRef key) const {
  SmallVector<StringRef> values;
  for (const auto &argument : arguments)
    if (argument.first == key)
      values.push_back(argument.second);
  return values;
}

StringRef TransformCall::get(StringRef key, StringRef fallback) const {
  SmallVector<StringRef> values = getAll(key);
  return values.empty() ? fallback : values.back();
}

namespace {

/// A graph, its boundary and the arguments of the transform being applied.
struct Job {
  InFlightDiagnostic emitError() {
    return mlir::emitError(graph.getLoc()) << call.name << ": ";
  }
  FailureOr<unsigned> getCount(StringRef key, StringRef fallback) {
    unsigned count = 0;
    if (call.get(key, fallback).getAsInteger(10, count))
      return emitError() << key << " must be a count, not '" << call.get(key)
                         << "'";
    return count;
  }

  GraphOp graph;
  const TransformCall &call;
  SmallVector<Value> inputs, outputs;
};

} // namespace

static DenseSet<Operation *> getProducers(ArrayRef<Value> tensors) {
  DenseSet<Operation *> producers;
  for (Value tensor : tensors)
    producers.insert(tensor.getDefiningOp());
  return producers;
}

/// TensorFlow refuses a node that is to lie beside one that is gone.
static void dropStaleColocations(GraphOp graph) {
  NodeIndex index(graph);
  for (NodeOp node : graph.getOps<NodeOp>()) {
    auto groups = node.lookup<ArrayAttr>("_class");
    if (!groups)
      continue;
    auto kept = llvm::filter_to_vector(groups, [&](Attribute group) {
      auto text = dyn_cast<StringAttr>(group);
      return text && index.lookupNode(text.getValue().split('@').second);
    });
    node.assign("_class", kept.empty()
                              ? Attribute()
                              : ArrayAttr::get(graph.getContext(), kept));
  }
}

static void eraseNodes(GraphOp graph, ArrayRef<Operation *> nodes) {
  for (Operation *node : nodes)
    node->dropAllReferences();
  for (Operation *node : nodes)
    node->erase();
  dropStaleColocations(graph);
}

/// Erases what neither the outputs nor the inputs need.
static LogicalResult prune(GraphOp graph) {
  FailureOr<SmallVector<Value>> roots = getGraphOutputs(graph);
  if (failed(roots))
    return failure();
  if (graph.getInputs())
    roots->append(getGraphInputs(graph).value_or(SmallVector<Value>()));
  FailureOr<SmallVector<Operation *>> needed = sortNeededNodes(graph, *roots);
  if (failed(needed))
    return failure();
  DenseSet<Operation *> kept(llvm::from_range, *needed);
  SmallVector<Operation *> unused;
  for (Operation &op : *graph.getBody())
    if (!kept.contains(&op))
      unused.push_back(&op);
  eraseNodes(graph, unused);
  return success();
}

/// The argument `key_for_name` that goes with `name=node`, or else `key`.
static FailureOr<StringRef> getForNode(Job &job, StringRef key,
                                       StringRef node) {
  SmallVector<StringRef> names = job.call.getAll("name");
  SmallVector<StringRef> values = job.call.getAll((key + "_for_name").str());
  if (!values.empty() && values.size() != names.size())
    return job.emitError() << "each name needs one " << key << "_for_name";
  for (auto [name, value] : llvm::zip(names, values))
    if (name == node)
      return value;
  return job.call.get(key);
}

static FailureOr<Type> parseDType(Job &job, StringRef name) {
  constexpr int32_t kLastDType = 30;
  StringRef wanted = llvm::StringSwitch<StringRef>(name)
                         .Case("half", "float16")
                         .Case("float", "float32")
                         .Case("double", "float64")
                         .Default(name);
  for (int32_t number = 1; number <= kLastDType; ++number)
    if (Type dtype = getDType(job.graph.getContext(), number);
        getDTypeName(dtype) == wanted)
      return dtype;
  return job.emitError() << "unknown type '" << name << "'";
}

static FailureOr<ShapeAttr> parseShape(Job &job, StringRef text) {
  SmallVector<int64_t> sizes;
  if (!text.empty())
    for (StringRef word : llvm::split(text, ',')) {
      int64_t size = 0;
      if (word.trim().getAsInteger(10, size) || size < -1)
        return job.emitError() << "'" << text << "' is not a shape";
      sizes.push_back(size < 0 ? ShapedType::kDynamic : size);
    }
  return ShapeAttr::get(job.graph.getContext(), sizes, text.empty());
}

static LogicalResult replaceByPlaceholder(Job &job, NodeIndex &index,
                                          OpResult input) {
  Operation *node = input.getOwner();
  if (input.getResultNumber() != 0 ||
      llvm::any_of(node->getResults().drop_front(),
                   [](Value other) { return !other.use_empty(); }))
    return job.emitError() << "one placeholder cannot stand for the several "
                              "results of '"
                           << getNodeName(node) << "'";
  FailureOr<StringRef> typeName = getForNode(job, "type", getNodeName(node));
  FailureOr<StringRef> sizes = getForNode(job, "shape", getNodeName(node));
  if (failed(typeName) || failed(sizes))
    return failure();
  FailureOr<Type> dtype = getValueType(getElementTypeOrSelf(input));
  if (!typeName->empty() || isa<UnknownType>(*dtype))
    dtype = parseDType(job, typeName->empty() ? "float" : *typeName);
  FailureOr<ShapeAttr> shape = parseShape(job, *sizes);
  if (failed(dtype) || failed(shape))
    return failure();
  OpBuilder builder(node);
  NodeOp placeholder =
      index.createNode(builder, "input", "Placeholder", {}, *dtype,
                       {{"dtype", TypeAttr::get(*dtype)}, {"shape", *shape}});
  index.replace(node, placeholder);
  placeholder.setAfterAttr(nullptr);
  return success();
}

static LogicalResult stripUnusedNodes(Job &job) {
  NodeIndex index(job.graph);
  for (Value input : SetVector<Value>(llvm::from_range, job.inputs))
    if (job.graph.getInputs() && !isPlaceholder(input.getDefiningOp()) &&
        failed(replaceByPlaceholder(job, index, cast<OpResult>(input))))
      return failure();
  return prune(job.graph);
}

static LogicalResult removeNodes(Job &job) {
  SmallVector<StringRef> opNames = job.call.getAll("op");
  FailureOr<unsigned> mostInputs = job.getCount("max_inputs", "1");
  FailureOr<SmallVector<Operation *>> order = sortTopologically(job.graph);
  if (failed(mostInputs) || failed(order))
    return failure();
  if (opNames.empty())
    return job.emitError() << "expected at least one argument op=NAME";
  DenseSet<Operation *> boundary = getProducers(job.inputs);
  boundary.insert_range(getProducers(job.outputs));

  DenseMap<Attribute, Attribute> successors;
  SmallVector<Operation *> removed;
  for (Operation *op : *order) {
    auto node = dyn_cast<NodeOp>(op);
    if (!node || !llvm::is_contained(opNames, node.getOpName()) ||
        boundary.contains(op) || node.getAfter() || op->getNumResults() != 1 ||
        op->getNumOperands() == 0 || op->getNumOperands() > *mostInputs)
      continue;
    Value source = op->getOperand(0);
    // A control edge from a Switch could not tell its branches apart.
    if (hasTrait(source.getDefiningOp(), NodeTrait::Switch))
      continue;
    op->getResult(0).replaceAllUsesWith(source);
    successors[node.getNodeNameAttr()] =
        source.getDefiningOp<NodeInterface>().getNodeNameAttr();
    removed.push_back(op);
  }
  for (auto node : job.graph.getOps<NodeInterface>())
    if (ArrayAttr after = node.getAfterAttr())
      node.setAfterAttr(ArrayAttr::get(
          node.getContext(), llvm::map_to_vector(after, [&](Attribute name) {
            return successors.lookup_or(name, name);
          })));
  eraseNodes(job.graph, removed);
  return success();
}

static LogicalResult foldConstants(Job &job) {
  FailureOr<SmallVector<Operation *>> order = sortTopologically(job.graph);
  if (failed(order))
    return failure();
  GraphAnalysis analysis(job.graph);
  DenseSet<Operation *> fed = getProducers(job.inputs), constant;
  for (Operation *op : *order) {
    auto node = dyn_cast<NodeOp>(op);
    if (node && !node.getAfter() && !fed.contains(op) &&
        op->getNumResults() == 1 &&
        llvm::all_of(
            op->getOperands(),
            [&](Value v) { return constant.contains(v.getDefiningOp()); }) &&
        analysis.isConstant(op->getResult(0)))
      constant.insert(op);
  }
  DenseSet<Operation *> fetched = getProducers(job.outputs);
  SmallVector<std::pair<Operation *, ElementsAttr>> frontier;
  for (Operation *op : *order)
    if (constant.contains(op) && op->getNumOperands() > 0 &&
        (fetched.contains(op) ||
         llvm::any_of(op->getUsers(), [&](Operation *user) {
           return !constant.contains(user);
         })))
      if (ElementsAttr value = analysis.getConstantAttr(op->getResult(0)))
        frontier.emplace_back(op, value);

  NodeIndex index(job.graph);
  for (auto [op, value] : frontier) {
    Type dtype = value.getElementType();
    // Codes would lose their quantized dtype.
    if (dtype != getElementTypeOrSelf(op->getResult(0)))
      continue;
    OpBuilder builder(op);
    index.replace(op, index.createNode(
                          builder, "folded", "Const", {}, dtype,
                          {{"dtype", TypeAttr::get(dtype)}, {"value", value}}));
  }
  if (job.call.get("clear_output_shapes", "true") == "true")
    for (NodeOp node : job.graph.getOps<NodeOp>())
      node.assign("_output_shapes", nullptr);
  return prune(job.graph);
}

static LogicalResult foldNorms(Job &job) { return foldBatchNorms(job.graph); }

static LogicalResult sortNodes(Job &job) {
  FailureOr<SmallVector<Operation *>> order = sortTopologically(job.graph);
  if (failed(order))
    return failure();
  for (Operation *op : *order)
    op->moveBefore(job.graph.getBody(), job.graph.getBody()->end());
  return success();
}

static LogicalResult quantizeWeights(Job &job) {
  FailureOr<unsigned> minimumSize = job.getCount("minimum_size", "1024");
  if (failed(minimumSize))
    return failure();
  QuantizeWeightsPassOptions options;
  options.minimumSize = *minimumSize;
  options.dtype = job.call.get("dtype", "quint8");
  options.mode = job.call.get("mode", "MIN_FIRST");
  PassManager passes(job.graph.getContext());
  passes.addPass(createQuantizeWeightsPass(options));
  return passes.run(job.graph->getParentOp());
}

static LogicalResult fakeQuantizeTraining(Job &job) {
  FailureOr<unsigned> bits = job.getCount("num_bits", "8");
  if (failed(bits))
    return failure();
  return rewriteGraph(
      job.graph,
      {.scheme = Scheme::Inputs,
       .widths = {*bits, *bits},
       .quantOp = job.call.get("quant_op", "FakeQuantWithMinMaxVars").str()});
}

namespace {
struct Transform {
  StringLiteral name;
  /// Apart by spaces.
  StringLiteral keys;
  LogicalResult (*apply)(Job &);
};
} // namespace

static constexpr Transform kTransforms[] = {
    {"fake_quantize_training", "num_bits quant_op", fakeQuantizeTraining},
    {"fold_batch_norms", "", foldNorms},
    {"fold_constants", "clear_output_shapes", foldConstants},
    {"fold_old_batch_norms", "", foldNorms},
    {"quantize_weights", "minimum_size dtype mode", quantizeWeights},
    {"remove_nodes", "op max_inputs", removeNodes},
    {"sort_by_execution_order", "", sortNodes},
    {"strip_unused_nodes", "type shape name type_for_name shape_for_name",
     stripUnusedNodes}};

static llvm::Expected<const Transform &>
findTransform(const TransformCall &call) {
  const Transform *transform = llvm::find_if(
      kTransforms, [&](const Transform &row) { return row.name == call.name; });
  if (transform == std::end(kTransforms))
    return llvm::createStringError(
        "transform '" + call.name + "' is not recognized; the transforms are " +
        llvm::join(llvm::map_range(kTransforms,
                                   [](const Transform &row) {
                                     return StringRef(row.name);
                                   }),
                   ", "));
  SmallVector<StringRef> keys = {"ignore_errors"};
  transform->keys.split(keys, ' ', -1, /*KeepEmpty=*/false);
  for (const auto &[key, value] : call.arguments)
    if (!llvm::is_contained(keys, key))
      return llvm::createStringError(call.name + " has no argument '" + key +
                                     "'; it has " + llvm::join(keys, ", "));
  return *transform;
}

/// Takes a word, or a string in quotes, and the white space after it.
static StringRef takeWord(StringRef &text) {
  StringRef word = text.take_until(
      [](char c) { return llvm::isSpace(c) || StringRef("(),=").contains(c); });
  size_t length = word.size();
  if (text.starts_with('"')) {
    word = text.drop_front().split('"').first;
    length = word.size() + 2;
  }
  text = text.substr(length).ltrim();
  return word;
}

static bool takeMark(StringRef &text, StringRef mark) {
  bool found = text.consume_front(mark);
  text = text.ltrim();
  return found;
}

llvm::Expected<std::vector<TransformCall>>
qat::parseTransforms(StringRef text) {
  std::vector<TransformCall> calls;
  for (text = text.ltrim(); !text.empty();) {
    TransformCall &call = calls.emplace_back();
    call.name = takeWord(text);
    if (call.name.empty())
      return llvm::createStringError("expected a transform at '" + text + "'");
    for (bool open = takeMark(text, "("); open && !takeMark(text, ")");
         takeMark(text, ",")) {
      StringRef key = takeWord(text);
      if (key.empty() || !takeMark(text, "="))
        return llvm::createStringError("expected key=value or ')' among the "
                                       "arguments of " +
                                       call.name);
      call.arguments.emplace_back(key, takeWord(text));
    }
    if (llvm::Error error = findTransform(call).takeError())
      return error;
  }
  return calls;
}

static LogicalResult applyTransform(GraphOp graph, const TransformCall &call) {
  llvm::Expected<const Transform &> transform = findTransform(call);
  if (!transform)
    return emitError(graph.getLoc(), toString(transform.takeError()));
  FailureOr<SmallVector<Value>> inputs = getGraphInputs(graph);
  if (failed(inputs))
    return failure();
  FailureOr<SmallVector<Value>> outputs = getGraphOutputs(graph);
  if (failed(outputs))
    return failure();
  // What a transform leaves unused must not pass for an output.
  if (!graph.getOutputs()) {
    auto names = llvm::map_to_vector(*outputs, getTensorName);
    graph.setOutputsAttr(
        Builder(graph).getStrArrayAttr(llvm::to_vector_of<StringRef>(names)));
  }
  Job job{graph, call, std::move(*inputs), std::move(*outputs)};
  return transform->apply(job);
}

/// Applies `call` to a copy, which replaces `graph` if all goes well.
static void tryTransform(GraphOp graph, const TransformCall &call) {
  OwningOpRef<ModuleOp> scratch = ModuleOp::create(graph.getLoc());
  GraphOp copy = graph.clone();
  scratch->push_back(copy);
  ScopedDiagnosticHandler soften(
      graph.getContext(), [&](Diagnostic &diagnostic) {
        if (diagnostic.getSeverity() != DiagnosticSeverity::Error)
          return failure();
        emitWarning(diagnostic.getLocation(), "skipped ")
            << call.name << ": " << diagnostic.str();
        return success();
      });
  if (failed(applyTransform(copy, call)))
    return;
  copy->moveBefore(graph);
  graph.erase();
}

LogicalResult qat::applyTransforms(ModuleOp module,
                                   ArrayRef<TransformCall> calls) {
  for (const TransformCall &call : calls) {
    FailureOr<GraphOp> graph = getOnlyGraph(module);
    if (failed(graph))
      return failure();
    if (call.get("ignore_errors") == "true")
      tryTransform(*graph, call);
    else if (failed(applyTransform(*graph, call)))
      return failure();
  }
  return success();
}
