// `qat.lookup`: unpacks and scales one column of the matrix for each index.

#include "Kernels/Kernels.h"

#include "Emit/Arithmetic.h"
#include "Kernels/PackedMatrix.h"
#include "qat/Dialect/BlockOps.h"

using namespace mlir;
using namespace mlir::qat;

void qat::emitLookup(Program &program, const Step &step) {
  Emitter &e = program.e;
  auto op = cast<LookupOp>(step.anchor);
  PackedMatrix matrix(program, op.getLevels(), op.getScales(),
                      int64_t(op.getBlockSize()));
  Buffer indices = program.getBuffer(op.getIndices());
  Epilogue epilogue(program, step);
  // A word holds four rows of a column.
  int64_t width = std::min<int64_t>(4, matrix.lanes);

  auto emitColumn = [&](const Index &task) {
    Index pick = e.toIndex(e.load(indices, task, 1));
    pick = pick.min(matrix.columns - 1).max(0);
    Index panel = pick / matrix.getPanelWidth();
    Index column = pick % matrix.getPanelWidth();
    matrix.forEachBlock({}, [&](const PackedMatrix::Block &block, ValueRange) {
      Value scale = matrix.loadScales(panel, block, column, 1);
      e.vectorLoop(0, block.rows, width, [&](Index row, const Lanes &lanes) {
        Value codes = matrix.loadColumn(
            matrix.locate(panel, block, row / PackedMatrix::kChunk),
            row % PackedMatrix::kChunk, column, lanes.width);
        Value levels = e.emit<arith::AddIOp>(
            codes, e.getInt(codes.getType(), matrix.lowest));
        Value weights = e.emit<arith::MulFOp>(
            emitCast(e, levels, ScalarType::I32, ScalarType::F32),
            e.splat(scale, lanes.width));
        epilogue.store(weights, task, block.firstRow + row, lanes);
      });
      return Emitter::Values();
    });
  };
  Index picks = getProduct(program.getSizes(op.getIndices()));
  program.launch(op, picks, picks * matrix.depth * 3,
                 [&](const Index &begin, const Index &end) {
                   e.loop(begin, end, 1, emitColumn);
                 });
}
