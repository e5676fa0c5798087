// How the element-wise kernel merges axes, and shares them out as tasks.

#include "Kernels/MapKernel.h"

#include "mlir/IR/Matchers.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qat;

/// The elements that make one task.
static constexpr int64_t kChunkElements = 8192;
/// The least run that repays its preparation, for joining rows or streaming.
static constexpr int64_t kLongRun = 1024;
/// A kernel that moves more bytes than this overflows a last-level cache.
static constexpr int64_t kMostCachedBytes = 32 << 20;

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

void MapKernel::launch(Operation *op, const Index &tasks,
                       const Index &runLength,
                       function_ref<void(Index, Index)> body) {
  Index count = getProduct(sizes);
  int64_t movedBytes = 0;
  for (const View &view : views)
    movedBytes += isBroadcast(view) ? 0 : view.buffer.getElementBytes();
  streams = prefetches = e.getInt(e.getI1Type(), 0);
  if (chooseWidth() > e.target.getLanes() && !e.target.hasLittleMemory) {
    prefetches = e.isAtLeast(count, kLeastPrefetchedElements);
    if (e.instructions.hasStreamingStores() &&
        views.front().strides.back() == 1)
      streams = e.both(e.isAtLeast(count * movedBytes, kMostCachedBytes),
                       e.both(prefetches, e.isAtLeast(runLength, kLongRun)));
  }
  Index work = count * views.size();
  if (work.isStatic())
    work = work / e.target.getLanes();
  program.launch(op, tasks, work, [&](const Index &begin, const Index &end) {
    body(begin, end);
    e.branch(streams, [&] { e.instructions.emitStreamFence(e); });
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
      length % chooseWidth() == 0 || e.target.hasLittleMemory)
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
  fixedPoint.plan(tensor, leaves);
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

void qat::emitMap(Program &program, Operation *op) {
  Value result = op->getResult(0);
  MapKernel kernel(program, result, program.getView(result));
  if (isStridedView(op))
    kernel.addLeaf(result, program.getSourceView(op));
  else
    kernel.addLeaves(/*asRoot=*/true);
  kernel.emit(op);
}
