// The largest elements of a row, and non-maximum suppression. Both keep a heap
// in the memory of their result, so no size needs scratch memory.

#include "Emit/Arithmetic.h"
#include "Kernels/Kernels.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::qat;
using arith::CmpIPredicate;
using Values = Emitter::Values;

static constexpr ScalarType kScore = ScalarType::F32;

/// Runs `body` on the values that it gives, for as long as `goesOn` holds.
static Values repeat(Emitter &e, ValueRange initial,
                     function_ref<Value(ValueRange)> goesOn,
                     function_ref<Values(ValueRange)> body) {
  auto loop = scf::WhileOp::create(e, initial.getTypes(), initial);
  OpBuilder::InsertionGuard guard(e);
  SmallVector<Location> locs(initial.size(), e.getLoc());
  ValueRange before =
      e.createBlock(&loop.getBefore(), {}, initial.getTypes(), locs)
          ->getArguments();
  scf::ConditionOp::create(e, goesOn(before), before);
  Block *after = e.createBlock(&loop.getAfter(), {}, initial.getTypes(), locs);
  scf::YieldOp::create(e, body(after->getArguments()));
  return loop.getResults();
}

static Index toIndex(Emitter &e, Value integer) {
  return {e, e.emit<arith::IndexCastOp>(e.getIndexType(), integer)};
}

static Value toEntry(Emitter &e, const Index &index) {
  return emitSequence(e, e.getI64Type(), index, 0, 1);
}

namespace {
/// A binary heap of `i64` entries, in which no entry lies above its parent.
struct Heap {
  Value get(const Index &place) const {
    return e.load(memory, start + place, 1);
  }
  void set(const Index &place, Value entry) const {
    e.store(entry, memory, start + place, 1);
  }
  /// Puts `entry` at `place`, or as far below it as it belongs.
  void sink(Value entry, const Index &place, const Index &size) const;
  /// Makes a heap of any entries.
  void build(const Index &size) const;

  Emitter &e;
  Buffer memory;
  Index start;
  function_ref<Value(Value, Value)> liesAbove;
};
} // namespace

void Heap::sink(Value entry, const Index &place, const Index &size) const {
  // The hole moves down; a child at `size` ends the walk.
  Values last = repeat(
      e, {e.materialize(place), e.materialize(place * 2 + 1)},
      [&](ValueRange at) { return e.isWithin({e, at[1]}, size); },
      [&](ValueRange at) {
        Index hole(e, at[0]), left(e, at[1]), right = (left + 1).min(size - 1);
        Value first = get(left);
        Index child = e.select(liesAbove(get(right), first), right, left);
        Value moved = get(child), rises = liesAbove(moved, entry);
        set(hole, moved);
        Value next = e.materialize(e.select(rises, child, hole));
        return Values{next,
                      e.materialize(e.select(rises, child * 2 + 1, size))};
      });
  set({e, last[0]}, entry);
}

void Heap::build(const Index &size) const {
  e.loop(0, size / 2, 1, [&](const Index &number) {
    Index place = size / 2 - 1 - number;
    sink(get(place), place, size);
  });
}

//===----------------------------------------------------------------------===//
// The largest elements
//===----------------------------------------------------------------------===//

/// The heap holds the best so far, with the worst of them on top.
static void emitLargestOfRow(const Heap &heap, const Index &count,
                             const Index &length) {
  Emitter &e = heap.e;
  e.loop(0, count, 1,
         [&](const Index &place) { heap.set(place, toEntry(e, place)); });
  heap.build(count);
  e.loop(count, length, 1, [&](const Index &position) {
    Value entry = toEntry(e, position);
    e.branch(heap.liesAbove(heap.get(0), entry),
             [&] { heap.sink(entry, 0, count); });
  });
  e.loop(1, count, 1, [&](const Index &done) {
    Index size = count - done;
    Value entry = heap.get(size);
    heap.set(size, heap.get(0));
    heap.sink(entry, 0, size);
  });
}

void qat::emitTopK(Program &program, TopKOp op) {
  Emitter &e = program.e;
  SmallVector<Index> sizes = program.getSizes(op.getInput());
  Index length = sizes.pop_back_val(), count = program.getSizes(op).back();
  Index rows = getProduct(sizes) * count.min(1);
  Buffer input = program.getBuffer(op.getInput());
  Buffer result = program.getBuffer(op);
  ScalarType type = getScalarTypeOf(op.getInput());
  program.launch(op, rows, rows * length * 4, [&](Index begin, Index end) {
    e.loop(begin, end, 1, [&](const Index &row) {
      auto isLess = [&](Value x, Value y) -> Value {
        Value less = emitCompare(e, Predicate::Lt, type, x, y);
        if (!isFloat(type))
          return less;
        Value isNumber = emitCompare(e, Predicate::Eq, type, x, x);
        return e.emit<arith::OrIOp>(
            less, e.both(isNumber, emitCompare(e, Predicate::Ne, type, y, y)));
      };
      auto isWorse = [&](Value lhs, Value rhs) {
        Value x = e.load(input, row * length + toIndex(e, lhs), 1);
        Value y = e.load(input, row * length + toIndex(e, rhs), 1);
        Value less = isLess(x, y), greater = isLess(y, x);
        Value isLater = e.emit<arith::CmpIOp>(CmpIPredicate::sgt, lhs, rhs);
        return e.emit<arith::SelectOp>(e.emit<arith::OrIOp>(less, greater),
                                       less, isLater);
      };
      emitLargestOfRow({e, result, row * count, isWorse}, count, length);
    });
  });
}

