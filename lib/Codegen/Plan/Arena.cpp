#include "Plan/Arena.h"

#include "qat/Dialect/SizeOps.h"

#include "Emit/Emitter.h"
#include "Plan/Ties.h"

#include <map>
#include <numeric>
#include <queue>

using namespace mlir;
using namespace mlir::qat;

static int64_t getAlignedBytes(Value tensor) {
  RankedTensorType type = getRankedType(tensor);
  if (!type.hasStaticShape())
    return ShapedType::kDynamic;
  return llvm::alignTo(type.getNumElements() *
                           getByteSize(getScalarTypeOf(tensor)),
                       Tensor::kAlignment);
}

bool Lifetime::isState(func::FuncOp function) const {
  return !outputs.empty() &&
         outputs.back() + countStates(function) >= function.getNumResults();
}

SmallVector<Value> Lifetime::getStoredTensors() const {
  SmallVector<Value> stored;
  for (OpResult result : llvm::concat<const OpResult>(ArrayRef(tensor), heirs))
    stored.push_back(cast<KernelOp>(result.getOwner())
                         .getStored()[result.getResultNumber()]);
  return stored;
}

namespace {

class LifetimeFinder {
public:
  explicit LifetimeFinder(func::FuncOp function)
      : sharers(findSharers(function)) {}

  void visit(Block &block);
  /// Null for a tensor that no kernel has stored.
  Lifetime *find(Value tensor) {
    auto owner = owners.find(sharers.getOrInsertLeaderValue(tensor));
    return owner == owners.end() ? nullptr : &lifetimes[owner->second];
  }
  void read(Value tensor) {
    if (Lifetime *lifetime = find(tensor))
      lifetime->last = time;
  }

  SmallVector<Lifetime, 0> lifetimes;

private:
  void write(OpResult tensor);
  void visitControl(Operation *op);

  llvm::EquivalenceClasses<Value> sharers;
  /// The position of the lifetime of each class of `sharers`.
  DenseMap<Value, size_t> owners;
  size_t time = 0;
};

} // namespace

void LifetimeFinder::write(OpResult tensor) {
  int64_t bytes = getAlignedBytes(tensor);
  if (Lifetime *lifetime = find(tensor)) {
    lifetime->last = time;
    lifetime->heirs.push_back(tensor);
    if (lifetime->bytes != bytes)
      lifetime->bytes = ShapedType::kDynamic;
    return;
  }
  owners[sharers.getLeaderValue(tensor)] = lifetimes.size();
  lifetimes.push_back({tensor, time, time, bytes});
}

void LifetimeFinder::visitControl(Operation *op) {
  size_t start = time, earlier = lifetimes.size();
  read(getPredicate(op));
  ++time;
  for (Block *body : getBodies(op))
    visit(*body);
  for (Value result : op->getResults())
    read(result);
  // What a step reads, the next one does too.
  if (isa<scf::WhileOp>(op))
    for (Lifetime &lifetime : MutableArrayRef(lifetimes).take_front(earlier))
      if (lifetime.last > start)
        lifetime.last = time;
  ++time;
}

void LifetimeFinder::visit(Block &block) {
  for (Operation &op : block) {
    if (auto size = dyn_cast<ToSizeOp>(op))
      read(size.getInput());
    if (isControl(&op))
      visitControl(&op);
    if (!isa<KernelOp>(op))
      continue;
    op.walk([&](Operation *user) {
      for (Value operand : user->getOperands())
        read(operand);
    });
    for (OpResult result : op.getResults())
      write(result);
    // Joined kernels run at the same time.
    time += !cast<KernelOp>(op).getJoinsNext();
  }
}

