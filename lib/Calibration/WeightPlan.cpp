#include "WeightPlan.h"

#include "SmoothingFactors.h"
#include "qat/Calibration/Layers.h"

using namespace mlir;
using namespace mlir::qat;

namespace {

/// Weights as `[outer, depth, inner]`, where `depth` runs over the channels of
/// the input.
struct WeightView {
  int64_t outer = 1, depth = 1, inner = 1;
  /// The shape in which a factor for each input channel meets the input.
  SmallVector<int64_t, 4> factorShape;
  bool isMatrix = false, isDepthwise = false;

  bool operator==(const WeightView &) const = default;
};

/// Weights whose readers all have run-time scales, or are lookups.
struct Site {
  PlannedQuantizer *weights;
  WeightView view;
  SmallVector<PlannedQuantizer *, 1> inputs;
  bool hasLookups = false;
};

} // namespace

static std::optional<WeightView>
viewWeights(OpOperand &edge, const Dataflow &flow, TensorFacts &facts) {
  Operation *op = edge.getOwner();
  const PlacementRole &role = flow.getRole(op);
  TensorType type = facts.getType(edge.get());
  if (!type.hasStaticShape() || type.getNumElements() == 0)
    return std::nullopt;
  ArrayRef<int64_t> shape = type.getShape();
  if (flow.isLookup(op))
    return WeightView{shape[0], shape[1], 1, {shape[1]}, /*isMatrix=*/true};
  if (edge.getOperandNumber() != role.data[1] || !role.channels[1])
    return std::nullopt;
  if (auto channels = getChannelShape(role, type); !channels.empty()) {
    int64_t width = llvm::product_of(channels),
            depth = type.getNumElements() / width;
    if (role.rows->transposed)
      return WeightView{
          width, depth, 1,
          llvm::to_vector<4>(shape.take_back(role.rows->depthAxes)), true};
    return WeightView{
        1, depth, width,
        llvm::to_vector<4>(
            shape.drop_back(channels.size()).take_back(role.rows->depthAxes)),
        true};
  }
  bool isDepthwise = role.channels[1]->count == 2;
  TensorType image = facts.getType(op->getOperand(role.data[0]));
  if (role.isMatrixProduct() ||
      (role.channels[1]->axis != -1 && !isDepthwise) || !image.hasRank() ||
      image.getRank() != type.getRank())
    return std::nullopt;
  int64_t depth = shape.drop_back().back();
  if (image.getDimSize(image.getRank() + role.resultAxis) != depth)
    return std::nullopt;
  WeightView view{
      llvm::product_of(shape.drop_back(2)), depth, shape.back(), {depth}};
  view.factorShape.resize(-role.resultAxis, 1);
  view.isDepthwise = isDepthwise;
  return view;
}

/// The one way in which all the edges see the weights.
static std::optional<WeightView> viewWeights(const PlannedQuantizer &planned,
                                             const Dataflow &flow,
                                             TensorFacts &facts) {
  if (!planned.channels || !facts.isConstant(planned.tensor))
    return std::nullopt;
  std::optional<WeightView> view =
      viewWeights(*planned.edges.front(), flow, facts);
  for (OpOperand *edge : ArrayRef(planned.edges).drop_front())
    if (viewWeights(*edge, flow, facts) != view)
      return std::nullopt;
  return view;
}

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

static void addColumns(SmoothingProblem &problem, const Tensor &weights,
                       const WeightView &view) {
  constexpr int64_t kMostColumns = 512;
  const float *values = weights.getValues<float>().data();
  int64_t columns = view.outer * view.inner,
          taken = std::min(columns, kMostColumns);
  for (int64_t index = 0; index < taken; ++index) {
    int64_t column = index * columns / taken;
    const float *first = values +
                         column / view.inner * view.depth * view.inner +
                         column % view.inner;
    for (int64_t j = 0; j < view.depth; ++j)
      problem.columns.push_back(first[j * view.inner]);
  }
}

static void addInputs(InputProfile &all, const InputProfile &more) {
  constexpr size_t kMostValues = 1 << 22;
  all.greatest.resize(more.greatest.size());
  for (auto [a, b] : llvm::zip_equal(all.greatest, more.greatest))
    a = std::max(a, b);
  if (all.rows.size() < kMostValues)
    llvm::append_range(all.rows, more.rows);
}

static std::vector<float> findFactors(const Site &site, TensorFacts &facts,
                                      const LayerInputs &inputs,
                                      int64_t blockSize) {
  SmoothingProblem problem;
  Tensor weights = facts.getConstant(site.weights->tensor);
  if (!weights)
    return {};
  addColumns(problem, weights, site.view);
  for (PlannedQuantizer *input : site.inputs)
    addInputs(problem.inputs, inputs.get(input->edges.front()->getOwner()));
  // Each channel's weights have a scale of their own.
  if (site.view.isDepthwise)
    return findEqualizingFactors(problem.inputs);
  auto getLevel = [](const PlannedQuantizer &planned) {
    return std::ldexp(1.0, int(planned.numBits) - planned.narrowRange) - 1;
  };
  problem.inputLevel = getLevel(*site.inputs.front());
  problem.weightLevel = getLevel(*site.weights);
  problem.blockSize =
      takesBlocks(*site.weights, site.view, blockSize) ? blockSize : 0;
  problem.scalesEachRow = site.view.isMatrix;
  return findSmoothingFactors(problem);
}

static void applyFactors(Site &site, ArrayRef<float> factors,
                         TensorFacts &facts) {
  Tensor weights = facts.getConstant(site.weights->tensor);
  site.weights->values = Tensor(ScalarType::F32, weights.getShape());
  const float *from = weights.getValues<float>().data();
  float *to = site.weights->values.getMutableValues<float>().data();
  for (int64_t outer = 0; outer < site.view.outer; ++outer)
    for (float factor : factors)
      for (int64_t inner = 0; inner < site.view.inner; ++inner)
        *to++ = *from++ * factor;

  Tensor inverses = Tensor::fromFloats(
      site.view.factorShape,
      llvm::map_to_vector(factors, [](float factor) { return 1 / factor; }));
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
  for (Site &site : sites)
    if (std::vector<float> factors =
            findFactors(site, facts, inputs, blockSize);
        !factors.empty())
      applyFactors(site, factors, facts);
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
    planned.blocks = {blockSize, view->depth, view->outer * view->inner};
    planned.values = planned.blocks->arrange(weights, view->outer > 1);
  }
}
