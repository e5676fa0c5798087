#include "Emit/Table.h"

#include "Emit/Pointwise.h"
#include "qat/Dialect/TensorOps.h"
#include "qat/Interpreter/Interpreter.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/OwningOpRef.h"

using namespace mlir;
using namespace mlir::qat;

static constexpr int64_t kEntries = 256;

static bool hasByteLevels(Value tensor) {
  return isa<quant::UniformQuantizedType>(getElementTypeOrSelf(tensor)) &&
         getByteSize(getScalarTypeOf(tensor)) == 1;
}

namespace {
/// Finds, for a tensor, the earliest byte levels that it is a function of.
class SourceFinder {
public:
  explicit SourceFinder(function_ref<bool(Value)> isLeaf) : isLeaf(isLeaf) {}

  /// Null if there is no single source.
  Value find(Value tensor) {
    if (auto known = sources.find(tensor); known != sources.end())
      return known->second;
    Value source = isLeaf(tensor) ? nullptr : findForOperands(tensor);
    return sources[tensor] = !source && hasByteLevels(tensor) ? tensor : source;
  }

private:
  Value findForOperands(Value tensor) {
    SetVector<Value> found;
    for (Value operand : tensor.getDefiningOp()->getOperands())
      if (!matchSplat(operand))
        found.insert(find(operand));
    return found.size() == 1 ? found.front() : nullptr;
  }

  function_ref<bool(Value)> isLeaf;
  DenseMap<Value, Value> sources;
};
} // namespace

/// The ops between `source` and `tensor`, in order.
static SmallVector<Operation *> collectOps(Value source, Value tensor) {
  SetVector<Operation *> ops;
  ops.insert(tensor.getDefiningOp());
  for (size_t index = 0; index < ops.size(); ++index)
    for (Value operand : ops[index]->getOperands())
      if (operand != source)
        ops.insert(operand.getDefiningOp());
  SmallVector<Operation *> sorted = ops.takeVector();
  llvm::sort(sorted, std::mem_fn(&Operation::isBeforeInBlock));
  return sorted;
}

/// Whether the op's vector code is long, and only approximates the interpreter.
static bool isTranscendental(Operation *op) {
  if (auto binary = dyn_cast<BinaryOp>(op))
    return binary.getKind() == BinaryKind::Pow;
  auto unary = dyn_cast<UnaryOp>(op);
  return unary &&
         llvm::is_contained({UnaryKind::Exp, UnaryKind::Log, UnaryKind::Tanh,
                             UnaryKind::Sigmoid, UnaryKind::Erf, UnaryKind::Sin,
                             UnaryKind::Cos},
                            unary.getKind());
}

static FailureOr<Tensor> interpretOnEveryByte(Value source,
                                              ArrayRef<Operation *> ops) {
  OpBuilder builder(source.getContext());
  Location loc = ops.back()->getLoc();
  auto overBytes = [](Value tensor) {
    return getRankedType(tensor).clone(kEntries);
  };
  OwningOpRef<func::FuncOp> function = func::FuncOp::create(
      loc, "table",
      builder.getFunctionType(overBytes(source),
                              overBytes(ops.back()->getResult(0))));
  builder.setInsertionPointToEnd(function->addEntryBlock());
  IRMapping mapping;
  mapping.map(source, function->getArgument(0));
  for (Operation *op : ops) {
    Operation *copy = builder.clone(*op, mapping);
    copy->getResult(0).setType(overBytes(op->getResult(0)));
    if (auto constant = dyn_cast<ConstantOp>(copy)) {
      auto splat = cast<SplatElementsAttr>(constant.getValue());
      constant.setValueAttr(splat.resizeSplat(splat.getType().clone(kEntries)));
    }
  }
  func::ReturnOp::create(builder, loc,
                         mapping.lookup(ops.back()->getResult(0)));

  Tensor bytes(getScalarTypeOf(source), kEntries);
  for (int64_t index = 0; index < kEntries; ++index)
    bytes.setInt(index, index);
  FailureOr<SmallVector<Tensor>> results = interpret(*function, bytes);
  if (failed(results))
    return failure();
  return results->front();
}

std::optional<Table> Table::match(Value tensor, const TargetInfo &target,
                                  function_ref<bool(Value)> isLeaf) {
  if (!hasByteLevels(tensor))
    return std::nullopt;
  Value source = SourceFinder(isLeaf).find(tensor);
  if (source == tensor)
    return std::nullopt;
  // Either way exact arithmetic gives the same levels, so CPUs may differ in
  // it.
  SmallVector<Operation *> ops = collectOps(source, tensor);
  bool hasFastLookup =
      target.instructions->getLookup() == InstructionSet::Lookup::Fast;
  if (!hasFastLookup && llvm::none_of(ops, isTranscendental))
    return std::nullopt;
  FailureOr<Tensor> entries = interpretOnEveryByte(source, ops);
  if (failed(entries))
    return std::nullopt;
  return Table{source, *entries};
}

static Value emitLaneLookup(Emitter &e, ArrayRef<int8_t> entries,
                            Value indices) {
  Buffer table{emitTableInMemory(e, entries)};
  int64_t lanes = getLaneCount(indices);
  auto lookUp = [&](Value byte) {
    Index index(e, e.emit<arith::IndexCastUIOp>(e.getIndexType(), byte));
    return e.load(table, index, 1);
  };
  if (lanes == 1)
    return lookUp(indices);
  return e
      .loop(0, lanes, 1, e.settle(indices),
            [&](const Index &lane, ValueRange bytes) {
              OpFoldResult position = e.materialize(lane);
              Value found =
                  lookUp(e.emit<vector::ExtractOp>(bytes.front(), position));
              return Emitter::Values{
                  e.emit<vector::InsertOp>(found, bytes.front(), position)};
            })
      .front();
}

Value Table::emitLookup(Emitter &e, Value levels) const {
  ArrayRef<int8_t> bytes = entries.getValues<int8_t>();
  int64_t lanes = getLaneCount(levels), width = e.target.vectorBytes;
  if (width == 0 ||
      e.instructions.getLookup() == InstructionSet::Lookup::LaneByLane)
    return emitLaneLookup(e, bytes, levels);
  if (width > 16 && 2 * lanes <= width)
    width /= 2;
  // Undefined lanes must not spread to the word that they share.
  Value indices = e.settle(e.slice(levels, 0, llvm::alignTo(lanes, width)));
  SmallVector<Value> parts;
  for (int64_t first = 0; first < lanes; first += width)
    parts.push_back(
        e.instructions.emitLookup(e, bytes, e.slice(indices, first, width)));
  return e.slice(e.concat(parts), 0, lanes);
}
