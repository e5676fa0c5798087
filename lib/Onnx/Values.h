// What stands for each value of the function in the ONNX graph.

#ifndef QAT_LIB_ONNX_VALUES_H
#define QAT_LIB_ONNX_VALUES_H

#include "Writer.h"

#include "qat/Numerics/Grid.h"

namespace mlir::qat {

/// The order of the axes of a tensor of rank 4. ONNX convolves channels first,
/// and a tensor stays that way until an op needs it otherwise.
enum class Layout : uint8_t { Plain, ChannelsFirst };

/// The grids of a quantizer, one per channel or one in all.
struct Quantization {
  /// Of the type that holds the codes: 4, 8 or 16.
  unsigned bits = 0;
  SmallVector<Grid, 1> grids;

  /// What to add to a level to get its code in the given type.
  int64_t getOffset(bool isSigned) const;
};

/// A tensor that is known now, and written only where it is used.
struct KnownTensor {
  Tensor values;
  /// If the values lie on grids: a tensor like `values` of positions in
  /// `quantization.grids`, as floats, so that it can be moved as they are.
  Tensor channels;
  Quantization quantization;

  /// Applies the same rearrangement to `values` and `channels`.
  KnownTensor move(function_ref<Tensor(const Tensor &)> rearrange) const;
  KnownTensor transpose(ArrayRef<int64_t> permutation) const;
  KnownTensor reshape(ArrayRef<int64_t> shape) const;
  /// The grid of each position of `axis`; empty if the grids vary otherwise.
  SmallVector<Grid> getGridsAlong(int64_t axis) const;
};

/// A tensor that is computed at run time.
struct OnnxTensor {
  OnnxWriter::Name name;
  Layout layout = Layout::Plain;
  /// If present, the tensor holds unsigned 8-bit codes of this grid.
  std::optional<Grid> grid;
};

class OnnxValues {
public:
  using Name = OnnxWriter::Name;

  explicit OnnxValues(OnnxWriter &writer) : writer(writer) {}

  void define(Value value, OnnxTensor tensor) {
    computed[value] = std::move(tensor);
  }
  void define(Value value, KnownTensor tensor) {
    known[value] = std::move(tensor);
  }

  /// Null unless the value is known.
  const KnownTensor *getKnown(Value value) const;
  /// The layout that costs nothing.
  Layout getLayout(Value value) const { return computed.lookup(value).layout; }
  std::optional<Grid> getGrid(Value value) const {
    return computed.lookup(value).grid;
  }

  /// The real numbers. Channels first, a lower rank is first raised to 4.
  Name get(Value value, Layout layout = Layout::Plain);
  /// The value as it is stored, which may be as codes.
  OnnxTensor getStored(Value value, Layout layout);

  /// The real numbers of what `getStored` gives.
  Name dequantize(const OnnxTensor &tensor);

  /// Writes a known tensor for float nodes to read. It is stored as codes where
  /// its grids allow that.
  Name materialize(const KnownTensor &tensor);
  /// Writes the codes of a tensor that has `grids` along `axis`, and gives the
  /// DequantizeLinear that an integer kernel can absorb.
  Name dequantizeKnown(const KnownTensor &tensor, ArrayRef<Grid> grids,
                       int64_t axis, bool isSigned);
  /// Quantizes real numbers. `axis` counts only with several grids.
  OnnxTensor quantize(const Name &input, Layout layout,
                      const Quantization &quantization, int64_t axis);
  /// Turns real numbers back into codes of the `grid` of an `OnnxTensor`.
  OnnxTensor requantize(const Name &input, Layout layout, const Grid &grid);

private:
  /// The scale and zero point operands.
  std::pair<Name, Name> addParameters(ArrayRef<Grid> grids, int64_t offset,
                                      LevelType type);

  OnnxWriter &writer;
  DenseMap<Value, OnnxTensor> computed;
  DenseMap<Value, KnownTensor> known;
};

} // namespace mlir::qat

#endif // QAT_LIB_ONNX_VALUES_H
