#include "Scratch.h"

#include "qat/Support/Tensor.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

#include <map>

using namespace mlir;
using namespace mlir::qat;

/// What stays on the stack of one function, where it costs no register.
static constexpr int64_t kMostStackBytes = 16 << 10;

static int64_t getBytes(memref::AllocaOp buffer) {
  MemRefType type = buffer.getType();
  return llvm::alignTo(type.getNumElements() * type.getElementTypeBitWidth() /
                           8,
                       Tensor::kAlignment);
}

/// The buffers that do not fit beside the smaller ones.
static SmallVector<memref::AllocaOp> findLargeBuffers(func::FuncOp function,
                                                      int64_t stackBytes) {
  std::multimap<int64_t, memref::AllocaOp> bySize;
  function.walk([&](memref::AllocaOp buffer) {
    MemRefType type = buffer.getType();
    if (type.hasStaticShape() && type.getElementType().isIntOrFloat())
      bySize.emplace(getBytes(buffer), buffer);
  });
  SmallVector<memref::AllocaOp> large;
  int64_t total = 0;
  for (auto [bytes, buffer] : bySize)
    if ((total += bytes) > stackBytes)
      large.push_back(buffer);
  return large;
}

namespace {
class ScratchMover {
public:
  ScratchMover(Operation *module, int64_t stackBytes)
      : symbols(module), stackBytes(stackBytes) {}

  /// A function's own buffers lie after those of all that it calls.
  int64_t move(func::FuncOp function);

private:
  SymbolTable symbols;
  int64_t stackBytes;
  DenseMap<Operation *, int64_t> needs;
};
} // namespace

int64_t ScratchMover::move(func::FuncOp function) {
  if (auto [known, isNew] = needs.try_emplace(function, 0); !isNew)
    return known->second;
  int64_t bytes = 0;
  SmallVector<func::CallOp> calls;
  function.walk([&](func::CallOp call) {
    auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
    if (int64_t needed = callee ? move(callee) : 0) {
      bytes = std::max(bytes, needed);
      calls.push_back(call);
    }
  });
  SmallVector<memref::AllocaOp> buffers =
      findLargeBuffers(function, stackBytes);
  if (calls.empty() && buffers.empty())
    return 0;

  OpBuilder builder(function);
  std::ignore = function.insertArgument(
      function.getNumArguments(),
      MemRefType::get(ShapedType::kDynamic, builder.getI8Type()), nullptr,
      function.getLoc());
  Value block = function.getArguments().back();
  for (func::CallOp call : calls)
    call.getOperandsMutable().append(block);
  for (memref::AllocaOp buffer : buffers) {
    builder.setInsertionPoint(buffer);
    Location loc = buffer.getLoc();
    Value offset = arith::ConstantIndexOp::create(builder, loc, bytes);
    buffer->replaceAllUsesWith(memref::ViewOp::create(
        builder, loc, buffer.getType(), block, offset, ValueRange()));
    bytes += getBytes(buffer);
    buffer.erase();
  }
  return needs[function] = bytes;
}

int64_t qat::moveScratchOffStack(func::FuncOp entry, const TargetInfo &target) {
  return ScratchMover(entry->getParentOp(),
                      target.hasLittleMemory ? 0 : kMostStackBytes)
      .move(entry);
}
