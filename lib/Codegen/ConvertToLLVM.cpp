// The conversion to the LLVM dialect, with the target's width of `index`.

#include "qat/Codegen/EntryPoint.h"
#include "qat/Codegen/Passes.h"
#include "qat/Codegen/TargetInfo.h"
#include "qat/Dialect/Phases.h"

#include "mlir/Conversion/ConvertToLLVM/ToLLVMInterface.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Transforms/DialectConversion.h"

namespace mlir::qat {
#define GEN_PASS_DEF_CONVERTTOLLVMPASS
#include "qat/Codegen/Passes.h.inc"
} // namespace mlir::qat

using namespace mlir;
using namespace mlir::qat;

static unsigned getSizeBits(ModuleOp module) {
  TargetInfo target;
  for (Operation &op : module.getOps())
    if (op.hasAttr(kEntryPointAttr))
      target.triple = llvm::Triple(EntryPoint::readFrom(&op).triple);
  return target.getSizeBits();
}

/// A huge `index` that is only compared, as the end of a slice is, becomes one
/// that 32 bits hold. Arithmetic on it is reported.
static LogicalResult narrowConstants(ModuleOp module) {
  WalkResult result = module.walk([](arith::ConstantIndexOp constant) {
    int64_t value = constant.value();
    int64_t narrow = std::clamp(value, -kNarrowSizeLimit, kNarrowSizeLimit);
    if (narrow == value)
      return WalkResult::advance();
    OpBuilder builder(constant);
    constant.getResult().replaceUsesWithIf(
        arith::ConstantIndexOp::create(builder, constant.getLoc(), narrow),
        [](OpOperand &use) {
          return isa<arith::MinSIOp, arith::MaxSIOp, arith::CmpIOp>(
              use.getOwner());
        });
    if (constant->use_empty() || llvm::isInt<32>(value))
      return WalkResult::advance();
    emitError(constant->user_begin()->getLoc(), "a size is computed from ")
        << value << ", which the target's 32-bit sizes cannot hold";
    return WalkResult::interrupt();
  });
  return failure(result.wasInterrupted());
}

namespace {
struct ConvertToLLVMPass : qat::impl::ConvertToLLVMPassBase<ConvertToLLVMPass> {
  void runOnOperation() override {
    MLIRContext *context = &getContext();
    LowerToLLVMOptions options(context);
    unsigned bits = getSizeBits(getOperation());
    if (bits == 32 && failed(narrowConstants(getOperation())))
      return signalPassFailure();
    options.overrideIndexBitwidth(bits);
    LLVMTypeConverter converter(context, options);
    ConversionTarget target(*context);
    target.addLegalDialect<LLVM::LLVMDialect>();
    RewritePatternSet patterns(context);
    for (Dialect *dialect : context->getLoadedDialects()) {
      // An interface stays a promise unless its conversion is registered.
      if (dialect->hasPromisedInterface(
              dialect->getTypeID(),
              ConvertToLLVMPatternInterface::getInterfaceID()))
        continue;
      if (auto *interface = dyn_cast<ConvertToLLVMPatternInterface>(dialect))
        interface->populateConvertToLLVMConversionPatterns(target, converter,
                                                           patterns);
    }
    if (failed(applyPartialConversion(getOperation(), target,
                                      std::move(patterns))))
      signalPassFailure();
  }
};
} // namespace
