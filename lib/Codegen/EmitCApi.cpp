// Joins a lowered function to the runtime, whose source is in Runtime/.

#include "Emit/Emitter.h"
#include "Scratch.h"
#include "qat/Codegen/Architecture.h"
#include "qat/Codegen/EntryPoint.h"
#include "qat/Codegen/Passes.h"
#include "qat/Codegen/Runtime.inc"
#include "qat/Dialect/ControlOps.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Parser/Parser.h"

namespace mlir::qat {
#define GEN_PASS_DEF_EMITCAPIPASS
#include "qat/Codegen/Passes.h.inc"
} // namespace mlir::qat

using namespace mlir;
using namespace mlir::qat;

/// The messages of the statuses that `api.run` returns by itself.
static constexpr StringLiteral kRuntimeMessages[] = {
    "no error",
    "this CPU lacks instructions that the model was compiled for",
    "the dynamic sizes do not fit the model",
    "the workspace is null",
    "the sizes of an output depend on data, so it takes output_bound and "
    "run_sized",
    "the model has state, so it takes run_state with the memory of a state"};
static constexpr int kBadDimsStatus = 2;
static constexpr int kBoundedStatus = 4;
static constexpr int kNoStateStatus = 5;

/// What `qat.block_bytes` adds, so that a workspace may have any alignment.
static constexpr int64_t kAlignmentSlack = 64;

/// What `measure` writes before the sizes of the outputs.
static constexpr int64_t kLeadingAnswers = 2;

namespace {
/// Emits the parts of the API that differ by model.
class ApiEmitter {
public:
  ApiEmitter(ModuleOp module, func::FuncOp entry, func::FuncOp measure,
             const EntryPoint &entryPoint, const TargetInfo &target)
      : e(module.getLoc(), target), module(module), entry(entry),
        measure(measure), entryPoint(entryPoint),
        scratchBytes(moveScratchOffStack(entry, target)),
        pointer(LLVM::LLVMPointerType::get(e.getContext())) {}

  void emitAll() {
    emitEnter();
    emitMeasure();
    emitOutputShape("api.output_shape", /*isExact=*/true);
    emitOutputShape("api.output_bound", /*isExact=*/false);
    emitTrueShapes();
    emitRunOnState();
    emitReset();
    emitHasFeatures();
    emitConstants();
    recordWorkspace();
  }

private:
  ValueRange begin(StringRef name, TypeRange inputs, TypeRange results);
  Value toMemref(Value address, Type element);
  Value getElement(Value array, Type element, int64_t position);
  /// The caller's `dims`, as a memref of `index`.
  Value readDims(Value dims);
  Value getString(const Twine &name, StringRef text);
  /// Gives whether `dims` is valid, and the answers.
  std::pair<Value, Buffer> callMeasure(Value dims);

  void emitEnter();
  void emitMeasure();
  void emitOutputShape(StringRef name, bool isExact);
  void emitTrueShapes();
  void emitRunOnState();
  void emitReset();
  void emitHasFeatures();
  void emitConstants();
  void recordWorkspace();

  Emitter e;
  ModuleOp module;
  func::FuncOp entry, measure;
  const EntryPoint &entryPoint;
  int64_t scratchBytes;
  Type pointer;
};
} // namespace

ValueRange ApiEmitter::begin(StringRef name, TypeRange inputs,
                             TypeRange results) {
  e.setInsertionPointToEnd(module.getBody());
  auto function =
      func::FuncOp::create(e, name, e.getFunctionType(inputs, results));
  e.setInsertionPointToEnd(function.addEntryBlock());
  return function.getArguments();
}

/// Lowered code never asks these memrefs for their size.
Value ApiEmitter::toMemref(Value address, Type element) {
  Type size = e.getIntegerType(e.target.getSizeBits());
  Type list = LLVM::LLVMArrayType::get(size, 1);
  Value descriptor = e.emit<LLVM::ZeroOp>(LLVM::LLVMStructType::getLiteral(
      e.getContext(), {pointer, pointer, size, list, list}));
  for (int64_t field : {0, 1})
    descriptor = e.emit<LLVM::InsertValueOp>(descriptor, address, field);
  return e.emit<UnrealizedConversionCastOp>(
      MemRefType::get(ShapedType::kDynamic, element), descriptor);
}

