#include "Description.h"

#include "qat/Analysis/GraphAnalysis.h"
#include "qat/Analysis/GraphOrder.h"
#include "qat/Analysis/OpTable.h"
#include "qat/Conversion/ConvertToFunc.h"
#include "qat/Dialect/Constants.h"
#include "qat/Dialect/QuantizerOps.h"
#include "qat/Formats/Checkpoint.h"
#include "qat/Formats/FunctionLibrary.h"
#include "qat/Numerics/Grid.h"
#include "qat/Pipelines/Boundary.h"

#include "llvm/Support/JSON.h"

#include <map>
#include <set>

using namespace mlir;
using namespace mlir::qat;
namespace json = llvm::json;

/// The version of the JSON's layout.
static constexpr int kLayoutVersion = 1;

static std::string toText(StringRef bytes) {
  return json::isUTF8(bytes) ? bytes.str() : json::fixUTF8(bytes);
}

static json::Value describeTensor(StringRef name, Type type) {
  auto tensor = dyn_cast<TensorType>(type);
  json::Object entry{
      {"name", toText(name)},
      {"dtype", getDTypeName(tensor ? tensor.getElementType() : type)},
      {"shape", nullptr}};
  if (tensor && tensor.hasRank())
    entry["shape"] =
        json::Array(llvm::map_range(tensor.getShape(), [](int64_t size) {
          return ShapedType::isDynamic(size) ? -1 : size;
        }));
  return entry;
}

static json::Array describeSignatures(const Model &model) {
  auto describe = [](ArrayRef<Signature::Entry> entries) {
    json::Object tensors;
    for (const Signature::Entry &entry : entries)
      tensors[toText(entry.key)] = toText(entry.tensor);
    return tensors;
  };
  json::Array signatures;
  for (const Signature &signature : model.signatures)
    signatures.push_back(
        json::Object{{"name", toText(signature.name)},
                     {"inputs", describe(signature.inputs)},
                     {"outputs", describe(signature.outputs)}});
  return signatures;
}

static LogicalResult countOps(const Model &model, json::Object &report) {
  std::map<std::string, int64_t> counts;
  int64_t nodes = 0, variables = 0;
  model.module.get().walk([&](Operation *op) {
    if (op->getNumRegions() != 0 || op->hasTrait<OpTrait::IsTerminator>())
      return;
    ++counts[toText(getOpDisplayName(op))];
    ++nodes;
    variables += isa<NodeOp>(op) && isVariable(cast<NodeOp>(op));
  });
  if (GraphOp graph = model.getGraph()) {
    FailureOr<FunctionLibrary> library = FunctionLibrary::read(graph);
    if (failed(library))
      return failure();
    for (StringRef name : library->getOpNames()) {
      ++counts[toText(name)];
      ++nodes;
    }
  }
  json::Object ops;
  for (const auto &[name, count] : counts)
    ops[name] = count;
  report["nodes"] = nodes;
  report["variables"] = variables;
  report["ops"] = std::move(ops);
  return success();
}

/// One end of a quantizer's range; null unless it is constant.
static Tensor findRangeEnd(Operation *op, bool isMax, GraphAnalysis &analysis) {
  if (auto typed = dyn_cast<FakeQuantOp>(op))
    if (std::optional<MinMax> range = getConstantRange(typed))
      return isMax ? range->max : range->min;
  if (auto node = dyn_cast<NodeOp>(op)) {
    if (auto real = node.lookup<FloatAttr>(isMax ? "max" : "min"))
      return Tensor::fromFloats({}, float(real.getValueAsDouble()));
    auto isGiven = node.lookup<BoolAttr>("range_given");
    if (isGiven && !isGiven.getValue())
      return {};
  }
  if (op->getNumOperands() < 3)
    return {};
  return analysis.getConstant(op->getOperand(isMax ? 2 : 1));
}

/// The extreme of that end over all channels.
static json::Value findBound(Operation *op, bool isMax,
                             GraphAnalysis &analysis) {
  Tensor values = findRangeEnd(op, isMax, analysis);
  if (!values || values.size() == 0)
    return nullptr;
  double bound = values.getFloat(0);
  for (int64_t index = 1; index < values.size(); ++index)
    bound = isMax ? std::max(bound, values.getFloat(index))
                  : std::min(bound, values.getFloat(index));
  return std::isfinite(bound) ? json::Value(bound) : nullptr;
}