//===----------------------------------------------------------------------===//
// Suppression
//===----------------------------------------------------------------------===//

namespace {
/// The candidates are a heap at the start of the result's row, and the picks
/// grow from its end. A candidate meets the picks only when it is on top, so
/// most boxes are never compared.
class SuppressKernel {
public:
  SuppressKernel(Program &program, SuppressOp op)
      : program(program), e(program.e), op(op),
        sizes(program.getSizes(op.getScores())), count(sizes.back()) {}

  void emit();

private:
  Value apply(BinaryKind kind, Value x, Value y) {
    return emitBinary(e, kind, kScore, x, y);
  }
  Value exceeds(Value x, Value y) {
    return emitCompare(e, Predicate::Gt, kScore, x, y);
  }
  Value readScalar(Value tensor) {
    return e.load(program.getBuffer(tensor), 0, 1);
  }
  Value encode(Value score, const Index &box);
  Value emitOverlap(const Index &first, const Index &second);
  Values meetPicks(const Heap &heap, const Index &box, const Index &picks);
  Index gatherCandidates(const Heap &heap);
  Values takeCandidate(const Heap &heap, const Index &size, const Index &picks);
  void finishRow(const Heap &heap, const Index &picks);

  Program &program;
  Emitter &e;
  SuppressOp op;
  SmallVector<Index> sizes;
  Index count;
  Value mostOverlap, leastScore;
  /// Of the present row: its first score, and its first box.
  Index start, firstBox;
};
} // namespace

/// An entry whose order as an integer is that of the candidates.
Value SuppressKernel::encode(Value score, const Index &box) {
  Type i64 = e.getI64Type();
  // Adding a zero makes -0 equal to +0.
  score = apply(BinaryKind::Add, score, emitConstant(e, kScore, 1, 0));
  Value bits = e.resize(e.bitcast(score, e.getI32Type()), 64, false);
  Value flip = e.emit<arith::ShRUIOp>(
      e.emit<arith::ShRSIOp>(bits, e.getInt(i64, 63)), e.getInt(i64, 33));
  Value key = e.emit<arith::ShLIOp>(e.emit<arith::XOrIOp>(bits, flip),
                                    e.getInt(i64, 32));
  return e.emit<arith::OrIOp>(
      key, e.emit<arith::SubIOp>(e.getInt(i64, UINT32_MAX), toEntry(e, box)));
}

Value SuppressKernel::emitOverlap(const Index &first, const Index &second) {
  using enum BinaryKind;
  Buffer boxes = program.getBuffer(op.getBoxes());
  if (op.getOverlaps())
    return e.load(boxes, (firstBox + first) * count + second, 1);
  Value zero = emitConstant(e, kScore, 1, 0), shared;
  std::array<Value, 2> areas;
  for (int64_t side : {0, 1}) {
    Value low, high;
    for (auto [area, box] : llvm::zip_equal(areas, std::array{first, second})) {
      Value one = e.load(boxes, (firstBox + box) * 4 + side, 1);
      Value other = e.load(boxes, (firstBox + box) * 4 + side + 2, 1);
      Value from = apply(Min, one, other), to = apply(Max, one, other);
      Value length = apply(Sub, to, from);
      area = area ? apply(Mul, area, length) : length;
      low = low ? apply(Max, low, from) : from;
      high = high ? apply(Min, high, to) : to;
    }
    Value length = apply(Max, apply(Sub, high, low), zero);
    shared = shared ? apply(Mul, shared, length) : length;
  }
  Value joint = apply(Sub, apply(Add, areas[0], areas[1]), shared);
  Value hasArea = exceeds(areas[0], zero);
  hasArea = e.both(hasArea, exceeds(areas[1], zero));
  return e.emit<arith::SelectOp>(hasArea, apply(Div, shared, joint), zero);
}

