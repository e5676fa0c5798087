// The element-wise kernel: a fused expression over strided views.

#ifndef QAT_LIB_CODEGEN_KERNELS_MAPKERNEL_H
#define QAT_LIB_CODEGEN_KERNELS_MAPKERNEL_H

#include "Kernels/Kernels.h"

namespace mlir::qat {

/// Map.cpp cuts the work into runs, and MapRun.cpp emits the loops of one.
class MapKernel {
public:
  MapKernel(Program &program, Value tensor, const View &destination)
      : program(program), e(program.e), tensor(tensor), views{destination},
        fixedPoint(program) {}

  /// Reads `leaf` from `view`.
  void addLeaf(Value leaf, const View &view) {
    leaves.push_back(leaf);
    views.push_back(view.broadcastTo(views.front().sizes));
  }
  /// Reads whatever the expression for the tensor starts from.
  void addLeaves(bool asRoot);
  void emit(Operation *op);

private:
  /// Rows up to this length are joined, if at most this many operands repeat in
  /// each. The two bound a kernel's stack.
  static constexpr int64_t kLongestPeriod = 2048;
  static constexpr int64_t kMostPeriodicLeaves = 8;

  static bool isBroadcast(const View &view) {
    return llvm::is_contained(view.strides, 0);
  }

  void mergeAxes();
  int64_t chooseWidth() const;
  bool repeatsEachRow(const View &view) const {
    return sizes.size() == 2 && view.strides[0] == 0 && view.strides[1] == 1;
  }
  Value emitCanJoinRows();
  void emitJoined(Operation *op, const Index &count);
  void emitRows(Operation *op, Value isNeeded);
  void launch(Operation *op, const Index &tasks, const Index &runLength,
              function_ref<void(Index, Index)> body);

  /// How a run walks the destination or a leaf.
  struct Cursor {
    Buffer buffer;
    Index start;
    Index stride;
    /// Counts positions modulo `period`.
    bool isPeriodic = false;
    /// The one element of a leaf with stride 0.
    Value element;
  };
  SmallVector<Cursor> getCursors(ArrayRef<Index> coordinates);
  Index choosePeriod();
  void makePeriodic(Cursor &cursor, Value isNeeded);
  void emitRun(ArrayRef<Cursor> cursors, const Index &begin,
               const Index &count);
  void forEachVector(const Index &begin, const Index &end,
                     function_ref<void(Index, Index)> body);
  Index emitStreams(ArrayRef<Cursor> cursors, const Index &begin,
                    const Index &end);
  void emitVector(ArrayRef<Cursor> cursors, const Index &position,
                  const Index &phase, const Lanes &lanes);

  Program &program;
  Emitter &e;
  Value tensor;
  SmallVector<Value> leaves;
  /// The destination, then one view for each leaf.
  SmallVector<View> views;
  FixedPoint fixedPoint;
  SmallVector<Index> sizes;
  /// Conditions that hold throughout a kernel, and are often constant.
  Value streams, prefetches;
  /// 1 unless the kernel joins rows.
  Index period = 1;
};

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_KERNELS_MAPKERNEL_H
