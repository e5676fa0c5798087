#include "qat/Pipelines/Compile.h"

#include "qat/Dialect/TensorOps.h"
#include "qat/Formats/MlirText.h"

#include "mlir/IR/AsmState.h"
#include "mlir/IR/Verifier.h"

using namespace mlir;
using namespace mlir::qat;

/// A constant of more elements would crowd its op's line.
static constexpr int64_t kMostInlineElements = 8;

/// Turns long constants into resources, which print at the end of the file.
static void outlineConstants(ModuleOp module) {
  DenseMap<Attribute, ElementsAttr> outlined;
  module.walk([&](ConstantOp constant) {
    auto dense = dyn_cast<DenseElementsAttr>(constant.getValue());
    if (!dense || dense.isSplat() || dense.size() <= kMostInlineElements)
      return;
    ElementsAttr &resource = outlined[dense];
    if (!resource) {
      Tensor data = *Tensor::fromAttr(dense);
      resource = DenseResourceElementsAttr::get(
          dense.getType(), "constant",
          HeapAsmResourceBlob::allocateAndCopyWithAlign(data.getBytes(),
                                                        Tensor::kAlignment));
    }
    constant.setValueAttr(resource);
  });
}

LogicalResult qat::printPhase(ModuleOp module, Phase phase, raw_ostream &os) {
  module->setAttr(kPhaseAttr,
                  StringAttr::get(module.getContext(), getName(phase)));
  if (failed(verify(module)))
    return failure();
  outlineConstants(module);
  // Until kernels are emitted, locations name the nodes for run-time errors.
  printMlir(module, os,
            OpPrintingFlags().enableDebugInfo(phase < Phase::Loops));
  return success();
}