Value ApiEmitter::getElement(Value array, Type element, int64_t position) {
  return e.emit<LLVM::GEPOp>(pointer, element, array,
                             ArrayRef<LLVM::GEPArg>{int32_t(position)});
}

Value ApiEmitter::readDims(Value dims) {
  Type index = e.getIndexType(), i64 = e.getI64Type();
  if (e.target.getSizeBits() == 64)
    return toMemref(dims, index);
  int64_t count = 0;
  for (const Port &port : entryPoint.inputs)
    count += port.type.getNumDynamicDims();
  Value narrow = e.emit<memref::AllocaOp>(MemRefType::get(count, index));
  for (int64_t position = 0; position < count; ++position) {
    // A size that does not fit reads as -1, which no model accepts.
    Value size = e.emit<LLVM::LoadOp>(i64, getElement(dims, i64, position));
    Value fits = e.emit<arith::CmpIOp>(arith::CmpIPredicate::ule, size,
                                       e.getInt(i64, INT32_MAX));
    size = e.emit<arith::SelectOp>(fits, size, e.getInt(i64, -1));
    e.store(e.emit<arith::IndexCastOp>(index, size), {narrow}, position, 1);
  }
  return e.emit<memref::CastOp>(MemRefType::get(ShapedType::kDynamic, index),
                                narrow);
}

Value ApiEmitter::getString(const Twine &name, StringRef text) {
  std::string symbol = ("qat." + name).str();
  if (!module.lookupSymbol(symbol)) {
    OpBuilder::InsertionGuard guard(e);
    e.setInsertionPointToStart(module.getBody());
    LLVM::GlobalOp::create(
        e, LLVM::LLVMArrayType::get(e.getI8Type(), text.size() + 1),
        /*isConstant=*/true, LLVM::Linkage::Private, symbol,
        e.getStringAttr(text.str() + '\0'), /*alignment=*/8);
  }
  return e.emit<LLVM::AddressOfOp>(pointer, symbol);
}

void ApiEmitter::emitEnter() {
  Type i64 = e.getI64Type(), index = e.getIndexType(), i8 = e.getI8Type();
  ValueRange in =
      begin("qat.enter",
            {pointer, i64, i64, pointer, pointer, pointer, pointer, pointer},
            e.getI32Type());
  SmallVector<Value> operands;
  for (Value number : {e.emit<LLVM::PtrToIntOp>(i64, in[0]), in[1], in[2]})
    operands.push_back(e.emit<arith::IndexCastOp>(index, number));
  operands.append({readDims(in[3]), toMemref(in[4], i8), toMemref(in[5], i8)});
  for (auto [array, count] : {std::pair(in[6], entryPoint.inputs.size()),
                              std::pair(in[7], entryPoint.outputs.size())})
    for (size_t position = 0; position < count + entryPoint.state.size();
         ++position)
      operands.push_back(toMemref(
          e.emit<LLVM::LoadOp>(pointer, getElement(array, pointer, position)),
          i8));
  // A thread's scratch ends where its own arena starts.
  if (scratchBytes != 0)
    operands.push_back(
        toMemref(e.emit<LLVM::GEPOp>(pointer, i8, in[5],
                                     ValueRange{e.getInt(i64, -scratchBytes)}),
                 i8));
  func::ReturnOp::create(e, e.emit<func::CallOp>(entry, operands));
}

std::pair<Value, Buffer> ApiEmitter::callMeasure(Value dims) {
  int64_t count = kLeadingAnswers;
  for (const Port &port : entryPoint.outputs)
    count += port.type.getRank();
  int64_t dimCount = 0;
  for (const Port &port : entryPoint.inputs)
    dimCount += port.type.getNumDynamicDims();

  // Null `dims` are valid only for a static model; they read as -1.
  Value missing = e.emit<func::CallOp>("qat.is_null", e.getI1Type(), dims);
  Value minusOnes = getString("no_dims", std::string(8 * dimCount, '\xff'));
  Value safeDims = e.emit<arith::SelectOp>(missing, minusOnes, dims);

  Type index = e.getIndexType();
  Value answers = e.emit<memref::AllocaOp>(MemRefType::get(count, index));
  Value list =
      e.emit<memref::CastOp>(measure.getArgumentTypes().back(), answers);
  return {e.emit<func::CallOp>(measure, ValueRange{readDims(safeDims), list}),
          Buffer{answers}};
}

