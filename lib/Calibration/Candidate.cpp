#include "Candidate.h"

#include "qat/Calibration/Layers.h"
#include "qat/Calibration/Probe.h"
#include "qat/Dialect/Constants.h"
#include "qat/Placement/FullScheme.h"
#include "qat/Transforms/Folding.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;
using Kind = PlacementRole::Kind;

/// Leaves in float what calibration cannot reach. Returns the first op that
/// hides a layer, if any does.
static Operation *avoidObstacles(PlacementPlan &plan,
                                 const Obstacles &obstacles,
                                 const CalibrationModel &model,
                                 const Dataflow &flow,
                                 const Statistics &known) {
  auto isBlind = [&](const PlannedQuantizer &planned) {
    return flow.isActivation(planned.tensor) &&
           obstacles.contains(planned.tensor.getDefiningOp()) &&
           !known.lookup(model.getName(planned.tensor));
  };
  if (llvm::none_of(plan.quantizers, isBlind))
    return nullptr;
  llvm::erase_if(plan.quantizers, [&](PlannedQuantizer &planned) {
    if (flow.isActivation(planned.tensor))
      return obstacles.contains(planned.tensor.getDefiningOp());
    llvm::erase_if(planned.edges, [&](OpOperand *edge) {
      return obstacles.contains(edge->getOwner());
    });
    return planned.edges.empty();
  });
  Operation *first = nullptr;
  DenseSet<Operation *> listed;
  for (const FloatOp &entry : plan.floatOps)
    listed.insert(entry.op);
  for (auto [op, cause] : obstacles)
    if (flow.getKind(op) == Kind::Layer && !listed.contains(op)) {
      plan.floatOps.push_back(
          {op,
           ("calibration cannot run '" + getDisplayName(cause) + "'").str()});
      first = first ? first : cause;
    }
  return first;
}

/// A model with float layers must not pass for quantized without a quantizer.
static LogicalResult verifyQuantizes(const CalibrationModel &model,
                                     const PlacementPlan &plan,
                                     const Obstacles &obstacles,
                                     const Dataflow &flow,
                                     ArrayRef<Tensor> batch) {
  auto layers = llvm::filter_to_vector(flow.getOps(), [&](Operation *op) {
    return flow.getKind(op) == Kind::Layer &&
           isa<FloatType>(getElementTypeOrSelf(op->getResult(0)));
  });
  bool isOutOfReach = llvm::all_of(
      layers, [&](Operation *op) { return obstacles.contains(op); });
  // Compiling says where to cut the model.
  if (!layers.empty() && isOutOfReach && !batch.empty() &&
      failed(Probe(model, model.getInputs(), flow.getOutputs()).run(batch)))
    return failure();
  if (layers.empty() || !plan.quantizers.empty() ||
      !model.getBody().getOps<FakeQuantOp>().empty())
    return success();

  Operation *layer = layers.front();
  InFlightDiagnostic error =
      emitError(layer->getLoc(), "nothing can be quantized; this layer ");
  if (Type type = getElementTypeOrSelf(layer->getResult(0)); !type.isF32())
    return error << "computes in " << getDTypeName(type)
                 << ", and quantizers need float32";
  error << "stays in float";
  for (const FloatOp &entry : plan.floatOps)
    if (entry.op == layer)
      return error << ", since " << entry.reason;
  return error;
}

FailureOr<Candidate> Candidate::place(const CalibrationModel &exact,
                                      const Widths &widths,
                                      ArrayRef<Tensor> batch,
                                      const Statistics &known) {
  IRMapping mapping;
  Candidate candidate;
  candidate.model = exact.clone(mapping);
  CalibrationModel &model = *candidate.model;
  FailureOr<PlacementPlan> plan =
      planFullScheme(model.getBody(), {widths, RangeMode::Calibrate});
  if (failed(plan))
    return failure();
  Dataflow flow = *Dataflow::analyze(model.getBody());
  Obstacles obstacles = model.findObstacles(batch);
  if (Operation *op = avoidObstacles(*plan, obstacles, model, flow, known))
    candidate.obstacle = op->getLoc();
  if (failed(verifyQuantizes(model, *plan, obstacles, flow, batch)))
    return failure();
  candidate.widths = widths;
  candidate.result.rules = widths.rules;
  for (const FloatOp &entry : plan->floatOps)
    candidate.result.floatOps.emplace_back(getDisplayName(entry.op),
                                           entry.reason);
  candidate.quantizers = applyPlan(model.getBody(), *plan);
  return candidate;
}

