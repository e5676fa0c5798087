#ifndef QAT_NUMERICS_FLUSHTOZERO_H
#define QAT_NUMERICS_FLUSHTOZERO_H

#include <cstdint>

namespace mlir::qat {

/// While it lives, this thread treats denormal operands and results as zeros,
/// as TensorFlow's kernels and the generated code do.
class FlushToZero {
public:
  FlushToZero();
  ~FlushToZero();
  FlushToZero(const FlushToZero &) = delete;
  FlushToZero &operator=(const FlushToZero &) = delete;

private:
  uint64_t saved;
};

} // namespace mlir::qat

#endif // QAT_NUMERICS_FLUSHTOZERO_H