void ApiEmitter::emitMeasure() {
  ValueRange in = begin("qat.measure", pointer,
                        {e.getI1Type(), e.getI64Type(), e.getI1Type()});
  auto [valid, answers] = callMeasure(in[0]);
  Value bytes =
      e.emit<arith::IndexCastOp>(e.getI64Type(), e.load(answers, 0, 1));
  Value shared =
      e.compare(arith::CmpIPredicate::sgt, {e, e.load(answers, 1, 1)}, 0);
  func::ReturnOp::create(e, ValueRange{valid, bytes, shared});
}

void ApiEmitter::emitOutputShape(StringRef name, bool isExact) {
  Type i32 = e.getI32Type(), i64 = e.getI64Type();
  ValueRange in = begin(name, {pointer, i32, pointer}, i32);
  auto [valid, answers] = callMeasure(in[0]);
  Index wanted(e, e.emit<arith::IndexCastOp>(e.getIndexType(), in[1]));
  int64_t position = kLeadingAnswers;
  Value ok = e.getInt(i32, 0), refusal = e.getInt(i32, kBadDimsStatus);
  for (auto [number, port] : llvm::enumerate(entryPoint.outputs)) {
    Value isWanted = e.compare(arith::CmpIPredicate::eq, wanted, number);
    if (isExact && port.isBounded)
      ok = e.emit<arith::SelectOp>(isWanted, e.getInt(i32, kBoundedStatus), ok);
    e.branch(isWanted, [&] {
      for (int64_t axis = 0; axis < port.type.getRank(); ++axis) {
        Value size =
            e.emit<arith::IndexCastOp>(i64, e.load(answers, position++, 1));
        LLVM::StoreOp::create(e, size, getElement(in[2], i64, axis));
      }
    });
  }
  valid = e.emit<arith::AndIOp>(valid,
                                e.isWithin(wanted, entryPoint.outputs.size()));
  func::ReturnOp::create(e, e.emit<arith::SelectOp>(valid, ok, refusal));
}

/// After a run: takes the sizes, the arena and a list of shapes, of which any
/// may be null.
void ApiEmitter::emitTrueShapes() {
  Type i64 = e.getI64Type();
  ValueRange in = begin("qat.write_shapes", {pointer, pointer, pointer}, {});
  Buffer answers = callMeasure(in[0]).second;
  int64_t position = kLeadingAnswers, reported = 0;
  for (auto [number, port] : llvm::enumerate(entryPoint.outputs)) {
    Value shape =
        e.emit<LLVM::LoadOp>(pointer, getElement(in[2], pointer, number));
    auto write = [&, &port = port] {
      for (int64_t axis = 0; axis < port.type.getRank(); ++axis, ++position) {
        Value size =
            port.isBounded
                ? e.emit<LLVM::LoadOp>(i64, getElement(in[1], i64, reported++))
                : e.emit<arith::IndexCastOp>(i64, e.load(answers, position, 1));
        LLVM::StoreOp::create(e, size, getElement(shape, i64, axis));
      }
    };
    e.branch(
        e.emit<func::CallOp>("qat.is_null", e.getI1Type(), shape), [] {},
        write);
  }
  func::ReturnOp::create(e);

  begin("qat.unsized_status", {}, e.getI32Type());
  func::ReturnOp::create(
      e, e.getInt(e.getI32Type(),
                  entryPoint.hasBoundedOutputs() ? kBoundedStatus : 0));
}