/// The tensors that are computed from the result of a layer.
static DenseSet<Value> findTensorsAfterLayers(const Dataflow &flow) {
  DenseSet<Value> found;
  for (Operation *op : flow.getOps())
    if (flow.getKind(op) == Kind::Layer ||
        llvm::any_of(op->getOperands(),
                     [&](Value v) { return found.contains(v); }))
      found.insert_range(op->getResults());
  return found;
}

LogicalResult Candidate::dropBlindQuantizers(const Statistics &statistics,
                                             bool strict) {
  DenseSet<Value> afterLayers =
      findTensorsAfterLayers(*Dataflow::analyze(model->getBody()));
  // A quantizer that shares a range comes before the owner of that.
  for (FakeQuantOp &quantizer : llvm::reverse(quantizers)) {
    const TensorStatistics *own = statistics.lookup(getObservedName(quantizer));
    if (quantizer.getAxis() || !own)
      continue;
    Value tensor = quantizer.getInput();
    std::string name = getRuleName(*model, tensor);
    bool isFinite = own->nonFinite == 0;
    if (strict && isFinite && !own->showsScale() &&
        !afterLayers.contains(tensor))
      return emitError(UnknownLoc::get(model->getContext()), "'")
             << model->getName(tensor)
             << "' is zero in every sample, so neither its range nor those "
                "after "
                "it can be known; give samples of the values that it really "
                "takes, or if it is always zero, use --layer '"
             << name << "=float'";
    if (isFinite && findStatistics(statistics, quantizer)->showsScale())
      continue;
    result.floatOps.emplace_back(
        name, isFinite ? "it is zero in every sample, which gives no range"
                       : "it takes values that are NaN or infinite");
    model->removeQuantizer(quantizer);
    quantizer = nullptr;
  }
  llvm::erase(quantizers, nullptr);
  return success();
}

LogicalResult Candidate::setRanges(const Statistics &statistics,
                                   const Statistics *fitted,
                                   const RangeOptions &options) {
  // Folding drops the observers, by which statistics are found.
  SmallVector<const TensorStatistics *> own, early;
  for (FakeQuantOp quantizer : quantizers) {
    bool hasOneRange = !quantizer.getAxis();
    own.push_back(hasOneRange ? statistics.lookup(getObservedName(quantizer))
                              : nullptr);
    early.push_back(hasOneRange && fitted ? findStatistics(*fitted, quantizer)
                                          : nullptr);
  }
  if (failed(foldMinMax(model->getBody(), {&statistics, options})) ||
      failed(model->foldConstants(quantizers)))
    return failure();
  for (auto [quantizer, all, some] : llvm::zip_equal(quantizers, own, early)) {
    if (quantizer && all)
      observed[quantizer] = all;
    if (!quantizer || !some || !some->showsScale())
      continue;
    Interval range = chooseRange(*some, quantizer.getSpec(), options);
    trial.ranges[quantizer] = {Tensor::fromFloats({}, range.min),
                               Tensor::fromFloats({}, range.max)};
  }
  llvm::erase(quantizers, nullptr);
  return success();
}

Candidate Candidate::clone() const {
  IRMapping mapping;
  Candidate copy;
  copy.model = model->clone(mapping);
  for (Operation *quantizer : quantizers)
    copy.quantizers.push_back(cast<FakeQuantOp>(mapping.lookup(quantizer)));
  for (const auto &[quantizer, range] : trial.ranges)
    copy.trial.ranges[mapping.lookup(quantizer)] = range;
  for (auto [quantizer, entry] : observed)
    copy.observed[mapping.lookup(quantizer)] = entry;
  copy.widths = widths;
  copy.obstacle = obstacle;
  copy.result = result;
  return copy;
}
