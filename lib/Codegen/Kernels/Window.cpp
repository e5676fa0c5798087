// The general sliding window: pools, and depthwise filters of any size.

#include "Kernels/Kernels.h"

#include "Emit/Arithmetic.h"
#include "Kernels/DotProduct.h"
#include "Kernels/WindowSides.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
class WindowKernel {
public:
  WindowKernel(Program &program, const Step &step);
  void emit();

private:
  Value emitTap(Value total, Value elements, const Index &tap,
                const Index &channel, const Lanes &lanes);
  Value emitTotal(const Index &image, const TapRange &rows,
                  const TapRange &columns, const Index &channel,
                  const Lanes &lanes);

  Program &program;
  Emitter &e;
  Operation *op;
  Value input;
  ScalarType type;
  Index channels;
  WindowSides window;
  ReduceKind kind = ReduceKind::Sum;
  std::optional<Buffer> filter;
  bool sumsLevels = false;
  Epilogue epilogue;
};
} // namespace

WindowKernel::WindowKernel(Program &program, const Step &step)
    : program(program), e(program.e), op(step.anchor), input(op->getOperand(0)),
      type(getScalarTypeOf(op->getResult(0))),
      channels(program.getSizes(input).back()),
      window(getWindowSides(program, op)), epilogue(program, step) {
  if (auto pool = dyn_cast<Pool2DOp>(op)) {
    kind = pool.getKind() == PoolKind::Max ? ReduceKind::Max : ReduceKind::Mean;
    return;
  }
  auto weights = Weights::read(
      op->getOperand(1), window[0].taps * window[1].taps, channels.getStatic());
  if (!weights || !isa<quant::QuantizedType>(getElementTypeOrSelf(input))) {
    filter = program.getBuffer(op->getOperand(1));
    return;
  }
  // The filter of an integer average pool is all ones, and takes no memory.
  ArrayRef<int32_t> levels = weights->values.getValues<int32_t>();
  if (llvm::all_of(levels, [](int32_t level) { return level == 1; })) {
    sumsLevels = true;
    return;
  }
  Tensor stored(weights->getNarrowestType(), int64_t(levels.size()));
  for (auto [index, level] : llvm::enumerate(levels))
    stored.setInt(index, level);
  filter = program.addConstant(stored);
}

Value WindowKernel::emitTap(Value total, Value elements, const Index &tap,
                            const Index &channel, const Lanes &lanes) {
  if (filter || sumsLevels)
    elements = emitCentred(e, elements, input, type);
  if (filter) {
    Value weights = e.load(*filter, tap * channels + channel, lanes);
    if (!isFloat(type))
      weights = e.resize(weights, getByteSize(type) * 8, /*isUnsigned=*/false);
    elements = emitBinary(e, BinaryKind::Mul, type, elements, weights);
  }
  return emitCombine(e, kind, type, total, elements);
}

Value WindowKernel::emitTotal(const Index &image, const TapRange &rows,
                              const TapRange &columns, const Index &channel,
                              const Lanes &lanes) {
  auto [vertical, horizontal] = window;
  Buffer pixels = program.getBuffer(input);
  Value identity = emitIdentity(e, kind, input, type, lanes.width);
  Value total =
      e.loop(rows.begin, rows.end, 1, identity,
             [&](Index row, ValueRange above) {
               Index y = image * vertical.input + rows.origin +
                         row * vertical.dilation;
               return e.loop(
                   columns.begin, columns.end, 1, above,
                   [&](Index column, ValueRange left) {
                     Index x = columns.origin + column * horizontal.dilation;
                     Value elements =
                         e.load(pixels,
                                (y * horizontal.input + x) * channels + channel,
                                lanes);
                     return Emitter::Values{emitTap(
                         left.front(), elements, row * horizontal.taps + column,
                         channel, lanes)};
                   });
             })
          .front();
  if (kind != ReduceKind::Mean)
    return total;
  Index taps =
      (rows.end - rows.begin).max(0) * (columns.end - columns.begin).max(0);
  Value count = e.emit<arith::IndexCastOp>(e.getI64Type(), e.materialize(taps));
  count = e.splat(emitCast(e, count, ScalarType::I64, type), lanes.width);
  return emitBinary(e, BinaryKind::Div, type, total, count);
}

void WindowKernel::emit() {
  Index images = program.getSizes(input).front();
  Index height = window[0].output, width = window[1].output;
  Index work = images * (height * width * window[0].taps * window[1].taps *
                         channels.ceilDiv(e.target.getLanes()));
  program.launch(op, images * height, work, [&](Index begin, Index end) {
    e.loop(begin, end, 1, [&](const Index &task) {
      SmallVector<Index> at = e.delinearize(task, {images, height});
      TapRange rows(window[0], at[1]);
      e.loop(0, width, 1, [&](const Index &x) {
        TapRange columns(window[1], x);
        e.vectorLoop(
            0, channels, e.target.getLanes(1), [&](Index channel, Lanes lanes) {
              Value total = emitTotal(at[0], rows, columns, channel, lanes);
              epilogue.store(total, task * width + x, channel, lanes);
            });
      });
    });
  });
}

void qat::emitWindow(Program &program, const Step &step) {
  WindowKernel(program, step).emit();
}