static int64_t getBitWidth(Operation *op) {
  auto node = dyn_cast<NodeOp>(op);
  if (auto bits = dyn_cast_or_null<IntegerAttr>(node ? node.lookup("num_bits")
                                                     : op->getAttr("num_bits")))
    return int64_t(bits.getValue().getLimitedValue(INT32_MAX));
  auto stored = node ? node.lookup<TypeAttr>("T") : nullptr;
  Type level = stored ? getValueType(stored.getValue()) : nullptr;
  return level && level.isInteger() ? level.getIntOrFloatBitWidth() : 8;
}

static bool isNode(Operation *op, ArrayRef<StringRef> kinds) {
  auto node = dyn_cast_or_null<NodeOp>(op);
  return node &&
         llvm::any_of(kinds, [&](StringRef kind) { return node.is(kind); });
}

/// Whether the quantizer stands between a division and a product with one
/// tensor that is no constant.
static bool hasRunTimeScale(Operation *op, GraphAnalysis &analysis) {
  Operation *division = op->getOperand(0).getDefiningOp();
  if (!isNode(division, {"RealDiv", "Div"}) || division->getNumOperands() != 2)
    return false;
  Value scale = division->getOperand(1);
  return llvm::any_of(op->getUsers(),
                      [&](Operation *user) {
                        return isNode(user, {"Mul"}) &&
                               llvm::is_contained(user->getOperands(), scale);
                      }) &&
         !analysis.getConstant(scale);
}

/// Whether a gather reads `tensor`, perhaps after it has been rearranged.
static bool isLookedUp(Value tensor) {
  SetVector<Value> reached;
  reached.insert(tensor);
  for (size_t index = 0; index < reached.size(); ++index)
    for (OpOperand &use : reached[index].getUses()) {
      if (use.getOperandNumber() != 0)
        continue;
      if (isNode(use.getOwner(), {"Gather", "GatherV2"}))
        return true;
      if (isNode(use.getOwner(), {"Identity", "Reshape", "Slice", "Transpose"}))
        reached.insert_range(use.getOwner()->getResults());
    }
  return false;
}

/// The rows of `tensor`, if its columns are blocks that a reshape and a
/// transpose then put below one another.
static std::optional<int64_t> findBlockSize(Value tensor,
                                            GraphAnalysis &analysis) {
  auto follow = [](Value from, StringRef kind) -> Value {
    Operation *user = from && from.hasOneUse() ? *from.user_begin() : nullptr;
    return isNode(user, kind) && user->getNumOperands() == 2 &&
                   user->getNumResults() == 1
               ? user->getResult(0)
               : Value();
  };
  Value split = follow(tensor, "Reshape"), moved = follow(split, "Transpose");
  if (!moved)
    return std::nullopt;
  TensorType stored = analysis.getType(tensor),
             blocks = analysis.getType(split);
  Tensor order = analysis.getConstant(moved.getDefiningOp()->getOperand(1));
  if (!stored.hasStaticShape() || stored.getRank() != 2 ||
      !blocks.hasStaticShape() || blocks.getRank() != 3 ||
      blocks.getDimSize(0) != stored.getDimSize(0) || !order ||
      order.toInts() != SmallVector<int64_t>{1, 0, 2})
    return std::nullopt;
  return stored.getDimSize(0);
}

static json::Object describeQuantizer(Operation *op, GraphAnalysis &analysis) {
  json::Object entry{{"name", toText(getNodeName(op))},
                     {"op", toText(getOpDisplayName(op))},
                     {"bits", getBitWidth(op)},
                     {"min", findBound(op, false, analysis)},
                     {"max", findBound(op, true, analysis)}};
  if (op->getNumOperands() == 0 || op->getNumResults() == 0)
    return entry;
  if (hasRunTimeScale(op, analysis))
    entry["run_time_scale"] = true;
  Tensor ranges = findRangeEnd(op, /*isMax=*/true, analysis);
  if (!ranges || ranges.size() < 2)
    return entry;
  if (isLookedUp(op->getResult(0)))
    entry["table"] = true;
  if (std::optional<int64_t> size = findBlockSize(op->getResult(0), analysis))
    entry["block_size"] = *size;
  return entry;
}

static json::Array describeQuantizers(GraphOp graph) {
  GraphAnalysis analysis(graph);
  json::Array quantizers;
  for (Operation &op : *graph.getBody()) {
    auto node = dyn_cast<NodeOp>(op);
    if (node ? getRole(node) == OpRole::Quantizer : isQuantizer(&op))
      quantizers.push_back(describeQuantizer(&op, analysis));
  }
  return quantizers;
}

