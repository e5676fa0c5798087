// One forward sweep builds, beside each float tensor, its levels or its linear
// form in integer tensors. Quantizers that turn out to be connected to an
// integer layer are then replaced, and whatever went unused is erased.

#ifndef QAT_LIB_QUANTIZATION_TOINTEGER_INTEGERCONVERTER_H
#define QAT_LIB_QUANTIZATION_TOINTEGER_INTEGERCONVERTER_H

#include "LevelMatrix.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/EquivalenceClasses.h"

namespace mlir::qat {
class IntegerConverter;
} // namespace mlir::qat

#include "IntegerInterface.h.inc"

namespace mlir::qat {

class IntegerConverter {
public:
  explicit IntegerConverter(func::FuncOp function)
      : builder(function.getLoc(), function.getContext()),
        body(function.front()) {}

  void run();

  // What an op's `convertToInteger` learns of its float operands.

  /// The quantized tensor behind `tensor`, or null.
  Value getLevels(Value tensor) const { return levels.lookup(tensor); }
  bool hasForm(Value tensor) const { return forms.contains(tensor); }
  /// A constant has one too, without terms.
  std::optional<LinearForm> getForm(Value tensor) const;

  // What it records of its float result.

  void setLevels(Value tensor, Value quantized);
  void setForm(Value tensor, LinearForm form) {
    forms[tensor] = std::move(form);
  }
  /// `tensor` is the accumulators `sums` times each of `scales`.
  void setScaled(Value tensor, Value sums, ArrayRef<Value> scales);
  /// The levels of `tensor` would have the linear form `form` at some of its
  /// positions, but not at all.
  void addPartialForm(Value tensor, LinearForm form) {
    partialForms[tensor].push_back(std::move(form));
  }
  void noteIntegerLayer(LayerInterface layer);
  void noteFloatLayer(Operation *layer, StringRef reason) {
    floatLayers.emplace_back(layer, reason);
  }

  /// Rounds `tensor` to `grid`, in integers wherever that gives the same.
  Value emitLevels(Value tensor, const Grid &grid,
                   unsigned hoists = kMostHoists);
  Value emitConstantLevels(const Tensor &constant, const Grid &grid);
  /// A copy of `op` on the levels of its float operands; null if one has none.
  Value cloneOnLevels(Operation *op, Type levelType,
                      function_ref<Value(Value)> getOperandLevels);

  /// Stands before the op that is being converted.
  ImplicitLocOpBuilder builder;
  LevelMatrices matrices;

private:
  /// How far a quantizer moves up through data movement to reach integers.
  static constexpr unsigned kMostHoists = 4;

  void visit(Operation *op);
  bool reachesForm(Value tensor, unsigned hoists) const;
  bool keepFloatsForTies(ArrayRef<LinearForm> candidates, const Grid &grid);
  Value emitQuantize(Value tensor, const Grid &grid);
  void replaceConnected();

  Block &body;
  DenseMap<Value, Value> levels;
  DenseMap<Value, LinearForm> forms;
  DenseMap<Value, SmallVector<LinearForm, 0>> partialForms;
  /// The same float values, computed from integers.
  llvm::MapVector<Value, Value> replacements;
  /// Tensors that no layer separates, and those next to an integer layer.
  llvm::EquivalenceClasses<Value> regions;
  SmallVector<Value> nextToLayers;
  SmallVector<std::pair<Operation *, StringRef>> floatLayers;
};

/// In order, with those in loops and branches.
SmallVector<Operation *> listOps(Block &body);

void eraseDeadOps(Block &body);

} // namespace mlir::qat

#endif // QAT_LIB_QUANTIZATION_TOINTEGER_INTEGERCONVERTER_H