/// Whether `box` is still a candidate, and its score. The latest picks come
/// first, since those are the likeliest to overlap it.
Values SuppressKernel::meetPicks(const Heap &heap, const Index &box,
                                 const Index &picks) {
  Value own = e.load(program.getBuffer(op.getScores()), start + box, 1);
  Value yes = e.getInt(e.getI1Type(), 1), isSoft, scale;
  if (op.getSigma()) {
    Value sigma = readScalar(op.getSigma()),
          zero = emitConstant(e, kScore, 1, 0);
    isSoft = exceeds(sigma, zero);
    scale = e.emit<arith::SelectOp>(
        isSoft, apply(BinaryKind::Div, emitConstant(e, kScore, 1, -0.5), sigma),
        zero);
  }
  return repeat(
      e, {yes, own, e.materialize(count - picks)},
      [&](ValueRange in) {
        return e.both(in[0], e.isWithin({e, in[2]}, count));
      },
      [&](ValueRange in) {
        Index place(e, in[2]);
        Value overlap = emitOverlap(box, toIndex(e, heap.get(place)));
        Value stays = e.emit<arith::XOrIOp>(exceeds(overlap, mostOverlap), yes);
        Value score = in[1];
        if (isSoft) {
          Value power = apply(BinaryKind::Mul,
                              apply(BinaryKind::Mul, scale, overlap), overlap);
          score = apply(BinaryKind::Mul, score,
                        emitUnary(e, UnaryKind::Exp, kScore, power));
          stays = e.emit<arith::OrIOp>(stays, isSoft);
          stays = e.both(stays, exceeds(score, leastScore));
        }
        return Values{stays, score, e.materialize(place + 1)};
      });
}

Index SuppressKernel::gatherCandidates(const Heap &heap) {
  Buffer scores = program.getBuffer(op.getScores());
  Values found = e.loop(
      0, count, 1, e.materialize(0), [&](const Index &box, ValueRange before) {
        Index size(e, before.front());
        Value score = e.load(scores, start + box, 1);
        heap.set(size, encode(score, box));
        Index step = e.select(exceeds(score, leastScore), 1, 0);
        return Values{e.materialize(size + step)};
      });
  return {e, found.front()};
}

/// Picks the best candidate, drops it, or puts it back with a lower score.
/// Gives the new numbers of candidates and of picks.
Values SuppressKernel::takeCandidate(const Heap &heap, const Index &size,
                                     const Index &picks) {
  Value top = heap.get(0);
  Value low = e.emit<arith::AndIOp>(top, e.getInt(top.getType(), UINT32_MAX));
  Index box = toIndex(
      e, e.emit<arith::SubIOp>(e.getInt(top.getType(), UINT32_MAX), low));
  Values verdict = meetPicks(heap, box, picks);
  Value entry = encode(verdict[1], box);
  Value isPicked =
      e.both(verdict[0], e.emit<arith::CmpIOp>(CmpIPredicate::eq, entry, top));
  Value returns = e.emit<arith::XOrIOp>(verdict[0], isPicked);
  Index left = size - e.select(returns, 0, 1);
  heap.sink(e.emit<arith::SelectOp>(returns, entry, heap.get(size - 1)), 0,
            left);
  e.branch(isPicked, [&] {
    heap.set(count - 1 - picks, toEntry(e, box));
    e.store(verdict[1], program.getBuffer(op.getPickedScores()), start + picks,
            1);
  });
  Value remaining = e.materialize(left);
  return {remaining, e.materialize(picks + e.select(isPicked, 1, 0))};
}

void SuppressKernel::finishRow(const Heap &heap, const Index &picks) {
  e.loop(0, picks.min(count / 2), 1, [&](const Index &place) {
    Value front = heap.get(place);
    heap.set(place, heap.get(count - 1 - place));
    heap.set(count - 1 - place, front);
  });
  e.loop(picks, count, 1, [&](const Index &place) {
    heap.set(place, e.getInt(e.getI64Type(), -1));
    e.store(emitConstant(e, kScore, 1, 0),
            program.getBuffer(op.getPickedScores()), start + place, 1);
  });
}

void SuppressKernel::emit() {
  auto isGreater = [&](Value lhs, Value rhs) {
    return e.emit<arith::CmpIOp>(CmpIPredicate::sgt, lhs, rhs);
  };
  Index rows = sizes[0] * sizes[1];
  program.launch(op, rows, rows * count * 8, [&](Index begin, Index end) {
    mostOverlap = readScalar(op.getMostOverlap());
    leastScore = readScalar(op.getLeastScore());
    Index limit = e.toIndex(readScalar(op.getLimit()));
    e.loop(begin, end, 1, [&](const Index &row) {
      start = row * count;
      firstBox =
          getShape(op.getBoxes())[1] == 1 ? row / sizes[1] * count : start;
      Heap heap{e, program.getBuffer(op.getPicks()), start, isGreater};
      Index size = gatherCandidates(heap);
      heap.build(size);
      Values last = repeat(
          e, {e.materialize(size), e.materialize(0)},
          [&](ValueRange in) {
            Value hasMore = e.isAtLeast({e, in[0]}, 1);
            return e.both(hasMore,
                          e.compare(CmpIPredicate::slt, {e, in[1]}, limit));
          },
          [&](ValueRange in) {
            return takeCandidate(heap, {e, in[0]}, {e, in[1]});
          });
      finishRow(heap, {e, last[1]});
    });
  });
}

void qat::emitSuppress(Program &program, SuppressOp op) {
  SuppressKernel(program, op).emit();
}
