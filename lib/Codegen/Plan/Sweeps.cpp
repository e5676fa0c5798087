#include "Plan/Sweeps.h"

#include "Emit/Emitter.h"
#include "Interfaces.h"
#include "qat/Dialect/TensorOps.h"

#include <set>

using namespace mlir;
using namespace mlir::qat;

/// Tiles fit shorter lines too badly for a ring.
static constexpr int64_t kShortestRingLine = 12;
/// Rings cost a little time and code, so they must save this share of memory.
static constexpr double kLeastRingSaving = 0.1;
/// Rings are tried for so many sizes of tensors, from the largest down.
static constexpr size_t kMostRingSizes = 8;

namespace {
/// How far apart a kernel's result and one of its inputs must start.
struct Distance {
  /// The result's below the input's, for a forward sweep, and the reverse.
  int64_t forward = 0, backward = 0;
};

/// A tensor that the kernel of `result` is the last to read.
struct Overlap {
  size_t input, result;
  Distance distance;
};

/// A tensor of which only `lines` need be stored.
struct Ring {
  size_t tensor;
  KernelOp reader;
  int64_t lines;
};

/// One way to lay out the arena. Tensors are positions in `lifetimes`.
struct ArenaLayout {
  void place();

  SmallVector<Lifetime, 0> lifetimes;
  SmallVector<Ring> rings;
  SmallVector<Overlap> overlaps;
  SmallVector<int64_t> offsets;
  int64_t bytes = 0;
};

class SweepPlanner {
public:
  SweepPlanner(func::FuncOp function, const TargetInfo &target);

  /// With rings for the tensors of at least `ringBytes`.
  ArenaLayout layOut(int64_t ringBytes) const;
  /// The sizes of the tensors that could be rings, the largest first.
  SmallVector<int64_t> getRingSizes() const;

private:
  std::optional<size_t> find(Value tensor) const;
  std::optional<Ring> findRing(size_t tensor) const;
  std::optional<Overlap> findOverlap(size_t result) const;
  std::optional<Overlap> findOverlap(const Ring &ring) const;

  /// Of the tensors at fixed offsets.
  SmallVector<Lifetime, 0> lifetimes;
  /// Those among them that nothing takes over.
  DenseMap<Value, size_t> positions;
  /// The kernels that follow a sweep, and the steps at which they run. None
  /// takes over memory, as from a state, which the kernel before it may read.
  DenseMap<Operation *, size_t> sweepers;
  SmallVector<Ring> rings;
  SmallVector<Overlap> overlaps;
};
} // namespace

/// The bytes of one position along `axis`.
static int64_t getStrideBytes(Value tensor, int64_t axis) {
  return llvm::product_of(getShape(tensor).drop_front(axis + 1)) *
         int64_t(getByteSize(getScalarTypeOf(tensor)));
}

static int64_t getPixelBytes(Value tensor) {
  return getStrideBytes(tensor, getRankedType(tensor).getRank() - 2);
}

/// Without a window, each pixel of `result` is made of that pixel of `input`.
static Distance measureDistance(Value input, Value result,
                                std::optional<Window> window) {
  int64_t read = getPixelBytes(input), written = getPixelBytes(result);
  Distance distance{TileLoop::kMostRows * written,
                    (TileLoop::kMostRows - 1) * written + read};
  // Along an axis, the two addresses drift apart evenly.
  auto drift = [&](int64_t count, int64_t gain) {
    (gain > 0 ? distance.forward : distance.backward) +=
        (count - 1) * std::abs(gain);
  };
  ArrayRef<int64_t> shape = getShape(result);
  if (!window) {
    drift(llvm::product_of(shape.drop_back()), written - read);
    return distance;
  }
  drift(shape[0], getStrideBytes(result, 0) - getStrideBytes(input, 0));
  for (int64_t axis : {1, 2}) {
    const WindowAxis &side = (*window)[axis - 1];
    int64_t stride = getStrideBytes(input, axis);
    drift(shape[axis], getStrideBytes(result, axis) - side.stride * stride);
    distance.forward += side.padBefore * stride;
    distance.backward += (side.getReach() - 1 - side.padBefore) * stride;
  }
  return distance;
}

static std::optional<Window> findWindow(Operation *op) {
  auto layer = dyn_cast<WindowInterface>(op);
  return layer ? std::optional(layer.getWindow()) : std::nullopt;
}

/// The uses of `tensor` in `kernel`, also through views.
static SmallVector<OpOperand *> findReads(KernelOp kernel, Value tensor) {
  SmallVector<OpOperand *> reads;
  kernel.walk([&](Operation *op) {
    for (OpOperand &use : op->getOpOperands()) {
      Value source = use.get();
      for (Operation *view; (view = source.getDefiningOp()) &&
                            !kernel->isAncestor(view) && isView(view);)
        source = view->getOperand(0);
      if (source == tensor)
        reads.push_back(&use);
    }
  });
  return reads;
}

