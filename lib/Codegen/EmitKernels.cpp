// Emits the loops of each function's kernels, and its entry points.

#include "Emit/Arithmetic.h"
#include "Kernels/Kernels.h"
#include "Plan/Legalize.h"
#include "Plan/Overflow.h"
#include "Profiler.h"
#include "qat/Codegen/EntryPoint.h"
#include "qat/Codegen/Passes.h"
#include "qat/Dialect/Phases.h"
#include "qat/Dialect/TensorOps.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Iterators.h"

namespace mlir::qat {
#define GEN_PASS_DEF_EMITKERNELSPASS
#include "qat/Codegen/Passes.h.inc"
} // namespace mlir::qat

using namespace mlir;
using namespace mlir::qat;

/// With fewer input elements than this, waking threads costs more than it
/// saves.
static constexpr int64_t kLeastSharedElements = 1 << 16;

namespace {
/// Lowers one function.
class FunctionLowering {
public:
  FunctionLowering(func::FuncOp source, const TargetInfo &target)
      : source(source), e(source.getLoc(), target),
        entryPoint(EntryPoint::fromTensorFunction(source)) {}

  LogicalResult run(bool profiles);

private:
  func::FuncOp createFunction(const Twine &suffix, FunctionType type);
  func::FuncOp createEntry(const Twine &suffix);
  void emitSampleLoop(func::FuncOp entry, func::FuncOp perSample);
  void emitMeasure(const Arena &arena, SizeResolver &resolver, bool bySample,
                   bool hasLargeKernel);

  func::FuncOp source;
  Emitter e;
  EntryPoint entryPoint;
};
} // namespace

func::FuncOp FunctionLowering::createFunction(const Twine &suffix,
                                              FunctionType type) {
  e.setInsertionPoint(source);
  auto function =
      func::FuncOp::create(e, (source.getName() + suffix).str(), type);
  e.setInsertionPointToEnd(function.addEntryBlock());
  return function;
}

func::FuncOp FunctionLowering::createEntry(const Twine &suffix) {
  return createFunction(
      suffix,
      EntryArguments::getType(e.getContext(), source.getNumArguments() +
                                                  source.getNumResults()));
}

/// Calls `perSample` for each sample. With enough samples each thread takes its
/// own, in an arena of its own, and needs no barriers.
void FunctionLowering::emitSampleLoop(func::FuncOp entry,
                                      func::FuncOp perSample) {
  EntryArguments arguments(entry, source.getNumArguments());
  Index batch(e, e.emit<memref::LoadOp>(arguments.dims, e.materialize(0)));
  Index thread(e, arguments.thread), threads(e, arguments.threads);
  Value alone = e.compare(arith::CmpIPredicate::sge, batch, threads * 2);
  Index begin = e.select(alone, batch * thread / threads, 0);
  Index end = e.select(alone, batch * (thread + 1) / threads, batch);
  SmallVector<Value> common = {
      arguments.team,
      e.materialize(e.select(alone, 0, thread)),
      e.materialize(e.select(alone, 1, threads)),
      arguments.dims,
      e.emit<arith::SelectOp>(alone, arguments.ownArena, arguments.arena),
      arguments.ownArena};

  SmallVector<Value> tensors(source.getArguments());
  llvm::append_range(tensors, source.front().getTerminator()->getOperands());
  auto ports = llvm::to_vector(
      llvm::concat<Port>(entryPoint.inputs, entryPoint.outputs));
  Value ok = e.getInt(e.getI32Type(), 0);
  auto status = e.loop(begin, end, 1, ok, [&](Index sample, ValueRange worst) {
    SmallVector<Value> operands = common;
    for (auto [tensor, port, bytes] : llvm::zip_equal(
             tensors, ports, entry.getArguments().drop_front(common.size()))) {
      int64_t size = getRankedType(tensor).getNumElements() *
                     getByteSize(getScalarTypeOf(tensor));
      Value offset =
          e.materialize(port.type.hasStaticShape() ? 0 : sample * size);
      operands.push_back(e.emit<memref::ViewOp>(bytes.getType(), bytes, offset,
                                                e.materialize(size)));
    }
    Value result = e.emit<func::CallOp>(perSample, operands);
    return Emitter::Values{e.emit<arith::MaxSIOp>(worst.front(), result)};
  });
  func::ReturnOp::create(e, status);
}

void FunctionLowering::emitMeasure(const Arena &arena, SizeResolver &resolver,
                                   bool bySample, bool hasLargeKernel) {
  auto list = MemRefType::get(ShapedType::kDynamic, e.getIndexType());
  func::FuncOp measure = createFunction(
      ".measure", e.getFunctionType({list, list}, e.getI1Type()));
  Value dims = measure.getArgument(0);
  Sizes sizes(e, source, resolver, dims);
  Value consistent = sizes.emitAreConsistent();

  Index batch = 1;
  auto require = [&](arith::CmpIPredicate predicate, Index lhs, Index rhs) {
    consistent =
        e.emit<arith::AndIOp>(consistent, e.compare(predicate, lhs, rhs));
  };
  if (bySample) {
    auto getDim = [&](int64_t position) {
      return Index(e, e.emit<memref::LoadOp>(dims, e.materialize(position)));
    };
    batch = getDim(0);
    require(arith::CmpIPredicate::sge, batch, 0);
    int64_t count = llvm::count_if(entryPoint.inputs, [](const Port &port) {
      return !port.type.hasStaticShape();
    });
    for (int64_t position = 1; position < count; ++position)
      require(arith::CmpIPredicate::eq, getDim(position), batch);
  }

  Index elements = hasLargeKernel ? kLeastSharedElements : 0;
  for (Value input : source.getArguments().take_front(entryPoint.inputs.size()))
    elements = elements + sizes.getCount(input) * batch;
  // The arena ends up holding the sizes of the outputs that have only bounds.
  Index bytes =
      emitSlotOffsets(arena, sizes).back() + Buffer::getPadding(e.target);
  for (const Port &port : entryPoint.outputs)
    bytes = bytes + (port.isBounded ? 8 * port.type.getRank() : 0);
  SmallVector<Index> answers = {bytes, elements / kLeastSharedElements};
  if (bytes.isStatic())
    entryPoint.workspaceBytes = bytes.getStatic();
  for (Value output : source.front().getTerminator()->getOperands().take_front(
           entryPoint.outputs.size()))
    for (auto [axis, size] : llvm::enumerate(sizes.getBounds(output)))
      answers.push_back(axis == 0 ? size * batch : size);
  for (auto [position, answer] : llvm::enumerate(answers))
    e.store(e.materialize(answer), {measure.getArgument(1)}, position, 1);
  func::ReturnOp::create(
      e, e.both(consistent, emitNothingOverflows(e, source, sizes, batch)));
}

