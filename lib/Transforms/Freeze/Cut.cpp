// Replaces the tensors that are fed or bound by placeholders and constants.

#include "Steps.h"

#include "qat/Dialect/Constants.h"
#include "qat/TensorFlow/ConvertToFunc.h"
#include "qat/TensorFlow/GraphAnalysis.h"
#include "qat/TensorFlow/GraphOrder.h"
#include "qat/TensorFlow/OpTable.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
/// A constant if it has a value, and otherwise a placeholder.
struct Source {
  TensorType type;
  ElementsAttr value;
};
using SourcesByPort = llvm::SmallMapVector<unsigned, Source, 1>;
} // namespace

/// TensorFlow's dtype of a tensor whose values are of `valueType`.
static Type getSourceDType(Value tensor, Type valueType) {
  Type dtype = getElementTypeOrSelf(tensor);
  return isa<UnknownType, RefType>(dtype) ? valueType : dtype;
}

/// Where the producer is unknown, a user's `T` tells the dtype.
static TensorType getKnownType(GraphAnalysis &analysis, Value tensor) {
  TensorType type = analysis.getType(tensor);
  if (!isa<UnknownType>(type.getElementType()))
    return type;
  for (OpOperand &use : tensor.getUses()) {
    auto user = dyn_cast<NodeOp>(use.getOwner());
    auto dtype = user ? user.lookup<TypeAttr>("T") : nullptr;
    if (dtype &&
        llvm::is_contained(getDataOperands(user), use.getOperandNumber()))
      return cast<TensorType>(type.clone(getValueType(dtype.getValue())));
  }
  return type;
}

static std::optional<Tensor> parseScalar(StringRef text, ScalarType type) {
  Tensor scalar(type, {});
  int64_t integer = text.equals_insensitive("true");
  double number = 0;
  if (integer || text.equals_insensitive("false") ||
      !text.getAsInteger(10, integer)) {
    scalar.setInt(0, integer);
    if (isFloat(type) || scalar.getInt(0) == integer)
      return scalar;
  } else if (!text.getAsDouble(number)) {
    scalar.setFloat(0, number);
    if (isFloat(type) || scalar.getFloat(0) == number)
      return scalar;
  }
  return std::nullopt;
}

static FailureOr<Source> bindScalar(Value tensor, TensorType type,
                                    StringRef text) {
  std::optional<ScalarType> scalarType = getScalarType(type.getElementType());
  std::optional<Tensor> scalar =
      scalarType ? parseScalar(text, *scalarType) : std::nullopt;
  if (!scalar)
    return emitError(tensor.getLoc(), "cannot bind '")
           << getTensorName(tensor) << "' to '" << text << "', which is no "
           << getDTypeName(type.getElementType());
  auto value = cast<DenseElementsAttr>(scalar->toAttr(tensor.getContext()));
  if (type.hasStaticShape())
    value = value.resizeSplat(type);
  return Source{cast<TensorType>(value.getType()), value};
}

static void rewriteAsSource(NodeOp node, const Source &source, Type dtype) {
  node.removeAfterAttr();
  if (source.value)
    return rewriteAsConst(node, source.value);
  TensorType type = source.type;
  auto shape = ShapeAttr::get(
      node.getContext(), type.hasRank() ? type.getShape() : ArrayRef<int64_t>(),
      !type.hasRank());
  rewriteNode(node, "Placeholder", {},
              {{"dtype", TypeAttr::get(dtype)}, {"shape", shape}});
  // To an old graph version, the attribute of a scalar says "unknown".
  bool scalar = type.hasRank() && type.getRank() == 0;
  node.getResult(0).setType(scalar ? Type(RankedTensorType::get({}, dtype))
                                   : UnrankedTensorType::get(dtype));
}

/// The name passes to the source itself, if that is all that is left of the
/// node. Otherwise it passes to an `IdentityN` with the same ports, and the
/// node stays under another name for the ports that are not cut.
static void cutNode(NodeIndex &index, Operation *node,
                    const SourcesByPort &sources,
                    const DenseSet<Value> &outputs) {
  std::string name = getNodeName(node).str();
  auto isNeeded = [&](OpResult port) {
    return !port.use_empty() || outputs.contains(port);
  };
  bool alone = sources.size() == 1 && sources.front().first == 0 &&
               llvm::none_of(node->getResults().drop_front(), isNeeded);
  index.setName(node, name + "/uncut");

  OpBuilder builder(node);
  SmallVector<Value> ports(node->getNumResults());
  for (const auto &[port, source] : sources) {
    Type dtype =
        getSourceDType(node->getResult(port), source.type.getElementType());
    NodeOp created = index.createNode(
        builder, alone ? name : name + "/port_" + std::to_string(port),
        "Placeholder", {}, dtype);
    rewriteAsSource(created, source, dtype);
    if (auto old = dyn_cast<NodeOp>(node); old && old.lookup(kUnroundedAttr))
      created.assign(kUnroundedAttr, old.lookup(kUnroundedAttr));
    ports[port] = created.getResult(0);
  }
  if (alone)
    return node->getResult(0).replaceAllUsesWith(ports.front());

  for (auto [port, result] : llvm::zip_equal(ports, node->getResults()))
    if (!port)
      port = outputs.contains(result) ? result : ports[sources.front().first];
  SmallVector<Type> dtypes(ports.size(), builder.getF32Type());
  NodeOp named = index.createNode(builder, name, "IdentityN", {}, dtypes);
  rewriteAsIdentity(named, ports);
  for (unsigned port : sources.keys())
    node->getResult(port).replaceAllUsesWith(named.getResult(port));
}

FailureOr<SmallVector<std::string>>
qat::cutGraph(GraphOp graph, NodeIndex &index, const FreezeConfig &config,
              ArrayRef<InputSpec> inputs, ArrayRef<Value> outputs) {
  GraphAnalysis analysis(graph);
  llvm::MapVector<Operation *, SourcesByPort> cuts;
  auto record = [&](Value tensor, Source source) -> LogicalResult {
    unsigned port = cast<OpResult>(tensor).getResultNumber();
    if (cuts[tensor.getDefiningOp()].try_emplace(port, source).second)
      return success();
    return emitError(graph.getLoc(), "'")
           << getTensorName(tensor) << "' is given twice";
  };

  for (const auto &[name, text] : config.consts) {
    FailureOr<Value> tensor = findTensor(graph, index, name, "constant");
    if (failed(tensor))
      return failure();
    FailureOr<Source> source =
        bindScalar(*tensor, getKnownType(analysis, *tensor), text);
    if (failed(source) || failed(record(*tensor, *source)))
      return failure();
  }
  SmallVector<std::string> names;
  for (const InputSpec &spec : inputs) {
    FailureOr<Value> tensor = findTensor(graph, index, spec.name, "input");
    if (failed(tensor))
      return failure();
    FailureOr<TensorType> type =
        getInputType(spec, *tensor, getKnownType(analysis, *tensor));
    if (failed(type) || failed(record(*tensor, {*type, nullptr})))
      return failure();
    names.push_back(getTensorName(*tensor));
  }

  DenseSet<Value> fetched(outputs.begin(), outputs.end());
  for (const auto &[node, sources] : cuts)
    cutNode(index, node, sources, fetched);
  return names;
}