SweepPlanner::SweepPlanner(func::FuncOp function, const TargetInfo &target) {
  for (const Lifetime &lifetime : findLifetimes(function)) {
    KernelOp kernel = lifetime.getKernel();
    auto anchor = dyn_cast<KernelInterface>(kernel.getAnchor());
    if (anchor && !lifetime.isState(function) && !kernel.getByRows() &&
        lifetime.bytes > 0 && anchor.followsSweep(target) &&
        getRankedType(anchor->getOperand(0)).hasStaticShape())
      sweepers[kernel] = lifetime.first;
    if (lifetime.getBuffer().getKind() != BufferKind::Arena)
      continue;
    if (lifetime.heirs.empty())
      positions[lifetime.tensor] = lifetimes.size();
    lifetimes.push_back(lifetime);
  }
  for (auto [position, lifetime] : llvm::enumerate(lifetimes)) {
    if (!sweepers.contains(lifetime.getKernel()) || !find(lifetime.tensor))
      continue;
    if (std::optional<Ring> ring = findRing(position))
      rings.push_back(*ring);
    if (std::optional<Overlap> overlap = findOverlap(position))
      overlaps.push_back(*overlap);
  }
}

std::optional<size_t> SweepPlanner::find(Value tensor) const {
  auto found = positions.find(skipReshapes(tensor));
  return found == positions.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Ring> SweepPlanner::findRing(size_t tensor) const {
  const Lifetime &lifetime = lifetimes[tensor];
  Value image = lifetime.tensor;
  if (!isa<Conv2DOp>(lifetime.getKernel().getAnchor()) || !image.hasOneUse())
    return std::nullopt;
  auto layer = dyn_cast<DepthwiseConv2DOp>(*image.user_begin());
  if (!layer)
    return std::nullopt;
  auto reader = cast<KernelOp>(layer->getParentOp());
  WindowAxis side = findWindow(layer)->front();
  // With a power of two, a mask finds the place of a line.
  auto lines = int64_t(llvm::bit_ceil<uint64_t>(side.getReach()));
  ArrayRef<int64_t> shape = getShape(image);
  if (sweepers.lookup(reader) != lifetime.first + 1 ||
      reader->getBlock() != lifetime.getKernel()->getBlock() || shape[0] != 1 ||
      shape[1] <= lines || shape[2] < kShortestRingLine)
    return std::nullopt;
  return Ring{tensor, reader, lines};
}

/// A kernel goes one way, so it overlaps one tensor: the one that saves most.
std::optional<Overlap> SweepPlanner::findOverlap(size_t result) const {
  KernelOp kernel = lifetimes[result].getKernel();
  Value stored = lifetimes[result].tensor;
  OpOperand *data = &kernel.getAnchor()->getOpOperand(0);
  std::optional<Overlap> best;
  auto consider = [&](size_t input) {
    const Lifetime &lifetime = lifetimes[input];
    if (lifetime.last != lifetimes[result].first ||
        (best && lifetimes[best->input].bytes >= lifetime.bytes))
      return;
    Distance most;
    for (OpOperand *use : findReads(kernel, lifetime.tensor)) {
      if (find(use->get()) != input ||
          (use != data && getShape(use->get()) != getShape(stored)))
        return;
      Distance own = measureDistance(use->get(), stored,
                                     use == data ? findWindow(use->getOwner())
                                                 : std::nullopt);
      most = {std::max(most.forward, own.forward),
              std::max(most.backward, own.backward)};
    }
    best = {input, result, most};
  };
  kernel.walk([&](Operation *op) {
    for (Value operand : op->getOperands())
      if (std::optional<size_t> input = find(operand))
        consider(*input);
  });
  return best;
}

/// Of the input of the ring's writer, and the result of its reader. The two
/// kernels go forward only.
std::optional<Overlap> SweepPlanner::findOverlap(const Ring &ring) const {
  const Lifetime &between = lifetimes[ring.tensor];
  KernelOp writer = between.getKernel(), reader = ring.reader;
  Value data = writer.getAnchor()->getOperand(0), stored = reader.getResult(0);
  std::optional<size_t> input = find(data), result = find(stored);
  if (!input || !result || lifetimes[*input].last != between.first ||
      findReads(writer, lifetimes[*input].tensor).size() != 1)
    return std::nullopt;
  WindowAxis first = findWindow(writer.getAnchor())->front();
  WindowAxis second = findWindow(reader.getAnchor())->front();
  auto getDistance = [&](int64_t line) {
    int64_t unwritten =
        line * second.stride - second.padBefore + second.getReach();
    return (line + 1) * getStrideBytes(stored, 1) -
           (unwritten * first.stride - first.padBefore) *
               getStrideBytes(data, 1);
  };
  int64_t forward = std::max(
      {int64_t(1), getDistance(0), getDistance(second.getOutput() - 1)});
  return Overlap{*input, *result, {forward, lifetimes[*input].bytes}};
}

SmallVector<int64_t> SweepPlanner::getRingSizes() const {
  std::set<int64_t, std::greater<>> sizes;
  for (const Ring &ring : rings)
    sizes.insert(lifetimes[ring.tensor].bytes);
  return llvm::to_vector(sizes);
}

ArenaLayout SweepPlanner::layOut(int64_t ringBytes) const {
  ArenaLayout layout{lifetimes};
  DenseSet<size_t> writingSteps;
  for (const Ring &ring : rings) {
    Lifetime &lifetime = layout.lifetimes[ring.tensor];
    if (lifetime.bytes < ringBytes)
      continue;
    lifetime.bytes = int64_t(llvm::alignTo(
        ring.lines * getStrideBytes(lifetime.tensor, 1), Tensor::kAlignment));
    writingSteps.insert(lifetime.first);
    layout.rings.push_back(ring);
    if (std::optional<Overlap> overlap = findOverlap(ring))
      layout.overlaps.push_back(*overlap);
  }
  // What a ring's writer reads lasts until its reader has finished.
  for (Lifetime &lifetime : layout.lifetimes)
    lifetime.last += writingSteps.contains(lifetime.last);
  for (const Overlap &overlap : overlaps) {
    size_t step = lifetimes[overlap.result].first;
    if (!writingSteps.contains(step) && !writingSteps.contains(step - 1))
      layout.overlaps.push_back(overlap);
  }
  layout.place();
  return layout;
}

void ArenaLayout::place() {
  Clearances clearances;
  auto add = [&](size_t lower, size_t upper, int64_t distance) {
    clearances[{lifetimes[lower].tensor, lifetimes[upper].tensor}] =
        std::min<int64_t>(llvm::alignTo(distance, Tensor::kAlignment),
                          lifetimes[lower].bytes);
  };
  for (auto [input, result, distance] : overlaps) {
    add(result, input, distance.forward);
    add(input, result, distance.backward);
  }
  // No one order is best once tensors may overlap.
  using enum PlacingOrder;
  bytes = INT64_MAX;
  for (PlacingOrder order : {LargestFirst, EarliestFirst, LatestFirst}) {
    SmallVector<int64_t> tried = assignOffsets(lifetimes, order, clearances);
    int64_t end = 0;
    for (auto [lifetime, offset] : llvm::zip_equal(lifetimes, tried))
      end = std::max(end, offset + lifetime.bytes);
    if (end < bytes)
      std::tie(bytes, offsets) = std::pair(end, std::move(tried));
  }
}

/// Equal layers share their code only if they go the same way, so overlaps are
/// dropped where there is room without them.
static ArenaLayout dropNeedlessOverlaps(const ArenaLayout &layout) {
  std::vector<int64_t> live = countLiveBytes(layout.lifetimes);
  ArenaLayout plainer = layout;
  llvm::erase_if(plainer.overlaps, [&](const Overlap &overlap) {
    return live[layout.lifetimes[overlap.result].first] <= layout.bytes;
  });
  plainer.place();
  return plainer.bytes <= layout.bytes ? plainer : layout;
}

Sweeps qat::shrinkArena(Arena &arena, func::FuncOp function,
                        const TargetInfo &target) {
  SweepPlanner planner(function, target);
  ArenaLayout best = planner.layOut(INT64_MAX);
  SmallVector<int64_t> sizes = planner.getRingSizes();
  for (int64_t ringBytes : ArrayRef(sizes).take_front(kMostRingSizes))
    if (ArenaLayout other = planner.layOut(ringBytes);
        double(other.bytes) <= (1 - kLeastRingSaving) * double(best.bytes))
      best = std::move(other);
  Sweeps sweeps;
  if (best.bytes >= arena.staticBytes)
    return sweeps;
  best = dropNeedlessOverlaps(best);

  arena.staticBytes = best.bytes;
  for (auto [lifetime, offset] : llvm::zip_equal(best.lifetimes, best.offsets))
    for (Value tensor : lifetime.getStoredTensors())
      arena.offsets[tensor] = offset;
  for (auto [input, result, distance] : best.overlaps) {
    int64_t above = best.offsets[result] - best.offsets[input];
    sweeps[best.lifetimes[result].getKernel()].isBackward =
        above >= 0 && above < best.lifetimes[input].bytes;
  }
  for (const Ring &ring : best.rings) {
    sweeps[best.lifetimes[ring.tensor].getKernel()].resultRing = ring.lines;
    sweeps[ring.reader].inputRing = ring.lines;
  }
  return sweeps;
}
