// TensorFlow's quantization ops on tensors, bit for bit. A range holds one
// value per channel of the spec's axis, or one in all. The caller checks the
// ops' rules; every function flushes denormals.

#ifndef QAT_NUMERICS_QUANTIZERS_H
#define QAT_NUMERICS_QUANTIZERS_H

#include "qat/Numerics/Grid.h"

namespace mlir::qat {

/// `qat.min_max`, on any float type.
MinMax measureRange(const Tensor &input, std::optional<int64_t> axis);

/// `qat.fake_quant` with a given range.
Tensor fakeQuantize(const FakeQuantSpec &spec, const Tensor &input,
                    const MinMax &range);

/// `qat.fake_quant qdq` over the range of the data.
Tensor fakeQuantizeMeasured(const FakeQuantSpec &spec, const Tensor &input);

/// `qat.quantize`, to `i64` levels.
Tensor quantize(const Grid &grid, const Tensor &input);

/// `qat.fake_quant_grad`: the gradients of the input, the min and the max.
std::array<Tensor, 3> getFakeQuantGradients(const FakeQuantSpec &spec,
                                            const Tensor &gradient,
                                            const Tensor &input,
                                            const MinMax &range);

struct Encoded {
  Tensor codes;
  /// Shaped like the given range.
  MinMax range;
};

/// `qat.encode`.
Encoded encode(const CodeSpec &spec, const Tensor &input, const MinMax &range);

/// `qat.decode`, to `f32`.
Tensor decode(const CodeSpec &spec, const Tensor &codes, const MinMax &range);

} // namespace mlir::qat

#endif // QAT_NUMERICS_QUANTIZERS_H
