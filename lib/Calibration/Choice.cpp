#include "Choice.h"

#include "OpenRanges.h"
using namespace mlir;
using namespace mlir::qat;
using OpKind = PlacementRole::Kind;

/// From here on, fixed ranges are good enough.
constexpr double kGoodDecibels = 30;
/// Below this, single tensors are looked into.
constexpr double kFairDecibels = 25;
/// A model with attention computes in floats anyway, so it gains nothing by
/// keeping a few fixed ranges, and is improved up to here.
constexpr double kFullDecibels = 45;
/// By so much, chance alone moves a score on the held-out samples.
constexpr double kScatter = 1.5;
constexpr size_t kMostGroups = 24;
/// So many samples reach as far as any will.
constexpr int64_t kManySamples = 1024;
/// With more matrix products than this to each, convolutions are only a stem.
constexpr int64_t kProductsPerConvolution = 4;

static double toNoise(double decibels) {
  return std::pow(10.0, -decibels / 10);
}

/// Takes `other` if it gains at least `decibels`.
static LogicalResult keepBetter(Trial &best, FailureOr<Trial> other,
                                double decibels) {
  if (succeeded(other) && other->score.getLead(best.score) >= decibels)
    best = std::move(*other);
  return success(succeeded(other));
}

static Widths raiseToEightBits(Widths widths) {
  auto raise = [](unsigned &bits) { bits = std::max(bits, 8U); };
  raise(widths.weightBits);
  raise(widths.activationBits);
  for (WidthRule &rule : widths.rules)
    for (std::optional<unsigned> *bits :
         {&rule.weightBits, &rule.activationBits})
      if (*bits)
        raise(**bits);
  return widths;
}

bool ActivationChoice::isWideEnough(const Widths &widths) {
  return std::min(widths.weightBits, widths.activationBits) >= 8 &&
         llvm::all_of(widths.rules, [](const WidthRule &rule) {
           return std::min(rule.weightBits.value_or(8),
                           rule.activationBits.value_or(8)) >= 8;
         });
}

/// The operands of the layers that `isWanted` picks, and the tensors that those
/// are computed from by ops that `passes` lets through.
static DenseSet<Value>
findSources(const Dataflow &flow,
            function_ref<bool(const PlacementRole &)> isWanted,
            function_ref<bool(OpKind)> passes) {
  DenseSet<Value> found;
  for (Operation *op : llvm::reverse(flow.getOps())) {
    const PlacementRole &role = flow.getRole(op);
    if (role.kind == OpKind::Layer
            ? isWanted(role)
            : passes(role.kind) && llvm::any_of(op->getResults(), [&](Value v) {
                return found.contains(v);
              }))
      found.insert_range(flow.getActivationOperands(op));
  }
  return found;
}

/// At most `most` runs of neighbours.
static SmallVector<SmallVector<FakeQuantOp>>
split(ArrayRef<FakeQuantOp> quantizers, size_t most = kMostGroups) {
  SmallVector<SmallVector<FakeQuantOp>> runs(std::min(quantizers.size(), most));
  for (auto [position, quantizer] : llvm::enumerate(quantizers))
    runs[position * runs.size() / quantizers.size()].push_back(quantizer);
  return runs;
}

