#include "qat/TensorFlow/GraphTranslator.h"

#include "Complex.h"

#include "qat/Dialect/Constants.h"
#include "qat/Dialect/Graph.h"
#include "qat/Dialect/QuantizerOps.h"

using namespace mlir;
using namespace mlir::qat;

llvm::Error qat::checkOperandCount(NodeOp node) {
  const OpRow *row = lookupOp(node.getOpName());
  if (!row || acceptsOperandCount(*row, node.getNumOperands()))
    return llvm::Error::success();
  bool variadic = row->operands.contains('*');
  return llvm::createStringError(llvm::formatv(
      "expected {0}{1} inputs, but got {2}", variadic ? "at least " : "",
      row->operands.size() - (variadic ? 2 : 0), node.getNumOperands()));
}

GraphTranslator::GraphTranslator(Block *block)
    : builder(std::make_unique<NodeBuilder>(block)) {}

GraphTranslator::~GraphTranslator() = default;

bool GraphTranslator::canTranslate(Operation *node) {
  auto generic = dyn_cast<NodeOp>(node);
  if (!generic)
    return isQuantizer(node);
  const OpRow *row = lookupOp(generic.getOpName());
  return row && row->build;
}

llvm::Error GraphTranslator::addArgument(Value tensor, RankedTensorType type) {
  NodeBuilder &b = *builder;
  b.require(getScalarType(type.getElementType()).has_value(),
            "cannot compute with {0}", getDTypeName(type.getElementType()));
  if (b.checkType(type))
    b.values[tensor] = b.entry->addArgument(type, tensor.getLoc());
  return b.takeError();
}

/// Whether the node broadcasts its operands against each other.
static bool broadcasts(NodeOp node) {
  using enum OpRole;
  return (llvm::is_contained({Pointwise, Sum, Product}, getRole(node)) ||
          node.is("Complex")) &&
         !isAnyOf(node, {"AddN", "ClipByValue", "Select"});
}

static void stretchInputs(NodeBuilder &b) {
  SmallVector<Value> parts = b.inputs;
  llvm::copy_if(b.imaginaryInputs, std::back_inserter(parts),
                [](Value part) { return bool(part); });
  b.stretchTogether(parts);
  Value *next = parts.begin();
  for (Value &input : llvm::concat<Value>(b.inputs, b.imaginaryInputs))
    if (input)
      input = *next++;
}

static bool isComplex(Value tensor) {
  return isa<ComplexType>(getElementTypeOrSelf(tensor));
}

void GraphTranslator::buildNode(NodeOp node) {
  NodeBuilder &b = *builder;
  if (llvm::Error error = checkOperandCount(node)) {
    b.fail(std::move(error));
    return;
  }
  bool hasComplex =
      llvm::any_of(node.getResults(), isComplex) ||
      llvm::any_of(b.imaginaryInputs, [](Value part) { return bool(part); });
  if (llvm::Error error = checkAttributes(node, hasComplex)) {
    b.fail(std::move(error));
    return;
  }
  b.node = node;
  if (auto most = node->getParentOp()->getAttrOfType<IntegerAttr>(kMaxSizeAttr))
    b.maxSize = most.getInt();
  if (broadcasts(node))
    stretchInputs(b);
  if (!b.failed())
    (hasComplex ? buildComplexNode : lookupOp(node.getOpName())->build)(b);
  // A batch norm's last ports, the reserve spaces, have no value.
  b.require(b.results.size() == node.getNumResults() ||
                getRole(node) == OpRole::Norm,
            "computes {0} results, but declares {1}", b.results.size(),
            node.getNumResults());
  if (b.failed())
    return;
  for (auto [port, result] : llvm::zip(node.getResults(), b.results)) {
    Type declared = getValueType(getElementTypeOrSelf(port));
    Type computed = getElementTypeOrSelf(result);
    if (!b.imaginaryResults.empty())
      computed = ComplexType::get(computed);
    if (declared != computed && !isa<UnknownType>(declared))
      b.fail("computes {0}, but declares {1}", getDTypeName(computed),
             getDTypeName(declared));
  }
}

void GraphTranslator::buildQuantizer(Operation *quantizer) {
  NodeBuilder &b = *builder;
  FailureOr<Operation *> clone = cloneQuantizer(b.builder, quantizer, b.inputs);
  if (b.require(succeeded(clone), "the operands do not suit the quantizer"))
    llvm::append_range(b.results, (*clone)->getResults());
}

llvm::Error GraphTranslator::translate(Operation *node) {
  assert(canTranslate(node) && "the node has no typed form");
  NodeBuilder &b = *builder;
  ScopedDiagnosticHandler capture(node->getContext(), [&](Diagnostic &note) {
    b.fail("{0}", note.str());
    return success();
  });
  b.loc = getNodeLoc(node->getContext(), getNodeName(node));
  b.inputs.clear();
  b.results.clear();
  b.imaginaryInputs.clear();
  b.imaginaryResults.clear();
  for (Value operand : node->getOperands()) {
    auto [real, imaginary] = b.complexValues.lookup(operand);
    b.imaginaryInputs.push_back(imaginary);
    if (!b.inputs.emplace_back(real && isa<NodeOp>(node) ? real
                                                         : lookup(operand)))
      b.fail("input '{0}' cannot be computed", getTensorName(operand));
  }
  if (b.failed())
    return b.takeError();

  if (auto generic = dyn_cast<NodeOp>(node))
    buildNode(generic);
  else
    buildQuantizer(node);
  if (b.failed())
    return b.takeError();
  for (auto [port, real, imaginary] :
       llvm::zip(node->getResults(), b.results, b.imaginaryResults))
    b.complexValues[port] = {real, imaginary};
  if (b.imaginaryResults.empty())
    for (auto [port, result] : llvm::zip(node->getResults(), b.results))
      b.values.try_emplace(port, result);
  return b.takeError();
}

Value GraphTranslator::lookup(Value tensor) const {
  return builder->lookup(tensor);
}

RankedTensorType GraphTranslator::getType(Value tensor) const {
  if (Value real = builder->complexValues.lookup(tensor).first)
    return getRankedType(real).clone(
        ComplexType::get(getElementTypeOrSelf(real)));
  Value value = lookup(tensor);
  return value ? getRankedType(value) : nullptr;
}

void GraphTranslator::alias(Value tensor, Value source) {
  if (Value value = lookup(source))
    builder->values.try_emplace(tensor, value);
}

void GraphTranslator::forget(Value tensor) {
  builder->values.erase(tensor);
  builder->complexValues.erase(tensor);
}

bool GraphTranslator::isConstant(Value value) const {
  return builder->folder.isConstant(value);
}

Tensor GraphTranslator::getConstant(Value value) {
  return builder->folder.getTensor(value);
}

ElementsAttr GraphTranslator::getConstantAttr(Value value) {
  return builder->folder.getAttr(value);
}
