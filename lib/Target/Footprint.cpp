// The stack and the flash that machine code takes.

#include "Stages.h"

#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/Intrinsics.h"
#include "llvm/Object/ObjectFile.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
/// LLVM tells the size of a frame only by warning that it is over a limit.
struct FrameRecorder : llvm::DiagnosticHandler {
  explicit FrameRecorder(DenseMap<const llvm::Function *, int64_t> &frames)
      : frames(frames) {}

  bool handleDiagnostics(const llvm::DiagnosticInfo &info) override {
    const auto *frame = dyn_cast<llvm::DiagnosticInfoStackSize>(&info);
    if (frame)
      frames[&frame->getFunction()] = int64_t(frame->getStackSize());
    return frame != nullptr;
  }

  DenseMap<const llvm::Function *, int64_t> &frames;
};
} // namespace

StackMeter::StackMeter(llvm::Module &module) : module(module) {
  for (llvm::Function &function : module)
    function.addFnAttr("warn-stack-size", "0");
  module.getContext().setDiagnosticHandler(
      std::make_unique<FrameRecorder>(frames));
}

StackMeter::~StackMeter() {
  module.getContext().setDiagnosticHandler(
      std::make_unique<llvm::DiagnosticHandler>());
}

/// Whether a declared function is, or becomes, one that may need much stack.
static bool isDeep(const llvm::Function &function) {
  namespace Intrinsic = llvm::Intrinsic;
  return llvm::is_contained<Intrinsic::ID>(
      {Intrinsic::not_intrinsic, Intrinsic::sin, Intrinsic::cos,
       Intrinsic::sincos, Intrinsic::pow, Intrinsic::exp, Intrinsic::exp2,
       Intrinsic::exp10, Intrinsic::log, Intrinsic::tanh},
      function.getIntrinsicID());
}

int64_t StackMeter::getDepth(const llvm::Function &function,
                             const Linking &linking) {
  if (function.isDeclaration())
    return isDeep(function) ? linking.mathStackBytes : 0;
  if (auto known = depths.find(&function); known != depths.end())
    return known->second;
  // Any instruction may become a call, as a product of floats does.
  int64_t below = linking.plainStackBytes;
  for (const llvm::Instruction &instruction : llvm::instructions(function))
    if (const auto *call = dyn_cast<llvm::CallInst>(&instruction))
      if (const llvm::Function *callee = call->getCalledFunction())
        below = std::max(below, getDepth(*callee, linking));
  return depths[&function] = frames.lookup(&function) + below;
}

int64_t StackMeter::getDeepest(const Linking &linking) {
  int64_t deepest = 0;
  for (const llvm::Function &function : module)
    if (!function.isDeclaration())
      deepest = std::max(deepest, getDepth(function, linking));
  return int64_t(llvm::alignTo(deepest, 16));
}

llvm::Expected<FlashUse> qat::measureFlash(StringRef object) {
  auto file = llvm::object::ObjectFile::createObjectFile({object, "model.o"});
  if (!file)
    return file.takeError();
  FlashUse flash;
  for (const llvm::object::SectionRef &section : (*file)->sections()) {
    if (section.isText())
      flash.codeBytes += int64_t(section.getSize());
    else if (section.isBerkeleyText() || section.isBerkeleyData())
      flash.constantBytes +=
          int64_t(llvm::alignTo(section.getSize(), section.getAlignment()));
  }
  return flash;
}
