// A direct convolution of images whose sides are open.

#ifndef QAT_LIB_CODEGEN_KERNELS_GEMMREGIONS_H
#define QAT_LIB_CODEGEN_KERNELS_GEMMREGIONS_H

#include "Kernels/GemmPlan.h"

namespace mlir::qat {

/// Cuts each result into rectangles whose input, with its padding, fits scratch
/// memory of a static size. A rectangle is one block of rows. Tiles run on from
/// one of its lines into the next, so no width wastes part of a tile, and a
/// table tells where each pixel lies.
class Regions {
public:
  /// Call it outside the kernel.
  Regions(Program &program, Operation *op, const GemmPlan &plan);

  /// Of one image.
  Index getCount() const { return counts[0] * counts[1]; }
  /// The operands from one line in scratch memory to the next.
  const Index &getLineSize() const { return lineSize; }

  void allocate();
  /// The pixels of a region.
  Index countRows(const Index &number) const;
  /// Copies what a region of the image at `start` reads, and fills the table.
  void pack(const Index &start, const Index &number, const Buffer &scratch);
  /// Where a row of the packed region starts in scratch memory.
  Index getStart(const Index &row) const { return read(starts, row); }
  /// Its pixel in the image of the result.
  Index getPixel(const Index &row) const { return read(pixels, row); }

private:
  /// The first position of a region along each side, and how many it has.
  std::array<std::pair<Index, Index>, 2> locate(const Index &number) const;
  Index read(const Buffer &table, const Index &row) const;

  Program &program;
  Emitter &e;
  Operation *op;
  const GemmPlan &plan;
  /// For each side: the most positions of a region, and the number of regions.
  std::array<Index, 2> extents, counts;
  Index lineSize;
  Buffer starts, pixels;
};

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_KERNELS_GEMMREGIONS_H
