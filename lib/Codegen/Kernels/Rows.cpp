// The kernel that takes each row through all its steps, in the nearest cache.

#include "Plan/Rows.h"

#include "Emit/Pointwise.h"
#include "Kernels/Kernels.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
/// A row takes one pass for each reduction, and one for each tensor that is
/// stored or that several passes read. All else stays in registers.
class RowKernel {
public:
  RowKernel(Program &program, const Step &step);
  void emit();

private:
  /// Where the elements of one row lie.
  struct Place {
    Buffer buffer;
    Index start;
    Index stride = 1;
  };

  void choosePasses();
  Place locate(Value leaf, Value user);
  Place locateResult(Value tensor, const Index &place);
  void bindOperands(PointwiseEmitter &pointwise, Operation *op,
                    const Index &column, const Lanes &lanes,
                    DenseSet<Value> &seen);
  Value read(Value tensor, Value user, const Index &column, const Lanes &lanes);
  Value compute(Value tensor, const Index &column, const Lanes &lanes);
  Value emitTotal(ReduceOp op);
  Value emitReduction(ReduceOp op);
  void enterRow(const Index &number, const Index &place);
  void emitPass(Operation *op, const Index &place);
  void emitBundle(const Index &first, const Index &count);

  Program &program;
  Emitter &e;
  const Step &step;
  RowOps rows;
  /// The tensors of whole rows that have a pass of their own.
  SetVector<Value> kept;
  /// So many rows take each pass in turn. A short row alone would leave the CPU
  /// waiting for its reductions.
  int64_t bundle = 1;
  DenseMap<Value, Buffer> scratch;
  /// The tensors whose pass has been emitted.
  SmallVector<Value> done;

  // Of the present row.
  Index row;
  DenseMap<Value, Value> singles;
  DenseMap<Value, Place> places;
  /// For an operand from outside, and the result that it broadcasts to.
  DenseMap<std::pair<Value, Value>, Place> leaves;
};
} // namespace

RowKernel::RowKernel(Program &program, const Step &step)
    : program(program), e(program.e), step(step),
      rows(*RowOps::match(step.rowOps)) {
  constexpr int64_t kShortRow = 512, kBundleElements = 1024, kMostRows = 8;
  choosePasses();
  if (e.target.vectorBytes && !e.target.hasLittleMemory &&
      rows.getLength() <= kShortRow)
    bundle = std::min(kMostRows,
                      kBundleElements / std::max<int64_t>(1, rows.getLength()));
}

void RowKernel::choosePasses() {
  // A reduction holds many totals, which leaves registers for one op at most.
  auto isShort = [&](Operation *op) {
    auto unary = dyn_cast<UnaryOp>(op);
    auto binary = dyn_cast<BinaryOp>(op);
    return (unary && unary.getKind() == UnaryKind::Abs) ||
           (binary && binary.getKind() == BinaryKind::Mul);
  };
  // The passes that read each tensor, by the ops that they end in.
  DenseMap<Value, SetVector<Operation *>> readers;
  DenseSet<Value> crowded;
  for (Operation *op : llvm::reverse(step.rowOps)) {
    Value tensor = op->getResult(0);
    SetVector<Operation *> passes = readers.lookup(tensor);
    bool isReduced = llvm::any_of(passes, llvm::IsaPred<ReduceOp>);
    bool needsPass =
        !isa<ReshapeOp>(op) && (passes.size() > 1 || crowded.contains(tensor) ||
                                (isReduced && !isShort(op)));
    if (!rows.isSingle(tensor) &&
        (needsPass || llvm::is_contained(step.stored, tensor)))
      kept.insert(tensor);
    if (rows.isSingle(tensor) || kept.contains(tensor)) {
      passes.clear();
      passes.insert(op);
    } else if (isa<ReshapeOp>(op) ? crowded.contains(tensor) : isReduced) {
      crowded.insert_range(op->getOperands());
    }
    for (Value operand : op->getOperands())
      readers[operand].insert_range(passes);
  }
}

