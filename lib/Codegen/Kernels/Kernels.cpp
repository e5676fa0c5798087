// Picks the kernel of a step; the steps that need no loops of note.

#include "Kernels/Kernels.h"

#include "Emit/Pointwise.h"
#include "Interfaces.h"
#include "Plan/Fusion.h"
#include "Profiler.h"
#include "qat/Dialect/BlockOps.h"
#include "qat/Dialect/QuantizerOps.h"

using namespace mlir;
using namespace mlir::qat;

Epilogue::Epilogue(Program &program, const Step &step)
    : program(program), e(program.e), step(step), fixedPoint(program) {
  auto describe = [&](Value tensor) {
    SmallVector<Index> sizes = program.getSizes(tensor);
    Index columns = sizes.empty() ? 1 : sizes.pop_back_val();
    return Operand{tensor, program.getBuffer(tensor),
                   getProduct(sizes) == 1 ? 0 : columns, columns == 1 ? 0 : 1};
  };
  result = describe(step.root->getResult(0));
  if (step.root != step.anchor)
    for (Value leaf :
         program.schedule.getLeaves(result.tensor, /*asRoot=*/true))
      if (leaf.getDefiningOp() != step.anchor)
        operands.push_back(describe(leaf));
  if (step.root != step.anchor)
    fixedPoint.plan(result.tensor, program.schedule.getLeaves(result.tensor,
                                                              /*asRoot=*/true));
}

Value Epilogue::reorder(Value vector, ArrayRef<int64_t> order) {
  if (order.empty())
    return vector;
  return e.shuffle(vector, vector, order.size(),
                   [&](int64_t lane) { return order[lane]; });
}

Value Epilogue::load(Operand &operand, const Index &row, const Index &column,
                     const Lanes &lanes, ArrayRef<int64_t> order) {
  Index offset = row * operand.rowStride + column * operand.columnStride;
  auto constant = operand.tensor.getDefiningOp<ConstantOp>();
  if (order.empty() || !constant || operand.rowStride != 0 ||
      operand.columnStride == 0)
    return reorder(e.load(operand.buffer, offset, lanes, operand.columnStride),
                   order);

  if (!operand.reordered) {
    Tensor source = *Tensor::fromAttr(constant.getValue());
    Tensor moved(source.getType(), source.getShape());
    size_t bytes = getByteSize(source.getType()), run = order.size();
    for (size_t index = 0; index < source.size() / run * run; ++index)
      llvm::copy(source.getBytes().slice(
                     (index - index % run + order[index % run]) * bytes, bytes),
                 &moved.getMutableBytes()[index * bytes]);
    operand.reordered = program.addConstant(moved);
  }
  return e.load(*operand.reordered, offset, lanes);
}

void Epilogue::store(Value accumulators, const Index &row, const Index &column,
                     const Lanes &lanes, ArrayRef<int64_t> order) {
  // LLVM takes a vector of any other width apart, lane by lane, when it is live
  // across a loop.
  if (int64_t head = llvm::bit_floor<uint64_t>(lanes.width);
      head != lanes.width) {
    int64_t rest = lanes.width - head;
    store(e.slice(accumulators, 0, head), row, column,
          {head, lanes.active.min(head)});
    return store(e.slice(accumulators, head, rest), row, column + head,
                 {rest, (lanes.active - head).max(0)});
  }
  PointwiseEmitter pointwise(e, lanes.width);
  pointwise.bind(step.anchor->getResult(0), accumulators);
  for (Operand &operand : operands)
    pointwise.bind(operand.tensor, load(operand, row, column, lanes, order));
  fixedPoint.bind(pointwise, lanes, [&](Value leaf) {
    const Operand &operand = *llvm::find_if(
        operands, [&](const Operand &other) { return other.tensor == leaf; });
    return row * operand.rowStride + column * operand.columnStride;
  });
  Value stored = reorder(pointwise.getStored(result.tensor), order);
  e.store(stored, result.buffer, (row + rowShift) * result.rowStride + column,
          lanes);
}

