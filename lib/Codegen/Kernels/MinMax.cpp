// `qat.min_max`: one pass over the data, in the order in which it lies.

#include "Kernels/Kernels.h"

#include "Emit/Arithmetic.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::qat;

/// Threads share a channel in parts of at least this size, and at most so many.
static constexpr int64_t kLeastPartElements = 1 << 18;
static constexpr int64_t kMostParts = 64;
/// A channel's runs of at least this length are reduced in registers.
static constexpr int64_t kLongScan = 256;
/// Shorter ones are reduced into a strip of at most this many columns, which
/// stays in the first cache; it holds several rows if they are narrow.
static constexpr int64_t kWidestStrip = 4096;
static constexpr int64_t kNarrowStrip = 1024;

static constexpr std::array kKinds = {ReduceKind::Min, ReduceKind::Max};

namespace {
/// Sees its input as `[rows, channels, run]`.
class MinMaxKernel {
public:
  MinMaxKernel(Program &program, MinMaxOp op);
  void emit();

private:
  using Strips = std::array<Buffer, 2>;

  Emitter::Values emitIdentities(int64_t lanes);
  Value load(const Index &offset, const Lanes &lanes);
  void store(ValueRange extremes, const Index &channel);
  void launch(
      const Index &groups, Value isNeeded,
      function_ref<void(Index group, Index part)> emitTask,
      function_ref<void()> prepare = [] {});
  void emitRuns(const Index &channel, const Index &part);
  void emitStrip(const Strips &strips, const Index &first, const Index &count,
                 const Index &part);
  void foldIntoStrip(const Strips &strips, ArrayRef<Index> starts,
                     const Index &length);

  Program &program;
  Emitter &e;
  MinMaxOp op;
  ScalarType type;
  int64_t width;
  Index rows = 1, channels = 1, run = 1, parts = 1;
  Value prefetches;
};
} // namespace

MinMaxKernel::MinMaxKernel(Program &program, MinMaxOp op)
    : program(program), e(program.e), op(op),
      type(getScalarTypeOf(op.getInput())),
      width(e.target.vectorBytes ? 4 * e.target.getLanes(getByteSize(type))
                                 : 1) {
  SmallVector<Index> sizes = program.getSizes(op.getInput());
  std::optional<uint64_t> axis = op.getAxis();
  if (axis) {
    rows = getProduct(ArrayRef(sizes).take_front(*axis));
    channels = sizes[*axis];
  }
  run = getProduct(ArrayRef(sizes).drop_front(axis ? *axis + 1 : 0));
  prefetches = e.isAtLeast(getProduct(sizes), kLeastPrefetchedElements);
}

Emitter::Values MinMaxKernel::emitIdentities(int64_t lanes) {
  return llvm::map_to_vector(kKinds, [&](ReduceKind kind) {
    return emitIdentity(e, kind, op.getInput(), type, lanes);
  });
}

Value MinMaxKernel::load(const Index &offset, const Lanes &lanes) {
  Buffer input = program.getBuffer(op.getInput());
  if (width > 1)
    e.branch(prefetches, [&] { e.prefetchAhead(input, offset, lanes.width); });
  return e.load(input, offset, lanes);
}

void MinMaxKernel::store(ValueRange extremes, const Index &channel) {
  for (auto [kind, extreme, result] :
       llvm::zip(kKinds, extremes, op.getResults())) {
    // Adding zero turns -0 into +0.
    Value value = e.emit<arith::AddFOp>(extreme, emitConstant(e, type, 1, 0));
    Buffer buffer = program.getBuffer(result);
    auto merge = kind == ReduceKind::Min ? arith::AtomicRMWKind::minimumf
                                         : arith::AtomicRMWKind::maximumf;
    e.branch(
        e.isAtLeast(parts, 2),
        [&] {
          e.emit<memref::AtomicRMWOp>(merge, value, buffer.memref,
                                      e.materialize(channel));
        },
        [&] { e.store(value, buffer, channel, 1); });
  }
}

/// Reduces a part of each run of one channel.
void MinMaxKernel::emitRuns(const Index &channel, const Index &part) {
  Index first = run * part / parts;
  Index count = run * (part + 1) / parts - first;
  auto step = [&](const Index &offset, const Lanes &lanes, ValueRange before) {
    Value elements = load(offset, lanes);
    // The unused lanes hold NaN, which changes nothing.
    if (!lanes.isFull())
      elements = e.emit<arith::SelectOp>(e.getMask(lanes), elements,
                                         emitConstant(e, type, width, NAN));
    return Emitter::Values{
        emitCombine(e, kKinds[0], type, before[0], elements),
        emitCombine(e, kKinds[1], type, before[1], elements)};
  };
  Emitter::Values extremes = e.loop(
      0, rows, 1, emitIdentities(width), [&](Index row, ValueRange before) {
        Index start = (row * channels + channel) * run + first;
        Index length = count / (kStreams * width) * width;
        Emitter::Values most = e.loop(
            0, length, width, before, [&](Index position, Emitter::Values so) {
              for (int64_t stream = 0; stream < kStreams; ++stream)
                so = step(start + length * stream + position, width, so);
              return so;
            });
        Index done = length * kStreams;
        return e.vectorLoop(0, count - done, width, most,
                            [&](Index position, Lanes lanes, ValueRange so) {
                              return step(start + done + position, lanes, so);
                            });
      });
  for (auto [kind, extreme] : llvm::zip_equal(kKinds, extremes))
    extreme = emitCombineLanes(e, kind, type, extreme);
  store(extremes, channel);
}

