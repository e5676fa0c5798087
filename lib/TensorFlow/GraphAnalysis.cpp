#include "qat/TensorFlow/GraphAnalysis.h"

#include "Control/FlowTranslator.h"
#include "qat/Dialect/Constants.h"
#include "qat/Dialect/QuantizerOps.h"
#include "qat/Dialect/TrainingOps.h"
#include "qat/TensorFlow/GraphOrder.h"
#include "qat/TensorFlow/GraphTranslator.h"
#include "qat/TensorFlow/OpTable.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;

/// Up to this graph version, an empty shape on a node meant an unknown one.
static constexpr uint32_t kLastVagueProducer = 21;

static Type getElementValueType(Value tensor) {
  return getValueType(getElementTypeOrSelf(tensor));
}

static TensorType readShapeAttr(NodeOp node, Type elementType) {
  auto shape = node.lookup<ShapeAttr>("shape");
  auto graph = dyn_cast_or_null<GraphOp>(node->getParentOp());
  bool vague = node.is("Variable") ||
               (node.is("Placeholder") && graph &&
                graph.getProducer().value_or(0) <= kLastVagueProducer);
  if (!shape || shape.getUnranked() || (vague && shape.getSizes().empty()))
    return UnrankedTensorType::get(elementType);
  return RankedTensorType::get(
      llvm::map_to_vector(
          shape.getSizes(),
          [](int64_t size) { return size < 0 ? ShapedType::kDynamic : size; }),
      elementType);
}

TensorType qat::getDeclaredType(NodeOp node) {
  bool reader =
      hasTrait(node, NodeTrait::ReadsVariable) && node.getNumOperands() == 1;
  if (node.getNumResults() != 1 ||
      !(reader || isPlaceholder(node) || isVariable(node) ||
        hasTrait(node, NodeTrait::HasDefault)))
    return nullptr;
  auto dtype = node.lookup<TypeAttr>("dtype");
  Type elementType = dtype ? getValueType(dtype.getValue())
                           : getElementValueType(node.getResult(0));
  if (auto ranked = dyn_cast<RankedTensorType>(node.getType(0)))
    return ranked.clone(elementType);
  if (reader)
    node = matchNode(node.getOperand(0), "VarHandleOp");
  return node ? readShapeAttr(node, elementType)
              : UnrankedTensorType::get(elementType);
}

class GraphAnalysis::Impl {
public:
  explicit Impl(GraphOp graph)
      : scratch(ModuleOp::create(graph.getLoc())),
        translator(scratch->getBody()), flow(ControlFlow::ofStructured(graph)) {
    if (flow)
      structures.emplace(*flow, translator, [this](Operation *node) {
        analyze(node);
        return llvm::Error::success();
      });
  }

  /// The typed value of `tensor`, or null.
  Value resolve(Value tensor);
  void assume(Value tensor, Type type);

  OwningOpRef<ModuleOp> scratch;
  GraphTranslator translator;
  DenseSet<Operation *> visited;
  std::optional<ControlFlow> flow;
  std::optional<FlowTranslator> structures;

private:
  void analyze(Operation *node);
  void assumeRequiredRank(NodeOp node);
};

void GraphAnalysis::Impl::assume(Value tensor, Type type) {
  if (auto ranked = dyn_cast<RankedTensorType>(type))
    llvm::consumeError(translator.addArgument(
        tensor, ranked.clone(getValueType(ranked.getElementType()))));
}

/// Whether the first result has the shape of the first operand, whatever the
/// other operands are.
static bool keepsShape(Operation *op) {
  auto node = dyn_cast<NodeOp>(op);
  return op->getNumResults() > 0 &&
         (node ? getRole(node) == OpRole::Quantizer
               : isQuantizer(op) || isa<FoldNormOp>(op));
}

static bool dependsOnOperands(Operation *op) {
  auto node = dyn_cast<NodeOp>(op);
  return keepsShape(op) || (GraphTranslator::canTranslate(op) &&
                            !(node && getDeclaredType(node)));
}