/// Takes what `qat.run` does and the state, which it adds to both lists.
void ApiEmitter::emitRunOnState() {
  Type i32 = e.getI32Type(), i64 = e.getI64Type();
  SmallVector<Value> in =
      begin("qat.run_on", SmallVector<Type>(6, pointer), i32);
  Value state = in.pop_back_val();
  if (entryPoint.state.empty()) {
    func::ReturnOp::create(e, e.emit<func::CallOp>("qat.run", i32, in));
    return;
  }
  SmallVector<int64_t> offsets = entryPoint.getStateOffsets();
  offsets.pop_back();
  auto extend = [&](Value list, size_t count) {
    Value longer = e.emit<LLVM::AllocaOp>(
        pointer, pointer, e.getInt(i32, int64_t(count + offsets.size())));
    for (size_t at = 0; at < count + offsets.size(); ++at) {
      Value address =
          at < count
              ? e.emit<LLVM::LoadOp>(pointer, getElement(list, pointer, at))
              : e.emit<LLVM::GEPOp>(
                    pointer, e.getI8Type(), state,
                    ValueRange{e.getInt(i64, offsets[at - count])});
      LLVM::StoreOp::create(e, address, getElement(longer, pointer, at));
    }
    return longer;
  };
  in[2] = extend(in[2], entryPoint.inputs.size());
  in[3] = extend(in[3], entryPoint.outputs.size());
  auto status = scf::IfOp::create(
      e, i32, e.emit<func::CallOp>("qat.is_null", e.getI1Type(), state),
      /*withElseRegion=*/true);
  func::ReturnOp::create(e, status.getResults());
  e.setInsertionPointToEnd(status.thenBlock());
  scf::YieldOp::create(e, e.getInt(i32, kNoStateStatus));
  e.setInsertionPointToEnd(status.elseBlock());
  scf::YieldOp::create(e, e.emit<func::CallOp>("qat.run", i32, in));
}

void ApiEmitter::emitReset() {
  SmallVector<int64_t> offsets = entryPoint.getStateOffsets();
  begin("api.state_size", {}, e.getIndexType());
  func::ReturnOp::create(e, e.materialize(offsets.back()));

  Type i8 = e.getI8Type();
  Buffer state{toMemref(begin("api.reset", pointer, {}).front(), i8)};
  e.loop(0, offsets.back(), 1,
         [&](const Index &at) { e.store(e.getInt(i8, 0), state, at, 1); });
  for (auto [number, first] : llvm::enumerate(entryPoint.initialState)) {
    // One element stands for all that are equal.
    ShapedType type = cast<ElementsAttr>(first).getShapedType();
    auto splat = dyn_cast<SplatElementsAttr>(first);
    Tensor values = *Tensor::fromAttr(
        splat ? splat.resizeSplat(type.clone(ArrayRef<int64_t>())) : first);
    StringRef bytes(values.getBytes().data(), values.getBytes().size());
    if (bytes.find_first_not_of('\0') == StringRef::npos)
      continue;
    Buffer source{toMemref(getString("state" + Twine(number), bytes), i8)};
    int64_t offset = offsets[number];
    e.loop(0, type.getNumElements() * int64_t(getByteSize(values.getType())), 1,
           [&](const Index &at) {
             e.store(e.load(source, splat ? at % std::ssize(bytes) : at, 1),
                     state, at + offset, 1);
           });
  }
  func::ReturnOp::create(e);
}

void ApiEmitter::emitHasFeatures() {
  Type i32 = e.getI32Type();
  ValueRange words =
      begin("qat.has_features", {i32, i32, i32, i32}, e.getI1Type());
  Value fits = e.getInt(e.getI1Type(), 1);
  for (auto [number, word] : llvm::enumerate(words)) {
    uint32_t bits = 0;
    for (const CpuFeature &feature : e.target.features)
      bits |= uint32_t(feature.word == number) << feature.bit;
    Value needed = e.getInt(i32, bits);
    Value present = e.emit<arith::AndIOp>(word, needed);
    fits = e.emit<arith::AndIOp>(
        fits, e.emit<arith::CmpIOp>(arith::CmpIPredicate::eq, present, needed));
  }
  func::ReturnOp::create(e, fits);
}

