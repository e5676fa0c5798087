#include "Candidate.h"

#include "WeightPlan.h"
#include "qat/Calibration/Layers.h"
#include "qat/Calibration/Probe.h"
#include "qat/Dialect/Constants.h"
#include "qat/Quantization/Placement/FullScheme.h"
#include "qat/Quantization/Placement/Tables.h"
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

/// Returns the inputs and outputs that lose their quantizers.
static SmallVector<Value> relax(PlacementPlan &plan, const Dataflow &flow,
                                const Recipe &recipe, QuantizeResult &result) {
  Relaxation relaxation = recipe.relaxation;
  DenseSet<Value> dropped;
  for (const PlannedQuantizer &planned : plan.quantizers)
    if (flow.isActivation(planned.tensor) &&
        (recipe.isDynamic || relaxation.unrounded.contains(planned.tensor) ||
         (!recipe.fixesRecurrence && flow.recurs(planned.tensor))))
      dropped.insert(planned.tensor);
  relaxation.unrounded.insert_range(dropped);
  relaxPlan(plan, flow, relaxation);
  result.unroundedTensors = dropped.size();

  SmallVector<Value> edges;
  for (Value tensor :
       llvm::concat<const Value>(flow.getInputs(), flow.getOutputs()))
    if (dropped.contains(flow.skipMovement(tensor)))
      edges.push_back(tensor);
  return edges;
}

static void remap(PlacementPlan &plan, const IRMapping &mapping) {
  for (PlannedQuantizer &planned : plan.quantizers) {
    planned.tensor = mapping.lookup(planned.tensor);
    for (OpOperand *&edge :
         llvm::concat<OpOperand *>(planned.edges, planned.tableEdges))
      edge = &mapping.lookup(edge->getOwner())
                  ->getOpOperand(edge->getOperandNumber());
  }
}

FailureOr<Candidate> Candidate::place(const CalibrationModel &exact,
                                      const Recipe &recipe,
                                      ArrayRef<Tensor> batch,
                                      const Statistics &known,
                                      LayerInputs *inputs) {
  FailureOr<PlacementPlan> plan =
      planFullScheme(exact.getBody(), {.widths = recipe.widths,
                                       .mode = RangeMode::Calibrate,
                                       .quantizesTables = true});
  if (failed(plan))
    return failure();
  Candidate candidate;
  Dataflow flow = *Dataflow::analyze(exact.getBody());
  Obstacles obstacles = exact.findObstacles(batch);
  if (Operation *op = avoidObstacles(*plan, obstacles, exact, flow, known))
    candidate.obstacle = op->getLoc();
  if (failed(verifyQuantizes(exact, *plan, obstacles, flow, batch)))
    return failure();

  std::unique_ptr<TensorFacts> facts = exact.analyze(batch);
  tieTables(*plan, flow,
            [&](Value tensor) { return facts->getConstant(tensor); });
  SmallVector<Value> unroundedEdges =
      relax(*plan, flow, recipe, candidate.result);
  applyEqualizations(*plan, flow, *facts, recipe.equalizations);
  int64_t blockSize = recipe.widths.blockSize;
  if (inputs && failed(smoothInputs(*plan, flow, *facts, *inputs, blockSize)))
    return failure();
  splitIntoBlocks(*plan, flow, *facts, blockSize);

  candidate.recipe = recipe;
  candidate.result.room = recipe.room;
  candidate.result.rules = recipe.widths.rules;
  for (const FloatOp &entry : plan->floatOps)
    candidate.result.floatOps.emplace_back(getDisplayName(entry.op),
                                           entry.reason);
  SmallVector<Origin> origins;
  for (const PlannedQuantizer &planned : plan->quantizers) {
    origins.push_back({planned.tensor,
                       planned.edges.empty() ? nullptr : planned.edges.front(),
                       !planned.scaleAxes.empty()});
    candidate.result.smoothedInputs += bool(planned.factors);
  }

  IRMapping mapping;
  candidate.model = exact.clone(mapping);
  remap(*plan, mapping);
  for (Value tensor : unroundedEdges) {
    candidate.model->markUnrounded(mapping.lookup(tensor));
    candidate.result.unroundedEdges.push_back(exact.getName(tensor));
  }
  candidate.quantizers = applyPlan(candidate.model->getBody(), *plan);
  for (auto [quantizer, origin] :
       llvm::zip_equal(candidate.quantizers, origins))
    candidate.origins[quantizer] = origin;
  return candidate;
}

