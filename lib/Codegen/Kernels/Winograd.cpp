// The loops of a convolution by Winograd's method; see WinogradPlan.h.

#include "Kernels/Kernels.h"

#include "Emit/Arithmetic.h"
#include "Kernels/WindowSides.h"
#include "Kernels/WinogradPlan.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
class WinogradKernel {
public:
  WinogradKernel(Program &program, const Step &step, const WinogradPlan &plan)
      : program(program), e(program.e), op(step.anchor), plan(plan),
        sides(getWindowSides(program, op)), channels(plan.channels),
        reach(plan.getReach()), panelWidth(plan.getPanelWidth()),
        operandPlane(spread(plan.blockSquares * channels)),
        weightPlane(spread(plan.runChannels * panelWidth)),
        productPlane(spread(plan.blockSquares * panelWidth)),
        input(program.getBuffer(op->getOperand(0))),
        filter(program.addConstant(plan.packWeights())),
        epilogue(program, step) {}

  void emit();

private:
  using Transform = Emitter::Values (WinogradPlan::*)(Emitter &,
                                                      ValueRange) const;

  /// A distance at which the planes of all points use different sets of the
  /// cache.
  static int64_t spread(int64_t size) {
    return (llvm::divideCeilSigned(size, 32) | 1) * 32;
  }
  /// Applies `transform` to the columns of a square, and then to the rows.
  void transformSquare(Transform transform, int64_t size,
                       function_ref<Value(int64_t, int64_t)> load,
                       function_ref<void(Value, int64_t)> store);
  /// The first line and column of the results of a square.
  std::pair<Index, Index> locate(const Index &square);
  void copyPatch(const Index &image, const Index &top, const Index &left);
  void transformPatch(const Index &image, const Index &square,
                      const Index &place);
  void transformPanel(const Index &panel, const Index &run);
  void multiplyTile(const Index &point, const Index &top, const Index &run);
  void finishSquare(const Index &image, const Index &square, const Index &place,
                    const Index &column, int64_t count);

  Program &program;
  Emitter &e;
  Operation *op;
  const WinogradPlan &plan;
  WindowSides sides;
  /// The squares along a line.
  Index across;
  int64_t channels, reach, panelWidth;
  /// The distance from one point to the next in the three buffers below.
  int64_t operandPlane, weightPlane, productPlane;
  Buffer input, filter;
  /// For each point: `[square][channel]`, `[step][column][group]` and
  /// `[square][column]`.
  Buffer operands, weights, products;
  /// A patch that reaches into the padding.
  Buffer patch;
  Epilogue epilogue;
};
} // namespace

void WinogradKernel::transformSquare(Transform transform, int64_t size,
                                     function_ref<Value(int64_t, int64_t)> load,
                                     function_ref<void(Value, int64_t)> store) {
  SmallVector<Emitter::Values> rows(reach);
  for (int64_t x = 0; x < size; ++x) {
    Emitter::Values column;
    for (int64_t y = 0; y < size; ++y)
      column.push_back(load(y, x));
    for (auto [y, value] : llvm::enumerate((plan.*transform)(e, column)))
      rows[y].push_back(value);
  }
  int64_t point = 0;
  for (const Emitter::Values &row : rows)
    for (Value value : (plan.*transform)(e, row))
      store(value, point++);
}

std::pair<Index, Index> WinogradKernel::locate(const Index &square) {
  Index line = square / across;
  return {line * plan.side, (square % across) * plan.side};
}

void WinogradKernel::copyPatch(const Index &image, const Index &top,
                               const Index &left) {
  auto [vertical, horizontal] = sides;
  int64_t width = e.target.getLanes(input.getElementBytes());
  e.loop(0, reach, 1, [&](const Index &y) {
    e.loop(0, reach, 1, [&](const Index &x) {
      Index pixel = (image * vertical.input + top + y) * horizontal.input;
      auto fill = [&](bool isInside) {
        e.vectorLoop(0, channels, width, [&](Index channel, Lanes lanes) {
          Value stored =
              isInside ? e.load(input, (pixel + left + x) * channels + channel,
                                lanes)
                       : emitConstant(e, plan.dot.input, lanes.width,
                                      plan.dot.zeroPoint);
          e.store(stored, patch, (y * reach + x) * channels + channel, lanes);
        });
      };
      Value insideRows = e.isWithin(top + y, vertical.input);
      e.branch(
          e.both(insideRows, e.isWithin(left + x, horizontal.input)),
          [&] { fill(true); }, [&] { fill(false); });
    });
  });
}

