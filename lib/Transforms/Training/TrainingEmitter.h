// What the parts of qat-expand-to-tf share: small TensorFlow expressions, and
// variables of either kind.

#ifndef QAT_LIB_TRANSFORMS_TRAININGEMITTER_H
#define QAT_LIB_TRANSFORMS_TRAININGEMITTER_H

#include "qat/Dialect/TrainingOps.h"
#include "qat/TensorFlow/TrainingNodes.h"
#include "qat/Transforms/Training.h"

#include <deque>

namespace mlir::qat {

struct TrainingVariable {
  NodeOp node;
  Type dtype;
  /// The initial value of every element.
  double initial = 0;
  SmallVector<int64_t, 1> shape;
  /// Null until asked for.
  NodeOp initializer;
  NodeOp guard;

  bool isResource() { return node.is("VarHandleOp"); }
};

/// Creates nodes in a scope and on a device, ahead of the op being expanded.
class TrainingEmitter {
public:
  explicit TrainingEmitter(GraphOp graph);

  /// Continues before `op`, in the scope `newScope` and on the op's device.
  void moveTo(Operation *op, StringRef newScope);
  StringRef getScope() const { return scope; }

  NodeOp createNode(const Twine &name, StringRef opName, ValueRange inputs,
                    ArrayRef<Type> results, ArrayRef<NamedAttribute> attrs);
  /// A node with one result and the attribute `T`; both are `f32` by default.
  Value emit(const Twine &name, StringRef opName, ValueRange inputs,
             Type result = {}, Type operandType = {});
  /// A `Switch`, whose results are for a false and for a true `condition`.
  NodeOp emitSwitch(const Twine &name, Value data, Value condition, Type dtype);
  NodeOp emitMerge(const Twine &name, Value first, Value second, Type dtype);
  /// Marks the node as standing for its input `operand` at inference.
  Value markTrainingOnly(Value result, unsigned operand);

  /// Equal constants on one device are made once.
  Value getConstant(const Twine &name, const Tensor &value);
  Value getFloat(const Twine &name, float value);
  Value getInt(const Twine &name, int32_t value);
  Value getInts(const Twine &name, ArrayRef<int64_t> values);
  Value emitStrings(const Twine &name, ArrayRef<int64_t> shape,
                    ArrayRef<StringRef> strings);

  /// The variable with the checkpoint key `key`, made if there is none. It has
  /// no initializer until `getInitializer` or `prepare` gives it one.
  TrainingVariable &getVariable(const Twine &key, Type dtype,
                                ArrayRef<int64_t> shape, double initial,
                                bool resource);
  NodeOp getInitializer(TrainingVariable &variable);
  /// Has the variable initialized before `read` or `update` touches it.
  void prepare(TrainingVariable &variable);
  Value emitIsInitialized(const Twine &name, TrainingVariable &variable);
  /// Reads the variable, once `after` has run.
  Value read(const Twine &name, TrainingVariable &variable,
             Operation *after = nullptr);
  /// Applies `Assign`, `AssignAdd` or `AssignSub`, and gives the new value.
  Value update(const Twine &name, StringRef opName, TrainingVariable &variable,
               Value value);

  /// Whether the run counter, which this run advances, has reached `count`.
  Value getHasRun(int64_t count, bool resource);

  /// Finds the nodes made here too, which `index` does not.
  Operation *lookupNode(const Twine &name);
  /// Gives `node` the name `base`, with a suffix if that is taken.
  void rename(Operation *node, const Twine &base);

  NodeIndex index;
  OpBuilder builder;
  /// Whether `prepare` makes variables initialize themselves when first used.
  bool selfInitializing = false;
  /// The variables that this emitter has made.
  std::deque<TrainingVariable> variables;

private:
  StringAttr claimName(const Twine &base);
  NodeOp create(const Twine &fullName, StringRef opName, ValueRange inputs,
                ArrayRef<Type> results, ArrayRef<NamedAttribute> attrs,
                StringAttr onDevice);
  NodeOp createConst(const Twine &fullName, ElementsAttr value,
                     StringAttr onDevice);
  NodeOp createBeside(TrainingVariable &variable, const Twine &fullName,
                      StringRef opName, ValueRange inputs,
                      ArrayRef<Type> results, ArrayRef<NamedAttribute> attrs);
  NodeOp createAssign(const Twine &fullName, StringRef opName,
                      TrainingVariable &variable, Value value);
  Value getRunCounter(bool resource);

  /// An expansion multiplies the number of nodes by ten and more. These share
  /// the location of their origin, and have an index that copies no names.
  DenseMap<StringAttr, Operation *> created;
  DenseMap<StringAttr, unsigned> lastSuffixes;
  Location loc;
  std::string scope;
  StringAttr device;
  /// Where the model keeps its variables, if it says.
  StringAttr variableDevice;
  DenseMap<std::pair<Attribute, Attribute>, Value> constants;
  DenseMap<Operation *, TrainingVariable *> variablesByNode;
  std::deque<TrainingVariable> earlierVariables;
  DenseMap<int64_t, Value> hasRun;
};

/// Adds `before` to the control inputs of `node`.
void addControlInputs(NodeOp node, ArrayRef<Operation *> before);

/// Each replaces its op by TensorFlow's nodes.
LogicalResult expandObserver(ObserveOp observer, TrainingEmitter &emitter);
void expandFold(FoldNormOp fold, TrainingEmitter &emitter);

/// The ops that initialize all the weights on which `tensors` depend.
SmallVector<NodeOp> findInitOps(GraphOp graph, const NodeIndex &index,
                                ArrayRef<Value> tensors);

/// Whether the checkpoint that the string `file` names at run time holds
/// `keys`. It looks for a few of them, and any one will do.
Value emitHoldsKeys(TrainingEmitter &emitter, Value file,
                    ArrayRef<StringRef> keys);

/// Adds the emitter's variables to each Saver of the graph, which can still
/// restore a checkpoint that has none of them.
LogicalResult extendSavers(GraphOp graph, const ExpandOptions &options,
                           TrainingEmitter &emitter);

} // namespace mlir::qat

#endif // QAT_LIB_TRANSFORMS_TRAININGEMITTER_H
