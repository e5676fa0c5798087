#include "qat/Transforms/Rewrite.h"

#include "CompatibleSchemes.h"
#include "qat/Dialect/Constants.h"
#include "qat/Formats/FunctionLibrary.h"
#include "qat/Formats/GraphDef.h"
#include "qat/Interpreter/Interpreter.h"
#include "qat/Quantization/Placement/FullScheme.h"
#include "qat/TensorFlow/OpTable.h"
#include "qat/TensorFlow/TrainingNodes.h"
#include "qat/Transforms/Folding.h"
#include "qat/Transforms/Freeze.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::qat;

constexpr StringLiteral kQdqOp = "QuantizeAndDequantizeV2";
constexpr StringLiteral kFakeQuantOp = "FakeQuantWithMinMaxVars";

std::optional<Scheme> qat::parseScheme(StringRef name) {
  return llvm::StringSwitch<std::optional<Scheme>>(name)
      .Case("inputs", Scheme::Inputs)
      .Case("layers", Scheme::Layers)
      .Case("full", Scheme::Full)
      .Default(std::nullopt);
}

llvm::Error RewriteOptions::verify() const {
  using llvm::createStringError;
  bool isInputs = scheme == Scheme::Inputs;
  if (!quantOp.empty() && quantOp != kFakeQuantOp &&
      (quantOp != kQdqOp || !isInputs))
    return createStringError("the quantizer op must be " +
                             Twine(isInputs ? kQdqOp + " or " : "") +
                             kFakeQuantOp + ", not '" + quantOp + "'");
  constexpr unsigned kMostQdqBits = 63;
  for (unsigned bits : {widths.weightBits, widths.activationBits})
    if (isInputs && (bits < 1 || bits > kMostQdqBits))
      return createStringError("num_bits should be in range [1, 63], but is " +
                               Twine(int(bits)));
  if (!isInputs || quantOp == kFakeQuantOp)
    if (llvm::Error error = widths.verify())
      return error;
  if (delay < 0 || freezeDelay.value_or(0) < 0)
    return createStringError("a delay cannot be negative");
  if (isInputs && (delay > 0 || freezeDelay || symmetric || !scope.empty()))
    return createStringError(
        "scheme 'inputs' has no delays, symmetry or scope");
  if (scheme == Scheme::Full && (symmetric || !scope.empty()))
    return createStringError(
        "scheme 'full' has symmetric weights and no scope; "
        "those settings belong to scheme 'layers'");
  if (scheme != Scheme::Full && !widths.rules.empty())
    return createStringError("only scheme 'full' has widths by layer");
  return llvm::Error::success();
}

//===----------------------------------------------------------------------===//
// Checkpoint keys
//===----------------------------------------------------------------------===//

/// The variable that `weights` reads, perhaps through a fold, or null.
static Operation *findVariable(Value weights) {
  if (auto fold = weights.getDefiningOp<FoldNormOp>())
    weights = fold.getWeights();
  Operation *read = weights.getDefiningOp();
  auto variable = read->getNumOperands() == 1
                      ? read->getOperand(0).getDefiningOp<NodeOp>()
                      : nullptr;
  return variable && isVariable(variable) ? variable : nullptr;
}

/// The scopes in which two names differ, if they differ by a scope's number
/// alone, as `tower_0/fc/MatMul` and `tower_1/fc/MatMul` do.
static SmallVector<StringRef, 2> getNumberedScopes(StringRef a, StringRef b) {
  size_t common = std::ranges::mismatch(a, b).in1 - a.begin();
  StringRef first = a.take_front(a.find('/', common));
  StringRef second = b.take_front(b.find('/', common));
  auto getStem = [](StringRef scope) { return scope.rtrim("0123456789_"); };
  if (first == a || getStem(first) != getStem(second) ||
      a.drop_front(first.size()) != b.drop_front(second.size()))
    return {};
  return {first, second};
}