LogicalResult ActivationChoice::weighGroups(const Recipe &recipe) {
  FailureOr<Candidate> rounded = trials.round(recipe);
  if (failed(rounded))
    return failure();
  const Candidate &plain = *rounded;
  Dataflow flow = *Dataflow::analyze(trials.exact.getBody());
  auto any = [](const auto &) { return true; };
  DenseSet<Value> operands = findSources(
      flow, any, [](OpKind kind) { return kind == OpKind::Movement; });
  DenseSet<Value> convolved = findSources(
      flow, [](const PlacementRole &role) { return !role.isMatrixProduct(); },
      any);
  DenseSet<Value> beforeLayers = findSources(
      flow, any, [](OpKind kind) { return kind != OpKind::Opaque; });
  int64_t lead = 0;
  for (Operation *op : flow.getOps()) {
    if (flow.getKind(op) != OpKind::Layer)
      continue;
    lead += flow.getRole(op).isMatrixProduct() ? 1 : -kProductsPerConvolution;
    hasAttention |= flow.getActivationOperands(op).size() == 2;
  }
  hasMostlyProducts = lead > 0;
  DenseSet<Value> outputs;
  for (Value output : flow.getOutputs())
    outputs.insert(flow.skipMovement(output));

  std::map<Group::Kind, SmallVector<FakeQuantOp>> byKind;
  for (FakeQuantOp quantizer : plain.quantizers) {
    auto [tensor, edge, isScaled] = plain.origins.at(quantizer);
    using enum Group::Kind;
    // An input that reaches a layer only through a softmax, say, is a mask.
    bool isEdge = flow.isInput(tensor) ? beforeLayers.contains(tensor)
                                       : outputs.contains(tensor);
    if (flow.isActivation(tensor))
      byKind[isEdge                       ? Edge
             : convolved.contains(tensor) ? Convolved
             : operands.contains(tensor)  ? Operand
                                          : Inner]
          .push_back(quantizer);
    else if (flow.isLookup(edge->getOwner()))
      byKind[Table].push_back(quantizer);
  }

  SmallVector<SmallVector<FakeQuantOp>> members;
  for (auto &[kind, quantizers] : byKind)
    for (auto &run : kind == Group::Kind::Inner ? decltype(members){quantizers}
                                                : split(quantizers)) {
      Group &group = groups.emplace_back(Group{kind});
      for (FakeQuantOp quantizer : run)
        group.tensors.push_back(plain.origins.at(quantizer).tensor);
      members.push_back(std::move(run));
    }
  FailureOr<SmallVector<double>> noises = trials.weigh(plain, members);
  if (failed(noises))
    return failure();
  for (auto [group, noise] : llvm::zip_equal(groups, *noises))
    group.noise = noise;
  llvm::sort(groups, [](const Group &a, const Group &b) {
    return std::tuple(a.noise, a.kind, a.tensors.size()) <
           std::tuple(b.noise, b.kind, b.tensors.size());
  });
  return success();
}

SmallVector<Value>
ActivationChoice::findCheap(double budget,
                            function_ref<bool(Group::Kind)> isWanted) const {
  SmallVector<Value> tensors;
  for (const Group &group : groups)
    if (isWanted(group.kind) && (budget -= group.noise) >= 0)
      tensors.append(group.tensors);
  return tensors;
}

/// Drops the groups of `kinds`, and brings back those that cost next to
/// nothing.
FailureOr<Trial> ActivationChoice::relax(Recipe recipe, double toBeat,
                                         ArrayRef<Group::Kind> kinds) {
  DenseSet<Value> &unrounded = recipe.relaxation.unrounded;
  for (const Group &group : groups)
    if (llvm::is_contained(kinds, group.kind))
      unrounded.insert_range(group.tensors);
  FailureOr<Trial> bare = trials.attempt(recipe);
  // A run-time scale alone may gain nothing where more bits would.
  if (failed(bare) || (bare->getDecibels() < toBeat && toBeat > kFairDecibels))
    return bare;
  if (failed(dropStem(*bare)) || failed(widenWorst(*bare)))
    return failure();

  // The edges may cost half a decibel, and the others a fifth of one.
  // Beyond some score, either may cost more.
  struct Step {
    bool edges;
    double share, mostLoss, ampleDecibels;
  };
  double noise = bare->score.getNoise();
  auto restore = [&](bool edges, double budget) {
    size_t before = unrounded.size();
    auto isWanted = [&](Group::Kind kind) {
      return llvm::is_contained(kinds, kind) && kind != Group::Kind::Inner &&
             (kind == Group::Kind::Edge) == edges;
    };
    for (Value tensor : findCheap(budget, isWanted))
      if (!first.relaxation.unrounded.contains(tensor))
        unrounded.erase(tensor);
    return unrounded.size() < before;
  };
  // Each group was weighed on a few samples only, so the whole is scored too.
  for (Step step : {Step{true, 0.1, 0.7, 34}, Step{false, 0.05, 0.3, 36}}) {
    recipe = bare->recipe;
    if (hasAttention)
      step.ampleDecibels = kFullDecibels;
    if (!step.edges && !bare->hasFixedRanges)
      recipe.room = getRoom(kFewSamples);
    double spare = toNoise(step.ampleDecibels) - bare->score.getNoise();
    if (!restore(step.edges, std::max(step.share * noise, spare)))
      continue;
    double gain =
        std::min(step.ampleDecibels - bare->getDecibels(), 0.0) - step.mostLoss;
    if (failed(keepBetter(*bare, trials.attempt(recipe), gain)))
      return failure();
  }
  return bare;
}