SmallVector<Lifetime, 0> qat::findLifetimes(func::FuncOp function) {
  LifetimeFinder finder(function);
  finder.visit(function.front());
  for (OpOperand &result : function.front().getTerminator()->getOpOperands()) {
    finder.read(result.get());
    Lifetime *lifetime = finder.find(result.get());
    if (!lifetime)
      continue;
    unsigned position = result.getOperandNumber();
    if (position + countStates(function) >= function.getNumResults())
      lifetime->outputs.clear();
    lifetime->outputs.push_back(position);
  }
  // A tensor that needs no stretching is read in place of the result.
  for (const Lifetime &lifetime : llvm::reverse(finder.lifetimes))
    if (auto stretch = dyn_cast<StretchOp>(lifetime.getKernel().getAnchor()))
      if (Lifetime *input = finder.find(stretch.getInput()))
        input->last = std::max(input->last, lifetime.last);
  return std::move(finder.lifetimes);
}

static size_t countSteps(ArrayRef<Lifetime> lifetimes) {
  size_t steps = 0;
  for (const Lifetime &lifetime : lifetimes)
    steps = std::max(steps, lifetime.last + 1);
  return steps;
}

SmallVector<int64_t> qat::assignOffsets(ArrayRef<Lifetime> lifetimes,
                                        PlacingOrder placing,
                                        const Clearances &clearances) {
  auto getClearance = [&](size_t lower, size_t upper) {
    return clearances.lookup_or(
        {lifetimes[lower].tensor, lifetimes[upper].tensor},
        lifetimes[lower].bytes);
  };
  auto order = llvm::to_vector(llvm::seq(lifetimes.size()));
  if (placing == PlacingOrder::LatestFirst)
    std::ranges::reverse(order);
  if (placing == PlacingOrder::LargestFirst)
    llvm::sort(order, [&](size_t lhs, size_t rhs) {
      return std::pair(-lifetimes[lhs].bytes, lhs) <
             std::pair(-lifetimes[rhs].bytes, rhs);
    });
  SmallVector<int64_t> offsets(lifetimes.size());
  std::vector<SmallVector<size_t>> placed(countSteps(lifetimes));
  for (size_t index : order) {
    const Lifetime &lifetime = lifetimes[index];
    // The tensor cannot start between the two offsets of any of these.
    SmallVector<std::pair<int64_t, int64_t>> taken;
    for (size_t time = lifetime.first; time <= lifetime.last; ++time) {
      for (size_t other : placed[time])
        if (time == lifetime.first || time == lifetimes[other].first)
          taken.emplace_back(offsets[other] - getClearance(index, other),
                             offsets[other] + getClearance(other, index));
      placed[time].push_back(index);
    }
    llvm::sort(taken);
    for (auto [begin, end] : taken)
      if (begin < offsets[index])
        offsets[index] = std::max(offsets[index], end);
  }
  return offsets;
}

SmallVector<int64_t> qat::assignSlots(ArrayRef<Lifetime> lifetimes) {
  SmallVector<size_t> ends;
  return llvm::map_to_vector(lifetimes, [&](const Lifetime &lifetime) {
    size_t *end =
        llvm::find_if(ends, [&](size_t last) { return last < lifetime.first; });
    if (end == ends.end())
      end = &ends.emplace_back();
    *end = lifetime.last;
    return int64_t(end - ends.begin());
  });
}