/// The scopes of a model's replicas: numbered, side by side, and sharing
/// weights that belong to none of them.
static llvm::StringSet<> findTowers(const TrainingGraph &model) {
  llvm::StringSet<> towers;
  DenseMap<std::pair<Operation *, unsigned>, StringRef> firstUsers;
  for (Operation *op : model.order) {
    auto layer = dyn_cast<NodeOp>(op);
    std::optional<LayerWeights> weights =
        layer ? getLayerWeights(layer) : std::nullopt;
    Operation *variable =
        weights ? findVariable(op->getOperand(weights->operand)) : nullptr;
    if (!variable || model.isBackward(op))
      continue;
    auto [first, isNew] = firstUsers.try_emplace({variable, model.getDepth(op)},
                                                 layer.getNodeName());
    SmallVector<StringRef, 2> scopes =
        getNumberedScopes(first->second, layer.getNodeName());
    if (llvm::none_of(scopes, [&](StringRef scope) {
          return getNodeName(variable).starts_with((scope + "/").str());
        }))
      towers.insert_range(scopes);
  }
  return towers;
}

static std::string dropTower(StringRef name, const llvm::StringSet<> &towers) {
  for (size_t end = name.find('/'); end != StringRef::npos;
       end = name.find('/', end + 1))
    if (StringRef scope = name.take_front(end); towers.contains(scope))
      return joinScope(getNameScope(scope), name.drop_front(end + 1));
  return name.str();
}

static void nameVariables(PlacementPlan &plan, const TrainingGraph &model,
                          const RewriteOptions &options) {
  llvm::StringSet<> towers;
  if (!options.separateTowers)
    towers = findTowers(model);
  for (PlannedQuantizer &quantizer : plan.quantizers) {
    auto *range = std::get_if<ObservedRange>(&quantizer.range);
    if (!range)
      continue;
    StringRef scope = range->name.empty() ? StringRef(quantizer.name)
                                          : getNameScope(range->name);
    bool isInside = scope.consume_front(options.nameScope + "/");
    std::string key =
        joinScope(options.variableScope,
                  isInside ? scope.str() : dropTower(scope, towers));
    range->minVariable = key + "/min";
    range->maxVariable = key + "/max";
  }
}

//===----------------------------------------------------------------------===//
// Adjustments to a plan
//===----------------------------------------------------------------------===//

/// Gradients that were built before the quantizers get the quantized operands
/// of their layers, and nothing else.
static LogicalResult adaptToGradients(PlacementPlan &plan,
                                      const TrainingGraph &model,
                                      const RewriteOptions &options) {
  Operation *gradient = nullptr;
  for (PlannedQuantizer &quantizer : plan.quantizers) {
    llvm::erase_if(quantizer.edges, [&](OpOperand *edge) {
      return model.isBackward(edge->getOwner());
    });
    // The gradients of an earlier tower belong to that tower's quantizer.
    if (llvm::any_of(quantizer.tensor.getUsers(), isFakeQuantizer))
      continue;
    for (OpOperand &use : quantizer.tensor.getUses()) {
      auto user = dyn_cast<NodeOp>(use.getOwner());
      if (!user || !model.isBackward(user))
        continue;
      gradient = user;
      if (options.scheme != Scheme::Inputs &&
          (isLayerOp(user.getOpName()) ||
           user.getOpName().contains("Backprop")))
        quantizer.edges.push_back(&use);
    }
  }
  if (!gradient)
    return success();
  if (options.inPlace)
    return emitError(gradient->getLoc(), "Training op found in graph; rewrite "
                                         "it before building gradients");
  emitWarning(gradient->getLoc(),
              "the gradients predate the quantizers, and "
              "pass through them even outside their ranges");
  return success();
}