/// Where the products have run-time scales, a convolution or two before them
/// may be left as the worst source of noise.
LogicalResult ActivationChoice::dropStem(Trial &best) {
  constexpr double kLeastShare = 0.1, kLeastGain = 0.3;
  Recipe recipe = best.recipe;
  DenseSet<Value> &unrounded = recipe.relaxation.unrounded;
  auto stem = llvm::filter_to_vector(groups, [&](const Group &group) {
    return group.kind == Group::Kind::Convolved &&
           !unrounded.contains(group.tensors.front());
  });
  double noise = 0;
  for (const Group &group : stem) {
    noise += group.noise;
    unrounded.insert_range(group.tensors);
  }
  // A run-time scale slows a convolution, so most layers must be products.
  if (best.getDecibels() >= (hasAttention ? kFullDecibels : kGoodDecibels) ||
      noise < kLeastShare * best.score.getNoise() || !hasMostlyProducts)
    return success();
  return keepBetter(best, trials.attempt(recipe), kLeastGain);
}

/// Lets the results of layers go unrounded into the residual sums after them.
/// Integer code then requantizes once, and no tensor becomes float. Returns
/// whether there are any.
static bool dropAddends(Recipe &recipe, const CalibrationModel &model) {
  Dataflow flow = *Dataflow::analyze(model.getBody());
  auto clamps = [&](Operation *op) {
    return flow.getKind(op) == OpKind::Clamp;
  };
  bool drops = false;
  for (Operation *op : flow.getOps()) {
    if (flow.getKind(op) != OpKind::Layer)
      continue;
    SmallVector<Operation *> epilogue = flow.getEpilogue(op);
    Value result = (epilogue.empty() ? op : epilogue.back())->getResult(0);
    Operation *user = flow.getOnlyUser(result);
    if (user && model.isSum(user) && llvm::none_of(epilogue, clamps))
      drops |= recipe.relaxation.unrounded.insert(result).second;
  }
  return drops;
}

/// Drops the few groups, of any kind, that make most of the noise.
LogicalResult ActivationChoice::dropWorst(Trial &best) {
  constexpr double kLeastShare = 0.15, kLeastGain = 6;
  Recipe recipe = best.recipe;
  DenseSet<Value> &unrounded = recipe.relaxation.unrounded;
  auto left = llvm::filter_to_vector(groups, [&](const Group &group) {
    return !unrounded.contains(group.tensors.front()) &&
           llvm::none_of(group.tensors, [&](Value v) {
             return recipe.equalizations.contains(v);
           });
  });
  double total = 0, dropped = 0;
  for (const Group &group : left)
    total += std::min(group.noise, 1.0);
  for (const Group &group : left)
    if (group.noise >= std::max(kLeastShare * total, toNoise(kGoodDecibels))) {
      unrounded.insert_range(group.tensors);
      dropped += std::min(group.noise, 1.0);
    }
  double noise = std::min(best.score.getNoise(), 1.0);
  if (dropped < noise / 2 || total - dropped > toNoise(kLeastGain) * total)
    return success();
  FailureOr<Trial> other = trials.attempt(recipe);
  if (failed(other) || failed(widenWorst(*other)))
    return failure();
  return keepBetter(best, other, kLeastGain);
}