LogicalResult FunctionLowering::run(bool profiles) {
  bool bySample = source->hasAttr(kBatchTypeAttr);
  Arena arena(source);
  Schedule schedule(source, e.target.hasLittleMemory
                                ? shrinkArena(arena, source, e.target)
                                : Sweeps());
  SizeResolver resolver(&source.front());
  if (failed(verifyBounds(source, resolver)))
    return failure();

  func::FuncOp entry = createEntry(bySample ? ".sample" : "");
  Program program(entry, source, resolver, schedule, arena, e.target);
  std::optional<Profiler> profiler;
  if (profiles)
    program.profiler = &profiler.emplace(program, source);
  if (failed(emitBlock(program, source.front())))
    return failure();
  SmallVector<Value> bounded;
  // The state is in its place already.
  for (OpOperand &result :
       source.front().getTerminator()->getOpOperands().take_front(
           entryPoint.outputs.size())) {
    unsigned index = result.getOperandNumber();
    if (hasSizeFromData(resolver, result.get())) {
      entryPoint.outputs[index].isBounded = true;
      bounded.push_back(result.get());
    }
    if (arena.outputs.lookup_or(schedule.getOwner(result.get()), -1U) != index)
      emitCopy(program, result.getOwner(), result.get(),
               program.getOutput(index));
  }
  program.finish(bounded);

  if (bySample) {
    func::FuncOp perSample = entry;
    perSample.setPrivate();
    entry = createEntry("");
    emitSampleLoop(entry, perSample);
    entryPoint.ownArenaBytes = arena.staticBytes + Buffer::getPadding(e.target);
  }
  emitMeasure(arena, resolver, bySample, program.hasLargeKernel());
  if (failed(verifyFitsAddresses(
          source, entryPoint.workspaceBytes.value_or(arena.staticBytes),
          e.target)))
    return failure();

  entryPoint.messages = llvm::to_vector(program.getMessages());
  if (profiler)
    entryPoint.profiled = profiler->labels;
  entryPoint.triple = e.target.triple.str();
  entryPoint.cpu = e.target.cpu;
  entryPoint.features = e.target.getFeatureString();
  entryPoint.arenaBytes = arena.staticBytes;
  entryPoint.liveBytes = arena.mostLiveBytes;
  entryPoint.writeTo(entry);
  entry.setVisibility(source.getVisibility());
  return success();
}

/// Shares equal constants, and drops what the emitters made and did not need.
static void tidy(func::FuncOp function) {
  DenseMap<Attribute, Value> constants;
  function.walk([&](arith::ConstantOp constant) {
    Value &shared = constants[constant.getValue()];
    if (shared) {
      constant.replaceAllUsesWith(shared);
      return constant.erase();
    }
    shared = constant;
    constant->moveBefore(&function.front(), function.front().begin());
  });
  function.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (op->getNumRegions() == 0 && isOpTriviallyDead(op))
      op->erase();
  });
}

namespace {
struct EmitKernelsPass : qat::impl::EmitKernelsPassBase<EmitKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(lowerModule(getOperation())))
      signalPassFailure();
  }

  LogicalResult lowerModule(ModuleOp module);
};
} // namespace

LogicalResult EmitKernelsPass::lowerModule(ModuleOp module) {
  llvm::Expected<TargetInfo> target = TargetInfo::get(triple, cpu);
  if (!target)
    return emitError(module.getLoc(), llvm::toString(target.takeError()));
  if (!vectorize) {
    target->vectorBytes = 0;
    target->floatSumLanes = 1;
  }

  bool found = false;
  auto lower = [&](func::FuncOp source) {
    found = true;
    if (failed(verifyFusion(source)) || failed(verifyBuffers(source)) ||
        failed(FunctionLowering(source, *target).run(profile)))
      return failure();
    source.erase();
    return success();
  };
  if (failed(forEachTensorFunction(module, lower)))
    return failure();
  if (!found)
    return emitError(module.getLoc(), "there is no function on tensors to "
                                      "lower; run --qat-convert-to-func first");

  auto builder = OpBuilder::atBlockBegin(module.getBody());
  Type index = builder.getIndexType();
  if (!module.lookupSymbol(kBarrierName))
    func::FuncOp::create(builder, module.getLoc(), kBarrierName,
                         builder.getFunctionType({index, index}, {}))
        .setPrivate();
  approximateMathFunctions(module, *target);
  for (auto function : module.getOps<func::FuncOp>())
    if (!function.isExternal())
      tidy(function);
  return success();
}