RowKernel::Place RowKernel::locate(Value leaf, Value user) {
  SmallVector<Index> sizes = program.getSizes(user);
  View view = program.getView(leaf).broadcastTo(sizes);
  Place place{view.buffer, view.offset, 0};
  if (!rows.isSingle(user)) {
    sizes.pop_back();
    place.stride = view.strides.pop_back_val();
  }
  for (auto [coordinate, stride] :
       llvm::zip_equal(e.delinearize(row, sizes), view.strides))
    place.start = place.start + coordinate * stride;
  return place;
}

/// The elements of `tensor` for an op whose operands broadcast to `user`.
Value RowKernel::read(Value tensor, Value user, const Index &column,
                      const Lanes &lanes) {
  if (Value single = singles.lookup(tensor))
    return e.splat(single, lanes.width);
  if (rows.computes(tensor) && !places.contains(tensor))
    return compute(tensor, column, lanes);
  const Place &place =
      rows.computes(tensor) ? places.at(tensor) : leaves.at({tensor, user});
  return e.load(place.buffer, place.start + column * place.stride, lanes,
                place.stride);
}

void RowKernel::bindOperands(PointwiseEmitter &pointwise, Operation *op,
                             const Index &column, const Lanes &lanes,
                             DenseSet<Value> &seen) {
  for (Value operand : op->getOperands()) {
    if (matchSplat(operand) || !seen.insert(operand).second)
      continue;
    // Shapes differ across a reshape, and so may the way that a leaf is read.
    if (rows.computes(operand) && !singles.contains(operand) &&
        !places.contains(operand) && !operand.getDefiningOp<ReshapeOp>())
      bindOperands(pointwise, operand.getDefiningOp(), column, lanes, seen);
    else
      pointwise.bind(operand, read(operand, op->getResult(0), column, lanes));
  }
}

Value RowKernel::compute(Value tensor, const Index &column,
                         const Lanes &lanes) {
  if (auto reshape = tensor.getDefiningOp<ReshapeOp>())
    return read(reshape.getInput(), reshape.getInput(), column, lanes);
  PointwiseEmitter pointwise(e, lanes.width);
  DenseSet<Value> seen;
  bindOperands(pointwise, tensor.getDefiningOp(), column, lanes, seen);
  return pointwise.getStored(tensor);
}

Value RowKernel::emitTotal(ReduceOp op) {
  constexpr ScalarType kType = ScalarType::F32;
  Value input = op.getInput();
  ReduceKind kind = op.getKind();
  int64_t width = getReductionWidth(e.target, rows.getLength());
  if (keepsTotalsInMemory(e.target, width))
    return emitTotalsInMemory(e, kind, input, kType, width, [&](auto add) {
      e.loop(0, rows.getLength(), 1, [&](const Index &column) {
        add(read(input, input, column, 1), column);
      });
    });
  Emitter::Values totals = e.vectorLoop(
      0, rows.getLength(), width, emitIdentity(e, kind, input, kType, width),
      [&](const Index &column, const Lanes &lanes, ValueRange total) {
        Value next = emitCombine(e, kind, kType, total.front(),
                                 read(input, input, column, lanes));
        if (!lanes.isFull())
          next = e.emit<arith::SelectOp>(e.getMask(lanes), next, total.front());
        return Emitter::Values{next};
      });
  return emitCombineLanes(e, kind, kType, totals.front());
}

Value RowKernel::emitReduction(ReduceOp op) {
  constexpr ScalarType kType = ScalarType::F32;
  Value total = emitTotal(op);
  if (op.getKind() != ReduceKind::Mean)
    return total;
  return emitBinary(e, BinaryKind::Div, kType, total,
                    emitConstant(e, kType, 1, double(rows.getLength())));
}

