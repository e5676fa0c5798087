// The part of a program that finds, checks and reports sizes while it runs.

#include "Program.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::qat;

void Program::reach(Operation *op) {
  SmallVector<Operation *> pending;
  for (; op && reached.insert(op).second; op = op->getPrevNode())
    pending.push_back(op);
  for (Operation *next : llvm::reverse(pending)) {
    if (auto size = dyn_cast<ToSizeOp>(next)) {
      // Every thread reads it, and does so before the memory is used again.
      synchronize(/*parallel=*/true);
      Value stored = e.load(getBuffer(size.getInput()), 0, 1);
      Index value = e.toIndex(stored);
      sizes->define(size, value.min(kSizeLimit).max(-kSizeLimit));
    }
    sizes->follow(next);
    if (Value fits = sizes->emitFitsData(next)) {
      check(next, "the sizes that depend on data do not fit each other",
            [&] { return fits; });
      isRunning = e.both(isRunning, fits);
    }
  }
}

Index Program::unlessStopped(const Index &count) {
  return e.select(isRunning, count, 0);
}

Value Program::emitIsCopied(StretchOp op) {
  if (arena.outputs.contains(op))
    return e.getInt(e.getI1Type(), 1);
  return e.compare(arith::CmpIPredicate::ne, sizes->getCount(op.getInput()),
                   sizes->getCount(op));
}

Buffer Program::passThrough(StretchOp op, const Buffer &own) {
  Buffer input = getBuffer(op.getInput());
  auto type = MemRefType::get(ShapedType::kDynamic, own.getElementType());
  Value copy = e.createOrFold<memref::CastOp>(type, own.memref);
  Value same = e.createOrFold<memref::CastOp>(type, input.memref);
  return {e.createOrFold<arith::SelectOp>(emitIsCopied(op), copy, same),
          own.padded && input.padded};
}

void Program::storeSizes(ArrayRef<Value> tensors) {
  SmallVector<Index> all;
  for (Value tensor : tensors)
    all.append(getSizes(tensor));
  if (all.empty())
    return;
  Buffer list = getTyped(arguments.arena, 0, ScalarType::I64, std::ssize(all),
                         /*padded=*/false);
  e.branch(e.isWithin({e, arguments.thread}, 1), [&] {
    for (auto [position, size] : llvm::enumerate(all))
      e.store(e.emit<arith::IndexCastOp>(e.getI64Type(), e.materialize(size)),
              list, int64_t(position), 1);
  });
}