/// TensorFlow quantizes `f32`, so other floats go there and back.
static void castToFloat32(PlacementPlan &plan, GraphOp graph) {
  std::optional<NodeIndex> index;
  OpBuilder builder(graph.getContext());
  for (PlannedQuantizer &quantizer : plan.quantizers) {
    Type dtype = getValueType(getElementTypeOrSelf(quantizer.tensor));
    if (isa<UnknownType>(dtype) && !quantizer.edges.empty())
      if (auto user = dyn_cast<NodeOp>(quantizer.edges.front()->getOwner()))
        if (auto stated = user.lookup<TypeAttr>("T"))
          dtype = stated.getValue();
    if (!isa<FloatType>(dtype) || dtype.isF32())
      continue;
    if (!index)
      index.emplace(graph);
    builder.setInsertionPointAfterValue(quantizer.tensor);
    auto cast = [&](StringRef name, Value tensor, Type from, Type to) {
      NodeOp node = index->createNode(
          builder, joinScope(getNameScope(quantizer.name), name), "Cast",
          tensor, to,
          {{"DstT", TypeAttr::get(to)}, {"SrcT", TypeAttr::get(from)}});
      node.setDeviceAttr(tensor.getDefiningOp<NodeInterface>().getDeviceAttr());
      return node;
    };
    NodeOp there =
        cast("to_float32", quantizer.tensor, dtype, builder.getF32Type());
    NodeOp back =
        cast("from_float32", there.getResult(0), builder.getF32Type(), dtype);
    for (OpOperand *edge : quantizer.edges)
      edge->set(back.getResult(0));
    quantizer.tensor = there.getResult(0);
    quantizer.edges = {&back->getOpOperand(0)};
  }
}

/// Reports the calls, conditionals and loops that may hide layers.
static LogicalResult reportBodies(PlacementPlan &plan,
                                  const TrainingGraph &model) {
  FailureOr<FunctionLibrary> library = FunctionLibrary::read(model.graph);
  if (failed(library))
    return failure();
  if (llvm::none_of(library->getOpNames(), [](StringRef op) {
        return isLayerOp(op) || op.starts_with("FusedBatchNorm");
      }))
    return success();
  auto isBody = [](NamedAttribute attr) {
    return isa<FuncAttr>(attr.getValue()) || attr.getName() == "branches";
  };
  for (Operation *op : model.order)
    if (auto node = dyn_cast<NodeOp>(op); node && !model.isBackward(op))
      if (library->contains(node.getOpName()) ||
          (node.getAttrs() && llvm::any_of(*node.getAttrs(), isBody)))
        plan.floatOps.push_back({op, "quantizers are not placed in its body"});
  return success();
}

/// Plans scheme `full`. Unless a graph with variables names its outputs, what
/// it leaves unused is no guide to them: that is its loss, or its updates.
static FailureOr<PlacementPlan> planModel(const TrainingGraph &model,
                                          const FullSchemeOptions &options) {
  GraphOp graph = model.graph;
  SmallVector<Value> outputs;
  if (!graph.getOutputs() && llvm::any_of(graph.getOps<NodeOp>(), isVariable))
    outputs = model.findModelOutputs();
  if (outputs.empty())
    return planFullScheme(*graph.getBody(), options);

  auto names = llvm::map_to_vector(outputs, getTensorName);
  graph.setOutputsAttr(
      Builder(graph).getStrArrayAttr(llvm::to_vector_of<StringRef>(names)));
  FailureOr<PlacementPlan> plan = planFullScheme(*graph.getBody(), options);
  graph.removeOutputsAttr();
  for (Value output : outputs)
    if (succeeded(plan) && !plan->quantizers.empty() && !output.use_empty())
      emitRemark(output.getLoc(), "taken for an output of the model; what "
                                  "follows stays in float");
  return plan;
}

