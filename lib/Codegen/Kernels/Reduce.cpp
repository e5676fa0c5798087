// Reductions over axes.

#include "Kernels/Kernels.h"

#include "Emit/Arithmetic.h"

using namespace mlir;
using namespace mlir::qat;

int64_t qat::getReductionWidth(const TargetInfo &target, const Index &length) {
  int64_t width = target.floatSumLanes;
  if (!length.isStatic())
    return width;
  return std::clamp<int64_t>(llvm::PowerOf2Ceil(length.getStatic()), 1, width);
}

Value qat::emitIdentity(Emitter &e, ReduceKind kind, Value tensor,
                        ScalarType type, int64_t lanes) {
  bool isMin = kind == ReduceKind::Min;
  if (!isMin && kind != ReduceKind::Max)
    return emitConstant(e, type, lanes, kind == ReduceKind::Prod);
  if (isFloat(type))
    return emitConstant(e, type, lanes, isMin ? INFINITY : -INFINITY);

  int64_t bits = getByteSize(type) * 8;
  int64_t lowest = isUnsigned(type) ? 0 : llvm::minIntN(bits);
  int64_t highest = isUnsigned(type) ? -1 : llvm::maxIntN(bits);
  Type element = getElementTypeOrSelf(tensor);
  if (auto levels = dyn_cast<quant::QuantizedType>(element))
    std::tie(lowest, highest) =
        std::pair(levels.getStorageTypeMin(), levels.getStorageTypeMax());
  if (element.isInteger(1))
    highest = 1;
  return e.getInt(e.getVectorType(e.getIntegerType(bits), lanes),
                  isMin ? highest : lowest);
}

Value qat::emitCombine(Emitter &e, ReduceKind kind, ScalarType type,
                       Value total, Value next) {
  BinaryKind step = kind == ReduceKind::Min    ? BinaryKind::Min
                    : kind == ReduceKind::Max  ? BinaryKind::Max
                    : kind == ReduceKind::Prod ? BinaryKind::Mul
                                               : BinaryKind::Add;
  return emitBinary(e, step, type, total, next);
}

Value qat::emitCentred(Emitter &e, Value stored, Value tensor,
                       ScalarType type) {
  auto levels =
      dyn_cast<quant::UniformQuantizedType>(getElementTypeOrSelf(tensor));
  if (!levels)
    return stored;
  Value wide = emitCast(e, stored, getScalarTypeOf(tensor), type);
  return e.createOrFold<arith::SubIOp>(
      wide, e.getInt(wide.getType(), levels.getZeroPoint()));
}

Value qat::emitCombineLanes(Emitter &e, ReduceKind kind, ScalarType type,
                            Value vector) {
  for (int64_t half = getLaneCount(vector) / 2; half > 0; half /= 2) {
    Value low = e.slice(vector, 0, half);
    vector = emitCombine(e, kind, type, low, e.slice(vector, half, half));
  }
  return vector;
}

bool qat::keepsTotalsInMemory(const TargetInfo &target, int64_t width) {
  return target.hasLittleMemory && !target.vectorBytes && width > 4;
}

Value qat::emitTotalsInMemory(
    Emitter &e, ReduceKind kind, Value tensor, ScalarType type, int64_t width,
    function_ref<void(function_ref<void(Value, Index)>)> walk) {
  // This is within a loop, but with little memory no scratch is on the stack.
  Buffer totals =
      e.allocateScratch(getStorageType(e.getContext(), type), width);
  Value identity = emitIdentity(e, kind, tensor, type, 1);
  e.loop(0, width, 1,
         [&](const Index &lane) { e.store(identity, totals, lane, 1); });
  auto add = [&](Value element, const Index &position) {
    Index lane = position % width;
    e.store(emitCombine(e, kind, type, e.load(totals, lane, 1), element),
            totals, lane, 1);
  };
  walk(add);
  e.loop(0, llvm::Log2_64(width), 1, e.materialize(width),
         [&](const Index &, ValueRange left) {
           Index half = Index(e, left.front()) / 2;
           e.loop(0, half, 1, [&](const Index &lane) {
             add(e.load(totals, half + lane, 1), lane);
           });
           return Emitter::Values{e.materialize(half)};
         });
  return e.load(totals, 0, 1);
}

