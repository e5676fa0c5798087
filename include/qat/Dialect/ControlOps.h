// Loops, branches and state in a function of typed ops.
//
// A branch is an `scf.if`, and a loop an `scf.while` whose first region only
// tests one of the tensors that it passes on. Either condition is a
// `tensor.extract` of a boolean scalar. A tensor keeps its sizes from step to
// step, and has the same ones on both sides of a branch.

#ifndef QAT_DIALECT_CONTROLOPS_H
#define QAT_DIALECT_CONTROLOPS_H

#include "qat/Dialect/Dialect.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"

#define GET_OP_CLASSES
#include "qat/Dialect/ControlOps.h.inc"

namespace mlir::qat {

/// On a function: the first value of each tensor of its state. As many of its
/// last arguments are the state before a call, and of its results the state
/// after it.
constexpr StringLiteral kStateAttr = "qat.state";

ArrayRef<Attribute> getInitialState(func::FuncOp function);
inline unsigned countStates(func::FuncOp function) {
  return getInitialState(function).size();
}
LogicalResult verifyStateAttr(Operation *op, Attribute value);

inline bool isControl(Operation *op) {
  return isa<scf::WhileOp, scf::IfOp>(op);
}

/// Reports a loop or a branch that does not have the form above.
LogicalResult verifyControlForm(Operation *op);

/// The scalar that a loop or branch of that form tests. For a loop, it is an
/// argument of the body.
Value getPredicate(Operation *op);

/// The body of a loop, or the sides of a branch with the true one first.
SmallVector<Block *, 2> getBodies(Operation *op);

/// `block`, and the bodies of the loops and branches in it at any depth.
SmallVector<Block *> getBlocks(Block &block);

/// For an argument or result of a loop, its initial value; for a result of a
/// branch, what the true side yields. Null for any other value.
Value getCarriedSource(Value value);

} // namespace mlir::qat

#endif // QAT_DIALECT_CONTROLOPS_H
