#include "Kernels/PackedMatrix.h"

#include "qat/Dialect/TensorOps.h"

using namespace mlir;
using namespace mlir::qat;

/// The rows of a slot.
static constexpr int64_t kSlotRows = 4;

static Tensor readConstant(Value tensor) {
  return *Tensor::fromAttr(tensor.getDefiningOp<ConstantOp>().getValue());
}

PackedMatrix::PackedMatrix(Program &program, Value levels, Value scales,
                           int64_t blockSize)
    : depth(getShape(levels).end()[-2]), columns(getShape(levels).back()),
      blockSize(scales ? blockSize : depth), lanes(program.e.target.getLanes()),
      e(program.e) {
  auto type = cast<quant::QuantizedType>(getElementTypeOrSelf(levels));
  lowest = type.getStorageTypeMin();
  highestCode = type.getStorageTypeMax() - lowest;
  bits = llvm::bit_width(uint64_t(highestCode));
  for (int64_t first = 0; first < bits; first += planes.back().width)
    planes.push_back(
        {std::min<int64_t>(8, int64_t(llvm::bit_floor<uint64_t>(bits - first))),
         first});
  if (getBlocks() == 1 && scales)
    ownScales = program.getBuffer(std::exchange(scales, nullptr));
  words = program.getSharedConstant({levels, scales, this->blockSize},
                                    [&] { return pack(levels, scales); });
}

int64_t PackedMatrix::getPanels() const {
  return llvm::divideCeilSigned(columns, getPanelWidth());
}

int64_t PackedMatrix::getBlocks() const {
  return llvm::divideCeilSigned(depth, blockSize);
}

int64_t PackedMatrix::getBlockChunks() const {
  return llvm::divideCeilSigned(blockSize, kChunk);
}

int64_t PackedMatrix::getChunks() const {
  return depth / blockSize * getBlockChunks() +
         llvm::divideCeilSigned(depth % blockSize, kChunk);
}

int64_t PackedMatrix::getScaleWords() const {
  return getBlocks() > 1 ? getPanelWidth() : 0;
}

int64_t PackedMatrix::getPanelWords() const {
  return getBlocks() * getScaleWords() + getChunks() * getChunkWords();
}

Index PackedMatrix::locate(const Index &panel, const Block &block,
                           const Index &chunk) const {
  return panel * getPanelWords() + (block.number + 1) * getScaleWords() +
         (block.firstChunk + chunk) * getChunkWords();
}

Emitter::Values PackedMatrix::forEachBlock(ValueRange initial,
                                           BlockBody body) const {
  auto visit = [&](const Index &number, int64_t rows, ValueRange values) {
    return body({number, number * blockSize, rows, number * getBlockChunks(),
                 llvm::divideCeilSigned(rows, kChunk)},
                values);
  };
  int64_t whole = depth / blockSize, rest = depth % blockSize;
  Emitter::Values values =
      e.loop(0, whole, 1, initial, [&](const Index &number, ValueRange in) {
        return visit(number, blockSize, in);
      });
  return rest > 0 ? visit(whole, rest, values) : values;
}

//===----------------------------------------------------------------------===//
// Packing
//===----------------------------------------------------------------------===//

template <typename T>
void PackedMatrix::packLevels(ArrayRef<T> levels, uint32_t *packed) const {
  int64_t panelWords = getPanelWords(), scaleWords = getScaleWords();
  int64_t blockChunks = getBlockChunks(), chunkWords = getChunkWords();
  // Each panel lies in other pages, so take only a few at a time.
  int64_t width = getPanelWidth(), stripe = 8 * width;
  for (int64_t left = 0; left < columns; left += stripe)
    for (int64_t row = 0; row < depth; ++row) {
      int64_t block = row / blockSize, inBlock = row % blockSize;
      uint32_t *chunk = packed + (block + 1) * scaleWords +
                        (block * blockChunks + inBlock / kChunk) * chunkWords;
      const T *from = &levels[row * columns];
      int64_t right = std::min(left + stripe, columns);
      for (const Plane &plane : planes) {
        int64_t share = plane.getSlotsPerByte(), mask = (1 << plane.width) - 1;
        for (int64_t first = left; first < right; first += lanes) {
          int64_t slot =
              inBlock % kChunk / kSlotRows * kVectors + first % width / lanes;
          uint32_t *to = chunk + first / width * panelWords +
                         (plane.firstBit + slot / share) * lanes;
          int64_t shift = slot % share * plane.width + inBlock % kSlotRows * 8;
          int64_t end = std::min(first + lanes, right);
          for (int64_t at = first; at < end; ++at)
            *to++ |= uint32_t((from[at] - lowest) >> plane.firstBit & mask)
                     << shift;
        }
      }
    }
}