namespace {
/// Sees its input as `[leading, outer, reduced, inner]`, and reduces the first
/// and third of those.
class ReduceKernel {
public:
  ReduceKernel(Program &program, const Step &step, ReduceOp op)
      : program(program), e(program.e), step(step), input(op.getInput()),
        type(getScalarTypeOf(op)), kind(op.getKind()), epilogue(program, step) {
    splitAxes(op.getAxes());
  }
  void emit();

private:
  void splitAxes(ArrayRef<int64_t> axes);
  Emitter::Values accumulate(ValueRange total, const Index &offset,
                             const Lanes &lanes, bool maskTail);
  void emitAcrossInner(const Index &row, const Index &column,
                       const Lanes &lanes);
  void emitAlongReduced(const Index &row);
  void store(Value total, const Index &position, const Lanes &lanes);

  Program &program;
  Emitter &e;
  const Step &step;
  Value input;
  ScalarType type;
  ReduceKind kind;
  Index leading = 1, outer = 1, reduced = 1, inner = 1;
  Epilogue epilogue;
};
} // namespace

void ReduceKernel::splitAxes(ArrayRef<int64_t> axes) {
  SmallVector<Index> sizes = program.getSizes(input);
  for (auto [group, isReduced] :
       {std::pair(&inner, false), std::pair(&reduced, true),
        std::pair(&outer, false), std::pair(&leading, true)})
    while (!sizes.empty() &&
           llvm::is_contained(axes, int64_t(sizes.size()) - 1) == isReduced)
      *group = *group * sizes.pop_back_val();
  assert(sizes.empty() && "the axes were not legalized");
}

Emitter::Values ReduceKernel::accumulate(ValueRange total, const Index &offset,
                                         const Lanes &lanes, bool maskTail) {
  Value elements = e.load(program.getBuffer(input), offset, lanes);
  if (kind == ReduceKind::Sum)
    elements = emitCentred(e, elements, input, type);
  Value next = emitCombine(e, kind, type, total.front(), elements);
  if (maskTail && !lanes.isFull() && lanes.width > 1)
    next = e.emit<arith::SelectOp>(e.getMask(lanes), next, total.front());
  return {next};
}

void ReduceKernel::store(Value total, const Index &position,
                         const Lanes &lanes) {
  if (kind == ReduceKind::Mean) {
    Value count = e.emit<arith::IndexCastOp>(e.getI64Type(),
                                             e.materialize(leading * reduced));
    count = e.splat(emitCast(e, count, ScalarType::I64, type), lanes.width);
    total = emitBinary(e, BinaryKind::Div, type, total, count);
  }
  SmallVector<Index> sizes = program.getSizes(step.root->getResult(0));
  Index columns = sizes.empty() ? 1 : sizes.back();
  epilogue.store(total, position / columns, position % columns, lanes);
}

void ReduceKernel::emitAcrossInner(const Index &row, const Index &column,
                                   const Lanes &lanes) {
  auto totals = e.loop(
      0, leading, 1, emitIdentity(e, kind, input, type, lanes.width),
      [&](Index first, ValueRange in) {
        Index start = (first * outer + row) * reduced;
        return e.loop(0, reduced, 1, in, [&](Index next, ValueRange sums) {
          return accumulate(sums, (start + next) * inner + column, lanes,
                            /*maskTail=*/false);
        });
      });
  store(totals.front(), row * inner + column, lanes);
}

