// The one element-wise emitter. Every kernel uses it for the pointwise ops that
// are fused into it.

#ifndef QAT_LIB_CODEGEN_EMIT_POINTWISE_H
#define QAT_LIB_CODEGEN_EMIT_POINTWISE_H

#include "Emit/Arithmetic.h"

namespace mlir::qat {

/// The value of `tensor`, if it is a constant with one value throughout.
std::optional<Tensor> matchSplat(Value tensor);

/// Whether `PointwiseEmitter` can compute `op`.
bool canEmitPointwise(Operation *op);

/// Computes one vector of elements of tensors, all at the same position.
class PointwiseEmitter {
public:
  PointwiseEmitter(Emitter &e, int64_t lanes) : e(e), lanes(lanes) {}

  /// Gives the elements of a tensor, as they lie in memory.
  void bind(Value tensor, Value stored);

  /// The elements of `tensor` as they lie in memory. It is a splat, or bound,
  /// or computed from such tensors by pointwise ops.
  Value getStored(Value tensor);

private:
  struct Unrounded;

  Value get(Value tensor);
  Value tryEmitLookup(Value tensor);
  Value tryEmitSoftQuantize(Value tensor);
  Value emitSplat(const Tensor &element);
  Value emitOp(Operation *op);
  /// The op that defines `tensor`, unless the tensor is bound or computed.
  template <typename OpT>
  OpT getPending(Value tensor) {
    return values.contains(tensor) ? nullptr : tensor.getDefiningOp<OpT>();
  }
  Value matchZeroUnlessInteger(Value tensor);
  Value tryEmitGuardedCast(Value input, ScalarType to);
  Value emitCastOp(Value input, ScalarType to);
  Value emitDequantize(Value input);

  /// The levels of a quantized tensor as floats, with no detour through
  /// integers where they are computed here.
  Value getLevels(Value tensor);
  std::optional<Unrounded> emitUnrounded(Value tensor);
  Value emitClamp(const Unrounded &levels);
  Value emitLevels(const Unrounded &levels, ScalarType type);
  Value getFloat(double value);

  Emitter &e;
  int64_t lanes;
  DenseSet<Value> leaves;
  DenseMap<Value, Value> values;
  DenseMap<Value, Value> floatLevels;
};

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_EMIT_POINTWISE_H