/// Gives more bits to the run-time quantizers that make most of the noise.
LogicalResult ActivationChoice::widenWorst(Trial &best) {
  constexpr double kLeastGain = 1;
  constexpr size_t kMostWeighed = 64;
  // A fair divergence is already too slight to be worth slower products.
  const Score::Part *worst = best.score.getWorst();
  double enough = worst && worst->divergence ? kFairDecibels : kGoodDecibels;
  if (best.getDecibels() >= enough ||
      best.recipe.relaxation.unrounded.empty() ||
      trials.options.widths.activationBits < 8)
    return success();
  FailureOr<Candidate> candidate = trials.round(best.recipe);
  if (failed(candidate))
    return failure();
  auto members = split(
      llvm::filter_to_vector(candidate->quantizers,
                             [&](FakeQuantOp op) {
                               return candidate->origins.at(op).hasRuntimeScale;
                             }),
      kMostWeighed);
  if (members.empty())
    return success();
  FailureOr<SmallVector<double>> noises = trials.weigh(*candidate, members);
  candidate->model.reset();
  if (failed(noises))
    return failure();
  double least = std::max(toNoise(kGoodDecibels), best.score.getNoise() / 2) /
                 std::sqrt(double(members.size()));
  // A product of two activations multiplies 16-bit words anyway, so there more
  // bits cost next to no time.
  double leastIfFree = best.score.getNoise() / 50;
  Dataflow flow = *Dataflow::analyze(trials.exact.getBody());
  DenseSet<OpOperand *> costly;
  DenseSet<Operation *> widenedProducts;
  Recipe recipe = best.recipe;
  auto order = llvm::to_vector(llvm::seq(members.size()));
  llvm::sort(order, [&](size_t a, size_t b) {
    return std::pair((*noises)[a], a) > std::pair((*noises)[b], b);
  });
  for (size_t index : order)
    for (FakeQuantOp quantizer : members[index]) {
      OpOperand *edge = candidate->origins.at(quantizer).firstEdge;
      double noise = (*noises)[index];
      // Only for one side, so that long sums still fit 32 bits.
      if (noise > leastIfFree &&
          flow.getActivationOperands(edge->getOwner()).size() == 2 &&
          widenedProducts.insert(edge->getOwner()).second)
        recipe.relaxation.widened.insert(edge);
      else if (noise > least)
        costly.insert(edge);
    }
  if (!widenedProducts.empty() &&
      failed(keepBetter(best, trials.attempt(recipe), /*decibels=*/0.1)))
    return failure();
  if (costly.empty())
    return success();
  recipe.relaxation.widened.insert_range(costly);
  return keepBetter(best, trials.attempt(recipe), kLeastGain);
}

LogicalResult ActivationChoice::equalize(Trial &best) {
  constexpr double kLeastGain = 1;
  Recipe recipe = best.recipe;
  FailureOr<Equalizations> found = trials.equalize(recipe);
  if (failed(found) || found->empty())
    return success(succeeded(found));
  recipe.equalizations = std::move(*found);
  return keepBetter(best, trials.attempt(recipe), kLeastGain);
}

/// A few samples do not show how far others reach, and clipping those costs far
/// more than a coarser step does.
float ActivationChoice::getRoom(int64_t fewerThan) const {
  int64_t samples = trials.statistics.samples;
  return samples < fewerThan && trials.options.ranges.method == RangeMethod::Mse
             ? std::max(1 + 2 / std::sqrt(float(samples)), 1.25F)
             : 1;
}

LogicalResult ActivationChoice::addRoom(Trial &best) {
  constexpr double kMostLoss = 0.5;
  float room = getRoom(kFewSamples);
  if (room == 1 || best.recipe.room > 1 || !best.hasFixedRanges)
    return success();
  Recipe recipe = best.recipe;
  for (float tried : {room, std::sqrt(room)}) {
    recipe.room = tried;
    double gain = std::min(kGoodDecibels - best.getDecibels(), -kMostLoss);
    if (failed(keepBetter(best, trials.attempt(recipe), gain)))
      return failure();
    if (best.recipe.room > 1)
      break;
  }
  return success();
}

ActivationChoice::ActivationChoice(Trials &trials)
    : trials(trials), first{raiseToEightBits(trials.options.widths)} {
  first.relaxation.unrounded =
      findOpenRanges(trials.exact, trials.statistics, &trials.seen->samples);
}

FailureOr<Trial> ActivationChoice::choose() {
  FailureOr<Trial> best = trials.attempt(first);
  if (failed(best) ||
      (best->getDecibels() < kGoodDecibels && failed(improve(*best))) ||
      failed(addRoom(*best)))
    return failure();
  return best;
}

