// The element-wise kernel: a fused expression over strided views.

#include "Kernels/Kernels.h"

#include "Emit/Pointwise.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qat;

/// The elements that make one task.
static constexpr int64_t kChunkElements = 8192;
/// Rows up to this length are joined, if at most this many operands repeat in
/// each. The two bound a kernel's stack.
static constexpr int64_t kLongestPeriod = 2048;
static constexpr int64_t kMostPeriodicLeaves = 8;
/// The least run that repays its preparation, for joining rows or streaming.
static constexpr int64_t kLongRun = 1024;
/// A kernel that moves more bytes than this overflows a last-level cache.
static constexpr int64_t kMostCachedBytes = 32 << 20;
static constexpr int64_t kLeastStreamElements = 1 << 15;

static bool isBroadcast(const View &view) {
  return llvm::is_contained(view.strides, 0);
}

namespace {
class MapKernel {
public:
  MapKernel(Program &program, Value tensor, const View &destination)
      : program(program), e(program.e), tensor(tensor), views{destination} {}

  /// Reads `leaf` from `view`.
  void addLeaf(Value leaf, const View &view) {
    leaves.push_back(leaf);
    views.push_back(view.broadcastTo(views.front().sizes));
  }
  /// Reads whatever the expression for the tensor starts from.
  void addLeaves(bool asRoot);
  void emit(Operation *op);

private:
  void mergeAxes();
  int64_t chooseWidth() const;
  bool repeatsEachRow(const View &view) const {
    return sizes.size() == 2 && view.strides[0] == 0 && view.strides[1] == 1;
  }
  Value emitCanJoinRows();
  void emitJoined(Operation *op, const Index &count);
  void emitRows(Operation *op, Value isNeeded);
  void launch(Operation *op, const Index &tasks, const Index &runLength,
              function_ref<void(Index, Index)> body);

  /// How a run walks the destination or a leaf.
  struct Cursor {
    Buffer buffer;
    Index start;
    Index stride;
    /// Counts positions modulo `period`.
    bool isPeriodic = false;
    /// The one element of a leaf with stride 0.
    Value element;
  };
  SmallVector<Cursor> getCursors(ArrayRef<Index> coordinates);
  Index choosePeriod();
  void makePeriodic(Cursor &cursor, Value isNeeded);
  void emitRun(ArrayRef<Cursor> cursors, const Index &begin,
               const Index &count);
  void forEachVector(const Index &begin, const Index &end,
                     function_ref<void(Index, Index)> body);
  Index emitStreams(ArrayRef<Cursor> cursors, const Index &begin,
                    const Index &end);
  void emitVector(ArrayRef<Cursor> cursors, const Index &position,
                  const Index &phase, const Lanes &lanes);

  Program &program;
  Emitter &e;
  Value tensor;
  SmallVector<Value> leaves;
  /// The destination, then one view for each leaf.
  SmallVector<View> views;
  SmallVector<Index> sizes;
  /// Conditions that hold throughout a kernel, and are often constant.
  Value streams, prefetches;
  /// 1 unless the kernel joins rows.
  Index period = 1;
};
} // namespace

void MapKernel::addLeaves(bool asRoot) {
  for (Value leaf : program.schedule.getLeaves(tensor, asRoot)) {
    View view = program.getView(leaf);
    if (!program.schedule.isView(leaf) ||
        !isStridedView(leaf.getDefiningOp())) {
      // Spelling equal dynamic sizes alike lets their axes merge.
      SmallVector<Index> shape = view.sizes;
      for (auto [size, full] :
           llvm::zip(llvm::reverse(shape), llvm::reverse(views.front().sizes)))
        size = size == 1 ? size : full;
      view = View::getDense(view.buffer, shape);
    }
    addLeaf(leaf, view);
  }
}

/// Drops axes of size 1, and joins neighbours that every view walks as one.
void MapKernel::mergeAxes() {
  SmallVector<SmallVector<Index>> strides(views.size());
  for (auto [axis, size] : llvm::enumerate(views.front().sizes)) {
    if (size == 1)
      continue;
    bool joins = !sizes.empty();
    for (auto [view, merged] : llvm::zip_equal(views, strides))
      joins = joins && merged.back() == view.strides[axis] * size;
    sizes.push_back(joins ? sizes.pop_back_val() * size : size);
    for (auto [view, merged] : llvm::zip_equal(views, strides)) {
      merged.pop_back_n(joins);
      merged.push_back(view.strides[axis]);
    }
  }
  if (sizes.empty())
    sizes.push_back(1);
  for (auto [view, merged] : llvm::zip_equal(views, strides)) {
    merged.resize(sizes.size(), 1);
    view.strides = merged;
  }
}