/// Lets shapes start again after an unknown one, at the ops that fix a rank.
void GraphAnalysis::Impl::assumeRequiredRank(NodeOp node) {
  using enum NodeTrait;
  bool convolves = getRole(node) == OpRole::Layer &&
                   !hasTrait(node, MatrixProduct | Transposed | Volumetric);
  size_t rank = convolves ? 4 : node.is("MatMul") ? 2 : node.is("Reshape");
  if (rank != 0 && node.getNumOperands() == 2 && node.getNumResults() == 1)
    assume(
        node.getOperand(0),
        RankedTensorType::get(SmallVector<int64_t>(rank, ShapedType::kDynamic),
                              getElementValueType(node.getResult(0))));
}

void GraphAnalysis::Impl::analyze(Operation *op) {
  auto node = dyn_cast<NodeOp>(op);
  if (isState(op))
    return assume(op->getResult(0),
                  node.lookup<ElementsAttr>("value").getType());
  if (structures && structures->handles(op))
    return llvm::consumeError(structures->translate(op));
  if (TensorType declared = node ? getDeclaredType(node) : nullptr) {
    if (!node.is("VarHandleOp") && !translator.lookup(node.getResult(0)))
      assume(node.getResult(0), declared);
    return;
  }
  // One unknown port must not hide the others.
  if (hasTrait(op, NodeTrait::Forwards) && op->getNumResults() > 1) {
    for (auto [port, operand] : llvm::zip(op->getResults(), op->getOperands()))
      translator.alias(port, operand);
    return;
  }
  Value first = op->getNumOperands() ? op->getOperand(0) : Value();
  bool unknown = first && !translator.getType(first);
  if (GraphTranslator::canTranslate(op)) {
    if (node && unknown)
      assumeRequiredRank(node);
    llvm::consumeError(translator.translate(op));
    if (unknown)
      translator.forget(first);
  }
  if (keepsShape(op) && !unknown && !translator.lookup(op->getResult(0)))
    assume(op->getResult(0), translator.getType(first).clone(
                                 getElementValueType(op->getResult(0))));
  for (Value result : op->getResults())
    if (!translator.lookup(result))
      assume(result, result.getType());
}

Value GraphAnalysis::Impl::resolve(Value tensor) {
  // A node is on the stack first to be entered, then to be analyzed.
  SmallVector<std::pair<Operation *, bool>> stack;
  auto enqueue = [&](Value value) {
    Operation *producer = value.getDefiningOp();
    if (!translator.lookup(value) && !visited.contains(producer))
      stack.push_back({producer, false});
  };
  enqueue(tensor);
  while (!stack.empty()) {
    auto [node, entered] = stack.pop_back_val();
    if (entered) {
      analyze(node);
    } else if (visited.insert(node).second) {
      // A loop or a branch is built as a whole.
      if (const Structure *whole =
              structures ? flow->getOutermost(node) : nullptr) {
        enqueue(whole->results.front()->getResult(0));
        continue;
      }
      stack.push_back({node, true});
      if (structures && structures->handles(node))
        llvm::for_each(structures->getSources(node), enqueue);
      else if (dependsOnOperands(node))
        llvm::for_each(node->getOperands(), enqueue);
    }
  }
  return translator.lookup(tensor);
}

GraphAnalysis::GraphAnalysis(GraphOp graph)
    : impl(std::make_unique<Impl>(graph)) {}

GraphAnalysis::~GraphAnalysis() = default;

void GraphAnalysis::assumeType(Value tensor, RankedTensorType type) {
  impl->assume(tensor, type);
}

TensorType GraphAnalysis::getType(Value tensor) {
  impl->resolve(tensor);
  if (RankedTensorType type = impl->translator.getType(tensor))
    return type;
  // No typed value has a dtype such as string, or a shape over the limit.
  if (isPlaceholder(tensor.getDefiningOp()))
    return getDeclaredType(tensor.getDefiningOp<NodeOp>());
  return UnrankedTensorType::get(getElementValueType(tensor));
}

bool GraphAnalysis::isConstant(Value tensor) {
  return impl->translator.isConstant(impl->resolve(tensor));
}

Tensor GraphAnalysis::getConstant(Value tensor) {
  return impl->translator.getConstant(impl->resolve(tensor));
}

ElementsAttr GraphAnalysis::getConstantAttr(Value tensor) {
  Value typed = impl->resolve(tensor);
  return typed ? impl->translator.getConstantAttr(typed) : nullptr;
}

void GraphAnalysis::forget(Operation *node) {
  impl->visited.erase(node);
  // They list the node.
  impl->structures.reset();
  for (Value result : node->getResults())
    impl->translator.forget(result);
}