void ApiEmitter::emitConstants() {
  begin("qat.own_arena_bytes", {}, e.getI64Type());
  func::ReturnOp::create(e, e.getInt(e.getI64Type(), entryPoint.ownArenaBytes));

  begin("qat.scratch_bytes", {}, e.getI64Type());
  func::ReturnOp::create(e, e.getInt(e.getI64Type(), scratchBytes));

  begin("api.describe", {}, pointer);
  func::ReturnOp::create(e, getString("description", entryPoint.describe()));

  Value status = begin("api.error", e.getI32Type(), pointer).front();
  Value text = getString("unknown_status", "unknown status");
  auto addMessage = [&](int64_t code, StringRef message) {
    Value matches = e.emit<arith::CmpIOp>(arith::CmpIPredicate::eq, status,
                                          e.getInt(status.getType(), code));
    text = e.emit<arith::SelectOp>(
        matches, getString("message" + Twine(code), message), text);
  };
  for (auto [code, message] : llvm::enumerate(kRuntimeMessages))
    addMessage(code, message);
  for (auto [number, message] : llvm::enumerate(entryPoint.messages))
    addMessage(kFirstCheckStatus + number, message);
  func::ReturnOp::create(e, text);
}

void ApiEmitter::recordWorkspace() {
  EntryPoint recorded = entryPoint;
  if (recorded.workspaceBytes)
    *recorded.workspaceBytes += scratchBytes + kAlignmentSlack;
  recorded.writeTo(entry);
}

bool qat::isValidPrefix(StringRef prefix) {
  return !prefix.empty() && !llvm::isDigit(prefix.front()) &&
         llvm::all_of(prefix,
                      [](char c) { return llvm::isAlnum(c) || c == '_'; });
}

/// Exports the `api.` functions under `prefix`, and hides every other.
static LogicalResult exportApi(ModuleOp module, StringRef prefix) {
  auto internal =
      LLVM::LinkageAttr::get(module.getContext(), LLVM::Linkage::Internal);
  for (auto function : module.getOps<func::FuncOp>()) {
    StringRef name = function.getName();
    if (name.consume_front("api.")) {
      std::string exported = (prefix + "_" + name).str();
      if (module.lookupSymbol(exported))
        return emitError(module.getLoc(), "the prefix '")
               << prefix << "' clashes with the symbol '" << exported << "'";
      function.setName(exported);
    } else if (!function.isExternal()) {
      function.setPrivate();
      function->setAttr("llvm.linkage", internal);
    }
  }
  return success();
}

namespace {
struct EmitCApiPass : qat::impl::EmitCApiPassBase<EmitCApiPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(emitApi(getOperation())))
      signalPassFailure();
  }

  LogicalResult emitApi(ModuleOp module);
};
} // namespace

LogicalResult EmitCApiPass::emitApi(ModuleOp module) {
  if (!isValidPrefix(prefix))
    return emitError(module.getLoc(), "the prefix '")
           << prefix << "' is not a C identifier";
  FailureOr<func::FuncOp> entry = EntryPoint::findEntry(module);
  if (failed(entry))
    return failure();
  auto measure =
      module.lookupSymbol<func::FuncOp>((entry->getName() + ".measure").str());
  auto barrier = module.lookupSymbol<func::FuncOp>(kBarrierName);
  if (!measure || !barrier || !barrier.isExternal())
    return emitError(module.getLoc(),
                     "expected what qat-lower-to-affine gives");
  EntryPoint entryPoint = EntryPoint::readFrom(*entry);
  llvm::Expected<TargetInfo> target =
      TargetInfo::get(entryPoint.triple, entryPoint.cpu, entryPoint.features);
  if (!target)
    return emitError(module.getLoc(), llvm::toString(target.takeError()));

  for (Attribute first : entryPoint.initialState)
    if (!isa<DenseElementsAttr>(first) && failed(Tensor::fromAttr(first)))
      return emitError(module.getLoc(), "the data of a constant is missing");
  barrier.erase();
  // The name of the model's function must not be one of libc's.
  entry->setName(kEntryName);
  std::string runtime = target->architecture->getRuntimeSource() + kApiSource;
  ParserConfig config(&getContext(), /*verifyAfterParse=*/false);
  if (failed(parseSourceString(runtime, module.getBody(), config, "runtime")))
    return failure();
  ApiEmitter(module, *entry, measure, entryPoint, *target).emitAll();
  return exportApi(module, prefix);
}