/// The boundary as far as the graph shows it, for a model that does not
/// convert.
static void describeBoundary(GraphOp graph, ArrayRef<std::string> outputNames,
                             json::Object &report) {
  GraphAnalysis analysis(graph);
  auto describe = [&](FailureOr<SmallVector<Value>> tensors) {
    json::Array entries;
    for (Value tensor : tensors.value_or(SmallVector<Value>())) {
      auto node = tensor.getDefiningOp<NodeOp>();
      TensorType declared = node ? getDeclaredType(node) : nullptr;
      entries.push_back(
          describeTensor(getTensorName(tensor),
                         declared ? declared : analysis.getType(tensor)));
    }
    return entries;
  };
  NodeIndex index(graph);
  report["inputs"] = describe(getGraphInputs(graph));
  report["outputs"] =
      outputNames.empty()
          ? describe(getGraphOutputs(graph))
          : describe(llvm::map_to_vector(outputNames, [&](StringRef name) {
              return index.lookupTensor(name);
            }));
}

static void describeBoundary(func::FuncOp function, json::Object &report) {
  auto describe = [&](Side side, TypeRange types) {
    json::Array entries;
    for (auto [name, type] : llvm::zip(getTensorNames(function, side), types))
      entries.push_back(describeTensor(name, type));
    return entries;
  };
  report["inputs"] = describe(Side::Input, function.getArgumentTypes());
  report["outputs"] = describe(Side::Output, function.getResultTypes());
}

/// The ops without typed equivalents that the outputs need.
static json::Array findUnsupported(GraphOp graph) {
  auto inputs = getGraphInputs(graph), outputs = getGraphOutputs(graph);
  if (failed(inputs) || failed(outputs))
    return {};
  std::set<std::string> names;
  for (Operation *op :
       sortNeededNodes(graph, *outputs, *inputs, /*followControlEdges=*/false)
           .value_or(SmallVector<Operation *>()))
    if (!isConvertible(op) && op->getNumOperands() != 0)
      names.insert(toText(getOpDisplayName(op)));
  return json::Array(names);
}

/// Takes the route of `qat compile` as far as the function, which consumes the
/// graph. Whatever stops it is part of the description.
static void tryConversion(OpenedModel &model, json::Object &report) {
  std::string problem;
  ScopedDiagnosticHandler capture(
      model.module->getContext(), [&](Diagnostic &diagnostic) {
        if (problem.empty() &&
            diagnostic.getSeverity() == DiagnosticSeverity::Error)
          problem = formatDiagnostic(diagnostic);
        // What compiling would warn of is said here too.
        return failure(diagnostic.getSeverity() == DiagnosticSeverity::Warning);
      });
  report["unsupported"] = json::Array();
  GraphOp graph = model.getGraph();
  if (graph) {
    describeBoundary(graph, model.options.outputs, report);
    problem.clear();
  }
  bool isFrozen = (!graph || model.checkpoint.empty() ||
                   succeeded(attachCheckpoint(graph, model.checkpoint))) &&
                  succeeded(freezeModel(*model.module, model.options));
  // Quantizers inside functions show only once the calls are inlined.
  if (isFrozen && graph && report.getArray("quantizers")->empty())
    report["quantizers"] = describeQuantizers(graph);
  FailureOr<func::FuncOp> function;
  if (isFrozen)
    function = convertModel(*model.module, model.options);
  report["compilable"] = succeeded(function);
  report["problem"] =
      succeeded(function) ? json::Value(nullptr) : toText(problem);
  if (succeeded(function))
    describeBoundary(*function, report);
  else if (isFrozen && graph)
    report["unsupported"] = findUnsupported(graph);
}

FailureOr<json::Object> qat::describeModel(OpenedModel &model) {
  json::Object report{{"version", kLayoutVersion},
                      {"format", getName(model.kind)},
                      {"signatures", describeSignatures(model)},
                      {"checkpoint", nullptr},
                      {"inputs", json::Array()},
                      {"outputs", json::Array()},
                      {"quantizers", json::Array()}};
  if (!model.checkpoint.empty())
    report["checkpoint"] = toText(model.checkpoint);
  if (failed(countOps(model, report)))
    return failure();
  if (GraphOp graph = model.getGraph()) {
    if (failed(sortTopologically(graph)))
      return failure();
    report["quantizers"] = describeQuantizers(graph);
  }
  tryConversion(model, report);
  return report;
}
