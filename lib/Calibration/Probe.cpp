#include "qat/Calibration/Probe.h"

using namespace mlir;
using namespace mlir::qat;

FailureOr<SmallVector<Tensor>> Probe::run(ArrayRef<Tensor> inputs) {
  if (!slice)
    return SmallVector<Tensor>();
  std::vector<int64_t> shapes;
  for (const Tensor &input : inputs)
    llvm::append_range(shapes, input.getShape());
  auto found = compiled.find(shapes);
  if (found == compiled.end()) {
    OwningOpRef<ModuleOp> module = slice(inputs);
    if (!module)
      return failure();
    FailureOr<NativeModel> model = NativeModel::compile(*module);
    if (failed(model))
      return failure();
    found = compiled.emplace(shapes, std::move(*model)).first;
  }
  return found->second.run(inputs);
}
