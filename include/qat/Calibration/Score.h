// How close a quantized model comes to its float model.

#ifndef QAT_CALIBRATION_SCORE_H
#define QAT_CALIBRATION_SCORE_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/JSON.h"

namespace mlir::qat {

/// docs/accuracy.md defines the measures.
struct Score {
  enum class Basis : uint8_t {
    /// On samples that gave neither ranges nor corrections.
    HeldOut,
    /// On samples that may have.
    Given,
    /// From statistics and weights, with no samples.
    Estimated
  };

  struct Part {
    std::string tensor;
    /// Which elements of it, such as `part 'boxes:0'`; empty for all.
    std::string elements;
    /// Of signal to noise. Infinite without an error.
    double decibels = 0;
    /// For logits and probabilities: the mean KL divergence, in nats.
    std::optional<double> divergence;
    /// With that: the ratio of the values themselves.
    double plainDecibels = 0;
  };

  Basis basis = Basis::Given;
  int64_t samples = 0;
  std::vector<Part> parts;

  /// Null if there is no part.
  const Part *getWorst() const;
  /// Those of the worst part.
  double getDecibels() const;
  /// The same as a ratio of noise to signal, which adds up over quantizers.
  double getNoise() const;
  /// By how many decibels this is the better score, on the same samples. A few
  /// close calls make most of a divergence, so there the values count too.
  double getLead(const Score &other) const;

  /// As in `31.2 dB at 'y:0', on 64 held-out samples`.
  std::string describe() const;
  llvm::json::Value toJson() const;
};

/// Null for a figure that is not finite, which JSON cannot hold.
llvm::json::Value toJsonNumber(double figure);

} // namespace mlir::qat

#endif // QAT_CALIBRATION_SCORE_H
