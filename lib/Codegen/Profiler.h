// Makes the entry function count the time and the work of each kernel.

#ifndef QAT_LIB_CODEGEN_PROFILER_H
#define QAT_LIB_CODEGEN_PROFILER_H

#include "Program.h"
#include "qat/Codegen/EntryPoint.h"

namespace mlir::qat {

/// The counters are not atomic, so the code must run on one thread.
class Profiler {
public:
  /// Starts the entry function with a loop for each limit of the CPU.
  Profiler(Program &program, Operation *function);

  /// `emit` launches the kernel that does `steps`.
  LogicalResult measure(ArrayRef<Step> steps,
                        function_ref<LogicalResult()> emit);

  SmallVector<KernelLabel> labels;

private:
  void measureLimit(Operation *function, bool ofFloats);
  Index readClock();
  void count(KernelLabel label, const Index &start, const Index &products,
             const Index &bytes);
  Index countProducts(const Step &step);
  Index countBytes(const Step &step);

  Program &program;
  Emitter &e;
  ModuleOp module;
};

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_PROFILER_H
