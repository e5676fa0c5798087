// What `qat quantize` did, for people and for programs.

#ifndef QAT_LIB_DRIVER_QUANTIZESUMMARY_H
#define QAT_LIB_DRIVER_QUANTIZESUMMARY_H

#include "qat/Calibration/Layers.h"
#include "qat/Calibration/Quantize.h"

namespace mlir::qat {

inline constexpr std::array<StringLiteral, 5> kCorrectionNames = {
    "none", "bias", "spread", "fit", "feedback"};

class Summary {
public:
  Summary(const CalibrationModel &model, const QuantizeOptions &options,
          const QuantizeResult &result, int64_t samples)
      : options(options), result(result),
        flow(*Dataflow::analyze(model.getBody())),
        layers(findLayers(model, flow)), samples(samples) {}

  void print(raw_ostream &os) const;
  llvm::json::Value toJson() const;

private:
  const QuantizeOptions &options;
  const QuantizeResult &result;
  Dataflow flow;
  SmallVector<QuantizedLayer> layers;
  int64_t samples;
};

} // namespace mlir::qat

#endif // QAT_LIB_DRIVER_QUANTIZESUMMARY_H
