// The `qat` command, as a function.

#ifndef QAT_DRIVER_DRIVER_H
#define QAT_DRIVER_DRIVER_H

#include "mlir/Support/LLVM.h"

namespace mlir {
class DialectRegistry;

namespace qat {

/// Runs the command with the words after the program's name. Returns its exit
/// status: 0 when done, 1 for bad input and 2 for bad usage.
int runDriver(ArrayRef<StringRef> arguments, const DialectRegistry &registry,
              raw_ostream &out, raw_ostream &err);

} // namespace qat
} // namespace mlir

#endif // QAT_DRIVER_DRIVER_H
