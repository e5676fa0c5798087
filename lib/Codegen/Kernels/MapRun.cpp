// The loops of the element-wise kernel along one run of elements.

#include "Kernels/MapKernel.h"

#include "Emit/Pointwise.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qat;

static constexpr int64_t kLeastStreamElements = 1 << 15;

SmallVector<MapKernel::Cursor>
MapKernel::getCursors(ArrayRef<Index> coordinates) {
  SmallVector<Cursor> cursors;
  for (const View &view : views) {
    Cursor cursor{view.buffer, view.offset, view.strides.back()};
    for (auto [coordinate, stride] : llvm::zip(coordinates, view.strides))
      cursor.start = cursor.start + coordinate * stride;
    if (cursor.stride == 0 && !cursors.empty())
      cursor.element = e.load(cursor.buffer, cursor.start, 1);
    cursors.push_back(cursor);
  }
  return cursors;
}

/// Repeats a row for a period and one more vector, which can so be loaded at
/// any phase.
void MapKernel::makePeriodic(Cursor &cursor, Value isNeeded) {
  Index length = sizes.back();
  int64_t width = chooseWidth();
  Buffer copy = e.allocateScratch(
      cursor.buffer.getElementType(),
      (period.isStatic() ? period.getStatic() : kLongestPeriod) + width);
  e.branch(isNeeded, [&] {
    e.loop(0, length, 1, [&](const Index &position) {
      Value element = e.load(cursor.buffer, cursor.start + position, 1);
      e.store(element, copy, position, 1);
    });
    e.loop(0, period + width - length, 1, [&](const Index &position) {
      e.store(e.load(copy, position, 1), copy, length + position, 1);
    });
  });
  cursor = {copy, 0, 1, /*isPeriodic=*/true};
}

void MapKernel::emitVector(ArrayRef<Cursor> cursors, const Index &position,
                           const Index &phase, const Lanes &lanes) {
  auto getOffset = [&](const Cursor &cursor) {
    return cursor.isPeriodic ? phase : cursor.start + position * cursor.stride;
  };
  e.branch(prefetches, [&] {
    for (auto [cursor, view] : llvm::drop_begin(llvm::zip(cursors, views)))
      if (cursor.stride == 1 && !isBroadcast(view))
        e.prefetchAhead(cursor.buffer, getOffset(cursor), lanes.width);
    // A masked store is slow to fetch a line by itself.
    if (!lanes.isFull() && cursors[0].stride == 1)
      e.prefetchAhead(cursors[0].buffer, getOffset(cursors[0]), lanes.width);
  });
  PointwiseEmitter pointwise(e, lanes.width);
  for (auto [leaf, cursor] : llvm::zip_equal(leaves, cursors.drop_front()))
    pointwise.bind(leaf, cursor.element
                             ? e.splat(cursor.element, lanes.width)
                             : e.load(cursor.buffer, getOffset(cursor), lanes,
                                      cursor.stride));
  fixedPoint.bind(pointwise, lanes, [&](Value leaf) {
    return getOffset(cursors[1 + (llvm::find(leaves, leaf) - leaves.begin())]);
  });
  Value stored = pointwise.getStored(tensor);

  const Cursor &to = cursors.front();
  auto store = [&] {
    e.store(stored, to.buffer, getOffset(to), lanes, to.stride);
  };
  if (!lanes.isFull())
    return store();
  e.branch(streams, [&] { e.stream(stored, to.buffer, getOffset(to)); }, store);
}

/// Calls `body` with the position and the phase of each vector.
void MapKernel::forEachVector(const Index &begin, const Index &end,
                              function_ref<void(Index, Index)> body) {
  int64_t width = chooseWidth();
  Index advance = Index(width) % period;
  e.loop(begin, end, width, e.materialize(begin % period),
         [&](const Index &position, ValueRange carried) {
           Index phase(e, carried.front());
           body(position, phase);
           if (advance != 0) {
             phase = phase + advance;
             phase = e.select(e.isWithin(phase, period), phase, phase - period);
           }
           return Emitter::Values{e.materialize(phase)};
         });
}

/// If the kernel streams, covers nearly all of the range, and returns how much.
Index MapKernel::emitStreams(ArrayRef<Cursor> cursors, const Index &begin,
                             const Index &end) {
  int64_t width = chooseWidth();
  // Parts of whole periods are all at the same phase.
  Index unit = period * width;
  Index part = e.select(streams, (end - begin) / (unit * kStreams) * unit, 0);
  // Short streams are slow to start, so those take turns at one sequence.
  Value areApart = e.isAtLeast(part, period == 1 ? kLeastStreamElements : 0);
  Index gap = e.select(areApart, part, width);
  Index pace = e.select(areApart, 1, kStreams);
  llvm::SaveAndRestore streaming(streams, e.getInt(e.getI1Type(), 1));
  forEachVector(
      begin, begin + part, [&](const Index &position, const Index &phase) {
        for (int64_t stream = 0; stream < kStreams; ++stream)
          emitVector(cursors, begin + (position - begin) * pace + gap * stream,
                     phase, width);
      });
  return part * kStreams;
}

void MapKernel::emitRun(ArrayRef<Cursor> cursors, const Index &begin,
                        const Index &count) {
  int64_t width = chooseWidth();
  bool mayStream = !matchPattern(streams, m_Zero());
  if (!mayStream && period == 1)
    return e.vectorLoop(begin, count, width, [&](Index position, Lanes lanes) {
      emitVector(cursors, position, 0, lanes);
    });

  // A partial vector at the head aligns the streaming stores.
  Index head = 0;
  if (mayStream) {
    const Cursor &to = cursors.front();
    Index gap = e.getAddress(to.buffer, to.start + begin) * -1 %
                e.target.vectorBytes / to.buffer.getElementBytes();
    head = e.select(streams, gap.min(count), 0);
  }
  Index first = begin + head, rest = (count - head) % width;
  Index tail = begin + count - rest;
  {
    // Data in the cache would notice a branch, and gains from prefetching too,
    // since LLVM may load the lines of a vector backwards.
    llvm::SaveAndRestore prefetching(prefetches,
                                     getConstantIntValue(prefetches)
                                         ? prefetches
                                         : e.getInt(e.getI1Type(), 1));
    Index streamed = mayStream ? emitStreams(cursors, first, tail) : 0;
    llvm::SaveAndRestore streaming(streams, e.getInt(e.getI1Type(), 0));
    forEachVector(first + streamed, tail,
                  [&](const Index &position, const Index &phase) {
                    emitVector(cursors, position, phase, width);
                  });
  }
  // One copy of the masked code serves both ends.
  e.loop(head == 0, 2, 1, [&](const Index &end) {
    Value isHead = e.isWithin(end, 1);
    Index position = e.select(isHead, begin, tail);
    Index active = e.select(isHead, head, rest);
    e.branch(e.isAtLeast(active, 1), [&] {
      emitVector(cursors, position, position % period, {width, active});
    });
  });
}
