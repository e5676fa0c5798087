// The sizes of a function's tensors, for use in generated code.

#ifndef QAT_LIB_CODEGEN_PLAN_SIZES_H
#define QAT_LIB_CODEGEN_PLAN_SIZES_H

#include "Emit/Emitter.h"

#include "qat/Dialect/SizeResolver.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::qat {

/// Computes, where the emitter stands, every size of `function` from `dims`:
/// the dynamic sizes of its arguments, in order. Of a size that depends on
/// data, that gives only a bound; the size itself needs `define` and `follow`.
class Sizes {
public:
  Sizes(Emitter &e, func::FuncOp function, SizeResolver &resolver, Value dims);

  SmallVector<Index> get(Value tensor);
  Index getCount(Value tensor) { return getProduct(get(tensor)); }
  /// The most that each size can be, which is the size unless that depends on
  /// data.
  SmallVector<Index> getBounds(Value tensor);
  Index getMostCount(Value tensor) { return getProduct(getBounds(tensor)); }
  /// An `index` value of the function.
  Index getIndex(Value index) { return convert(resolver.resolve(index)); }

  /// Gives its value to an `index` that the running function has found.
  void define(Value index, const Index &value);
  /// Computes `op`, where the emitter stands, if it is arithmetic on such.
  void follow(Operation *op);

  /// Whether the sizes that do not depend on data are what the ops of the
  /// function need.
  Value emitAreConsistent();
  /// The same for the other sizes of one op; null if it needs nothing of them.
  Value emitFitsData(Operation *op);

private:
  Index convert(OpFoldResult size);
  void copyArithmetic(Operation *op);
  void require(Value condition);
  void requireFit(Operation *op, bool ofData);

  Emitter &e;
  func::FuncOp function;
  SizeResolver &resolver;
  IRMapping mapping;
  Value consistent;
};

/// Whether any size of `tensor` is known only while the function runs.
bool hasSizeFromData(SizeResolver &resolver, Value tensor);

/// Reports a tensor with a size that depends on data, and has no bound.
LogicalResult verifyBounds(func::FuncOp function, SizeResolver &resolver);

/// If the dynamic axis 0 of the arguments counts samples that never mix, makes
/// `function` take a single sample and returns true.
bool specializeToOneSample(func::FuncOp function);

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_PLAN_SIZES_H
