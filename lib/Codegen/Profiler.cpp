#include "Profiler.h"

#include "Emit/Arithmetic.h"
#include "Kernels/DotProduct.h"
#include "qat/Codegen/Runtime.inc"
#include "qat/Dialect/BlockOps.h"
#include "qat/Dialect/ControlOps.h"
#include "qat/Dialect/TensorOps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Parser/Parser.h"

using namespace mlir;
using namespace mlir::qat;

/// Zeros that the code may write, and that the library exports.
static Buffer addGlobal(Emitter &e, ModuleOp module, const Twine &name,
                        Type element, int64_t size) {
  auto type = MemRefType::get(size, element);
  auto builder = OpBuilder::atBlockBegin(module.getBody());
  memref::GlobalOp::create(builder, e.getLoc(), name.str(), StringAttr(), type,
                           e.getZeroAttr(RankedTensorType::get(size, element)),
                           /*constant=*/false,
                           e.getI64IntegerAttr(Tensor::kAlignment));
  return {e.emit<memref::GetGlobalOp>(type, name.str())};
}

Profiler::Profiler(Program &program, Operation *function)
    : program(program), e(program.e),
      module(function->getParentOfType<ModuleOp>()) {
  ParserConfig config(e.getContext(), /*verifyAfterParse=*/false);
  std::ignore = parseSourceString(kClockSource, module.getBody(), config);
  for (bool ofFloats : {false, true})
    measureLimit(function, ofFloats);
}

/// Runs nothing but the CPU's quickest products.
void Profiler::measureLimit(Operation *function, bool ofFloats) {
  constexpr int64_t kVectors = 3, kSteps = 1 << 13, kPlaces = 8;
  int64_t rows = e.target.vectorRegisters >= 32 ? 6 : 3;
  DotProduct dot = DotProduct::getQuickest(e.target, ofFloats);
  int64_t width = dot.getLanes(e.target);
  int64_t lanes = width * dot.group / (dot.pairsRows() ? 2 : 1);
  Index start = readClock();
  program.launch(function, 1, 1, [&](const Index &, const Index &) {
    // LLVM cannot know what lies there, nor that the sums go unread.
    Type element = getStorageType(e.getContext(), dot.operand);
    int64_t size = (kPlaces + rows * kVectors) * lanes;
    Buffer data =
        addGlobal(e, module, "qat.limit" + Twine(labels.size()), element, size);
    Value zero = dot.isNarrow() ? emitConstant(e, ScalarType::I16, 2 * width, 0)
                                : emitConstant(e, dot.accumulator, width, 0);
    auto step = [&](const Index &number, ValueRange sums) {
      auto load = [&](int64_t place) {
        return e.load(data, number % kPlaces * lanes + place * lanes, lanes);
      };
      Emitter::Values weights, next;
      for (int64_t vector = 0; vector < kVectors; ++vector)
        weights.push_back(load(vector));
      for (int64_t row = 0; row < rows; ++row) {
        Value operands = load(kVectors + row);
        for (Value weight : weights) {
          Value sum = sums[next.size()];
          next.push_back(dot.isNarrow()
                             ? dot.emitNarrowStep(e, sum, operands, weight)
                             : dot.emitStep(e, sum, operands, weight));
        }
      }
      return next;
    };
    Emitter::Values zeros(rows * kVectors, zero);
    for (auto [place, sum] :
         llvm::enumerate(e.loop(0, kSteps, 1, zeros, step))) {
      Value stored = e.bitcast(sum, element);
      e.store(stored, data, int64_t(place) * lanes, getLaneCount(stored));
    }
  });
  count({.multipliesFloats = ofFloats}, start,
        kSteps * rows * kVectors * width * dot.group, 0);
}

Index Profiler::readClock() {
  return {e, e.emit<func::CallOp>("qat.now", e.getIndexType())};
}

void Profiler::count(KernelLabel label, const Index &start,
                     const Index &products, const Index &bytes) {
  std::array<Index, 3> gains = {readClock() - start, products, bytes};
  Buffer counters = addGlobal(e, module, kCountersPrefix + Twine(labels.size()),
                              e.getI64Type(), std::ssize(gains));
  for (auto [place, gain] : llvm::enumerate(gains)) {
    Value added =
        e.emit<arith::IndexCastOp>(e.getI64Type(), e.materialize(gain));
    e.store(e.emit<arith::AddIOp>(e.load(counters, place, 1), added), counters,
            place, 1);
  }
  labels.push_back(std::move(label));
}

Index Profiler::countProducts(const Step &step) {
  Operation *op = step.anchor;
  if (!isa<LayerInterface, BlockMatMulOp>(op))
    return 0;
  SmallVector<Index> result = program.getSizes(op->getResult(0));
  Index depth =
      isa<WindowInterface>(op)
          ? getProduct(program.getSizes(op->getOperand(1))) / result.back()
          : program.getSizes(op->getOperand(0)).back();
  return getProduct(result) * depth;
}

/// Those that the kernel has to read and write, each once.
Index Profiler::countBytes(const Step &step) {
  SetVector<Value> tensors(llvm::from_range, step.stored);
  auto addLeaves = [&](Operation *op) {
    for (Value operand : op->getOperands())
      if (isa<TensorType>(operand.getType()))
        tensors.insert_range(
            program.schedule.getLeaves(operand, /*asRoot=*/false));
  };
  if (isa<ScatterOp>(step.anchor)) {
    tensors.insert(step.anchor->getOperands().back());
  } else if (step.rowOps.empty()) {
    addLeaves(step.root);
    // Only what is picked from a table is read.
    if (!isa<GatherOp, LookupOp>(step.anchor))
      addLeaves(step.anchor);
    else if (step.root == step.anchor)
      tensors.clear();
    tensors.remove(step.anchor->getResult(0));
    tensors.insert_range(step.root->getResults());
  } else {
    llvm::for_each(step.rowOps, addLeaves);
    tensors.remove_if([&](Value tensor) {
      return llvm::is_contained(step.rowOps, tensor.getDefiningOp()) &&
             !llvm::is_contained(step.stored, tensor);
    });
  }
  Index bits = 0;
  for (Value tensor : tensors) {
    if (!isa<TensorType>(tensor.getType()))
      continue;
    auto levels = dyn_cast<quant::QuantizedType>(getElementTypeOrSelf(tensor));
    bool isPacked =
        levels && tensor.getDefiningOp<ConstantOp>() &&
        levels.getStorageTypeMax() - levels.getStorageTypeMin() < 16;
    bits = bits + getProduct(program.getSizes(tensor)) *
                      (isPacked ? 4 : 8 * getByteSize(getScalarTypeOf(tensor)));
  }
  return bits / 8;
}

LogicalResult Profiler::measure(ArrayRef<Step> steps,
                                function_ref<LogicalResult()> emit) {
  Operation *anchor = steps.front().anchor;
  // The kernels within count for themselves.
  if (isControl(anchor) || isa<CheckOp>(anchor))
    return emit();
  Index start = readClock();
  if (failed(emit()))
    return failure();
  Index products = 0, bytes = 0;
  for (const Step &step : steps) {
    products = products + countProducts(step);
    bytes = bytes + countBytes(step);
  }
  auto node = anchor->getLoc()->findInstanceOf<NameLoc>();
  bool multipliesFloats =
      anchor->getNumOperands() > 0 &&
      isa<FloatType>(getElementTypeOrSelf(anchor->getOperand(0)));
  count({node ? node.getName().str() : "",
         anchor->getName().stripDialect().str(), multipliesFloats},
        start, products, bytes);
  return success();
}
