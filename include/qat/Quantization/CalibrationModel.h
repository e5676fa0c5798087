// What calibration needs of a model: a frozen graph, or a function of typed
// ops.

#ifndef QAT_QUANTIZATION_CALIBRATIONMODEL_H
#define QAT_QUANTIZATION_CALIBRATIONMODEL_H

#include "qat/Dialect/QuantizerOps.h"
#include "qat/Numerics/Grid.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::qat {

/// How a part of a model departs from the model.
struct SliceEdits {
  SliceEdits() = default;
  explicit SliceEdits(ArrayRef<FakeQuantOp> bypassed)
      : bypassed(bypassed.begin(), bypassed.end()) {}

  /// Quantizers that pass their input through.
  DenseSet<Operation *> bypassed;
  /// Quantizers that act only when told to: each adds a boolean scalar to the
  /// inputs.
  SmallVector<FakeQuantOp> switched;
  /// Quantizers that have these ranges instead.
  DenseMap<Operation *, MinMax> ranges;
  /// Tensors that have these values instead.
  DenseMap<Value, Tensor> constants;
};

/// On the function of a slice: the positions of the outputs from within loops
/// and branches. It takes one more input, a vector with an element for each row
/// that these have room for, and gives after the outputs how many each needs.
constexpr StringLiteral kRecordedAttr = "qat.recorded";

/// Makes a module whose one function takes `inputs`, or reports why it cannot.
using Slice = std::function<OwningOpRef<ModuleOp>(ArrayRef<Tensor> inputs)>;

/// The ops that cannot be run, producers first, each with the first such op
/// that it depends on.
using Obstacles = llvm::MapVector<Operation *, Operation *>;

/// The shapes and constants of a model. An edit of the model outdates them.
class TensorFacts {
public:
  virtual ~TensorFacts() = default;
  virtual TensorType getType(Value tensor) = 0;
  virtual bool isConstant(Value tensor) = 0;
  /// Null unless the tensor is constant.
  virtual Tensor getConstant(Value tensor) = 0;
};

class CalibrationModel {
public:
  /// The result edits `function` in place.
  static std::unique_ptr<CalibrationModel> get(func::FuncOp function);
  virtual ~CalibrationModel() = default;

  Operation *getOp() const { return op; }
  Block &getBody() const { return op->getRegion(0).front(); }
  Location getLoc() const { return op->getLoc(); }
  MLIRContext *getContext() const { return op->getContext(); }

  /// A model that owns a copy of this one's ops.
  std::unique_ptr<CalibrationModel> clone(IRMapping &mapping) const;
  /// Replaces this model's ops by those of a clone.
  void take(CalibrationModel &clone);

  virtual SmallVector<Value> getInputs() const = 0;
  /// The name that users know an input or another tensor by.
  virtual std::string getName(Value tensor) const = 0;
  virtual TensorType getDeclaredType(Value input) const = 0;

  /// `batch`, if given, has the shape of each input.
  virtual std::unique_ptr<TensorFacts>
  analyze(ArrayRef<Tensor> batch = {}) const = 0;
  virtual Obstacles findObstacles(ArrayRef<Tensor> batch) const = 0;
  /// Copies the ops between `inputs` and `outputs`. A tensor within a loop or a
  /// branch is given, or returned, as the rows of all its values in turn.
  virtual Slice slice(ArrayRef<Value> inputs, ArrayRef<Value> outputs,
                      const SliceEdits &edits) const = 0;

  /// Null unless the tensor is itself a stored constant, and not computed.
  virtual Tensor getStored(Value tensor) const = 0;
  virtual void setStored(Value tensor, const Tensor &value) = 0;
  /// Whether `op` adds or subtracts its operands.
  virtual bool isSum(Operation *op) const = 0;
  /// Whether the layer's result has its channels on known axes.
  virtual bool takesBias(Operation *layer) const = 0;
  /// The stored bias of that shape, with a value per channel, that only `layer`
  /// has. One of zeros is added if there is none.
  virtual Value getOwnBias(Operation *layer, ArrayRef<int64_t> channels) = 0;

  /// Records that an input or output was left in float on purpose.
  virtual void markUnrounded(Value tensor) = 0;

  /// Undoes the placement of one quantizer of an activation.
  virtual void removeQuantizer(FakeQuantOp quantizer) = 0;
  /// Stores the constants that `quantizers` read. Each entry then stands for
  /// the same quantizer, or is null if that was of no use.
  virtual LogicalResult
  foldConstants(MutableArrayRef<FakeQuantOp> quantizers) = 0;

protected:
  explicit CalibrationModel(Operation *op) : op(op) {}

private:
  /// A model of the same kind around `copy`.
  virtual std::unique_ptr<CalibrationModel> wrap(Operation *copy) const = 0;

  Operation *op;
  OwningOpRef<ModuleOp> owner;
};

} // namespace mlir::qat

#endif // QAT_QUANTIZATION_CALIBRATIONMODEL_H
