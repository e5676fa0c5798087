#include "qat/Dialect/Constants.h"
#include "qat/Quantization/Placement/Roles.h"
#include "qat/TensorFlow/GraphOrder.h"
#include "qat/TensorFlow/OpTable.h"
#include "qat/Transforms/HalfPrecision.h"
#include "qat/Transforms/Passes.h"

#include "mlir/IR/TypeUtilities.h"

namespace mlir::qat {
#define GEN_PASS_DEF_WIDENHALFPRECISIONPASS
#include "qat/Transforms/Passes.h.inc"
} // namespace mlir::qat

using namespace mlir;
using namespace mlir::qat;

static bool isHalf(Type type) {
  return isa<Float16Type, BFloat16Type>(getElementTypeOrSelf(type));
}

/// Whether the node means the same in any float type.
static bool isWidenable(NodeOp node) {
  const OpRow *row = lookupOp(node.getOpName());
  return row && row->build && !node.is("Bitcast") &&
         getRole(node) != OpRole::Quantizer &&
         (llvm::any_of(node.getOperandTypes(), isHalf) ||
          llvm::any_of(node.getResultTypes(), isHalf));
}

static LogicalResult widenAttributes(NodeOp node) {
  MLIRContext *context = node.getContext();
  if (node.is("Const")) {
    FailureOr<Tensor> half = readConst(node.getResult(0));
    if (failed(half))
      return emitError(node.getLoc(), "cannot read the constant");
    Tensor wide(ScalarType::F32, half->getShape());
    for (int64_t index = 0; index < wide.size(); ++index)
      wide.setFloat(index, half->getFloat(index));
    node.assign("value", wide.toAttr(context));
  }
  AttrTypeReplacer replacer;
  replacer.addReplacement([&](TypeAttr dtype) -> Attribute {
    return isHalf(dtype.getValue()) ? TypeAttr::get(Float32Type::get(context))
                                    : dtype;
  });
  if (DictionaryAttr attrs = node.getAttrsAttr())
    node.setAttrsAttr(cast<DictionaryAttr>(replacer.replace(attrs)));

  Attribute source = node.lookup("SrcT");
  if (node.is("Cast") && source == node.lookup("DstT")) {
    node.setOpName("Identity");
    for (StringRef key : {"SrcT", "DstT", "Truncate"})
      node.assign(key, nullptr);
    node.assign("T", source);
  }
  return success();
}

namespace {

class Widener {
public:
  explicit Widener(GraphOp graph) : graph(graph), index(graph) {}

  LogicalResult run(ArrayRef<Value> inputs, ArrayRef<Value> outputs);

private:
  Value createCast(Value tensor, Type dtype, const Twine &name);
  void widenEdges(OpResult tensor, bool isOutput);

  GraphOp graph;
  NodeIndex index;
  DenseSet<Operation *> widened;
};

} // namespace

Value Widener::createCast(Value tensor, Type dtype, const Twine &name) {
  OpBuilder builder(graph.getContext());
  builder.setInsertionPointAfterValue(tensor);
  return index
      .createNode(builder, name, "Cast", tensor, dtype,
                  {{"SrcT", TypeAttr::get(getElementTypeOrSelf(tensor))},
                   {"DstT", TypeAttr::get(dtype)}})
      .getResult(0);
}

/// Gives each user of a tensor of half precision the type that it now takes.
void Widener::widenEdges(OpResult tensor, bool isOutput) {
  auto type = cast<TensorType>(tensor.getType());
  Type wide = Float32Type::get(graph.getContext());
  bool isWide = widened.contains(tensor.getOwner());
  SmallVector<OpOperand *> others;
  for (OpOperand &use : tensor.getUses())
    if (widened.contains(use.getOwner()) != isWide)
      others.push_back(&use);
  if (isWide)
    tensor.setType(type.clone(wide));
  if (others.empty() && !(isWide && isOutput))
    return;

  std::string name = getNodeName(tensor.getOwner()).str();
  if (isWide && isOutput)
    index.setName(tensor.getOwner(), name + kWidenedSuffix);
  else
    name += "/cast";
  Value other = createCast(tensor, isWide ? type.getElementType() : wide, name);
  for (OpOperand *use : others)
    use->set(other);
}

LogicalResult Widener::run(ArrayRef<Value> inputs, ArrayRef<Value> outputs) {
  DenseSet<Value> fetched(outputs.begin(), outputs.end());
  SmallVector<OpResult> halves;
  for (Operation &op : *graph.getBody()) {
    if (auto node = dyn_cast<NodeOp>(op); node && isWidenable(node))
      widened.insert(node);
    for (OpResult result : op.getResults())
      if (isHalf(result.getType()))
        halves.push_back(result);
  }
  for (Value input : inputs)
    widened.erase(input.getDefiningOp());
  // One cast cannot take the name of several ports.
  for (Value output : outputs)
    if (output.getDefiningOp()->getNumResults() > 1 && isHalf(output.getType()))
      widened.erase(output.getDefiningOp());

  for (OpResult tensor : halves)
    widenEdges(tensor, fetched.contains(tensor));
  for (NodeOp node : graph.getOps<NodeOp>())
    if (widened.contains(node) && failed(widenAttributes(node)))
      return failure();
  return success();
}

FailureOr<bool> qat::widenHalfPrecision(GraphOp graph) {
  if (llvm::none_of(graph.getOps<NodeOp>(), [](NodeOp node) {
        return llvm::any_of(node.getResultTypes(), isHalf) &&
               getPlacementRole(node).kind == PlacementRole::Kind::Layer;
      }))
    return false;
  FailureOr<SmallVector<Value>> inputs = getGraphInputs(graph);
  if (failed(inputs))
    return failure();
  FailureOr<SmallVector<Value>> outputs = getGraphOutputs(graph);
  if (failed(outputs) || failed(Widener(graph).run(*inputs, *outputs)))
    return failure();
  return true;
}

namespace {
struct WidenHalfPrecision
    : qat::impl::WidenHalfPrecisionPassBase<WidenHalfPrecision> {
  void runOnOperation() override {
    FailureOr<GraphOp> graph = getOnlyGraph(getOperation());
    if (failed(graph) || failed(widenHalfPrecision(*graph)))
      signalPassFailure();
  }
};
} // namespace