void WinogradKernel::transformPatch(const Index &image, const Index &square,
                                    const Index &place) {
  auto [vertical, horizontal] = sides;
  auto [line, column] = locate(square);
  Index top = line - vertical.padBefore, left = column - horizontal.padBefore;
  auto fits = [&](const Index &first, const WindowSide &axis) {
    return e.isWithin(first, (axis.input - reach + 1).max(0));
  };
  Value insideRows = fits(top, vertical);
  Value isInside = e.both(insideRows, fits(left, horizontal));
  e.branch(isInside, [] {}, [&] { copyPatch(image, top, left); });
  Index pixel = (image * vertical.input + top) * horizontal.input + left;
  Buffer source = e.getWindow(input, e.select(isInside, pixel * channels, 0));
  source.memref = e.emit<arith::SelectOp>(isInside, source.memref,
                                          e.getWindow(patch, 0).memref);
  Index lineSize = e.select(isInside, horizontal.input, reach) * channels;
  e.vectorLoop(0, channels, 2 * plan.width, [&](Index channel, Lanes lanes) {
    transformSquare(
        &WinogradPlan::transformOperands, reach,
        [&](int64_t y, int64_t x) {
          Value stored =
              e.load(source, lineSize * y + channel + x * channels, lanes);
          return emitCentred(e, stored, op->getOperand(0), ScalarType::I16);
        },
        [&](Value value, int64_t point) {
          e.store(value, operands,
                  place * channels + channel + point * operandPlane, lanes);
        });
  });
}

void WinogradKernel::transformPanel(const Index &panel, const Index &run) {
  constexpr int64_t kTaps = WinogradPlan::kTaps;
  int64_t stepSize = panelWidth * plan.dot.group;
  Index first = panel * plan.getSteps() + run / plan.dot.group;
  e.loop(0, plan.runChannels / plan.dot.group, 1, [&](const Index &step) {
    Index start = (first + step) * (kTaps * kTaps * stepSize);
    e.prefetchAhead(filter, start, kTaps * kTaps * stepSize);
    e.vectorLoop(0, stepSize, 2 * plan.width, [&](Index lane, Lanes lanes) {
      transformSquare(
          &WinogradPlan::transformWeights, kTaps,
          [&](int64_t y, int64_t x) {
            Value stored = e.load(
                filter, start + lane + (y * kTaps + x) * stepSize, lanes);
            return emitCast(e, stored, plan.weights.getNarrowestType(),
                            ScalarType::I16);
          },
          [&](Value value, int64_t point) {
            e.store(value, weights,
                    step * stepSize + lane + point * weightPlane, lanes);
          });
    });
  });
}

void WinogradKernel::multiplyTile(const Index &point, const Index &top,
                                  const Index &run) {
  int64_t group = plan.dot.group, lanes = plan.width * group;
  Index firstWeight = point * weightPlane;
  Index firstOperand = point * operandPlane + top * channels + run;
  auto emitStep = [&](const Index &channel, ValueRange sums) {
    Emitter::Values factors, next;
    for (int64_t vector = 0; vector < plan.tileVectors; ++vector)
      factors.push_back(e.load(
          weights, firstWeight + channel * panelWidth + vector * lanes, lanes));
    for (int64_t row = 0; row < plan.tileRows; ++row) {
      Value operand = emitBroadcastGroup(
          e, operands, firstOperand + channel + row * channels, group,
          plan.width);
      for (Value factor : factors)
        next.push_back(
            plan.dot.emitStep(e, sums[next.size()], operand, factor));
    }
    return next;
  };
  Index first = point * productPlane + top * panelWidth;
  Value zero = emitConstant(e, ScalarType::I32, plan.width, 0);
  Emitter::Values zeros(plan.tileRows * plan.tileVectors, zero);
  Emitter::Values initial = e.choose(
      e.isWithin(run, 1), ValueRange(zeros).getTypes(), [&] { return zeros; },
      [&] {
        return llvm::map_to_vector(
            llvm::seq(zeros.size()), [&](int64_t number) {
              return e.load(products, first + number * plan.width, plan.width);
            });
      });
  for (auto [number, sums] :
       llvm::enumerate(e.loop(0, plan.runChannels, group, initial, emitStep)))
    e.store(sums, products, first + int64_t(number) * plan.width, plan.width);
}

