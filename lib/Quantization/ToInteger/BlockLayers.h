// Layers and lookups that read their weights as a matrix of levels.

#ifndef QAT_LIB_QUANTIZATION_TOINTEGER_BLOCKLAYERS_H
#define QAT_LIB_QUANTIZATION_TOINTEGER_BLOCKLAYERS_H

#include "LevelMatrix.h"

#include "mlir/IR/Block.h"

namespace mlir::qat {

/// Whether each result of `layer` is one row of data times all the weights.
bool isOneProduct(LayerInterface layer);

/// What `layer` gives for `input`, as a `qat.block_matmul`; null if it has no
/// such form. A quantized `input` leaves out its own scale.
Value emitBlockLayer(ImplicitLocOpBuilder &builder, LevelMatrices &matrices,
                     LayerInterface layer, Value input);

/// Makes the lookups and float layers that still read rounded floats read
/// levels instead. The floats that they see stay the same.
void keepWeightsAsLevels(Block &body, LevelMatrices &matrices);

} // namespace mlir::qat

#endif // QAT_LIB_QUANTIZATION_TOINTEGER_BLOCKLAYERS_H
