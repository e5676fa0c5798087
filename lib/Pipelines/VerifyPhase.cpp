// What the IR may hold in each phase.

#include "qat/Dialect/IntegerOps.h"
#include "qat/Dialect/QuantizerOps.h"
#include "qat/Dialect/TrainingOps.h"
#include "qat/Pipelines/Compile.h"
#include "qat/TensorFlow/OpTable.h"

using namespace mlir;
using namespace mlir::qat;

static bool fitsGraph(Operation *op) {
  return !isa<ObserveOp, FoldNormOp>(op) &&
         !hasTrait(op, NodeTrait::Variable | NodeTrait::Call);
}

static bool fitsFunction(Operation *op) {
  return !isa<GraphOp, NodeOp, ObserveOp, FoldNormOp>(op) &&
         llvm::none_of(op->getResultTypes(), llvm::IsaPred<UnrankedTensorType>);
}

/// Whether `op` is a float layer between quantizers that gives no reason for
/// it.
static bool missesConversion(Operation *op) {
  auto layer = dyn_cast<LayerInterface>(op);
  return layer && !op->hasAttr(kStaysFloatAttr) &&
         isa_and_present<FakeQuantOp, DequantizeOp>(
             layer.getDataOperand().get().getDefiningOp()) &&
         layer.getWeightsOperand().get().getDefiningOp<FakeQuantOp>() &&
         getRankedType(op->getResult(0)).getElementType().isF32();
}

static bool usesTensors(Operation *op) {
  auto function = dyn_cast<FunctionOpInterface>(op);
  return llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>) ||
         (function &&
          llvm::any_of(function.getArgumentTypes(), llvm::IsaPred<TensorType>));
}

static bool asksForFloats(ModuleOp module) {
  auto settings = module->getAttrOfType<DictionaryAttr>(kSettingsAttr);
  auto arithmetic =
      settings ? settings.getAs<StringAttr>("arithmetic") : nullptr;
  return arithmetic && arithmetic == "float";
}

/// Why `op` cannot stand in `phase`, or empty.
static StringRef findFault(Operation *op, Phase phase, ModuleOp module) {
  if (phase == Phase::Graph)
    return fitsGraph(op) ? "" : "is frozen";
  if (phase == Phase::LLVM)
    return op->getName().getDialectNamespace() == "llvm"
               ? ""
               : "holds only the LLVM dialect";
  if (phase == Phase::Loops)
    return usesTensors(op) ? "has no tensors" : "";
  if (!fitsFunction(op))
    return "holds typed ops on ranked tensors";
  if (phase == Phase::Integer && missesConversion(op) && !asksForFloats(module))
    return "has absorbed the quantizers of a layer, unless it has "
           "'qat.stays_float'";
  return "";
}

namespace {
struct Verifier : PhaseVerifier {
  using PhaseVerifier::PhaseVerifier;

  LogicalResult verify(ModuleOp module, Phase phase) const override {
    // Single passes have taken it on, perhaps to the middle of a later phase.
    if (getPhase(module) != phase)
      return success();
    WalkResult walk = module.getBody()->walk<WalkOrder::PreOrder>(
        [&](Operation *op) -> WalkResult {
          StringRef fault = findFault(op, phase, module);
          if (fault.empty())
            return WalkResult::advance();
          return emitError(op->getLoc(), "'")
                 << getOpDisplayName(op) << "' cannot stand in the phase '"
                 << getName(phase) << "', which " << fault;
        });
    if (walk.wasInterrupted())
      return failure();
    return phase == Phase::Kernels ? verifyKernels(module) : success();
  }
};
} // namespace

void qat::registerPhaseVerifier(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *, QatDialect *dialect) {
    dialect->addInterfaces<Verifier>();
  });
}
