// A node's role in placement follows from its row of the op table.

#include "qat/TensorFlow/PlacementModels.h"

#include "qat/Dialect/Constants.h"
#include "qat/Quantization/Placement/GraphInterface.h"
#include "qat/Quantization/Placement/Roles.h"
#include "qat/TensorFlow/ControlFlow.h"
#include "qat/TensorFlow/GraphAnalysis.h"
#include "qat/TensorFlow/GraphOrder.h"
#include "qat/TensorFlow/OpTable.h"
#include "qat/TensorFlow/TrainingNodes.h"

using namespace mlir;
using namespace mlir::qat;
using Kind = PlacementRole::Kind;

//===----------------------------------------------------------------------===//
// Nodes
//===----------------------------------------------------------------------===//

static PlacementRole getLayerRole(NodeOp node) {
  LayerWeights weights = *getLayerWeights(node);
  PlacementRole role{Kind::Layer,
                     {getDataOperands(node).front(), weights.operand}};
  role.channels[1] = {weights.channelAxis, weights.channelAxisCount};
  if (!hasTrait(node, NodeTrait::MatrixProduct)) {
    role.weightRank = hasTrait(node, NodeTrait::Volumetric) ? 5 : 4;
    if (isChannelsFirst(node))
      role.resultAxis = 1 - role.weightRank;
    return role;
  }
  // Products with batch axes spell the flag otherwise than plain ones.
  bool isBatched = lookupOp(node.getOpName())->attributes.contains("adj_x");
  auto transposed = node.lookup<BoolAttr>(isBatched ? "adj_x" : "transpose_a");
  bool takesColumns = transposed && transposed.getValue();
  role.channels[0] = {takesColumns ? -1 : -2};
  for (auto [summed, channels] : llvm::zip_equal(role.summed, role.channels))
    summed = {channels->axis == -1 ? -2 : -1};
  if (!takesColumns)
    role.rows = {.transposed = weights.channelAxis == -2};
  role.weightRank = isBatched ? 0 : 2;
  return role;
}

/// The axes of a factor of an einsum that it alone gives to the result, if they
/// are one axis or the last two.
static std::optional<ChannelAxes> getFreeAxes(StringRef term, StringRef other,
                                              StringRef result) {
  SmallVector<int64_t> axes;
  for (auto [position, label] : llvm::enumerate(term))
    if (label != '.' && result.contains(label) && !other.contains(label))
      axes.push_back(int64_t(position) - int64_t(term.size()));
  if (axes.empty() || term.take_back(-axes.front()).contains('.') ||
      (axes.size() > 1 && axes.front() != -2))
    return std::nullopt;
  return ChannelAxes{axes.front(), int64_t(axes.size())};
}

/// The axes of a factor of an einsum that are summed together with the other's.
static SmallVector<int64_t, 2> getSummedAxes(StringRef term, StringRef other,
                                             StringRef result) {
  SmallVector<int64_t, 2> axes;
  for (auto [position, label] : llvm::enumerate(term)) {
    bool fromFront = term.drop_front(position).contains('.');
    if (label != '.' && other.contains(label) && !result.contains(label))
      axes.push_back(int64_t(position) -
                     (fromFront ? 0 : int64_t(term.size())));
  }
  return axes;
}

static std::optional<RowProduct> getRowProduct(StringRef lhs, StringRef rhs,
                                               StringRef result, size_t depth) {
  StringRef row = lhs.take_back(depth), channels = rhs;
  bool transposed = !channels.consume_front(row);
  if (rhs.contains('.') || (transposed && !channels.consume_back(row)) ||
      lhs.drop_back(depth).str() + channels.str() != result)
    return std::nullopt;
  return RowProduct{int64_t(depth), transposed};
}

/// An einsum is a layer if it sums products of two factors.
static std::optional<PlacementRole> getEinsumRole(NodeOp node) {
  auto equation = node.lookup<StringAttr>("equation");
  if (!hasTrait(node, NodeTrait::HasEquation) || !equation ||
      node.getNumOperands() != 2 || node.getNumResults() != 1)
    return std::nullopt;
  auto [factors, result] = equation.getValue().split("->");
  auto [lhs, rhs] = factors.split(',');
  if (llvm::all_of(lhs, [&](char label) {
        return result.contains(label) || !rhs.contains(label);
      }))
    return std::nullopt;
  PlacementRole role{
      Kind::Layer,
      {0, 1},
      {getFreeAxes(lhs, rhs, result), getFreeAxes(rhs, lhs, result)}};
  role.summed = {getSummedAxes(lhs, rhs, result),
                 getSummedAxes(rhs, lhs, result)};
  if (role.channels[1] && role.isMatrixProduct())
    role.rows = getRowProduct(lhs, rhs, result, role.summed[0].size());
  return role;
}