LogicalResult Candidate::dropBlindQuantizers(const Statistics &statistics,
                                             bool strict) {
  Dataflow flow = *Dataflow::analyze(model->getBody());
  // A quantizer that shares a range comes before the owner of that.
  for (FakeQuantOp &quantizer : llvm::reverse(quantizers)) {
    const TensorStatistics *own = statistics.lookup(getObservedName(quantizer));
    if (quantizer.getAxis() || !own)
      continue;
    Value tensor = quantizer.getInput();
    std::string name = getRuleName(*model, tensor);
    bool isFinite = own->nonFinite == 0;
    bool isExcused =
        llvm::any_of(recipe.widths.rules, [&](const WidthRule &rule) {
          return rule.keepFloat && rule.matches(name);
        });
    if (strict && !isExcused && isFinite && !own->empty() &&
        !own->showsScale() && !flow.followsLayer(tensor))
      return emitError(UnknownLoc::get(model->getContext()), "'")
             << model->getName(tensor)
             << "' is zero in every sample, so neither its range nor those "
                "after it can be known; give samples of the values that it "
                "really "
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

static MinMax toTensors(Interval range) {
  return {Tensor::fromFloats({}, range.min), Tensor::fromFloats({}, range.max)};
}

LogicalResult Candidate::setRanges(const Statistics &statistics,
                                   const Statistics *fitted,
                                   const RangeOptions &options) {
  struct Known {
    Origin origin;
    const TensorStatistics *own = nullptr, *all = nullptr, *early = nullptr;
    bool takesRoom = false;
  };
  // Folding drops the observers, by which statistics are found.
  SmallVector<Known, 0> entries;
  for (FakeQuantOp quantizer : quantizers) {
    Known &known = entries.emplace_back(Known{origins.at(quantizer)});
    if (quantizer.getAxis() || known.origin.hasRuntimeScale)
      continue;
    known.own = statistics.lookup(getObservedName(quantizer));
    known.all = findStatistics(statistics, quantizer);
    known.early = fitted ? findStatistics(*fitted, quantizer) : nullptr;
    known.takesRoom =
        recipe.room > 1 && known.all && quantizer.getNumBits() >= 8;
  }
  if (failed(foldMinMax(model->getBody(), {&statistics, options})) ||
      failed(model->foldConstants(quantizers)))
    return failure();

  origins.clear();
  for (auto [quantizer, known] : llvm::zip_equal(quantizers, entries)) {
    if (!quantizer)
      continue;
    origins[quantizer] = known.origin;
    if (known.own)
      observed[quantizer] = known.own;
    auto choose = [&, spec = quantizer.getSpec(),
                   takesRoom = known.takesRoom](const TensorStatistics &entry) {
      return toTensors(takesRoom ? chooseRoomyRange(entry, spec, recipe.room)
                                 : chooseRange(entry, spec, options));
    };
    if (known.takesRoom) {
      MinMax range = choose(*known.all);
      quantizer.setRange(range.min, range.max);
    }
    if (known.early && known.early->showsScale())
      trial.ranges[quantizer] = choose(*known.early);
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
  copy.recipe = recipe;
  for (FakeQuantOp quantizer : quantizers)
    copy.origins[mapping.lookup(quantizer.getOperation())] =
        origins.at(quantizer);
  copy.obstacle = obstacle;
  copy.result = result;
  return copy;
}