void Epilogue::storeTile(ArrayRef<Value> sums, const Index &top,
                         const Index &column, int64_t count) {
  int64_t width = getLaneCount(sums.front());
  int64_t parts = llvm::divideCeilSigned(count, width);
  if (width > 1 || fixedPoint.coversAll()) {
    for (int64_t part = 0; part < parts; ++part)
      for (int64_t row = 0; row * parts < std::ssize(sums); ++row)
        store(sums[row * parts + part], top + row, column + part * width,
              {width, std::min(width, count - part * width)});
    return;
  }
  // A loop saves copies of long scalar code. Only targets with little memory
  // get here, so this scratch is not on the stack.
  Buffer parked = e.allocateScratch(sums.front().getType(), std::ssize(sums));
  for (auto [position, sum] : llvm::enumerate(sums))
    e.store(sum, parked, int64_t(position), 1);
  e.loop(0, std::ssize(sums), 1, [&](const Index &position) {
    SmallVector<Index> at =
        e.delinearize(position, {std::ssize(sums) / count, count});
    store(e.load(parked, position, 1), top + at[0], column + at[1], 1);
  });
}

std::pair<Index, Index> qat::splitRows(Emitter &e, const Index &rows,
                                       int64_t few) {
  Value areFew = e.isAtLeast(few, rows);
  Index first = e.select(areFew, rows, 0);
  return {first, e.select(areFew, 0, rows)};
}

Value qat::emitBroadcastGroup(Emitter &e, const Buffer &buffer,
                              const Index &offset, int64_t group,
                              int64_t lanes) {
  Value elements = e.load(buffer, offset, group);
  if (group == 1)
    return e.splat(elements, lanes);
  return e.bitcast(e.splat(e.bitcast(elements, e.getI32Type()), lanes),
                   buffer.getElementType());
}

static void emitSizes(Program &program, SizesOp op) {
  Emitter &e = program.e;
  Buffer result = program.getBuffer(op);
  program.launch(op, 1, 1, [&](const Index &begin, const Index &end) {
    e.loop(begin, end, 1, [&](const Index &) {
      for (auto [position, size] : llvm::enumerate(op.getSizes())) {
        Value index = e.materialize(program.getIndex(size));
        e.store(e.emit<arith::IndexCastOp>(result.getElementType(), index),
                result, position, 1);
      }
    });
  });
}

static void emitCheck(Program &program, CheckOp op) {
  Emitter &e = program.e;
  Buffer flags = program.getBuffer(op.getCondition());
  Index count =
      program.unlessStopped(getProduct(program.getSizes(op.getCondition())));
  program.check(op, op.getMessage(), [&] {
    auto all = e.loop(0, count, 1, e.getInt(e.getI1Type(), 1),
                      [&](const Index &position, ValueRange holds) {
                        Value flag = emitCast(e, e.load(flags, position, 1),
                                              ScalarType::U8, ScalarType::Bool);
                        return Emitter::Values{
                            e.emit<arith::AndIOp>(holds.front(), flag)};
                      });
    return all.front();
  });
}

static LogicalResult emitStep(Program &program, const Step &step) {
  if (isControl(step.root))
    return emitControl(program, step.root);
  if (llvm::any_of(step.root->getResults(), [](Value result) {
        return llvm::is_contained(getShape(result), 0);
      }))
    return success();
  if (!step.rowOps.empty()) {
    emitRows(program, step);
    return success();
  }
  if (auto anchor = dyn_cast<KernelInterface>(step.anchor))
    return anchor.emitKernel(program, step);
  if (!canEmitPointwise(step.anchor) && !isStridedView(step.anchor))
    return step.anchor->emitOpError("has no kernel");
  emitMap(program, step.anchor);
  return success();
}

/// A convolution keeps just ahead of the depthwise one that reads its ring.
static LogicalResult emitThroughRing(Program &program, const Step &writer,
                                     const Step &reader) {
  Emitter &e = program.e;
  WindowAxis side = cast<WindowInterface>(reader.anchor).getWindow().front();
  int64_t lines = side.getOutput();
  auto countNeeded = [&](const Index &line) {
    return (line * side.stride + (side.getReach() - side.padBefore))
        .max(0)
        .min(side.input);
  };
  bool isEmitted = true;
  auto emitPart = [&](const Step &step, const Program::Part &part) {
    program.takePart(part,
                     [&] { isEmitted &= succeeded(emitStep(program, step)); });
  };
  program.launchTogether(
      writer.anchor, lines, lines, [&](const Index &line, const Index &) {
        Index written =
            e.select(e.isAtLeast(line, 1), countNeeded(line - 1), 0);
        emitPart(writer, {written, countNeeded(line), side.input});
        emitPart(reader, {line, line + 1, lines});
      });
  return success(isEmitted);
}

static LogicalResult emitJoined(Program &program, ArrayRef<Step> steps) {
  if (steps.front().sweep.resultRing)
    return emitThroughRing(program, steps.front(), steps.back());
  SmallVector<Value> passed = {steps.front().root->getResult(0),
                               steps.back().anchor->getOperand(0)};
  bool isEmitted = true;
  program.launchByMatrices(steps.front().anchor, passed, [&] {
    for (const Step &step : steps)
      isEmitted = isEmitted && succeeded(emitStep(program, step));
  });
  return success(isEmitted);
}

