// The sizes of a function's tensors, for use in generated code.

#ifndef QAT_LIB_CODEGEN_PLAN_SIZES_H
#define QAT_LIB_CODEGEN_PLAN_SIZES_H

#include "Emit/Emitter.h"
#include "qat/Dialect/SizeResolver.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::qat {

/// Computes, where the emitter stands, every size of `function` from `dims`:
/// the dynamic sizes of its arguments, in order.
class Sizes {
public:
  Sizes(Emitter &e, func::FuncOp function, SizeResolver &resolver, Value dims);

  SmallVector<Index> get(Value tensor);
  Index getCount(Value tensor) { return getProduct(get(tensor)); }
  /// An `index` value of the function.
  Index getIndex(Value index) { return convert(resolver.resolve(index)); }

  /// Whether the sizes are what the ops of the function need.
  Value emitAreConsistent();

private:
  Index convert(OpFoldResult size);
  void require(arith::CmpIPredicate predicate, const Index &lhs,
               const Index &rhs);
  void requireOperandsFit(Operation *op);

  Emitter &e;
  func::FuncOp function;
  SizeResolver &resolver;
  IRMapping mapping;
  Value consistent;
};

/// If the dynamic axis 0 of the arguments counts samples that never mix, makes
/// `function` take a single sample and returns true.
bool specializeToOneSample(func::FuncOp function);

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_PLAN_SIZES_H