LogicalResult ActivationChoice::improve(Trial &best) {
  // Even a poor score may owe its noise to a few clipped values alone.
  constexpr double kLeastClipped = 10;
  if (Recipe roomy = best.recipe;
      best.getDecibels() >= kLeastClipped &&
      (roomy.room = getRoom(kManySamples)) > 1 &&
      failed(keepBetter(best, trials.attempt(roomy), /*decibels=*/1)))
    return failure();
  if (best.getDecibels() >= kGoodDecibels)
    return success();
  if (failed(weighGroups(best.recipe)))
    return failure();
  using enum Group::Kind;
  constexpr std::array kAroundProducts = {Edge, Operand, Inner};
  constexpr double kLeastGain = 2;
  double noise = 0;
  for (const Group &group : groups)
    noise += llvm::is_contained(kAroundProducts, group.kind) ? group.noise : 0;
  bool isConvolved = llvm::any_of(
      groups, [](const Group &group) { return group.kind == Convolved; });
  // Smoothing may also mend what rounding the weights does.
  if ((!isConvolved ||
       noise >= std::min(best.score.getNoise() / 3, toNoise(10))) &&
      failed(keepBetter(
          best,
          relax(best.recipe, best.getDecibels() + kLeastGain, kAroundProducts),
          kLeastGain)))
    return failure();
  if (best.getDecibels() < kGoodDecibels && isConvolved &&
      failed(equalize(best)))
    return failure();
  if (Recipe recipe = best.recipe;
      best.getDecibels() < kFairDecibels && dropAddends(recipe, trials.exact) &&
      failed(keepBetter(best, trials.attempt(recipe), -kScatter)))
    return failure();
  return best.getDecibels() < kFairDecibels ? dropWorst(best) : success();
}

FailureOr<Trial> ActivationChoice::narrow(Recipe recipe) {
  recipe.widths = trials.options.widths;
  FailureOr<Trial> best = trials.attempt(recipe);
  if (failed(best) || recipe.widths.activationBits >= 8 ||
      best->getDecibels() >= kGoodDecibels)
    return best;
  if (dropAddends(recipe, trials.exact) &&
      failed(keepBetter(*best, trials.attempt(recipe), -kScatter)))
    return failure();

  recipe = best->recipe;
  FailureOr<Equalizations> found = trials.equalize(recipe);
  if (failed(found))
    return failure();
  bool smooths = false;
  for (auto &[tensor, equalization] : *found)
    if (equalization.bits < 8) {
      recipe.equalizations[tensor] = std::move(equalization);
      smooths = true;
    }
  // Smoothing mostly pays only after a correction.
  double gain = trials.options.correction == Correction::None ? 0 : -kScatter;
  if (smooths && failed(keepBetter(*best, trials.attempt(recipe), gain)))
    return failure();
  return best;
}

bool ActivationChoice::blamesConvolved(double floor) const {
  double noise = 0;
  for (const Group &group : groups)
    noise += group.kind == Group::Kind::Convolved ? group.noise : 0;
  return noise >= toNoise(floor) / 4;
}

FailureOr<Trial> ActivationChoice::refine(Recipe recipe) {
  constexpr double kSpareShare = 0.1, kMostLoss = 0.5;
  auto isActivation = [](Group::Kind kind) {
    return kind != Group::Kind::Table;
  };
  for (const Group &group : groups)
    if (isActivation(group.kind))
      recipe.relaxation.refined.insert_range(group.tensors);
  // So many levels can well afford it.
  recipe.room = std::max(recipe.room, getRoom(kManySamples));
  FailureOr<Trial> best = trials.attempt(recipe);
  if (failed(best))
    return failure();

  // The groups that cost next to nothing keep their width.
  double noise = best->score.getNoise();
  double budget = std::max(kSpareShare * noise, toNoise(kGoodDecibels) - noise);
  size_t all = recipe.relaxation.refined.size();
  for (Value tensor : findCheap(budget, isActivation))
    recipe.relaxation.refined.erase(tensor);
  double gain = std::min(kGoodDecibels - best->getDecibels(), 0.0) - kMostLoss;
  if (recipe.relaxation.refined.size() < all &&
      failed(keepBetter(*best, trials.attempt(recipe), gain)))
    return failure();
  return best;
}

FailureOr<Trial> ActivationChoice::chooseFreely() {
  using enum Group::Kind;
  return relax(first, -INFINITY, {Edge, Operand, Inner, Convolved});
}