/// `place` is that of the row in its bundle.
void RowKernel::enterRow(const Index &number, const Index &place) {
  row = number;
  leaves.clear();
  places.clear();
  singles.clear();
  for (Operation *op : step.rowOps)
    for (Value operand : op->getOperands()) {
      if (rows.computes(operand) || operand.getType().isIndex())
        continue;
      Value user = op->hasTrait<Pointwise>() ? op->getResult(0) : operand;
      if (user == operand || !matchSplat(operand))
        leaves.try_emplace({operand, user}, locate(operand, user));
    }

  for (Value tensor : done)
    if (rows.isSingle(tensor))
      singles[tensor] = e.load(scratch.at(tensor), place, 1);
    else
      places.try_emplace(tensor, locateResult(tensor, place));
}

RowKernel::Place RowKernel::locateResult(Value tensor, const Index &place) {
  if (llvm::is_contained(step.stored, tensor))
    return {program.getBuffer(tensor), row * rows.getLength()};
  return {scratch.at(tensor), place * rows.getLength()};
}

void RowKernel::emitPass(Operation *op, const Index &place) {
  Value tensor = op->getResult(0);
  if (rows.isSingle(tensor)) {
    auto reduce = dyn_cast<ReduceOp>(op);
    Value single = reduce ? emitReduction(reduce) : compute(tensor, 0, 1);
    singles[tensor] = single;
    if (bundle > 1)
      e.store(single, scratch.at(tensor), place, 1);
    if (llvm::is_contained(step.stored, tensor))
      e.store(single, program.getBuffer(tensor), row, 1);
    return;
  }
  Place result = locateResult(tensor, place);
  e.vectorLoop(0, rows.getLength(), e.target.getLanes(1),
               [&](const Index &column, const Lanes &lanes) {
                 e.store(compute(tensor, column, lanes), result.buffer,
                         result.start + column, lanes);
               });
  places.try_emplace(tensor, result);
}

void RowKernel::emitBundle(const Index &first, const Index &count) {
  auto passes = llvm::filter_to_vector(step.rowOps, [&](Operation *op) {
    return rows.isSingle(op->getResult(0)) || kept.contains(op->getResult(0));
  });
  // The rows take turns wherever whole rows have to wait for single values.
  auto givesSingle = [&](Operation *op) {
    return rows.isSingle(op->getResult(0));
  };
  for (ArrayRef<Operation *> rest = passes; !rest.empty();) {
    size_t size = rest.take_until(givesSingle).size();
    size += rest.drop_front(size).take_while(givesSingle).size();
    ArrayRef<Operation *> turn = bundle == 1 ? rest : rest.take_front(size);
    e.loop(0, count, 1, [&](const Index &place) {
      enterRow(first + place, place);
      for (Operation *op : turn)
        emitPass(op, place);
    });
    for (Operation *op : turn)
      done.push_back(op->getResult(0));
    rest = rest.drop_front(turn.size());
  }
}

void RowKernel::emit() {
  Index count = getProduct(program.getSizes(step.anchor->getResult(0)));
  Index work =
      count * (llvm::divideCeil(rows.getLength(), e.target.getLanes()) *
               step.rowOps.size());
  program.launch(step.anchor, count, work, [&](Index begin, Index end) {
    auto allocate = [&](Value tensor, int64_t size) {
      scratch[tensor] = e.allocateScratch(
          getStorageType(e.getContext(), getScalarTypeOf(tensor)), size);
    };
    for (Operation *op : step.rowOps)
      if (Value tensor = op->getResult(0); rows.isSingle(tensor) && bundle > 1)
        allocate(tensor, bundle);
    for (Value tensor : kept)
      if (!llvm::is_contained(step.stored, tensor))
        allocate(tensor, bundle * rows.getLength());
    e.loop(begin, end, bundle, [&](const Index &first) {
      emitBundle(first, bundle == 1 ? 1 : (end - first).min(bundle));
    });
  });
}

void qat::emitRows(Program &program, const Step &step) {
  RowKernel(program, step).emit();
}