/// Whether `node` puts zeros around the elements of its data operand.
static bool padsWithZeros(NodeOp node) {
  if (!hasTrait(node, NodeTrait::Fills) || getDataOperands(node).empty())
    return false;
  FailureOr<Tensor> value = readConst(node.getInputs().back());
  return succeeded(value) && value->size() == 1 && value->getFloat(0) == 0;
}

/// The kinds that are finer than the op table's roles, or outside them.
static std::optional<Kind> getKindByTraits(NodeOp node) {
  using enum NodeTrait;
  const std::pair<NodeTrait, Kind> kinds[] = {
      {Random, Kind::Random},
      {Constant | Variable | ReadsVariable, Kind::Parameter},
      {Placeholder | HasDefault | Argument, Kind::Input},
      {Clamps, Kind::Clamp},
      {Steep, Kind::Steep},
      {Negates, Kind::Affine},
      // One range after a conditional learns from whichever branch runs.
      {Merge, Kind::Pointwise}};
  for (auto [traits, kind] : kinds)
    if (hasTrait(node, traits))
      return kind;
  return std::nullopt;
}

static Kind getKind(NodeOp node) {
  if (std::optional<Kind> kind = getKindByTraits(node))
    return *kind;
  switch (getRole(node)) {
  case OpRole::Bias:
  case OpRole::Norm:
  case OpRole::Sum:
  case OpRole::Product:
    return Kind::Affine;
  case OpRole::Activation:
    return Kind::Clamp;
  case OpRole::Identity:
  case OpRole::Movement:
    return Kind::Movement;
  case OpRole::Join:
    return Kind::Join;
  case OpRole::Average:
    return Kind::Average;
  case OpRole::Pointwise:
    return Kind::Pointwise;
  case OpRole::Quantizer:
    return Kind::Quantizer;
  case OpRole::Shape:
    return Kind::Shape;
  case OpRole::Layer:
  case OpRole::Other:
    break;
  }
  return Kind::Opaque;
}

static PlacementRole describe(NodeOp node) {
  if (getRole(node) == OpRole::Layer)
    return getLayerRole(node);
  if (std::optional<PlacementRole> role = getEinsumRole(node))
    return *role;
  if ((hasTrait(node, NodeTrait::Switch) && node->getNumOperands()) ||
      padsWithZeros(node))
    return {Kind::Movement, {0}};
  PlacementRole role{getKind(node), getFloatOperands(node)};
  if (role.kind == Kind::Movement || role.kind == Kind::Average ||
      role.kind == Kind::Join || role.kind == Kind::Quantizer)
    role.data = getDataOperands(node);
  role.portwise = getRole(node) == OpRole::Identity;
  if (getRole(node) == OpRole::Product && hasTrait(node, NodeTrait::Divides))
    role.divisor = 1;
  return role;
}

static bool reducesBatch(NodeOp node) {
  if (!hasTrait(node, NodeTrait::Summarizes) || node.getNumOperands() != 2)
    return false;
  // Computed axes are what TensorFlow emits for "all of them".
  Value operand = node.getOperand(1);
  FailureOr<Tensor> axes = readConst(operand);
  return failed(axes) ? hasTrait(operand.getDefiningOp(), NodeTrait::Counts)
                      : llvm::is_contained(axes->toInts(), 0);
}

static std::optional<SmallVector<int64_t>> findAccumulatedAxes(NodeOp node) {
  auto equation = node.lookup<StringAttr>("equation");
  // An einsum sums an axis that nothing else has.
  if (hasTrait(node, NodeTrait::HasEquation) && equation &&
      llvm::any_of(equation.getValue(), [&](char label) {
        return llvm::isAlpha(label) && equation.getValue().count(label) == 1;
      }))
    return SmallVector<int64_t>();
  if (!hasTrait(node, NodeTrait::Accumulates))
    return std::nullopt;
  FailureOr<Tensor> axes;
  if (node.getNumOperands() == 2)
    axes = readConst(node.getOperand(1));
  return failed(axes) ? SmallVector<int64_t>() : axes->toInts();
}

static bool namesFunction(NodeOp node) {
  return node.getAttrs() &&
         llvm::any_of(*node.getAttrs(), [](NamedAttribute attr) {
           return isa<FuncAttr>(attr.getValue()) ||
                  attr.getName() == "branches";
         });
}