int64_t MapKernel::chooseWidth() const {
  // Four registers of floats pack into one of bytes. Scattered lanes cost an
  // instruction each, so those vectors stay short.
  bool scattered = llvm::any_of(views, [](const View &view) {
    return view.strides.back() != 0 && view.strides.back() != 1;
  });
  return e.target.getLanes(scattered ? 4 : 1);
}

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

/// The fewest rows that fill whole registers, so that no load at any phase
/// crosses a cache line; one row, if copying those would take too long or
/// crowd the first cache.
Index MapKernel::choosePeriod() {
  Index length = sizes.back(), chosen = length;
  Index longest = (getProduct(sizes) / 64).min(kLongestPeriod / 2);
  int64_t lanes = e.target.getLanes();
  for (int64_t rows = lanes; rows > 0; rows /= 2)
    chosen = e.select(e.both(e.isWithin(length * rows % lanes, 1),
                             e.isAtLeast(longest, length * rows)),
                      length * rows, chosen);
  return chosen.max(1);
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

void MapKernel::launch(Operation *op, const Index &tasks,
                       const Index &runLength,
                       function_ref<void(Index, Index)> body) {
  Index count = getProduct(sizes);
  int64_t movedBytes = 0;
  for (const View &view : views)
    movedBytes += isBroadcast(view) ? 0 : view.buffer.getElementBytes();
  streams = prefetches = e.getInt(e.getI1Type(), 0);
  if (chooseWidth() > e.target.getLanes()) {
    prefetches = e.isAtLeast(count, kLeastPrefetchedElements);
    if (e.target.isX86() && views.front().strides.back() == 1)
      streams = e.both(e.isAtLeast(count * movedBytes, kMostCachedBytes),
                       e.both(prefetches, e.isAtLeast(runLength, kLongRun)));
  }
  Index work = count * views.size();
  if (work.isStatic())
    work = work / e.target.getLanes();
  program.launch(op, tasks, work, [&](const Index &begin, const Index &end) {
    body(begin, end);
    e.branch(streams, [&] { e.finishStreaming(); });
  });
}

/// Whether the rows lie end to end, but for leaves that are the same in each,
/// and are short enough to gain from being walked as one.
Value MapKernel::emitCanJoinRows() {
  Index length = sizes.back();
  int64_t periodic = llvm::count_if(
      views, [&](const View &view) { return repeatsEachRow(view); });
  bool fits = llvm::all_of(views, [&](const View &view) {
    return repeatsEachRow(view) ||
           view.strides.front() == view.strides.back() * length;
  });
  if (sizes.size() != 2 || !fits || periodic > kMostPeriodicLeaves ||
      length % chooseWidth() == 0)
    return e.getInt(e.getI1Type(), 0);
  return e.both(e.isAtLeast(kLongestPeriod, length),
                e.isAtLeast(getProduct(sizes), length * 16 + kLongRun));
}

/// Each thread makes one run over its share of `count` consecutive elements.
void MapKernel::emitJoined(Operation *op, const Index &count) {
  bool isSmall = count.isStatic() && count.getStatic() <= 2 * kChunkElements;
  Index tasks = isSmall ? Index(count != 0) : count.ceilDiv(kChunkElements);
  launch(op, tasks, count, [&](const Index &begin, const Index &end) {
    Value hasTasks = e.isWithin(begin, end);
    SmallVector<Cursor> cursors = getCursors({});
    for (auto [cursor, view] : llvm::zip_equal(cursors, views))
      if (repeatsEachRow(view))
        makePeriodic(cursor, hasTasks);
    if (isSmall)
      return e.branch(hasTasks, [&] { emitRun(cursors, 0, count); });
    // Bounds that are computed outside any branch keep the loops affine.
    Index first = begin * kChunkElements;
    Index last = (end * kChunkElements).min(count);
    emitRun(cursors, first, (last - first).max(0));
  });
}

/// A task is a chunk of a long row, or several short rows.
void MapKernel::emitRows(Operation *op, Value isNeeded) {
  Index length = sizes.back(), rows = sizes.end()[-2];
  bool isShort = length.isStatic() && length.getStatic() <= 2 * kChunkElements;
  Index rowsPerTask = (Index(kChunkElements) / length.max(1)).max(1);
  SmallVector<Index> grid(sizes.begin(), sizes.end() - 2);
  grid.push_back(rows.ceilDiv(rowsPerTask));
  Index chunk = (length / (4 * kChunkElements)).min(32).max(1) * kChunkElements;
  grid.push_back(isShort ? 1 : length.ceilDiv(chunk));

  Index tasks = e.select(isNeeded, getProduct(grid), 0);
  launch(op, tasks, length, [&](const Index &begin, const Index &end) {
    e.loop(begin, end, 1, [&](const Index &task) {
      SmallVector<Index> coordinates = e.delinearize(task, grid);
      Index first = coordinates.pop_back_val() * chunk;
      Index count = isShort ? length : (length - first).min(chunk);
      Index firstRow = coordinates.back() * rowsPerTask;
      e.loop(0, (rows - firstRow).min(rowsPerTask), 1, [&](const Index &row) {
        coordinates.back() = firstRow + row;
        emitRun(getCursors(coordinates), first, count);
      });
    });
  });
}

void MapKernel::emit(Operation *op) {
  mergeAxes();
  if (sizes.size() == 1)
    return emitJoined(op, sizes.front());
  Value joins = emitCanJoinRows();
  if (!matchPattern(joins, m_Zero())) {
    llvm::SaveAndRestore joining(period, choosePeriod());
    emitJoined(op, e.select(joins, getProduct(sizes), 0));
  }
  emitRows(op,
           e.createOrFold<arith::XOrIOp>(joins, e.getInt(e.getI1Type(), 1)));
}

void qat::emitCopy(Program &program, Operation *op, Value tensor,
                   const View &destination) {
  if (llvm::is_contained(getShape(tensor), 0))
    return;
  MapKernel kernel(program, tensor, destination);
  kernel.addLeaves(/*asRoot=*/false);
  kernel.emit(op);
}

static void emitConcat(Program &program, ConcatOp op) {
  View part = program.getView(op);
  for (Value input : op.getInputs()) {
    Index size = program.getSizes(input)[op.getAxis()];
    part.sizes[op.getAxis()] = size;
    emitCopy(program, op, input, part);
    part.offset = part.offset + size * part.strides[op.getAxis()];
  }
}

static void emitPad(Program &program, PadOp op) {
  View inside = program.getView(op);
  emitCopy(program, op, op.getValue(), inside);
  inside.sizes = program.getSizes(op.getInput());
  for (auto [stride, low, interior] :
       llvm::zip_equal(inside.strides, op.getLow(), op.getInterior())) {
    inside.offset = inside.offset + stride * low;
    stride = stride * (interior + 1);
  }
  emitCopy(program, op, op.getInput(), inside);
}

void qat::emitMap(Program &program, Operation *op) {
  if (auto concat = dyn_cast<ConcatOp>(op))
    return emitConcat(program, concat);
  if (auto pad = dyn_cast<PadOp>(op))
    return emitPad(program, pad);
  Value result = op->getResult(0);
  MapKernel kernel(program, result, program.getView(result));
  if (isStridedView(op))
    kernel.addLeaf(result, program.getSourceView(op));
  else
    kernel.addLeaves(/*asRoot=*/true);
  kernel.emit(op);
}

void qat::emitGather(Program &program, GatherOp op) {
  Emitter &e = program.e;
  SmallVector<Index> sizes = program.getSizes(op.getInput());
  Index choices = sizes[op.getAxis()];
  Index outer = getProduct(ArrayRef(sizes).take_front(op.getAxis()));
  Index inner = getProduct(ArrayRef(sizes).drop_front(op.getAxis() + 1));
  Index picks = getProduct(program.getSizes(op.getIndices()));
  Buffer input = program.getBuffer(op.getInput());
  Buffer indices = program.getBuffer(op.getIndices());
  Buffer result = program.getBuffer(op);
  int64_t width = e.target.getLanes(input.getElementBytes());

  Index tasks = outer * picks;
  program.launch(
      op, tasks, tasks * inner.ceilDiv(width) * 4, [&](Index begin, Index end) {
        e.loop(begin, end, 1, [&](const Index &task) {
          SmallVector<Index> at = e.delinearize(task, {outer, picks});
          Index pick(e, e.emit<arith::IndexCastOp>(e.getIndexType(),
                                                   e.load(indices, at[1], 1)));
          Index source =
              (at[0] * choices + pick.min(choices - 1).max(0)) * inner;
          e.vectorLoop(0, inner, width, [&](Index position, Lanes lanes) {
            Value elements = e.load(input, source + position, lanes);
            e.store(elements, result, task * inner + position, lanes);
          });
        });
      });
}
