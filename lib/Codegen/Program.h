// The function that calls the kernels, and what kernels ask of it.

#ifndef QAT_LIB_CODEGEN_PROGRAM_H
#define QAT_LIB_CODEGEN_PROGRAM_H

#include "Plan/Arena.h"
#include "Plan/Schedule.h"
#include "Plan/Sizes.h"

#include "qat/Dialect/SizeOps.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::qat {

class Profiler;

/// A tensor in a buffer. Strides count elements.
struct View {
  static View getDense(Buffer buffer, ArrayRef<Index> sizes);

  /// The view as an operand of an op whose result has `shape`.
  View broadcastTo(ArrayRef<Index> shape) const;

  Buffer buffer;
  Index offset;
  SmallVector<Index> sizes;
  SmallVector<Index> strides;
};

/// The arguments of an entry function; see the pass's description.
struct EntryArguments {
  static FunctionType getType(MLIRContext *context, size_t tensors);
  EntryArguments(func::FuncOp entry, size_t inputCount);

  Value team, thread, threads, dims, arena, ownArena;
  ValueRange inputs, outputs;
};

/// Where the arena's slots start and, last, where it ends.
SmallVector<Index> emitSlotOffsets(const Arena &arena, Sizes &sizes);

/// Every thread of a team runs the entry function. Each kernel is a private
/// function over a range of tasks, and barriers separate the kernels.
class Program {
public:
  /// Starts the body of `entry`, which computes what `source` does.
  Program(func::FuncOp entry, func::FuncOp source, SizeResolver &resolver,
          const Schedule &schedule, const Arena &arena,
          const TargetInfo &target);

  Emitter e;
  const Schedule &schedule;
  /// Null unless the code is for a profile.
  Profiler *profiler = nullptr;

  SmallVector<Index> getSizes(Value tensor) { return sizes->get(tensor); }
  Index getIndex(Value index) { return sizes->getIndex(index); }
  View getView(Value tensor);
  /// For a tensor that is not a strided view.
  Buffer getBuffer(Value tensor) { return getView(tensor).buffer; }
  /// What a transpose, slice or broadcast selects, even if it is also stored.
  View getSourceView(Operation *op);
  View getOutput(unsigned index);
  Buffer addConstant(const Tensor &data);
  /// The constants that a shared constant is made of, and a parameter.
  using ConstantKey = std::tuple<Value, Value, int64_t>;
  /// Adds what `make` gives, the first time that `key` is seen.
  Buffer getSharedConstant(const ConstantKey &key, function_ref<Tensor()> make);

  /// Emits a kernel for `op` and its call. `work` estimates the vector
  /// instructions of all `tasks` together; little work stays on one thread.
  void launch(Operation *op, const Index &tasks, const Index &work,
              function_ref<void(Index begin, Index end)> body);

  /// Makes one kernel of those that `body` launches within `takePart`. It is
  /// called for each task, with the end of the thread's share.
  void launchTogether(Operation *op, int64_t tasks, int64_t work,
                      function_ref<void(Index task, Index end)> body);
  /// Some of `count` equal parts of a kernel's tasks.
  struct Part {
    Index begin, end;
    int64_t count;
  };
  void takePart(const Part &taken, function_ref<void()> body);

  /// A form of `launchTogether`. `passed` are stacks of
  /// equally many matrices, which only these kernels touch, and the tasks of
  /// each kernel go through the stack in order. A thread takes a matrix through
  /// all the kernels, and keeps the next one in the same memory.
  void launchByMatrices(Operation *op, ArrayRef<Value> passed,
                        function_ref<void()> body);

  /// Makes the run fail with `message`, which is about `op`, unless `emitHolds`
  /// gives true.
  void check(Operation *op, StringRef message, function_ref<Value()> emitHolds);

  /// Finds the sizes that depend on data, for `op` and the ops before it in its
  /// block. If they do not fit an op, the run fails and stops: no later kernel
  /// is called. Call it before the code of `op`.
  void reach(Operation *op);
  /// Emits a loop that runs while the scalar `predicate` holds.
  LogicalResult repeat(Value predicate, function_ref<LogicalResult()> emitStep);
  LogicalResult branch(Value predicate,
                       function_ref<LogicalResult(bool side)> emitSide);

  /// `count`, or 0 once the run has stopped.
  Index unlessStopped(const Index &count);
  /// False where the result of `op` is the memory of its input.
  Value emitIsCopied(StretchOp op);

  /// Returns from the entry function, and leaves the sizes of `reported` at the
  /// start of the arena, as `i64`.
  void finish(ArrayRef<Value> reported);

  /// The message of each status from `kFirstCheckStatus` on.
  ArrayRef<std::string> getMessages() const { return messages; }
  /// Whether threads pay, whatever the dynamic sizes.
  bool hasLargeKernel() const { return largeKernel; }

private:
  View makeView(Value tensor);
  View makeStridedView(Operation *op, const View &input);
  Buffer getTyped(Value bytes, const Index &offset, ScalarType type,
                  const Index &count, bool padded);
  Buffer passThrough(StretchOp op, const Buffer &own);
  void storeSizes(ArrayRef<Value> tensors);
  Value readPredicate(Value predicate);
  FailureOr<SmallVector<Value, 2>>
  emitWithin(Block *block, function_ref<LogicalResult()> body);
  void synchronize(bool parallel);
  void call(func::FuncOp kernel, ValueRange range);

  func::FuncOp entry;
  func::FuncOp source;
  EntryArguments arguments;
  const Arena &arena;
  std::optional<Sizes> sizes;
  DenseMap<Value, Index> slotOffsets;
  DenseMap<Value, View> views;
  DenseMap<ConstantKey, Buffer> sharedConstants;
  /// Null outside `takePart`.
  const Part *part = nullptr;
  /// The block of the entry function that is being emitted.
  Block *current;
  bool isInLoop = false;
  Value status;
  /// Whether the run has not stopped; the same on every thread.
  Value isRunning;
  DenseSet<Operation *> reached;
  SmallVector<std::string> messages;
  unsigned symbols = 0;
  std::optional<bool> lastWasParallel;
  bool largeKernel = false;
};

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_PROGRAM_H
