#include "OpenRanges.h"

#include "qat/Calibration/Probe.h"
#include "qat/Quantization/Placement/Dataflow.h"
#include "qat/Quantization/Statistics/Ranges.h"

#include "mlir/IR/TypeUtilities.h"

#include <set>

using namespace mlir;
using namespace mlir::qat;
using Kind = PlacementRole::Kind;

/// A sample is repeated up to so many times, within so many bytes of results.
constexpr int64_t kMostRepeats = 16, kMostRepeatedBytes = 1 << 28;
/// A range follows the size if it widens or narrows by more than this.
constexpr double kMostWidening = 1.25, kMostNarrowing = 1.5;

//===----------------------------------------------------------------------===//
// What the graph shows
//===----------------------------------------------------------------------===//

static bool isOpenAxis(TensorType type, int64_t axis) {
  if (!type || !type.hasRank())
    return false;
  axis += axis < 0 ? type.getRank() : 0;
  return axis >= 0 && axis < type.getRank() && type.isDynamicDim(axis);
}

static bool isOpenBesideBatch(TensorType type) {
  return type && type.hasRank() && type.getRank() > 1 &&
         ShapedType::isDynamicShape(type.getShape().drop_front());
}

/// The operand that `op` sums along an open axis, if there is one.
static Value findOpenTerms(Operation *op, const Dataflow &flow,
                           TensorFacts &facts) {
  const PlacementRole &role = flow.getRole(op);
  auto along = [&](Value terms, ArrayRef<int64_t> axes) {
    auto isOpen = [&](int64_t axis) {
      return isOpenAxis(facts.getType(terms), axis);
    };
    return llvm::any_of(axes, isOpen) ? terms : Value();
  };
  // Weights fix the size of the axes that they are summed along.
  if (!role.hints.accumulates)
    return role.kind == Kind::Layer &&
                   flow.getActivationOperands(op).size() == 2
               ? along(op->getOperand(role.data[0]), role.summed[0])
               : Value();
  if (!role.hints.accumulates->empty())
    return along(op->getOperand(0), *role.hints.accumulates);
  for (Value operand : op->getOperands())
    if (TensorType type = facts.getType(operand);
        isOpenAxis(type, 0) || isOpenBesideBatch(type))
      return operand;
  return {};
}

/// Whether any of `tensors` has a say in the magnitude of what `op` gives.
static bool isSwayed(Operation *op, const PlacementRole &role,
                     const DenseSet<Value> &tensors) {
  // Their other operands only say which elements to take.
  bool onlyData =
      role.hints.looksUp ||
      llvm::is_contained(
          {Kind::Movement, Kind::Join, Kind::Average, Kind::Layer}, role.kind);
  return role.kind != Kind::Shape &&
         llvm::any_of(op->getOpOperands(), [&](OpOperand &operand) {
           return tensors.contains(operand.get()) &&
                  !getElementTypeOrSelf(operand.get()).isInteger(1) &&
                  (!onlyData ||
                   llvm::is_contained(role.data, operand.getOperandNumber()));
         });
}

namespace {
struct Suspects {
  /// The weights and the result of attention, which need no run.
  DenseSet<Value> certain;
  SetVector<Value> possible;
};
} // namespace

static Suspects findSuspects(const CalibrationModel &model,
                             const Dataflow &flow) {
  std::unique_ptr<TensorFacts> facts = model.analyze();
  auto isOpen = [&](Value tensor) {
    return isOpenBesideBatch(facts->getType(tensor));
  };
  bool hasOpenInput = llvm::any_of(flow.getInputs(), isOpen);
  Suspects suspects;
  DenseSet<Value> swaying;
  for (Operation *op : flow.getOps()) {
    const PlacementRole &role = flow.getRole(op);
    bool follows =
        isSwayed(op, role, swaying) || (hasOpenInput && flow.isRecurrent(op)) ||
        (role.kind == Kind::Shape && llvm::any_of(op->getOperands(), isOpen));
    if (Value terms = findOpenTerms(op, flow, *facts)) {
      terms = flow.skipMovement(terms);
      const PlacementRole &source = flow.getRole(terms.getDefiningOp());
      if (role.kind == Kind::Layer && source.kind == Kind::Opaque &&
          source.hints.neverNegative) {
        suspects.certain.insert(terms);
        suspects.certain.insert(op->getResult(0));
        for (Operation *next : flow.getEpilogue(op))
          suspects.certain.insert(next->getResult(0));
      } else {
        suspects.possible.insert(terms);
        follows = true;
      }
    }
    for (Value result : op->getResults())
      if (follows &&
          (flow.isActivation(result) || !facts->isConstant(result))) {
        swaying.insert(result);
        suspects.possible.insert(result);
      }
  }
  return suspects;
}