static FailureOr<PlacementPlan> planScheme(const TrainingGraph &model,
                                           const RewriteOptions &options) {
  const Widths &widths = options.widths;
  std::optional<int64_t> delay;
  if (options.delay > 0)
    delay = options.delay;
  if (options.scheme == Scheme::Full)
    return planModel(
        model, {widths, options.training ? RangeMode::Train : RangeMode::Eval,
                delay, options.resource, /*takeNames=*/!options.inPlace});

  PlacementPlan plan =
      options.scheme == Scheme::Layers
          ? planLayersScheme(model, {widths.weightBits, widths.activationBits,
                                     options.training, options.symmetric,
                                     options.resource, delay, options.scope})
          : planInputsScheme(model, {widths.weightBits, widths.activationBits,
                                     options.quantOp == kFakeQuantOp
                                         ? FakeQuantFormula::Vars
                                         : FakeQuantFormula::Qdq,
                                     options.training, options.resource});
  if (failed(reportBodies(plan, model)))
    return failure();
  return plan;
}

LogicalResult qat::insertTrainingQuantizers(GraphOp graph,
                                            const RewriteOptions &options) {
  if (llvm::Error error = options.verify())
    return emitError(graph.getLoc(), toString(std::move(error)));
  for (NodeOp node : graph.getOps<NodeOp>())
    if (options.inPlace && isOptimizerStep(node))
      return emitError(node.getLoc(), "Training op found in graph; rewrite it "
                                      "before building the optimizer");
  // The outputs that guided the earlier rewrite are no longer known.
  if (options.scheme == Scheme::Full && !options.inPlace && !graph.getOutputs())
    for (NodeOp node : graph.getOps<NodeOp>())
      if (node.lookup(kRangeVersionAttr)) {
        emitRemark(graph.getLoc(), "the graph is rewritten already; name "
                                   "outputs to quantize more of it");
        return success();
      }
  if (options.scheme == Scheme::Full && !options.inPlace &&
      (failed(inlineCalls(graph)) || failed(foldBatchNorms(graph))))
    return failure();
  if (options.scheme != Scheme::Inputs &&
      failed(foldNormsForTraining(graph, options)))
    return failure();

  FailureOr<TrainingGraph> model = TrainingGraph::analyze(graph);
  if (failed(model))
    return failure();
  FailureOr<PlacementPlan> plan = planScheme(*model, options);
  if (failed(plan) || failed(adaptToGradients(*plan, *model, options)))
    return failure();
  if (options.scheme != Scheme::Inputs)
    nameVariables(*plan, *model, options);
  reportFloatOps(*plan);
  if (failed(giveReaders(*plan, *model, options.inPlace)))
    return failure();
  castToFloat32(*plan, graph);
  applyPlan(*graph.getBody(), *plan);
  return success();
}

LogicalResult qat::rewriteGraph(GraphOp graph, const RewriteOptions &options,
                                const ExpandOptions &expandOptions) {
  return success(succeeded(insertTrainingQuantizers(graph, options)) &&
                 succeeded(expandToTensorFlow(graph, expandOptions)));
}

llvm::Expected<std::string>
qat::quantizeTrainingOnGraphDef(StringRef graphDef, unsigned numBits,
                                StringRef quantOp,
                                function_ref<void(Diagnostic &)> handler) {
  DialectRegistry registry;
  registerEvaluationModels(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.loadDialect<QatDialect>();
  context.printOpOnDiagnostic(false);
  std::string problem;
  ScopedDiagnosticHandler collector(&context, [&](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() != DiagnosticSeverity::Error) {
      if (handler)
        handler(diagnostic);
    } else if (problem.empty()) {
      if (auto node = dyn_cast<NameLoc>(diagnostic.getLocation()))
        problem = node.getName().str() + ": ";
      problem += diagnostic.str();
    }
  });

  RewriteOptions options{.scheme = Scheme::Inputs,
                         .widths = {numBits, numBits},
                         .quantOp = quantOp.str()};
  std::string result;
  llvm::raw_string_ostream os(result);
  OwningOpRef<ModuleOp> module = importGraphDef(graphDef, &context);
  if (!module)
    return llvm::createStringError(problem);
  FailureOr<GraphOp> graph = getOnlyGraph(*module);
  if (failed(graph) || failed(rewriteGraph(*graph, options)) ||
      failed(exportGraphDef(*graph, os)))
    return llvm::createStringError(problem);
  return result;
}
