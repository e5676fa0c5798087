#include "Program.h"

#include "qat/Codegen/EntryPoint.h"
#include "qat/Dialect/TensorOps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/AsmState.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qat;

/// About as many instructions as the barriers around a shared kernel cost.
static constexpr int64_t kLeastSharedWork = 4096;

View View::getDense(Buffer buffer, ArrayRef<Index> sizes) {
  View view{buffer, 0, llvm::to_vector(sizes), {}};
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    view.strides.push_back(getProduct(sizes.drop_front(axis + 1)));
  return view;
}

View View::broadcastTo(ArrayRef<Index> shape) const {
  View view{buffer, offset, llvm::to_vector(shape), {}};
  view.strides.resize(shape.size() - sizes.size());
  for (auto [size, stride] : llvm::zip_equal(sizes, strides))
    view.strides.push_back(size == 1 ? 0 : stride);
  return view;
}

FunctionType EntryArguments::getType(MLIRContext *context, size_t tensors) {
  Builder builder(context);
  SmallVector<Type> inputs(3, builder.getIndexType());
  inputs.push_back(
      MemRefType::get(ShapedType::kDynamic, builder.getIndexType()));
  inputs.append(2 + tensors,
                MemRefType::get(ShapedType::kDynamic, builder.getI8Type()));
  return builder.getFunctionType(inputs, builder.getI32Type());
}

EntryArguments::EntryArguments(func::FuncOp entry, size_t inputCount) {
  ValueRange all = entry.getArguments();
  std::tie(team, thread, threads, dims, arena, ownArena) =
      std::tuple(all[0], all[1], all[2], all[3], all[4], all[5]);
  inputs = all.slice(6, inputCount);
  outputs = all.drop_front(6 + inputCount);
}

SmallVector<Index> qat::emitSlotOffsets(const Arena &arena, Sizes &sizes) {
  SmallVector<Index> offsets = {arena.staticBytes};
  for (ArrayRef<Value> slot : arena.slots) {
    Index bytes = 0;
    for (Value tensor : slot)
      bytes = bytes.max(sizes.getMostCount(tensor) *
                        getByteSize(getScalarTypeOf(tensor)));
    offsets.push_back(offsets.back() +
                      bytes.ceilDiv(Tensor::kAlignment) * Tensor::kAlignment);
  }
  return offsets;
}

Program::Program(func::FuncOp entry, func::FuncOp source,
                 SizeResolver &resolver, const Schedule &schedule,
                 const Arena &arena, const TargetInfo &target)
    : e(source.getLoc(), target), schedule(schedule), entry(entry),
      source(source), arguments(entry, source.getNumArguments()), arena(arena),
      current(&entry.front()) {
  e.setInsertionPointToEnd(&entry.front());
  sizes.emplace(e, source, resolver, arguments.dims);
  for (auto [slot, offset] :
       llvm::zip(arena.slots, emitSlotOffsets(arena, *sizes)))
    for (Value tensor : slot)
      slotOffsets[tensor] = offset;
  status = e.getInt(e.getI32Type(), 0);
  isRunning = e.getInt(e.getI1Type(), 1);
}

Buffer Program::getTyped(Value bytes, const Index &offset, ScalarType type,
                         const Index &count, bool padded) {
  Type element = getStorageType(e.getContext(), type);
  SmallVector<Value> dynamicSizes;
  if (!count.isStatic())
    dynamicSizes.push_back(e.materialize(count));
  auto memref = MemRefType::get(
      count.isStatic() ? count.getStatic() : ShapedType::kDynamic, element);
  return {e.emit<memref::ViewOp>(memref, bytes, e.materialize(offset),
                                 dynamicSizes),
          padded};
}

Buffer Program::addConstant(const Tensor &data) {
  OpBuilder::InsertionGuard guard(e);
  // Bytes reach LLVM several times faster than any other element type.
  ArrayRef<char> bytes = data.getBytes();
  Tensor padded(ScalarType::I8,
                int64_t(bytes.size()) + Buffer::getPadding(e.target));
  llvm::copy(bytes, padded.getMutableBytes().begin());
  auto type = MemRefType::get(padded.size(), e.getI8Type());
  e.setInsertionPoint(entry);
  auto global = memref::GlobalOp::create(
      e, (source.getName() + ".constant" + Twine(symbols++)).str(),
      e.getStringAttr("private"), type, padded.toAttr(e.getContext()),
      /*constant=*/true,
      e.getI64IntegerAttr(e.target.hasLittleMemory ? 8 : Tensor::kAlignment));
  // It serves all blocks.
  if (current == &entry.front())
    e.setInsertionPointToEnd(current);
  else
    e.setInsertionPoint(
        entry.front().findAncestorOpInBlock(*current->getParentOp()));
  return getTyped(e.emit<memref::GetGlobalOp>(type, global.getName()), 0,
                  data.getType(), data.size(), /*padded=*/true);
}