static bool looksUpRows(NodeOp node) {
  if (!hasTrait(node, NodeTrait::LooksUp) || node.getNumOperands() < 2)
    return false;
  if (node.getNumOperands() == 2)
    return true;
  FailureOr<Tensor> axis = readConst(node.getOperand(2));
  return succeeded(axis) && axis->size() == 1 && axis->getInt(0) == 0;
}

static RoleHints getHints(NodeOp node) {
  using enum NodeTrait;
  auto has = [&](NodeTrait traits) { return hasTrait(node, traits); };
  auto training = node.lookup<BoolAttr>("is_training");
  return {.reducesBatch = reducesBatch(node),
          .squares = has(Squares),
          .logs = has(Summary),
          .isNorm = getRole(node) == OpRole::Norm,
          .measuresBatch = has(FusedNorm) && (!training || training.getValue()),
          .isBias = getRole(node) == OpRole::Bias,
          .floors = has(Floors),
          .appliesMask = has(Multiplies | Selects),
          .scales = has(Multiplies | Divides),
          .substitutes = has(Selects | Fills),
          .picksExtreme = has(PicksExtreme),
          .looksUp = looksUpRows(node),
          .neverNegative = has(NeverNegative),
          .accumulates = findAccumulatedAxes(node),
          .hasBody = namesFunction(node),
          .constant = has(Constant) ? node.lookup<ElementsAttr>("value")
                                    : ElementsAttr(),
          .opName = node.getOpName()};
}

namespace {
struct NodeModel : RoleInterface::ExternalModel<NodeModel, NodeOp> {
  PlacementRole getPlacementRole(Operation *op) const {
    auto node = cast<NodeOp>(op);
    PlacementRole role = describe(node);
    role.hints = getHints(node);
    return role;
  }
};
} // namespace

//===----------------------------------------------------------------------===//
// The graph
//===----------------------------------------------------------------------===//

static FailureOr<GraphOutline> outlineGraph(GraphOp graph) {
  FailureOr<SmallVector<Value>> inputs = getGraphInputs(graph);
  if (failed(inputs))
    return failure();
  FailureOr<SmallVector<Value>> outputs = getGraphOutputs(graph);
  if (failed(outputs))
    return failure();
  FailureOr<SmallVector<Operation *>> order =
      graph.getOutputs() ? sortNeededNodes(graph, *outputs, *inputs)
                         : sortTopologically(graph);
  if (failed(order))
    return failure();
  GraphOutline outline;
  outline.inputs = std::move(*inputs);
  outline.outputs = std::move(*outputs);
  outline.order = std::move(*order);
  outline.backward = findBackwardNodes(graph);
  outline.inLoops = findLoopNodes(graph);
  outline.superseded = findSupersededLayers(graph);
  for (NodeOp node : graph.getBody()->getOps<NodeOp>())
    if (auto edge = llvm::find(node.getInputs(), getInferenceValue(node));
        edge != node.getInputs().end())
      outline.inferenceOperands[node] = unsigned(edge.getIndex());
  if (std::optional<ControlFlow> flow = ControlFlow::ofStructured(graph))
    outlineRecurrence(*flow, outline);
  return outline;
}

static StringRef getOpName(Primitive kind) {
  constexpr std::array<StringLiteral, 8> kNames = {
      "Reshape", "Transpose", "Slice", "Max",
      "Abs",     "Maximum",   "Mul",   "RealDiv"};
  return kNames[size_t(kind)];
}

namespace {
struct GraphModel : GraphInterface::ExternalModel<GraphModel, GraphOp> {
  FailureOr<GraphOutline> getOutline(Operation *op) const {
    return outlineGraph(cast<GraphOp>(op));
  }

  TypeInference createTypeInference(Operation *op) const {
    auto analysis = std::make_shared<GraphAnalysis>(cast<GraphOp>(op));
    return [analysis](Value tensor) { return analysis->getType(tensor); };
  }

  Operation *createPrimitive(Operation *, OpBuilder &builder, NodeIndex &index,
                             StringRef name, Primitive kind,
                             ValueRange operands) const {
    Type dtype = builder.getF32Type();
    NodeOp node = index.createNode(builder, name, getOpName(kind), operands,
                                   dtype, {{"T", TypeAttr::get(dtype)}});
    if (kind == Primitive::Window)
      node.assign("Index", TypeAttr::get(builder.getI32Type()));
    if (kind == Primitive::Greatest)
      node.assign("keep_dims", builder.getBoolAttr(true));
    return node;
  }
};
} // namespace

void qat::registerGraphPlacementModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, QatDialect *) {
    GraphOp::attachInterface<GraphModel>(*context);
    NodeOp::attachInterface<NodeModel>(*context);
  });
}
