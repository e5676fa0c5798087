// What the two files of Cortex-M share.

#ifndef QAT_LIB_CODEGEN_TARGETS_CORTEXM_H
#define QAT_LIB_CODEGEN_TARGETS_CORTEXM_H

#include "Targets/InstructionSet.h"

namespace mlir::qat {

/// The best multiplies that a Cortex-M has.
enum class CortexMUnit {
  /// Cortex-M0: eight usable registers, and no multiply-add.
  Thumb1,
  /// Cortex-M3.
  Thumb2,
  /// Cortex-M4 and M7: two 16-bit products at once.
  Dsp,
  /// Cortex-M55: sixteen 8-bit or eight 16-bit products at once.
  Helium
};

TileLoop chooseCortexMTile(CortexMUnit unit, int64_t rows, int64_t depth,
                           bool isWide, bool nibbles);
SmallVector<Value> emitCortexMTile(Emitter &e, CortexMUnit unit,
                                   const TileLoop &tile, Value operands,
                                   Value weights, int64_t depth,
                                   int64_t rowLength);

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_TARGETS_CORTEXM_H