void ReduceKernel::emitAlongReduced(const Index &row) {
  // The order of integers is free, so scalar code keeps a single total.
  int64_t width = e.target.vectorBytes || isFloat(type)
                      ? getReductionWidth(e.target, reduced)
                      : 1;
  if (keepsTotalsInMemory(e.target, width)) {
    auto walk = [&](function_ref<void(Value, Index)> add) {
      e.loop(0, leading, 1, [&](const Index &first) {
        Index start = (first * outer + row) * reduced;
        e.loop(0, reduced, 1, [&](const Index &next) {
          add(e.load(program.getBuffer(input), start + next, 1), next);
        });
      });
    };
    return store(emitTotalsInMemory(e, kind, input, type, width, walk), row, 1);
  }
  auto totals = e.loop(0, leading, 1, emitIdentity(e, kind, input, type, width),
                       [&](Index first, ValueRange in) {
                         Index start = (first * outer + row) * reduced;
                         return e.vectorLoop(
                             0, reduced, width, in,
                             [&](Index next, Lanes lanes, ValueRange sums) {
                               return accumulate(sums, start + next, lanes,
                                                 /*maskTail=*/true);
                             });
                       });
  store(emitCombineLanes(e, kind, type, totals.front()), row, 1);
}

void ReduceKernel::emit() {
  Index work = leading * outer * reduced * inner;
  if (work.isStatic())
    work = work / e.target.getLanes();
  if (inner == 1)
    return program.launch(
        step.anchor, outer, work, [&](Index begin, Index end) {
          e.loop(begin, end, 1,
                 [&](const Index &row) { emitAlongReduced(row); });
        });

  // A task is a chunk of one row of the result.
  Index columns = program.getSizes(step.root->getResult(0)).back();
  int64_t width = e.target.getLanes(1);
  SmallVector<Index> grid = {outer, inner / columns.max(1),
                             columns.ceilDiv(width)};
  program.launch(
      step.anchor, getProduct(grid), work, [&](Index begin, Index end) {
        e.loop(begin, end, 1, [&](const Index &task) {
          SmallVector<Index> at = e.delinearize(task, grid);
          Index first = at[2] * width;
          auto emitChunk = [&](const Index &count) {
            e.vectorLoop(0, count, width, [&](Index position, Lanes lanes) {
              emitAcrossInner(at[0], at[1] * columns + first + position, lanes);
            });
          };
          if (!columns.isStatic())
            return emitChunk((columns - first).min(width));
          e.branch(
              e.isWithin(at[2], columns / width), [&] { emitChunk(width); },
              [&] { emitChunk(columns % width); });
        });
      });
}

void qat::emitReduce(Program &program, const Step &step) {
  ReduceKernel(program, step, cast<ReduceOp>(step.anchor)).emit();
}

void qat::emitArgReduce(Program &program, ArgReduceOp op) {
  Emitter &e = program.e;
  SmallVector<Index> sizes = program.getSizes(op.getInput());
  Index outer = getProduct(ArrayRef(sizes).take_front(op.getAxis()));
  Index inner = getProduct(ArrayRef(sizes).drop_front(op.getAxis() + 1));
  Index length = sizes[op.getAxis()];
  Buffer input = program.getBuffer(op.getInput());
  ScalarType type = getScalarTypeOf(op.getInput());
  Predicate beats =
      op.getKind() == ReduceKind::Min ? Predicate::Lt : Predicate::Gt;

  auto search = [&](const Index &start) {
    Emitter::Values initial = {
        emitIdentity(e, op.getKind(), op.getInput(), type, 1),
        e.materialize(0)};
    return e.loop(0, length, 1, initial, [&](Index position, ValueRange best) {
      Value element = e.load(input, start + position * inner, 1);
      Value wins = emitCompare(e, beats, type, element, best[0]);
      return Emitter::Values{
          e.emit<arith::SelectOp>(wins, element, best[0]),
          e.emit<arith::SelectOp>(wins, e.materialize(position), best[1])};
    })[1];
  };
  program.launch(
      op, outer * inner, getProduct(sizes), [&](Index begin, Index end) {
        e.loop(begin, end, 1, [&](const Index &task) {
          SmallVector<Index> at = e.delinearize(task, {outer, inner});
          Value found = search(at[0] * length * inner + at[1]);
          e.store(e.emit<arith::IndexCastOp>(e.getI64Type(), found),
                  program.getBuffer(op), task, 1);
        });
      });
}
