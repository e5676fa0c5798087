#include "Curves.h"

#include "Form.h"
#include "qat/Dialect/Shapes.h"
#include "qat/Interpreter/Interpreter.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::litert;

std::vector<double> litert::evaluateCurve(Value curve, Value source,
                                          ArrayRef<double> points) {
  SetVector<Value> values;
  values.insert(curve);
  SmallVector<Operation *> ops;
  for (size_t next = 0; next < values.size(); ++next)
    if (Value value = values[next]; value != source)
      values.insert_range(
          ops.emplace_back(value.getDefiningOp())->getOperands());
  llvm::sort(ops, [](Operation *lhs, Operation *rhs) {
    return lhs->isBeforeInBlock(rhs);
  });

  // The same ops, on a vector of the points.
  int64_t count = std::ssize(points);
  auto getType = [&](Value like) { return getRankedType(like).clone({count}); };
  OpBuilder builder(curve.getContext());
  OwningOpRef<func::FuncOp> function = func::FuncOp::create(
      curve.getLoc(), "curve",
      builder.getFunctionType(getType(source), getType(curve)));
  builder.setInsertionPointToEnd(function->addEntryBlock());
  IRMapping mapping;
  mapping.map(source, function->getArgument(0));
  for (Operation *op : ops) {
    Value result = op->getResult(0);
    if (Tensor constant = getConstant(result))
      mapping.map(result,
                  ConstantOp::create(
                      builder, op->getLoc(),
                      constant.reshape(constant.size()).sliceRows(0, 1)));
    else
      builder.clone(*op, mapping)->getResult(0).setType(getType(result));
  }
  func::ReturnOp::create(builder, curve.getLoc(), mapping.lookup(curve));

  std::vector<double> results(count, NAN);
  FailureOr<SmallVector<Tensor>> computed =
      interpret(*function, Encoding().encode(count, points));
  for (int64_t index = 0; index < count && succeeded(computed); ++index)
    results[index] = computed->front().getFloat(index);
  return results;
}

double litert::getTablePoint(Encoding encoding, int64_t level) {
  if (level == 0 && encoding.getPrecision() == Precision::Wide)
    return encoding.scale / 2;
  return encoding.getValue(level);
}

std::vector<double> litert::pickPoints(Encoding encoding, Interval range) {
  constexpr int64_t kNearZero = 256, kSpacing = 64;
  int64_t first = encoding.getLevel(range.low);
  int64_t last = encoding.getLevel(range.high);
  std::vector<double> points;
  for (int64_t level = first; level <= last; ++level)
    if (level == first || level == last || std::abs(level) <= kNearZero ||
        level % kSpacing == 0)
      points.push_back(getTablePoint(encoding, level));
  return points;
}
