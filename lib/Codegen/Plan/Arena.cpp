#include "Plan/Arena.h"

#include "Emit/Emitter.h"
#include "qat/Dialect/Shapes.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
struct Lifetime {
  Value tensor;
  size_t first;
  size_t last;
  int64_t bytes = 0;
  int64_t offset = 0;
};
} // namespace

/// The stored tensors, in the order of their steps.
static SmallVector<Lifetime> findLifetimes(func::FuncOp function,
                                           const Schedule &schedule) {
  SmallVector<Lifetime> lifetimes;
  DenseMap<Value, size_t> positions;
  auto use = [&](Value tensor, size_t time) {
    auto found = positions.find(schedule.getOwner(tensor));
    if (found != positions.end())
      lifetimes[found->second].last = time;
  };
  for (auto [time, step] : llvm::enumerate(schedule.getSteps())) {
    for (Value tensor : step.reads)
      use(tensor, time);
    for (Value result : step.root->getResults()) {
      positions[result] = lifetimes.size();
      lifetimes.push_back({result, time, time});
    }
  }
  for (Value result : function.front().getTerminator()->getOperands())
    use(result, schedule.getSteps().size());
  return lifetimes;
}

/// Gives each tensor, the largest first, the lowest offset that is free for all
/// of its life.
static void assignOffsets(MutableArrayRef<Lifetime> lifetimes, size_t steps,
                          Arena &arena) {
  llvm::sort(lifetimes, [](const Lifetime &lhs, const Lifetime &rhs) {
    return std::pair(-lhs.bytes, lhs.first) < std::pair(-rhs.bytes, rhs.first);
  });
  std::vector<SmallVector<const Lifetime *>> placed(steps + 1);
  std::vector<int64_t> liveBytes(steps + 1);
  for (Lifetime &lifetime : lifetimes) {
    SmallVector<std::pair<int64_t, int64_t>> taken;
    for (size_t time = lifetime.first; time <= lifetime.last; ++time)
      for (const Lifetime *other : placed[time])
        if (time == lifetime.first || time == other->first)
          taken.emplace_back(other->offset, other->offset + other->bytes);
    llvm::sort(taken);
    for (auto [begin, end] : taken)
      if (begin < lifetime.offset + lifetime.bytes)
        lifetime.offset = std::max(lifetime.offset, end);

    for (size_t time = lifetime.first; time <= lifetime.last; ++time) {
      placed[time].push_back(&lifetime);
      liveBytes[time] += lifetime.bytes;
    }
    arena.offsets[lifetime.tensor] = lifetime.offset;
    arena.staticBytes =
        std::max(arena.staticBytes, lifetime.offset + lifetime.bytes);
  }
  arena.mostLiveBytes = *llvm::max_element(liveBytes);
}

Arena::Arena(func::FuncOp function, const Schedule &schedule) {
  SmallVector<Lifetime> lifetimes = findLifetimes(function, schedule);
  DenseMap<Value, unsigned> returned;
  for (OpOperand &result : function.front().getTerminator()->getOpOperands())
    returned.try_emplace(schedule.getOwner(result.get()),
                         result.getOperandNumber());

  SmallVector<Lifetime> sized;
  SmallVector<size_t> slotEnds;
  for (Lifetime &lifetime : lifetimes) {
    RankedTensorType type = getRankedType(lifetime.tensor);
    if (auto output = returned.find(lifetime.tensor);
        output != returned.end()) {
      outputs.insert(*output);
    } else if (type.hasStaticShape()) {
      lifetime.bytes = llvm::alignTo(
          type.getNumElements() * getByteSize(getScalarTypeOf(lifetime.tensor)),
          Tensor::kAlignment);
      sized.push_back(lifetime);
    } else {
      size_t slot =
          llvm::find_if(slotEnds,
                        [&](size_t end) { return end < lifetime.first; }) -
          slotEnds.begin();
      slotEnds.resize(std::max(slotEnds.size(), slot + 1));
      slots.resize(slotEnds.size());
      slotEnds[slot] = lifetime.last;
      slots[slot].push_back(lifetime.tensor);
    }
  }
  assignOffsets(sized, schedule.getSteps().size(), *this);
}