LogicalResult qat::emitSteps(Program &program, ArrayRef<Step> steps) {
  while (!steps.empty()) {
    size_t count = steps.take_while(std::mem_fn(&Step::joinsNext)).size() + 1;
    program.reach(steps[count - 1].root);
    ArrayRef<Step> own = steps.take_front(count);
    auto emit = [&] {
      return count == 1 ? emitStep(program, own.front())
                        : emitJoined(program, own);
    };
    if (failed(program.profiler ? program.profiler->measure(own, emit)
                                : emit()))
      return failure();
    steps = steps.drop_front(count);
  }
  return success();
}

static LogicalResult emitMatMul(Program &program, const Step &step) {
  if (isOpenProduct(step.anchor)) {
    emitOpenProduct(program, step);
    return success();
  }
  return success(tryEmitSmallProduct(program, step) ||
                 tryEmitPackedMatMul(program, step) ||
                 succeeded(emitGemm(program, step)));
}

static LogicalResult emitConv(Program &program, const Step &step) {
  return success(tryEmitSmallProduct(program, step) ||
                 tryEmitWinograd(program, step) ||
                 succeeded(emitGemm(program, step)));
}

static void emitDepthwise(Program &program, const Step &step) {
  if (!tryEmitSmallDepthwise(program, step) && !tryEmitDepthwise(program, step))
    emitWindow(program, step);
}

namespace {
/// `Emit` takes the program and the op or, if the op fuses its results, its
/// step. It returns nothing unless it can fail.
template <typename OpT, auto Emit, Fusion Fuses, auto FollowsSweep>
struct KernelModel : KernelInterface::ExternalModel<
                         KernelModel<OpT, Emit, Fuses, FollowsSweep>, OpT> {
  Fusion getFusion(Operation *) const { return Fuses; }
  bool followsSweep(Operation *op, const TargetInfo &target) const {
    return FollowsSweep(op, target);
  }

  LogicalResult emitKernel(Operation *op, Program &program,
                           const Step &step) const {
    auto emit = [&] {
      if constexpr (Fuses == Fusion::Results)
        return Emit(program, step);
      else
        return Emit(program, cast<OpT>(op));
    };
    if constexpr (std::is_void_v<decltype(emit())>) {
      emit();
      return success();
    } else {
      return emit();
    }
  }
};
} // namespace

static bool neverSweeps(Operation *, const TargetInfo &) { return false; }

template <typename OpT, auto Emit, Fusion Fuses = Fusion::None,
          auto FollowsSweep = neverSweeps>
static void attach(MLIRContext *context) {
  OpT::template attachInterface<KernelModel<OpT, Emit, Fuses, FollowsSweep>>(
      *context);
}

void qat::attachKernelModels(MLIRContext *context) {
  attach<MatMulOp, emitMatMul, Fusion::Results, isSmallProduct>(context);
  attach<BlockMatMulOp, emitBlockMatMul, Fusion::Results>(context);
  attach<LookupOp, emitLookup, Fusion::Results>(context);
  attach<Conv2DOp, emitConv, Fusion::Results, isSmallProduct>(context);
  attach<DepthwiseConv2DOp, emitDepthwise, Fusion::Results, isSmallDepthwise>(
      context);
  attach<Pool2DOp, emitWindow, Fusion::Results>(context);
  attach<ReduceOp, emitReduce, Fusion::Results>(context);
  attach<ConcatOp, emitConcat, Fusion::Operands>(context);
  attach<PadOp, emitPad, Fusion::Operands>(context);
  attach<DynamicPadOp, emitDynamicPad>(context);
  attach<StretchOp, emitStretch>(context);
  attach<GatherOp, emitGather>(context);
  attach<ScatterOp, emitScatter>(context);
  attach<CopyOp, emitOwnCopy>(context);
  attach<IotaOp, emitIota>(context);
  attach<ScanOp, emitScan>(context);
  attach<FindTrueOp, emitFindTrue>(context);
  attach<TopKOp, emitTopK>(context);
  attach<SuppressOp, emitSuppress>(context);
  attach<MinMaxOp, emitMinMax>(context);
  attach<ArgReduceOp, emitArgReduce>(context);
  attach<SizesOp, emitSizes>(context);
  attach<CheckOp, emitCheck>(context);
}
