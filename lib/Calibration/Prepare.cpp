#include "qat/Calibration/Prepare.h"

#include "qat/Dialect/Constants.h"
#include "qat/Dialect/Graph.h"
#include "qat/TensorFlow/GraphAnalysis.h"
#include "qat/TensorFlow/OpTable.h"
#include "qat/Transforms/GraphModel.h"
#include "qat/Transforms/HalfPrecision.h"

using namespace mlir;
using namespace mlir::qat;

static bool hasOpenSizesBeyondBatch(TensorType type) {
  return !type || !type.hasRank() ||
         (type.getRank() > 1 &&
          ShapedType::isDynamicShape(type.getShape().drop_front()));
}

static bool takesOpenSizes(ModuleOp module, const InferenceOptions &options) {
  ScopedDiagnosticHandler quiet(module.getContext(), [](Diagnostic &) {});
  OwningOpRef<ModuleOp> trial = module.clone();
  if (failed(freezeModel(*trial, options)))
    return false;
  return llvm::none_of(getOnlyGraph(*trial)->getOps<NodeOp>(),
                       [](NodeOp node) {
                         return hasTrait(node, NodeTrait::LoopCondition);
                       }) ||
         succeeded(convertModel(*trial, options));
}

static void warnOfFixedSizes(const InputSpec &input, MLIRContext *context) {
  auto sizes = llvm::map_range(*input.shape, [](int64_t size) {
    return ShapedType::isDynamic(size) ? "?" : std::to_string(size);
  });
  emitWarning(UnknownLoc::get(context), "input '")
      << input.name << "' is now " << llvm::join(sizes, "x")
      << ", since a loop cannot be compiled with these sizes open";
}

FailureOr<std::unique_ptr<CalibrationModel>>
qat::prepareForCalibration(ModuleOp module, const InferenceOptions &options,
                           ArrayRef<NamedTensor> samples) {
  FailureOr<GraphOp> graph = getOnlyGraph(module);
  if (failed(graph))
    return failure();
  NodeIndex index(*graph);
  InferenceOptions open = options;
  SmallVector<InputSpec> opened;
  for (InputSpec &input : open.inputs) {
    Value tensor = index.lookupTensor(input.name);
    NodeOp node =
        tensor ? matchTrait(tensor, NodeTrait::Placeholder) : NodeOp();
    if (!node || !input.shape || llvm::none_of(samples, [&](const auto &array) {
          return index.lookupTensor(array.name) == tensor;
        }))
      continue;
    if (hasOpenSizesBeyondBatch(getDeclaredType(node)))
      opened.push_back(input);
    input.shape.reset();
  }

  ResourceReleaser releaser(module);
  bool staysOpen = opened.empty() || takesOpenSizes(module, open);
  if (failed(freezeModel(module, staysOpen ? open : options)))
    return failure();
  // Norms fold only in float32.
  FailureOr<bool> widened = widenHalfPrecision(*graph);
  if (failed(widened) || (*widened && failed(freezeModel(module, {}))))
    return failure();
  releaser.release();
  if (!staysOpen)
    for (const InputSpec &input : opened)
      warnOfFixedSizes(input, module.getContext());
  return getCalibrationModel(*graph);
}
