// Ops that move a band of diagonals between matrices and rows of their own.

#include "../NodeBuilder.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
/// The diagonals from `low` to `high`, where 0 is the main one. They are packed
/// into rows as long as the longest, the highest first.
struct Band {
  int64_t low = 0, high = 0, rows = 0, columns = 0;

  int64_t getLength(int64_t first, int64_t last) const {
    return std::min(rows + std::min<int64_t>(last, 0),
                    columns - std::max<int64_t>(first, 0));
  }
  /// A single diagonal has no axis to count diagonals.
  Ints getPackedShape() const {
    int64_t length = getLength(low, high);
    return low == high ? Ints{length} : Ints{high - low + 1, length};
  }
};
} // namespace

static Band readBand(NodeBuilder &b, unsigned index) {
  Ints ends = b.getConstantInts(index, "diagonals");
  if (!b.require((ends.size() == 1 || ends.size() == 2) &&
                     ends.front() <= ends.back() &&
                     llvm::all_of(ends, llvm::isInt<32>),
                 "[{0}] is no range of diagonals", llvm::iterator_range(ends)))
    return {};
  return {ends.front(), ends.back()};
}

static void readMatrixSize(NodeBuilder &b, Value x, Band &band) {
  int64_t axis = b.wrapAxis(-2, b.getRank(x));
  band.rows = b.getStaticSize(x, axis);
  band.columns = b.getStaticSize(x, axis + 1);
}

/// For each element of the packed band, or else of the matrix, its position in
/// the other, or -1.
static Value mapPositions(NodeBuilder &b, const Band &band, bool ofPacked) {
  Ints packed = band.getPackedShape(), matrix{band.rows, band.columns};
  if (!b.require(packed.back() > 0,
                 "diagonals {0} to {1} do not fit a matrix of {2} by {3}",
                 band.low, band.high, band.rows, band.columns) ||
      !b.checkShape({b.size(band.rows), b.size(band.columns)}) ||
      !b.reserve(band.high - band.low) ||
      !b.checkShape(getAsIndexOpFoldResult(b.builder.getContext(), packed)) ||
      !b.reserve(llvm::product_of(ofPacked ? packed : matrix)))
    return {};
  auto [above, below] = b.getString("align", "RIGHT_LEFT").split('_');
  Ints positions(llvm::product_of(ofPacked ? packed : matrix), -1);
  for (int64_t diagonal = band.low; diagonal <= band.high; ++diagonal) {
    int64_t length = band.getLength(diagonal, diagonal);
    bool isLeft = (diagonal > 0 ? above : below) == "LEFT";
    int64_t inBand = (band.high - diagonal) * packed.back() +
                     (isLeft ? 0 : packed.back() - length);
    int64_t inMatrix = diagonal > 0 ? diagonal : -diagonal * band.columns;
    for (; length > 0; --length, ++inBand, inMatrix += band.columns + 1)
      positions[ofPacked ? inBand : inMatrix] = ofPacked ? inMatrix : inBand;
  }
  return b.ints(ofPacked ? packed : matrix, positions, ScalarType::I64);
}

/// Picks `positions` from the last axes of `x`, which have the shape `last`.
static Value pick(NodeBuilder &b, Value x, ArrayRef<int64_t> last,
                  Value positions, Value otherwise) {
  if (b.failed() || !b.require(b.getRank(x) >= std::ssize(last) &&
                                   getShape(x).take_back(last.size()) == last,
                               "{0} does not end in the sizes [{1}]",
                               x.getType(), llvm::iterator_range(last)))
    return {};
  Sizes shape = b.getSizes(x);
  shape.pop_back_n(last.size());
  shape.push_back(b.size(llvm::product_of(last)));
  Value picked =
      b.gather(b.reshape(x, shape), positions, std::ssize(shape) - 1);
  return b.select(Term{&b, positions} >= 0, picked, otherwise);
}

static void buildDiagonalPart(NodeBuilder &b) {
  Band band = readBand(b, 1);
  readMatrixSize(b, b.input(0), band);
  Value positions = mapPositions(b, band, /*ofPacked=*/true);
  b.yield(
      pick(b, b.input(0), {band.rows, band.columns}, positions, b.input(2, 0)));
}

static void buildSetDiagonal(NodeBuilder &b) {
  Band band = readBand(b, 2);
  readMatrixSize(b, b.input(0), band);
  Value positions = mapPositions(b, band, /*ofPacked=*/false);
  b.yield(pick(b, b.input(1), band.getPackedShape(), positions, b.input(0)));
}

/// A side of -1 is as short as the band allows; two such make a square.
static void buildDiagonal(NodeBuilder &b) {
  Value x = b.input(0);
  Band band = readBand(b, 1);
  int64_t length = b.getStaticSize(x, b.wrapAxis(-1, b.getRank(x)));
  int64_t leastRows = length - std::min<int64_t>(band.high, 0);
  int64_t leastColumns = length + std::max<int64_t>(band.low, 0);
  int64_t rows = b.getConstantInt(2, "number of rows");
  int64_t columns = b.getConstantInt(3, "number of columns");
  if (!b.require(std::min(rows, columns) >= -1, "a side is negative"))
    return;
  if (rows == -1 && columns == -1)
    rows = columns = std::max(leastRows, leastColumns);
  band.rows = rows == -1 ? leastRows : rows;
  band.columns = columns == -1 ? leastColumns : columns;
  Value positions = mapPositions(b, band, /*ofPacked=*/false);
  b.yield(pick(b, x, band.getPackedShape(), positions, b.input(4, 0)));
}

ArrayRef<OpRow> qat::getDiagonalRows() {
  using enum NodeTrait;
  using enum OpRole;
  constexpr StringLiteral kAttributes =
      "T:any align=LEFT_RIGHT|RIGHT_LEFT|LEFT_LEFT|RIGHT_RIGHT";
  static const OpRow rows[] = {
      {"MatrixDiagPartV3", "dpp", "diagonal:$T", Other, None, kAttributes,
       buildDiagonalPart},
      {"MatrixDiagV3", "dpppp", "output:$T", Other, None, kAttributes,
       buildDiagonal},
      {"MatrixSetDiagV3", "ddp", "output:$T", Other, None, kAttributes,
       buildSetDiagonal},
  };
  return rows;
}
