// One emitter for each kind of loop nest.

#ifndef QAT_LIB_CODEGEN_KERNELS_KERNELS_H
#define QAT_LIB_CODEGEN_KERNELS_KERNELS_H

#include "Kernels/FixedPoint.h"
#include "Program.h"
#include "qat/Dialect/ControlOps.h"
#include "qat/Dialect/OrderOps.h"
#include "qat/Dialect/QuantizerOps.h"
#include "qat/Dialect/SizeOps.h"
#include "qat/Dialect/TensorOps.h"

namespace mlir::qat {

/// From this size on, a tensor is unlikely to be in a core's own caches.
constexpr int64_t kLeastPrefetchedElements = 1 << 19;
/// Memory serves one core faster at several places than at one. Each needs its
/// own instructions, since hardware prefetchers follow those.
constexpr int64_t kStreams = 2;

/// Emits the kernels of each step, by the kind of its anchor.
LogicalResult emitSteps(Program &program, ArrayRef<Step> steps);

/// Emits the steps of the function's block, or of one within it.
LogicalResult emitBlock(Program &program, Block &block);
/// A loop or a branch.
LogicalResult emitControl(Program &program, Operation *op);
void emitOwnCopy(Program &program, CopyOp op);
void emitScatter(Program &program, ScatterOp op);

/// Writes `tensor`, which is in memory or fused, to `destination`. `op` names
/// the kernel.
void emitCopy(Program &program, Operation *op, Value tensor,
              const View &destination);

/// Pointwise ops and strided copies.
void emitMap(Program &program, Operation *op);
void emitConcat(Program &program, ConcatOp op);
void emitPad(Program &program, PadOp op);
void emitDynamicPad(Program &program, DynamicPadOp op);
void emitStretch(Program &program, StretchOp op);
void emitGather(Program &program, GatherOp op);
void emitIota(Program &program, IotaOp op);
void emitScan(Program &program, ScanOp op);
void emitFindTrue(Program &program, FindTrueOp op);
void emitTopK(Program &program, TopKOp op);
void emitSuppress(Program &program, SuppressOp op);
void emitReduce(Program &program, const Step &step);
/// A kernel by rows.
void emitRows(Program &program, const Step &step);
void emitMinMax(Program &program, MinMaxOp op);
void emitArgReduce(Program &program, ArgReduceOp op);
/// `qat.matmul` and `qat.conv2d`.
LogicalResult emitGemm(Program &program, const Step &step);
/// A 3x3 convolution of levels; false unless fewer products pay.
bool tryEmitWinograd(Program &program, const Step &step);
/// A `qat.matmul` whose depth or columns are open.
void emitOpenProduct(Program &program, const Step &step);
void emitBlockMatMul(Program &program, const Step &step);
/// A `qat.matmul` of few rows, or with shared weights; false for any other.
bool tryEmitPackedMatMul(Program &program, const Step &step);
void emitLookup(Program &program, const Step &step);
/// A depthwise convolution with a small filter; false if there is no such
/// kernel for it.
bool tryEmitDepthwise(Program &program, const Step &step);
/// Layers of levels, for a CPU that has a `TileLoop`; false for others. These
/// follow the `Sweep` of their step.
bool tryEmitSmallProduct(Program &program, const Step &step);
bool tryEmitSmallDepthwise(Program &program, const Step &step);
bool isSmallProduct(Operation *op, const TargetInfo &target);
bool isSmallDepthwise(Operation *op, const TargetInfo &target);
/// Pools, and any depthwise convolution.
void emitWindow(Program &program, const Step &step);

/// Applies the pointwise ops that follow a step's anchor, and stores the
/// result. It sees tensors as matrices whose columns are the last axis.
class Epilogue {
public:
  Epilogue(Program &program, const Step &step);

  /// Lane `i` of `accumulators` holds column `column + order[i]`, if there is
  /// an `order`. It must be its own inverse, and `column` a multiple of its
  /// size.
  void store(Value accumulators, const Index &row, const Index &column,
             const Lanes &lanes, ArrayRef<int64_t> order = {});
  /// Stores a tile that is `count` columns wide. Each of `sums` has the lanes
  /// of one register of 32-bit numbers, and they lie row by row.
  void storeTile(ArrayRef<Value> sums, const Index &top, const Index &column,
                 int64_t count);
  /// From now on, each row is stored so many rows further.
  void moveRows(const Index &rows) { rowShift = rows; }

private:
  struct Operand {
    Value tensor;
    Buffer buffer;
    Index rowStride;
    Index columnStride;
    /// A constant's values in the order of the lanes.
    std::optional<Buffer> reordered;
  };

  Value load(Operand &operand, const Index &row, const Index &column,
             const Lanes &lanes, ArrayRef<int64_t> order);
  Value reorder(Value vector, ArrayRef<int64_t> order);

  Program &program;
  Emitter &e;
  const Step &step;
  Operand result;
  Index rowShift;
  SmallVector<Operand> operands;
  FixedPoint fixedPoint;
};

/// For a kernel that takes up to `few` rows and one that takes more: the rows
/// of each. One of them has none.
std::pair<Index, Index> splitRows(Emitter &e, const Index &rows, int64_t few);
/// The integers from `first` on, `step` apart.
Value emitSequence(Emitter &e, Type element, const Index &first, int64_t step,
                   int64_t lanes);
/// Repeats `group` elements, which are one or fill 32 bits, for each of
/// `lanes`.
Value emitBroadcastGroup(Emitter &e, const Buffer &buffer, const Index &offset,
                         int64_t group, int64_t lanes);

/// How many totals a reduction along `length` adjacent elements keeps. That is
/// the same on every CPU, and so is the order of a float sum.
int64_t getReductionWidth(const TargetInfo &target, const Index &length);
/// Whether so many totals would be unrolled into too much code.
bool keepsTotalsInMemory(const TargetInfo &target, int64_t width);
/// Reduces with `width` scalar totals in memory, in the order that a vector of
/// them has. `walk` passes each element, and its position, to its argument.
Value emitTotalsInMemory(
    Emitter &e, ReduceKind kind, Value tensor, ScalarType type, int64_t width,
    function_ref<void(function_ref<void(Value, Index)>)> walk);
/// The value that `kind` leaves unchanged, for elements of `tensor`.
Value emitIdentity(Emitter &e, ReduceKind kind, Value tensor, ScalarType type,
                   int64_t lanes);
/// One step of a reduction; `min` and `max` ignore a NaN in `next`.
Value emitCombine(Emitter &e, ReduceKind kind, ScalarType type, Value total,
                  Value next);
/// Reduces a vector, whose width is a power of two, to a scalar.
Value emitCombineLanes(Emitter &e, ReduceKind kind, ScalarType type,
                       Value vector);
/// Stored elements of `tensor`, less any zero point, as `type`.
Value emitCentred(Emitter &e, Value stored, Value tensor, ScalarType type);

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_KERNELS_KERNELS_H
