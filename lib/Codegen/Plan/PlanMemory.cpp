// Gives each result of a kernel its buffer.

#include "Plan/Arena.h"
#include "Plan/Legalize.h"
#include "qat/Codegen/Passes.h"

namespace mlir::qat {
#define GEN_PASS_DEF_PLANMEMORYPASS
#include "qat/Codegen/Passes.h.inc"
} // namespace mlir::qat

using namespace mlir;
using namespace mlir::qat;

static LogicalResult planMemory(func::FuncOp function) {
  if (failed(verifyFusion(function)))
    return failure();
  if (isPlanned(function))
    return success();

  MLIRContext *context = function.getContext();
  DenseMap<Value, Attribute> buffers;
  SmallVector<Lifetime, 0> fixed, dynamic;
  SmallVector<Lifetime, 0> all = findLifetimes(function);
  for (const Lifetime &lifetime : all) {
    if (lifetime.outputs.empty())
      (ShapedType::isStatic(lifetime.bytes) ? fixed : dynamic)
          .push_back(lifetime);
    else
      buffers[lifetime.tensor] = BufferAttr::get(context, BufferKind::Output,
                                                 lifetime.outputs.front());
  }
  auto place = [&](ArrayRef<Lifetime> lifetimes, BufferKind kind,
                   ArrayRef<int64_t> positions) {
    for (auto [lifetime, position] : llvm::zip_equal(lifetimes, positions))
      buffers[lifetime.tensor] = BufferAttr::get(context, kind, position);
  };
  place(fixed, BufferKind::Arena, assignOffsets(fixed));
  place(dynamic, BufferKind::Slot, assignSlots(dynamic));

  for (const Lifetime &lifetime : all)
    for (Value heir : lifetime.heirs)
      buffers.try_emplace(heir, buffers.lookup(lifetime.tensor));
  function.walk([&](KernelOp kernel) {
    if (kernel.getNumResults() != 0)
      kernel.setBuffersAttr(ArrayAttr::get(
          context, llvm::map_to_vector(kernel.getResults(), [&](Value tensor) {
            return buffers.lookup(tensor);
          })));
  });
  return success();
}

namespace {
struct PlanMemoryPass : qat::impl::PlanMemoryPassBase<PlanMemoryPass> {
  void runOnOperation() override {
    if (failed(forEachTensorFunction(getOperation(), planMemory)))
      signalPassFailure();
  }
};
} // namespace
