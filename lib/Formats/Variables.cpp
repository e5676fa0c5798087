// Finds the checkpoint entry of each variable. TensorFlow 2 files variables
// under their paths in the object graph, and a Saver may rename them, so the
// keys are read from the restore ops that the graph carries.

#include "qat/Dialect/Constants.h"
#include "qat/Formats/Checkpoint.h"
#include "qat/Formats/FunctionLibrary.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
struct Source {
  StringRef key;
  /// For a part of a partitioned variable: the whole shape, then `start,length`
  /// or `-` for each axis, as in `10 4 0,5:-`.
  StringRef slice;
};

class RestoreFinder {
public:
  /// Finds what `nodes` assign from restore ops.
  template <typename Nodes>
  void scan(Nodes &&nodes) {
    for (NodeOp node : nodes)
      if ((node.is("Assign") || node.is("AssignVariableOp")) &&
          node.getNumOperands() == 2)
        record(node.getOperand(0).getDefiningOp<NodeOp>(), node.getOperand(1));
  }

  DenseMap<Operation *, SmallVector<Source, 1>> sources;

private:
  void record(NodeOp variable, Value value);
  StringRef getString(Value strings, unsigned position);

  DenseMap<Value, SmallVector<StringRef>> stringCache;
};
} // namespace

/// Restore code puts a few identities in a row; the bound ends a cycle.
static Value skipIdentities(Value value) {
  constexpr int kLongestChain = 16;
  for (int step = 0; step < kLongestChain; ++step) {
    NodeOp identity = matchNode(value, "Identity");
    if (!identity || identity.getNumOperands() != 1)
      break;
    value = identity.getOperand(0);
  }
  return value;
}

StringRef RestoreFinder::getString(Value strings, unsigned position) {
  auto [entry, isNew] = stringCache.try_emplace(strings);
  if (NodeOp constant = matchNode(strings, "Const"); constant && isNew)
    entry->second = readStrings(constant.lookup("value"))
                        .value_or(SmallVector<StringRef>());
  return position < entry->second.size() ? entry->second[position] : "";
}

void RestoreFinder::record(NodeOp variable, Value value) {
  auto result = cast<OpResult>(skipIdentities(value));
  NodeOp restore = matchNode(result, "RestoreV2");
  if (!variable || !restore || restore.getNumOperands() != 3)
    return;
  unsigned port = result.getResultNumber();
  sources[variable].push_back({getString(restore.getOperand(1), port),
                               getString(restore.getOperand(2), port)});
}

/// Scans the body of a SavedModel's restore function, and removes it again.
static LogicalResult scanRestoreCalls(GraphOp graph, RestoreFinder &finder) {
  SmallVector<NodeOp> calls;
  for (NodeOp node : graph.getOps<NodeOp>())
    if (auto callee = node.lookup<FuncAttr>("f"))
      if (callee.getFunction().getValue().contains("traced_restore"))
        calls.push_back(node);
  if (calls.empty())
    return success();
  FailureOr<FunctionLibrary> library = FunctionLibrary::read(graph);
  if (failed(library))
    return failure();

  // Guessed ports of unknown ops do not matter here.
  ScopedDiagnosticHandler quiet(graph.getContext(), [](Diagnostic &diagnostic) {
    return success(diagnostic.getSeverity() == DiagnosticSeverity::Warning);
  });
  NodeIndex index(graph);
  auto builder = OpBuilder::atBlockEnd(graph.getBody());
  auto callee = calls.front().lookup<FuncAttr>("f");
  FailureOr<FunctionInstance> body = library->instantiate(
      builder, calls.front().getLoc(), index, callee.getFunction(),
      callee.getAttrs(), calls.front().getInputs(), "restore");
  if (failed(body))
    return failure();
  finder.scan(body->nodes);
  for (NodeOp node : body->nodes)
    node->dropAllReferences();
  for (NodeOp node : body->nodes)
    index.erase(node);
  return success();
}