void MinMaxKernel::foldIntoStrip(const Strips &strips, ArrayRef<Index> starts,
                                 const Index &length) {
  e.vectorLoop(0, length, width, [&](const Index &column, const Lanes &lanes) {
    auto loaded = llvm::map_to_vector(starts, [&](const Index &start) {
      return load(start + column, lanes);
    });
    for (auto [kind, strip] : llvm::zip_equal(kKinds, strips)) {
      Value extreme = e.load(strip, column, lanes);
      for (Value elements : loaded)
        extreme = emitCombine(e, kind, type, extreme, elements);
      e.store(extreme, strip, column, lanes);
    }
  });
}

/// Reduces a part of the rows of `count` channels from `first`.
void MinMaxKernel::emitStrip(const Strips &strips, const Index &first,
                             const Index &count, const Index &part) {
  Index firstRow = rows * part / parts;
  Index rowCount = rows * (part + 1) / parts - firstRow;
  // Only whole rows can be narrow enough to be joined.
  Index rowLength = channels * run, columns = count * run;
  Index joined = (Index(kNarrowStrip) / rowLength.max(1)).min(rowCount).max(1);
  e.loop(0, joined * columns, width, [&](const Index &column) {
    for (auto [identity, strip] : llvm::zip(emitIdentities(width), strips))
      e.store(identity, strip, column, width);
  });
  // The streams share each update of the strip. Their last steps may see rows
  // twice, which changes no extreme.
  Index steps = rowCount.ceilDiv(joined * kStreams);
  e.loop(0, steps, 1, [&](const Index &step) {
    SmallVector<Index> starts;
    for (int64_t stream = 0; stream < kStreams; ++stream) {
      Index row = ((steps * stream + step) * joined).min(rowCount - joined);
      starts.push_back((firstRow + row) * rowLength + first * run);
    }
    foldIntoStrip(strips, starts, joined * columns);
  });

  e.loop(0, count, 1, [&](const Index &channel) {
    auto foldRun = [&](const Index &row, ValueRange before) {
      Index start = row * columns + channel * run;
      return e.loop(0, run, 1, before, [&](Index position, ValueRange so) {
        Emitter::Values next;
        for (auto [kind, strip, extreme] : llvm::zip_equal(kKinds, strips, so))
          next.push_back(emitCombine(e, kind, type, extreme,
                                     e.load(strip, start + position, 1)));
        return next;
      });
    };
    store(e.loop(0, joined, 1, emitIdentities(1), foldRun), first + channel);
  });
}

void MinMaxKernel::launch(const Index &groups, Value isNeeded,
                          function_ref<void(Index, Index)> emitTask,
                          function_ref<void()> prepare) {
  Index work = rows * channels * run;
  if (work.isStatic())
    work = work / e.target.getLanes();
  program.launch(op, e.select(isNeeded, groups * parts, 0), work,
                 [&](const Index &begin, const Index &end) {
                   prepare();
                   e.loop(begin, end, 1, [&](const Index &task) {
                     emitTask(task / parts, task % parts);
                   });
                 });
}

void MinMaxKernel::emit() {
  // Emptying a strip is scalar work, which only many rows repay.
  constexpr int64_t kManyRows = 16;
  Value usesStrips = e.both(e.isWithin(run, kLongScan),
                            e.isAtLeast(rows, run == 1 ? 0 : kManyRows));
  Index perStrip = Index(kWidestStrip) / run.max(1).min(kLongScan);
  Index group = e.select(usesStrips, rows * perStrip.min(channels), rows) * run;
  if (e.target.hasThreads)
    parts = (group / kLeastPartElements).min(kMostParts).max(1);

  // Parts merge into the results atomically, so those start as identities.
  program.launch(op, e.select(e.isAtLeast(parts, 2), channels, 0), 1,
                 [&](const Index &begin, const Index &end) {
                   e.loop(begin, end, 1, [&](const Index &channel) {
                     for (auto [identity, result] :
                          llvm::zip(emitIdentities(1), op.getResults()))
                       e.store(identity, program.getBuffer(result), channel, 1);
                   });
                 });

  Strips strips;
  launch(
      channels.ceilDiv(perStrip), usesStrips,
      [&](const Index &strip, const Index &part) {
        Index first = strip * perStrip;
        emitStrip(strips, first, (channels - first).min(perStrip), part);
      },
      [&] {
        for (Buffer &strip : strips)
          strip = e.allocateScratch(getStorageType(e.getContext(), type),
                                    kWidestStrip);
      });
  launch(channels,
         e.createOrFold<arith::XOrIOp>(usesStrips, e.getInt(e.getI1Type(), 1)),
         [&](const Index &channel, const Index &part) {
           emitRuns(channel, part);
         });
}

void qat::emitMinMax(Program &program, MinMaxOp op) {
  MinMaxKernel(program, op).emit();
}
