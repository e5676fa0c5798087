#include "Description.h"

#include "qat/Dialect/Constants.h"
#include "qat/Formats/Checkpoint.h"
#include "qat/Formats/FunctionLibrary.h"
#include "qat/Pipelines/Boundary.h"
#include "qat/TensorFlow/ConvertToFunc.h"
#include "qat/TensorFlow/DescribeQuantizers.h"
#include "qat/TensorFlow/GraphAnalysis.h"
#include "qat/TensorFlow/GraphOrder.h"
#include "qat/TensorFlow/OpTable.h"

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
