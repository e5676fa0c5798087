// The element-wise kernel: a fused expression over strided views.

#include "Kernels/Kernels.h"

#include "Emit/Pointwise.h"

using namespace mlir;
using namespace mlir::qat;

/// The elements of a long row that make one task.
static constexpr int64_t kChunkElements = 8192;
/// Rows shorter than this do not repay a task's divisions.
static constexpr int64_t kShortRow = 256;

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
  void emitRun(ArrayRef<Index> coordinates, const Index &begin,
               const Index &count);

  Program &program;
  Emitter &e;
  Value tensor;
  SmallVector<Value> leaves;
  /// The destination, then one view for each leaf.
  SmallVector<View> views;
  SmallVector<Index> sizes;
};
} // namespace

void MapKernel::addLeaves(bool asRoot) {
  for (Value leaf : program.schedule.getLeaves(tensor, asRoot)) {
    View view = program.getView(leaf);
    if (!program.schedule.isView(leaf) || !isStridedView(leaf.getDefiningOp())) {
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

void MapKernel::emitRun(ArrayRef<Index> coordinates, const Index &begin,
                        const Index &count) {
  SmallVector<Index> starts;
  for (const View &view : views) {
    starts.push_back(view.offset);
    for (auto [coordinate, stride] : llvm::zip(coordinates, view.strides))
      starts.back() = starts.back() + coordinate * stride;
  }
  e.vectorLoop(begin, count, chooseWidth(), [&](Index position, Lanes lanes) {
    auto getOffset = [&](size_t index) {
      return starts[index] + position * views[index].strides.back();
    };
    PointwiseEmitter pointwise(e, lanes.width);
    for (auto [index, leaf] : llvm::enumerate(leaves)) {
      const View &view = views[index + 1];
      pointwise.bind(leaf, e.load(view.buffer, getOffset(index + 1), lanes,
                                  view.strides.back()));
    }
    Value stored = pointwise.getStored(tensor);
    e.store(stored, views.front().buffer, getOffset(0), lanes,
            views.front().strides.back());
  });
}

void MapKernel::emit(Operation *op) {
  mergeAxes();
  Index length = sizes.back();
  bool shortRows = length.isStatic() && length.getStatic() < kShortRow;
  bool chunked = !length.isStatic() || length.getStatic() > 2 * kChunkElements;
  bool nested = shortRows && sizes.size() > 2;

  // A task is a chunk of a row, a row, or a run of short rows.
  SmallVector<Index> grid(ArrayRef(sizes).drop_back(nested ? 2 : 1));
  if (chunked)
    grid.push_back(length.ceilDiv(kChunkElements));
  Index work = getProduct(sizes) * views.size();
  if (work.isStatic())
    work = work / e.target.getLanes();

  program.launch(op, getProduct(grid), work, [&](Index begin, Index end) {
    e.loop(begin, end, 1, [&](const Index &task) {
      SmallVector<Index> coordinates = e.delinearize(task, grid);
      if (chunked) {
        Index first = coordinates.pop_back_val() * kChunkElements;
        return emitRun(coordinates, first, (length - first).min(kChunkElements));
      }
      if (!nested)
        return emitRun(coordinates, 0, length);
      e.loop(0, sizes.end()[-2], 1, [&](const Index &row) {
        coordinates.push_back(row);
        emitRun(coordinates, 0, length);
      });
    });
  });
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
  program.launch(op, tasks, tasks * inner.ceilDiv(width) * 4,
                 [&](Index begin, Index end) {
    e.loop(begin, end, 1, [&](const Index &task) {
      SmallVector<Index> at = e.delinearize(task, {outer, picks});
      Index pick(e, e.emit<arith::IndexCastOp>(e.getIndexType(),
                                               e.load(indices, at[1], 1)));
      Index source = (at[0] * choices + pick.min(choices - 1).max(0)) * inner;
      e.vectorLoop(0, inner, width, [&](Index position, Lanes lanes) {
        Value elements = e.load(input, source + position, lanes);
        e.store(elements, result, task * inner + position, lanes);
      });
    });
  });
}
