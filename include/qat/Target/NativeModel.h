// A function compiled for the host and loaded into this process.

#ifndef QAT_TARGET_NATIVEMODEL_H
#define QAT_TARGET_NATIVEMODEL_H

#include "qat/Support/Tensor.h"
#include "qat/Target/Compile.h"
#include "qat/Target/Profile.h"

#include <memory>

namespace mlir::qat {

class NativeModel {
public:
  /// Compiles and loads as `compileFunction` does; `module` is consumed.
  static FailureOr<NativeModel>
  compile(ModuleOp module, const CodegenOptions &options = {}, int threads = 1);

  NativeModel(NativeModel &&) noexcept;
  NativeModel &operator=(NativeModel &&) noexcept;
  ~NativeModel();

  /// Runs the function; dynamic sizes come from `inputs`. Failures are reported
  /// through the context of the compiled module.
  FailureOr<SmallVector<Tensor>> run(ArrayRef<Tensor> inputs);

  /// Gives the state, which lasts from run to run, its first values again.
  void reset();

  /// Of code for a profile: what each kernel has counted since the last call.
  SmallVector<KernelProfile> takeCounts();

private:
  struct State;
  explicit NativeModel(std::unique_ptr<State> state);

  std::unique_ptr<State> state;
};

} // namespace mlir::qat

#endif // QAT_TARGET_NATIVEMODEL_H