std::vector<int64_t> qat::countLiveBytes(ArrayRef<Lifetime> lifetimes) {
  std::vector<int64_t> changes(countSteps(lifetimes) + 1);
  for (const Lifetime &lifetime : lifetimes) {
    changes[lifetime.first] += lifetime.bytes;
    changes[lifetime.last + 1] -= lifetime.bytes;
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return changes;
}

bool qat::isPlanned(func::FuncOp function) {
  return !function
              .walk([](KernelOp kernel) {
                return kernel.getNumResults() == 0 || kernel.getBuffersAttr()
                           ? WalkResult::advance()
                           : WalkResult::interrupt();
              })
              .wasInterrupted();
}

namespace {
/// The tensors in the arena that are live, as time passes.
class LiveRanges {
public:
  /// Gives the tensor that is in the way, or null.
  const Lifetime *claim(const Lifetime &lifetime, int64_t offset);

private:
  using End = std::pair<size_t, int64_t>;

  /// By offset. None overlap, so only neighbours need to be compared.
  std::map<int64_t, const Lifetime *> live;
  /// The last step and the offset of each, the earliest first.
  std::priority_queue<End, std::vector<End>, std::greater<>> ends;
};
} // namespace

const Lifetime *LiveRanges::claim(const Lifetime &lifetime, int64_t offset) {
  if (lifetime.bytes == 0)
    return nullptr;
  for (; !ends.empty() && ends.top().first < lifetime.first; ends.pop())
    live.erase(ends.top().second);
  if (auto next = live.lower_bound(offset + lifetime.bytes);
      next != live.begin())
    if (auto [start, other] = *std::prev(next); start + other->bytes > offset)
      return other;
  live[offset] = &lifetime;
  ends.emplace(lifetime.last, offset);
  return nullptr;
}

LogicalResult qat::verifyBuffers(func::FuncOp function) {
  SmallVector<Lifetime, 0> lifetimes = findLifetimes(function);
  LiveRanges arena;
  std::vector<const Lifetime *> slots(lifetimes.size());
  for (const Lifetime &lifetime : lifetimes) {
    KernelOp kernel = lifetime.getKernel();
    BufferAttr buffer = lifetime.getBuffer();
    if (!buffer)
      return kernel.emitOpError("has no buffers; run --qat-plan-memory first");
    for (OpResult heir : lifetime.heirs)
      if (auto later = cast<KernelOp>(heir.getOwner());
          later.getBuffer(heir.getResultNumber()) != buffer)
        return later.emitOpError("must write to ")
               << buffer << ", which it takes over";
    if (lifetime.isState(function) && buffer.getKind() != BufferKind::Output)
      return kernel.emitOpError("must write the state to output ")
             << lifetime.outputs.back();
    if (buffer.getKind() == BufferKind::Arena &&
        ShapedType::isDynamic(lifetime.bytes))
      return kernel.emitOpError("needs a slot for what takes over its memory");
    uint64_t position = buffer.getPosition();
    const Lifetime *other = nullptr;
    switch (buffer.getKind()) {
    case BufferKind::Output:
      if (!llvm::is_contained(lifetime.outputs, position))
        return kernel.emitOpError("writes to output ")
               << position << ", but does not compute it";
      break;
    case BufferKind::Slot:
      if (position >= slots.size())
        return kernel.emitOpError("writes to slot ")
               << position << ", but the function stores only " << slots.size()
               << " tensors";
      other = std::exchange(slots[position], &lifetime);
      break;
    case BufferKind::Arena:
      other = arena.claim(lifetime, int64_t(position));
      break;
    }
    if (other && other->last >= lifetime.first) {
      InFlightDiagnostic error = kernel.emitOpError("writes to ")
                                 << buffer << ", which overlaps the live "
                                 << other->getBuffer();
      error.attachNote(other->tensor.getLoc()) << "that is written here";
      return error;
    }
  }
  return success();
}

Arena::Arena(func::FuncOp function) {
  SmallVector<Lifetime, 0> fixed;
  for (const Lifetime &lifetime : findLifetimes(function)) {
    SmallVector<Value> tensors = lifetime.getStoredTensors();
    uint64_t position = lifetime.getBuffer().getPosition();
    switch (lifetime.getBuffer().getKind()) {
    case BufferKind::Output:
      for (Value tensor : tensors)
        outputs[tensor] = position;
      break;
    case BufferKind::Slot:
      slots.resize(std::max<size_t>(slots.size(), position + 1));
      slots[position].append(tensors);
      break;
    case BufferKind::Arena:
      for (Value tensor : tensors)
        offsets[tensor] = int64_t(position);
      staticBytes = std::max(staticBytes, int64_t(position) + lifetime.bytes);
      fixed.push_back(lifetime);
      break;
    }
  }
  mostLiveBytes = *llvm::max_element(countLiveBytes(fixed));
}
