#include "WeightPlan.h"

#include "SmoothingFactors.h"
#include "WeightView.h"

using namespace mlir;
using namespace mlir::qat;

namespace {

/// Weights whose readers all have run-time scales, or are lookups.
struct Site {
  PlannedQuantizer *weights;
  WeightView view;
  SmallVector<PlannedQuantizer *, 1> inputs;
  bool hasLookups = false;
};

} // namespace

static bool takesBlocks(const PlannedQuantizer &planned, const WeightView &view,
                        int64_t blockSize) {
  return planned.numBits < 8 && view.isMatrix && blockSize > 0 &&
         blockSize < view.depth;
}

static SmallVector<Site> findSites(PlacementPlan &plan, const Dataflow &flow,
                                   TensorFacts &facts) {
  DenseMap<Operation *, PlannedQuantizer *> scaledInputs;
  for (PlannedQuantizer &planned : plan.quantizers)
    if (!planned.scaleAxes.empty())
      scaledInputs[planned.edges.front()->getOwner()] = &planned;
  SmallVector<Site> sites;
  for (PlannedQuantizer &planned : plan.quantizers) {
    std::optional<WeightView> view = viewWeights(planned, flow, facts);
    if (!view)
      continue;
    Site site{&planned, *view, {}, !planned.tableEdges.empty()};
    for (OpOperand *edge : planned.edges)
      if (flow.isLookup(edge->getOwner()))
        site.hasLookups = true;
      else
        site.inputs.push_back(scaledInputs.lookup(edge->getOwner()));
    if (!site.inputs.empty() && !llvm::is_contained(site.inputs, nullptr))
      sites.push_back(std::move(site));
  }
  return sites;
}

static Smoothing chooseSmoothing(const Site &site, const Dataflow &flow,
                                 TensorFacts &facts, const LayerInputs &inputs,
                                 int64_t blockSize) {
  SmoothingProblem problem;
  Tensor weights = facts.getConstant(site.weights->tensor);
  if (!weights)
    return {};
  site.view.sampleColumns(weights, problem.columns);
  for (PlannedQuantizer *input : site.inputs)
    problem.inputs.merge(inputs.get(input->edges.front()->getOwner()));
  // Each channel's weights have a scale of their own.
  if (site.view.isDepthwise)
    return {findEqualizingFactors(problem.inputs)};
  auto getLevel = [](const PlannedQuantizer &planned) {
    return std::ldexp(1.0, int(planned.numBits) - planned.narrowRange) - 1;
  };
  problem.inputLevel = getLevel(*site.inputs.front());
  problem.weightLevel = getLevel(*site.weights);
  problem.blockSize =
      takesBlocks(*site.weights, site.view, blockSize) ? blockSize : 0;
  problem.scalesEachRow = site.view.isMatrix;
  // A bound of the samples themselves need not hold for others.
  if (llvm::all_of(site.inputs, [&](const PlannedQuantizer *input) {
        return input->narrowRange && flow.followsLayer(input->tensor);
      }))
    problem.lowerBound = problem.inputs.findLowerBound();
  return findSmoothing(problem);
}

static void applyFactors(Site &site, ArrayRef<float> factors,
                         TensorFacts &facts) {
  site.weights->values =
      site.view.scale(facts.getConstant(site.weights->tensor), factors);
  Tensor inverses = invert(factors, site.view.factorShape);
  for (PlannedQuantizer *input : site.inputs)
    input->factors = inverses;
  if (site.hasLookups)
    site.weights->lookupFactors = inverses;
}

LogicalResult qat::smoothInputs(PlacementPlan &plan, const Dataflow &flow,
                                TensorFacts &facts, LayerInputs &inputs,
                                int64_t blockSize) {
  SmallVector<Site> sites = findSites(plan, flow, facts);
  SmallVector<Operation *> layers;
  for (const Site &site : sites)
    for (PlannedQuantizer *input : site.inputs)
      layers.push_back(input->edges.front()->getOwner());
  if (failed(inputs.collect(layers)))
    return failure();
  for (Site &site : sites) {
    Smoothing smoothing = chooseSmoothing(site, flow, facts, inputs, blockSize);
    if (!smoothing.factors.empty())
      applyFactors(site, smoothing.factors, facts);
    if (smoothing.negativeShare == 1)
      continue;
    for (PlannedQuantizer *input : site.inputs) {
      input->narrowRange = false;
      input->range = FixedRange{-smoothing.negativeShare, 1};
      input->leastScale = std::max(input->leastScale, smoothing.leastScale);
    }
  }
  return success();
}

void qat::splitIntoBlocks(PlacementPlan &plan, const Dataflow &flow,
                          TensorFacts &facts, int64_t blockSize) {
  for (PlannedQuantizer &planned : plan.quantizers) {
    std::optional<WeightView> view = viewWeights(planned, flow, facts);
    if (!view || !takesBlocks(planned, *view, blockSize))
      continue;
    Tensor weights =
        planned.values ? planned.values : facts.getConstant(planned.tensor);
    if (!weights)
      continue;
    // So few levels cannot spare one for the sake of symmetry.
    planned.narrowRange = false;
    planned.blocks = {blockSize, view->depth, view->outer * view->inner};
    planned.values = planned.blocks->arrange(weights, view->outer > 1);
  }
}
