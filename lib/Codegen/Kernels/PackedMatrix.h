// A matrix of levels as a library stores it, in as many bits as they have.

#ifndef QAT_LIB_CODEGEN_KERNELS_PACKEDMATRIX_H
#define QAT_LIB_CODEGEN_KERNELS_PACKEDMATRIX_H

#include "Program.h"

namespace mlir::qat {

/// A code is a level less the lowest one. The matrix is stored in 32-bit words,
/// and each lane of a register of words belongs to one column.
///
/// A panel is `kVectors` registers wide, and holds its blocks one after the
/// other: each block's scales, if there are several blocks, and then its rows
/// in chunks of `kChunk`, filled up with the code 0. Four rows of one register
/// of columns are a slot, with a byte for each row. The eight slots of a chunk
/// are stored in `bits` registers: the codes are cut into planes of 8, 4, 2 and
/// 1 bits, and a plane of `w` bits has `8 / w` slots in each byte.
///
/// So shifts and masks give the operand of any dot product, and the layout does
/// not depend on who reads it.
class PackedMatrix {
public:
  static constexpr int64_t kVectors = 4;
  static constexpr int64_t kChunk = 8;

  /// The constants of `qat.block_matmul`, or without `scales` one block. Those
  /// who give the same constants share the memory.
  PackedMatrix(Program &program, Value levels, Value scales = nullptr,
               int64_t blockSize = 0);

  struct Block {
    Index number;
    /// In the matrix.
    Index firstRow;
    int64_t rows;
    /// In the panel.
    Index firstChunk;
    int64_t chunks;
  };
  using BlockBody = function_ref<Emitter::Values(const Block &, ValueRange)>;
  /// Emits `body` in a loop over the whole blocks, and for a ragged last one.
  Emitter::Values forEachBlock(ValueRange initial, BlockBody body) const;

  int64_t getPanelWidth() const { return kVectors * lanes; }
  int64_t getPanels() const;
  int64_t getBlocks() const;
  /// Of a panel.
  int64_t getChunks() const;
  int64_t getChunkWords() const { return bits * lanes; }
  int64_t getPanelWords() const;
  /// The word at which a chunk of a block starts.
  Index locate(const Index &panel, const Block &block,
               const Index &chunk) const;

  /// The scales of `count` columns, from `column` of the panel.
  Value loadScales(const Index &panel, const Block &block, const Index &column,
                   int64_t count) const;

  /// One register of codes from the chunk at `start`. Each lane has `group` of
  /// them: four bytes, two `i16` or one `i32`. Over the `kChunk / group` steps,
  /// they come from the rows in the order of `getRowAt`.
  Value loadCodes(const Index &start, int64_t step, int64_t vector,
                  int64_t group) const;
  static int64_t getRowAt(int64_t position, int64_t group);

  /// As `i32`, the codes of `count` rows from `row` of the chunk at `start`, in
  /// `column` of the panel. The rows lie in one slot.
  Value loadColumn(const Index &start, const Index &row, const Index &column,
                   int64_t count) const;

  Buffer words;
  int64_t depth;
  int64_t columns;
  int64_t blockSize;
  int64_t lanes;
  int64_t lowest;
  int64_t highestCode;
  int64_t bits;

private:
  struct Plane {
    int64_t getSlotsPerByte() const { return 8 / width; }

    int64_t width;
    /// Its place in a code, which is also its first register in a chunk.
    int64_t firstBit;
  };

  int64_t getBlockChunks() const;
  int64_t getScaleWords() const;
  Tensor pack(Value levels, Value scales) const;
  template <typename T>
  void packLevels(ArrayRef<T> levels, uint32_t *packed) const;

  Emitter &e;
  SmallVector<Plane> planes;
  /// The scales of a matrix of one block.
  Buffer ownScales;
};

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_KERNELS_PACKEDMATRIX_H
