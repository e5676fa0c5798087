// Lays out a right-hand side that is no constant as the weights would lie.

#include "Kernels/GemmPlan.h"

#include "Emit/Arithmetic.h"
#include "Kernels/Kernels.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
class PanelPacker {
public:
  PanelPacker(Program &program, Value tensor, const GemmPlan &plan,
              const Index &start, int64_t count, const Buffer &panel)
      : e(program.e), plan(plan), tensor(tensor), view(program.getView(tensor)),
        start(start), count(count), panel(panel),
        stepSize(llvm::alignTo(count, plan.width) * plan.dot.group) {}

  bool hasDenseColumns() const {
    return view.strides.end()[-2] == 1 && view.strides.back() != 1;
  }
  void packColumns();
  void packRows();

private:
  Value load(const Index &row, const Index &column, const Lanes &lanes,
             const Index &stride) {
    Index offset =
        start + row * view.strides.end()[-2] + column * view.strides.back();
    return emitCentred(e, e.load(view.buffer, offset, lanes, stride), tensor,
                       plan.dot.weight);
  }

  Emitter &e;
  const GemmPlan &plan;
  Value tensor;
  View view;
  Index start;
  int64_t count;
  Buffer panel;
  int64_t stepSize;
};
} // namespace

/// Reads along each column, and scatters its groups over the steps.
void PanelPacker::packColumns() {
  int64_t group = plan.dot.group;
  e.loop(0, count, 1, [&](const Index &column) {
    e.vectorLoop(0, plan.depth, plan.width * group, {},
                 [&](const Index &row, const Lanes &lanes, ValueRange) {
                   Value values = load(row, column, lanes, 1);
                   if (!lanes.isFull())
                     values =
                         e.emit<arith::SelectOp>(e.getMask(lanes), values,
                                                 e.getInt(values.getType(), 0));
                   Index first = row * (stepSize / group) + column * group;
                   for (int64_t step = 0;
                        step * group < lanes.active.getStatic(); ++step)
                     e.store(e.slice(values, step * group, group), panel,
                             first + step * stepSize, group);
                   return Emitter::Values();
                 });
  });
}

/// Reads the rows of each step, and interleaves them.
void PanelPacker::packRows() {
  int64_t group = plan.dot.group, width = plan.width;
  auto packStep = [&](const Index &step, int64_t rows) {
    for (int64_t column = 0; column < count; column += width) {
      Emitter::Values lines;
      for (int64_t row = 0; row < group; ++row)
        lines.push_back(row < rows
                            ? load(step * group + row, column,
                                   {width, std::min(width, count - column)},
                                   view.strides.back())
                            : emitConstant(e, plan.dot.weight, width, 0));
      Value joined = e.concat(lines);
      if (group > 1)
        joined = e.shuffle(joined, joined, width * group, [&](int64_t lane) {
          return lane % group * width + lane / group;
        });
      e.store(joined, panel, step * stepSize + column * group, width * group);
    }
  };
  e.loop(0, plan.depth / group, 1,
         [&](const Index &step) { packStep(step, group); });
  if (int64_t rest = plan.depth % group)
    packStep(plan.depth / group, rest);
}

void qat::emitPackPanel(Program &program, Operation *op, const GemmPlan &plan,
                        const Index &start, int64_t count,
                        const Buffer &panel) {
  PanelPacker packer(program, op->getOperand(1), plan, start, count, panel);
  if (packer.hasDenseColumns())
    packer.packColumns();
  else
    packer.packRows();
}