Buffer Program::getSharedConstant(const ConstantKey &key,
                                  function_ref<Tensor()> make) {
  auto [entry, isNew] = sharedConstants.try_emplace(key);
  if (isNew)
    entry->second = addConstant(make());
  return entry->second;
}

View Program::getOutput(unsigned index) {
  OpBuilder::InsertionGuard guard(e);
  e.setInsertionPointToEnd(current);
  Value tensor = source.front().getTerminator()->getOperand(index);
  return View::getDense(getTyped(arguments.outputs[index], 0,
                                 getScalarTypeOf(tensor),
                                 sizes->getCount(tensor), /*padded=*/false),
                        getSizes(tensor));
}

View Program::makeStridedView(Operation *op, const View &input) {
  View view{input.buffer, input.offset, getSizes(op->getResult(0)), {}};
  for (const ViewAxis &axis : cast<ViewInterface>(op).getViewAxes()) {
    Index stride = axis.source ? input.strides[*axis.source] : Index(0);
    view.offset = view.offset + stride * axis.begin;
    if (axis.dynamicBegin)
      view.offset = view.offset + stride * getIndex(axis.dynamicBegin);
    view.strides.push_back(stride * axis.step);
  }
  return view;
}

View Program::makeView(Value tensor) {
  Operation *op = tensor.getDefiningOp();
  if (schedule.isView(tensor) && isStridedView(op))
    return makeStridedView(op, views.at(op->getOperand(0)));

  auto within = [&](Value bytes, const Index &offset, bool padded) {
    return getTyped(bytes, offset, getScalarTypeOf(tensor),
                    sizes->getCount(tensor), padded);
  };
  Value owner = schedule.getOwner(tensor);
  Buffer buffer;
  if (schedule.isView(tensor))
    buffer = views.at(op->getOperand(0)).buffer;
  else if (auto argument = dyn_cast<BlockArgument>(owner))
    buffer =
        within(arguments.inputs[argument.getArgNumber()], 0, /*padded=*/false);
  else if (auto constant = dyn_cast_or_null<ConstantOp>(op))
    buffer = addConstant(*Tensor::fromAttr(constant.getValue()));
  else if (arena.outputs.contains(owner))
    buffer =
        within(arguments.outputs[arena.outputs.at(owner)], 0, /*padded=*/false);
  else
    buffer = within(arguments.arena,
                    arena.offsets.contains(owner) ? arena.offsets.at(owner)
                                                  : slotOffsets.at(owner),
                    /*padded=*/true);
  if (auto stretch = dyn_cast_or_null<StretchOp>(op))
    buffer = passThrough(stretch, buffer);
  return View::getDense(buffer, getSizes(tensor));
}

View Program::getView(Value tensor) {
  OpBuilder::InsertionGuard guard(e);
  e.setInsertionPointToEnd(current);
  SmallVector<Value> missing;
  for (Value next = tensor; !views.contains(next);
       next = next.getDefiningOp()->getOperand(0)) {
    missing.push_back(next);
    if (!schedule.isView(next))
      break;
  }
  for (Value next : llvm::reverse(missing))
    views.try_emplace(next, makeView(next));
  return views.at(tensor);
}

View Program::getSourceView(Operation *op) {
  View input = getView(op->getOperand(0));
  return makeStridedView(op, input);
}

void Program::synchronize(bool parallel) {
  if (e.target.hasThreads && lastWasParallel && (parallel || *lastWasParallel))
    func::CallOp::create(e, kBarrierName, TypeRange(),
                         ValueRange{arguments.team, arguments.threads});
  lastWasParallel = parallel;
}

/// Calls `kernel`, first turning the entry's values that it uses into
/// arguments.
void Program::call(func::FuncOp kernel, ValueRange range) {
  SetVector<Value> captured;
  kernel.walk([&](Operation *op) {
    for (Value operand : op->getOperands())
      if (!kernel->isAncestor(operand.getParentRegion()->getParentOp()))
        captured.insert(operand);
  });
  SmallVector<Value> operands(range);
  auto builder = OpBuilder::atBlockBegin(&kernel.front());
  for (Value value : captured) {
    Operation *op = value.getDefiningOp();
    Value inside;
    if (op && op->hasTrait<OpTrait::ConstantLike>()) {
      inside = builder.clone(*op)->getResult(0);
    } else {
      inside = kernel.front().addArgument(value.getType(), value.getLoc());
      operands.push_back(value);
    }
    replaceAllUsesInRegionWith(value, inside, kernel.getBody());
  }
  kernel.setType(e.getFunctionType(ValueRange(operands), {}));
  func::CallOp::create(e, kernel, operands);
}