/// Keeps `count` positions of `axis`, from `start`.
static Tensor sliceAxis(const Tensor &tensor, size_t axis, int64_t start,
                        int64_t count) {
  SmallVector<int64_t> shape(tensor.getShape());
  int64_t whole = std::exchange(shape[axis], count);
  Tensor result(tensor.getType(), shape);
  int64_t unit = llvm::product_of(ArrayRef(shape).drop_front(axis + 1)) *
                 getByteSize(tensor.getType());
  int64_t rows =
      result.size() ? llvm::product_of(ArrayRef(shape).take_front(axis)) : 0;
  for (int64_t row = 0; row < rows; ++row)
    llvm::copy(
        tensor.getBytes().slice((row * whole + start) * unit, count * unit),
        result.getMutableBytes().begin() + row * count * unit);
  return result;
}

static FailureOr<Tensor> takeSlice(Tensor tensor, StringRef slice) {
  SmallVector<StringRef> extents;
  slice.rsplit(' ').second.split(extents, ':');
  if (int64_t(extents.size()) != tensor.getRank())
    return failure();
  for (auto [axis, extent] : llvm::enumerate(extents)) {
    if (extent == "-")
      continue;
    uint32_t start = 0, count = 0;
    if (extent.split(',').first.getAsInteger(10, start) ||
        extent.split(',').second.getAsInteger(10, count) ||
        int64_t(start) + count > tensor.getShape()[axis])
      return failure();
    tensor = sliceAxis(tensor, axis, start, count);
  }
  return tensor;
}

static LogicalResult checkFit(NodeOp variable, const Tensor &value,
                              StringRef key) {
  RankedTensorType stored = value.getTensorType(variable.getContext());
  auto dtype = variable.lookup<TypeAttr>("dtype");
  auto shape = variable.lookup<ShapeAttr>("shape");
  // In the oldest variable op, no sizes may also mean an unknown shape.
  bool hasShape = shape && !shape.getUnranked() &&
                  !(variable.is("Variable") && shape.getSizes().empty());
  if ((!dtype || getValueType(dtype.getValue()) == stored.getElementType()) &&
      (!hasShape ||
       succeeded(verifyCompatibleShape(shape.getSizes(), stored.getShape()))))
    return success();
  InFlightDiagnostic error = emitError(variable.getLoc(), "the checkpoint's '")
                             << key << "' is " << stored
                             << ", but the variable is";
  if (dtype)
    error << " " << getDTypeName(dtype.getValue());
  if (hasShape)
    error << " of " << shape;
  return error;
}

static LogicalResult attach(NodeOp variable, Source source,
                            llvm::StringMap<Tensor> &cache,
                            Checkpoint &checkpoint) {
  Tensor &whole = cache[source.key];
  if (!whole)
    if (llvm::Error error = checkpoint.read(source.key).moveInto(whole))
      return emitError(variable.getLoc(), toString(std::move(error)));
  FailureOr<Tensor> value =
      source.slice.empty() ? whole : takeSlice(whole, source.slice);
  if (failed(value))
    return emitError(variable.getLoc(), "the slice '")
           << source.slice << "' does not fit the checkpoint's '" << source.key
           << "'";
  if (failed(checkFit(variable, *value, source.key)))
    return failure();
  setVariableValue(variable, value->toAttr(variable.getContext()));
  return success();
}

LogicalResult qat::attachCheckpoint(GraphOp graph, StringRef prefix) {
  llvm::Expected<Checkpoint> checkpoint = Checkpoint::open(prefix);
  if (!checkpoint)
    return emitError(UnknownLoc::get(graph.getContext()),
                     toString(checkpoint.takeError()));
  RestoreFinder finder;
  finder.scan(graph.getOps<NodeOp>());
  if (failed(scanRestoreCalls(graph, finder)))
    return failure();

  SmallVector<StringRef> keys = checkpoint->getKeys();
  llvm::StringMap<Tensor> cache;
  for (NodeOp variable :
       make_filter_range(graph.getOps<NodeOp>(), isVariable)) {
    SmallVector<Source, 1> candidates = finder.sources.lookup(variable);
    candidates.push_back({variable.getNodeName()});
    if (auto sharedName = variable.lookup<StringAttr>("shared_name"))
      candidates.push_back({sharedName.getValue()});
    auto *source = llvm::find_if(candidates, [&](const Source &candidate) {
      return llvm::binary_search(keys, candidate.key);
    });
    // Freezing reports a variable that has no value, if it is needed.
    if (source != candidates.end() &&
        failed(attach(variable, *source, cache, *checkpoint)))
      return failure();
  }
  return success();
}