void WinogradKernel::finishSquare(const Index &image, const Index &square,
                                  const Index &place, const Index &column,
                                  int64_t count) {
  Lanes lanes(int64_t(llvm::alignTo(count, plan.width)), count);
  auto at = [&](const Index &y, const Index &x) {
    return place * panelWidth + (y * reach + x) * productPlane;
  };
  // Each line of the square is transformed where it lies.
  auto transformLine = [&](function_ref<Index(int64_t)> locatePoint) {
    for (int64_t lane = 0; lane < lanes.width; lane += plan.width) {
      Emitter::Values line;
      for (int64_t point = 0; point < reach; ++point)
        line.push_back(e.load(products, locatePoint(point) + lane, plan.width));
      for (auto [point, sums] :
           llvm::enumerate(plan.transformProducts(e, line)))
        e.store(sums, products, locatePoint(int64_t(point)) + lane, plan.width);
    }
  };
  e.loop(0, reach, 1, [&](const Index &x) {
    transformLine([&](int64_t y) { return at(y, x); });
  });
  Index height = sides[0].output, length = sides[1].output;
  auto [top, left] = locate(square);
  auto countWithin = [&](const Index &first, const Index &size) {
    return size.isStatic() && size % plan.side == 0
               ? plan.side
               : (size - first).min(plan.side);
  };
  e.loop(0, countWithin(top, height), 1, [&](const Index &y) {
    transformLine([&](int64_t x) { return at(y, x); });
    Index pixel = (image * height + top + y) * length + left;
    e.loop(0, countWithin(left, length), 1, [&](const Index &x) {
      Value sums = e.load(products, at(y, x), lanes.width);
      epilogue.store(plan.emitDivide(e, sums), pixel + x, column, lanes);
    });
  });
}

void WinogradKernel::emit() {
  across = sides[1].output.ceilDiv(plan.side);
  Index squares = sides[0].output.ceilDiv(plan.side) * across;
  SmallVector<Index> grid = {program.getSizes(op->getOperand(0)).front(),
                             squares.ceilDiv(plan.blockSquares),
                             plan.getPanels()};
  int64_t points = plan.getPoints(), columns = plan.weights.columns;
  Index tasks = getProduct(grid);
  Index work =
      tasks * (points * plan.blockSquares * plan.tileVectors * plan.getSteps());
  program.launch(op, tasks, work, [&](Index begin, Index end) {
    patch = e.allocateScratch(input.getElementType(), points * channels);
    operands = e.allocateScratch(e.getI16Type(), points * operandPlane);
    weights = e.allocateScratch(e.getI16Type(), points * weightPlane);
    products = e.allocateScratch(e.getI32Type(), points * productPlane);
    e.loop(begin, end, 1, [&](const Index &task) {
      SmallVector<Index> at = e.delinearize(task, grid);
      Index first = at[1] * plan.blockSquares;
      Index count = (squares - first).min(plan.blockSquares);
      // A thread's later panels of a block find its patches transformed.
      e.branch(e.isWithin(at[2].min(task - begin), 1), [&] {
        e.loop(0, count, 1, [&](const Index &place) {
          transformPatch(at[0], first + place, place);
        });
      });
      e.loop(0, channels, plan.runChannels, [&](const Index &run) {
        transformPanel(at[2], run);
        // Rows past the count hold anything, and their products go unread.
        e.loop(0, points, 1, [&](const Index &point) {
          e.loop(0, count, plan.tileRows,
                 [&](const Index &top) { multiplyTile(point, top, run); });
        });
      });
      auto finish = [&](const Index &panel, int64_t width) {
        e.loop(0, width == 0 ? 0 : count, 1, [&](const Index &place) {
          finishSquare(at[0], first + place, place, panel * panelWidth, width);
        });
      };
      int64_t whole = columns / panelWidth;
      e.branch(
          e.isWithin(at[2], whole), [&] { finish(at[2], panelWidth); },
          [&] { finish(whole, columns % panelWidth); });
    });
  });
}

bool qat::tryEmitWinograd(Program &program, const Step &step) {
  std::optional<WinogradPlan> plan =
      WinogradPlan::choose(program.e.target, cast<Conv2DOp>(step.anchor));
  if (plan)
    WinogradKernel(program, step, *plan).emit();
  return plan.has_value();
}