Tensor PackedMatrix::pack(Value levels, Value scales) const {
  Tensor packed(ScalarType::I32, {getPanels(), getPanelWords()});
  uint32_t *to = packed.getMutableValues<uint32_t>().data();
  Tensor stored = readConstant(levels);
  if (stored.getType() == ScalarType::I8)
    packLevels(stored.getValues<int8_t>(), to);
  else
    packLevels(stored.getValues<int16_t>(), to);
  if (!scales)
    return packed;

  Tensor factors = readConstant(scales);
  int64_t width = getPanelWidth();
  int64_t blockWords = width + getBlockChunks() * getChunkWords();
  for (int64_t block : llvm::seq(getBlocks()))
    for (int64_t panel : llvm::seq(getPanels()))
      llvm::copy(factors.getValues<uint32_t>()
                     .slice(block * columns, columns)
                     .drop_front(panel * width)
                     .take_front(width),
                 to + panel * getPanelWords() + block * blockWords);
  return packed;
}

//===----------------------------------------------------------------------===//
// Reading
//===----------------------------------------------------------------------===//

Value PackedMatrix::loadScales(const Index &panel, const Block &block,
                               const Index &column, int64_t count) const {
  if (getBlocks() == 1)
    return e.load(ownScales, panel * getPanelWidth() + column, count);
  Index start = locate(panel, block, 0) - getScaleWords();
  return e.bitcast(e.load(words, start + column, count), e.getF32Type());
}

int64_t PackedMatrix::getRowAt(int64_t position, int64_t group) {
  // The two halves of a word give their low bytes first.
  constexpr int64_t kOfHalves[] = {0, 2, 1, 3};
  int64_t inSlot = position % kSlotRows;
  return position - inSlot + (group == 2 ? kOfHalves[inSlot] : inSlot);
}

/// Adds to `codes`, or starts them from null, the bits of a plane.
static Value addPlane(Emitter &e, Value codes, Value fields, Value shift,
                      int64_t mask, int64_t firstBit) {
  Type type = fields.getType();
  fields = e.emit<arith::AndIOp>(e.emit<arith::ShRUIOp>(fields, shift),
                                 e.getInt(type, mask));
  if (!codes)
    return fields;
  return e.emit<arith::OrIOp>(
      codes, e.emit<arith::ShLIOp>(fields, e.getInt(type, firstBit)));
}

Value PackedMatrix::loadCodes(const Index &start, int64_t step, int64_t vector,
                              int64_t group) const {
  int64_t stepsPerSlot = kSlotRows / group;
  int64_t slot = step / stepsPerSlot * kVectors + vector;
  Value codes;
  for (const Plane &plane : planes) {
    int64_t share = plane.getSlotsPerByte(), mask = (1 << plane.width) - 1;
    Value fields =
        e.load(words, start + (plane.firstBit + slot / share) * lanes, lanes);
    if (group == 2)
      fields = e.bitcast(fields, e.getI16Type());
    int64_t shift = slot % share * plane.width + step % stepsPerSlot * 8;
    // Few CPUs can shift bytes, so four are shifted as one word.
    codes = addPlane(e, codes, fields, e.getInt(fields.getType(), shift),
                     group == 4 ? mask * 0x01010101 : mask, plane.firstBit);
  }
  return group == 4 ? e.bitcast(codes, e.getI8Type()) : codes;
}

Value PackedMatrix::loadColumn(const Index &start, const Index &row,
                               const Index &column, int64_t count) const {
  Index slot = row / kSlotRows * kVectors + column / lanes;
  Value bytes = e.getInt(e.getI32Type(), 0);
  if (count > 1)
    bytes = e.emit<arith::ConstantOp>(
        e.getI32VectorAttr(ArrayRef({0, 8, 16, 24}).take_front(count)));
  Value codes;
  for (const Plane &plane : planes) {
    int64_t share = plane.getSlotsPerByte();
    Value word = e.load(
        words, start + (slot / share + plane.firstBit) * lanes + column % lanes,
        1);
    Value shift = e.emit<arith::IndexCastOp>(
        e.getI32Type(),
        e.materialize(slot % share * plane.width + row % kSlotRows * 8));
    Value fields = e.splat(e.emit<arith::ShRUIOp>(word, shift), count);
    codes = addPlane(e, codes, fields, bytes, (1 << plane.width) - 1,
                     plane.firstBit);
  }
  return codes;
}
