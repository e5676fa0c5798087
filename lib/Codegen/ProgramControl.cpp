// The loops and branches of a program. All threads take the same way.

#include "Program.h"

#include "qat/Dialect/TensorOps.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qat;

Value Program::readPredicate(Value predicate) {
  synchronize(/*parallel=*/true);
  Value stored = e.load(getBuffer(predicate), 0, 1);
  return e.emit<arith::CmpIOp>(arith::CmpIPredicate::ne, stored,
                               e.getInt(stored.getType(), 0));
}

/// Returns the status, and whether the run goes on.
FailureOr<SmallVector<Value, 2>>
Program::emitWithin(Block *block, function_ref<LogicalResult()> body) {
  OpBuilder::InsertionGuard guard(e);
  e.setInsertionPointToEnd(block);
  llvm::SaveAndRestore entering(current, block);
  llvm::SaveAndRestore ownStatus(status), ownRunning(isRunning);
  DenseMap<Value, View> outside = views;
  lastWasParallel = true;
  if (failed(body()))
    return failure();
  // Only the view of a constant is made outside.
  for (const auto &[tensor, view] : views)
    if (tensor.getDefiningOp<ConstantOp>())
      outside.try_emplace(tensor, view);
  views = std::move(outside);
  return SmallVector<Value, 2>{status, isRunning};
}

LogicalResult Program::branch(Value predicate,
                              function_ref<LogicalResult(bool)> emitSide) {
  Value taken = readPredicate(predicate);
  auto op =
      scf::IfOp::create(e, TypeRange{status.getType(), e.getI1Type()}, taken,
                        /*addThenBlock=*/true, /*addElseBlock=*/true);
  bool mayStop = false;
  for (Block *side : {op.thenBlock(), op.elseBlock()}) {
    auto results =
        emitWithin(side, [&] { return emitSide(side == op.thenBlock()); });
    if (failed(results))
      return failure();
    mayStop |= results->back() != isRunning;
    auto end = OpBuilder::atBlockEnd(side);
    scf::YieldOp::create(end, op.getLoc(), *results);
  }
  status = op.getResult(0);
  isRunning = mayStop ? op.getResult(1) : isRunning;
  lastWasParallel = true;
  return success();
}

LogicalResult Program::repeat(Value predicate,
                              function_ref<LogicalResult()> emitStep) {
  Value ok = e.getInt(status.getType(), 0), yes = e.getInt(e.getI1Type(), 1);
  auto isOk = [&](Value code) {
    return e.emit<arith::CmpIOp>(arith::CmpIPredicate::eq, code, ok);
  };
  // The loop has a status of its own, on which all threads agree. A failure
  // ends it, since its own condition might never.
  SmallVector<Value> first{ok, isRunning};
  auto op = scf::WhileOp::create(e, ValueRange(first).getTypes(), first,
                                 nullptr, nullptr);
  (void)emitWithin(op.getBeforeBody(), [&] {
    ValueRange carried = op.getBeforeArguments();
    Value goesOn = e.both(readPredicate(predicate), carried[1]);
    scf::ConditionOp::create(e, e.both(goesOn, isOk(carried[0])), carried);
    return success();
  });
  llvm::SaveAndRestore looping(isInLoop, true);
  auto results = emitWithin(op.getAfterBody(), [&] {
    status = ok;
    isRunning = yes;
    return emitStep();
  });
  if (failed(results))
    return failure();
  auto end = OpBuilder::atBlockEnd(op.getAfterBody());
  scf::YieldOp::create(end, op.getLoc(), *results);
  status = e.emit<arith::SelectOp>(isOk(status), op.getResult(0), status);
  isRunning = results->back() == yes ? isRunning : op.getResult(1);
  lastWasParallel = true;
  return success();
}