void Program::launch(Operation *op, const Index &tasks, const Index &work,
                     function_ref<void(Index, Index)> body) {
  if (tasks == 0)
    return;
  e.setLoc(op->getLoc());
  if (part) {
    Index share = tasks / part->count;
    return body(part->begin * share, part->end * share);
  }
  bool parallel = e.target.hasThreads && tasks != 1 &&
                  (!work.isStatic() || work.getStatic() >= kLeastSharedWork);
  largeKernel |= parallel && work.isStatic();

  func::FuncOp kernel;
  {
    OpBuilder::InsertionGuard guard(e);
    e.setInsertionPoint(entry);
    Type index = e.getIndexType();
    kernel =
        func::FuncOp::create(e,
                             (source.getName() + "." +
                              op->getName().stripDialect() + Twine(symbols++))
                                 .str(),
                             e.getFunctionType({index, index}, {}));
    kernel.setPrivate();

    e.setInsertionPointToEnd(kernel.addEntryBlock());
    if (e.target.hasThreads)
      body({e, kernel.getArgument(0)}, {e, kernel.getArgument(1)});
    else
      body(0, tasks);
    func::ReturnOp::create(e);
  }

  synchronize(parallel);
  Index thread(e, arguments.thread), threads(e, arguments.threads);
  Index begin = parallel ? tasks * thread / threads : 0;
  Index end = parallel ? tasks * (thread + 1) / threads
                       : e.select(e.isWithin(thread, 1), tasks, 0);
  Value first = e.materialize(begin);
  Value last = e.materialize(end);
  e.branch(isRunning, [&] { call(kernel, {first, last}); });
}

void Program::launchTogether(Operation *op, int64_t tasks, int64_t work,
                             function_ref<void(Index, Index)> body) {
  launch(op, tasks, work, [&](const Index &begin, const Index &end) {
    Block *kernel = e.getInsertionBlock();
    e.loop(begin, end, 1, [&](const Index &task) { body(task, end); });
    kernel->walk([&](memref::AllocaOp scratch) {
      scratch->moveBefore(&kernel->front());
    });
  });
}

void Program::takePart(const Part &taken, function_ref<void()> body) {
  llvm::SaveAndRestore taking(part, &taken);
  body();
}

void Program::launchByMatrices(Operation *op, ArrayRef<Value> passed,
                               function_ref<void()> body) {
  ArrayRef<int64_t> shape = getShape(passed.front());
  int64_t count = llvm::product_of(shape.drop_back(2));
  auto wholes = llvm::map_to_vector(
      passed, [&](Value tensor) { return getView(tensor); });
  auto emitMatrix = [&](const Index &number, const Index &end) {
    // Each matrix takes the place of the thread's last one.
    for (auto [tensor, whole] : llvm::zip_equal(passed, wholes))
      views[tensor].buffer = e.getWindow(
          whole.buffer, (end - 1 - number) * whole.strides.end()[-3]);
    takePart({number, number + 1, count}, body);
  };
  launchTogether(op, count, llvm::product_of(shape), emitMatrix);
  for (auto [tensor, whole] : llvm::zip_equal(passed, wholes))
    views[tensor] = whole;
}

void Program::check(Operation *op, StringRef message,
                    function_ref<Value()> emitHolds) {
  // Kernels are safe on any data, so the run goes on. Only the first thread is
  // in step with the data, except in a loop, and the first failure wins.
  synchronize(/*parallel=*/isInLoop);
  Value first = e.isWithin(isInLoop ? 0 : Index(e, arguments.thread), 1);
  Value code = e.getInt(e.getI32Type(), kFirstCheckStatus + messages.size());
  auto node = op->getLoc()->findInstanceOf<NameLoc>();
  messages.push_back(
      node ? ("node '" + node.getName().getValue() + "': " + message).str()
           : message.str());
  Value failed = e.emit<arith::CmpIOp>(arith::CmpIPredicate::ne, status,
                                       e.getInt(e.getI32Type(), 0));
  Value keep = e.emit<arith::OrIOp>(failed, emitHolds());
  status = e.emit<arith::SelectOp>(
      first, e.emit<arith::SelectOp>(keep, status, code), status);
}

void Program::finish(ArrayRef<Value> reported) {
  // No thread may start on another sample while the arena is in use.
  synchronize(/*parallel=*/true);
  storeSizes(reported);
  func::ReturnOp::create(e, status);
}
