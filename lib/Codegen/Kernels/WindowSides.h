// The sizes of a sliding window, for images whose sides may be open.

#ifndef QAT_LIB_CODEGEN_KERNELS_WINDOWSIDES_H
#define QAT_LIB_CODEGEN_KERNELS_WINDOWSIDES_H

#include "Program.h"

namespace mlir::qat {

/// A `WindowAxis` in generated code.
struct WindowSide {
  int64_t getReach() const { return (taps - 1) * dilation + 1; }
  /// False only if it is known to have no padding.
  bool isPadded() const { return padBefore != 0 || padAfter != 0; }

  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  Index input, output, padBefore, padAfter;
};

/// The taps of one window position that fall inside the image.
struct TapRange {
  TapRange(const WindowSide &axis, const Index &output)
      : origin(output * axis.stride - axis.padBefore), begin(0),
        end(axis.taps) {
    if (axis.padBefore != 0)
      begin = (origin * -1).max(0).ceilDiv(axis.dilation);
    if (axis.padAfter != 0)
      end = (axis.input - origin).max(0).ceilDiv(axis.dilation).min(end);
  }

  Index origin, begin, end;
};

/// Whether `count` elements from `first` on lie in the image.
Value emitIsInside(Emitter &e, const WindowSide &axis, const Index &first,
                   int64_t count);

/// Rows, then columns.
using WindowSides = std::array<WindowSide, 2>;

/// `op` has the `WindowInterface`. Call it outside kernels.
WindowSides getWindowSides(Program &program, Operation *op);

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_KERNELS_WINDOWSIDES_H