//===----------------------------------------------------------------------===//
// What a run shows
//===----------------------------------------------------------------------===//

static Tensor repeatAlong(const Tensor &tensor, int64_t axis, int64_t times) {
  SmallVector<int64_t> shape(tensor.getShape());
  int64_t outer = llvm::product_of(ArrayRef(shape).take_front(axis));
  shape[axis] *= times;
  return tensor.reshape({outer, tensor.size() / outer})
      .gatherRows(outer * times, [&](int64_t row) { return row / times; })
      .reshape(shape);
}

/// `batch`, longer in each input whose `axis` is open.
static SmallVector<Tensor> lengthen(const CalibrationModel &model,
                                    ArrayRef<Tensor> batch, int64_t axis,
                                    ArrayRef<Value> probed) {
  for (int64_t times = kMostRepeats;; times /= 2) {
    SmallVector<Tensor> longer(batch);
    for (auto [input, data] : llvm::zip_equal(model.getInputs(), longer))
      if (axis < data.getRank() &&
          isOpenAxis(model.getDeclaredType(input), axis))
        data = repeatAlong(data, axis, times);
    std::unique_ptr<TensorFacts> facts = model.analyze(longer);
    double bytes = 0;
    for (Value tensor : probed)
      if (TensorType type = facts->getType(tensor);
          type && type.hasStaticShape())
        bytes += sizeof(float) * double(type.getNumElements());
    if (times == 2 || bytes <= kMostRepeatedBytes)
      return longer;
  }
}

/// Like a quantizer's, the range holds 0.
static Interval measureRange(const Tensor &tensor) {
  Interval range{0, 0};
  for (float value : tensor.getValues<float>())
    if (std::isfinite(value))
      range = {std::min(range.min, value), std::max(range.max, value)};
  return range;
}

static bool differs(Interval before, Interval after) {
  double width = double(before.max) - before.min;
  double both =
      double(std::max(before.max, after.max)) - std::min(before.min, after.min);
  return both > kMostWidening * width ||
         (double(after.max) - after.min) * kMostNarrowing < width;
}

/// Fails if the model takes no longer inputs, as where a table of positions
/// ends, or if its open sizes all come from data.
static FailureOr<DenseSet<Value>> findChanging(const CalibrationModel &model,
                                               const Samples &samples,
                                               ArrayRef<Value> tensors) {
  constexpr int64_t kMostRows = 2;
  ScopedDiagnosticHandler quiet(model.getContext(), [](Diagnostic &) {});
  SmallVector<Tensor> batch = samples.getBatch(0);
  std::set<int64_t> axes;
  for (auto [input, data] : llvm::zip_equal(model.getInputs(), batch)) {
    TensorType type = model.getDeclaredType(input);
    for (int64_t axis : llvm::seq(data.getRank()))
      if (isOpenAxis(type, axis))
        axes.insert(axis);
    if (samples.getRows(0) > kMostRows && data.getRank() > 0 &&
        isOpenAxis(type, 0))
      data = data.sliceRows(0, std::min(kMostRows, data.getShape().front()));
  }
  Probe probe(model, model.getInputs(), tensors);
  FailureOr<SmallVector<Tensor>> values;
  if (axes.empty() || failed(values = probe.run(batch)))
    return failure();
  auto ranges = llvm::map_to_vector(*values, measureRange);
  DenseSet<Value> changing;
  for (int64_t axis : axes) {
    values->clear();
    if (failed(values = probe.run(lengthen(model, batch, axis, tensors),
                                  /*stream=*/axis + 1)))
      return failure();
    for (auto [tensor, before, after] :
         llvm::zip_equal(tensors, ranges, *values))
      if (differs(before, measureRange(after)))
        changing.insert(tensor);
  }
  return changing;
}

DenseSet<Value> qat::findOpenRanges(const CalibrationModel &model,
                                    const Statistics &statistics,
                                    const Samples *samples) {
  FailureOr<Dataflow> flow = Dataflow::analyze(model.getBody());
  if (failed(flow))
    return {};
  auto [found, possible] = findSuspects(model, *flow);
  auto rounded = llvm::filter_to_vector(possible, [&](Value tensor) {
    return flow->isActivation(tensor) && !flow->recurs(tensor) &&
           !found.contains(tensor) && statistics.lookup(model.getName(tensor));
  });
  FailureOr<DenseSet<Value>> changing;
  if (samples && !rounded.empty())
    changing = findChanging(model, *samples, rounded);
  if (succeeded(changing))
    found.insert_range(*changing);
  else
    found.insert_range(rounded);
  return std::move(found);
}
