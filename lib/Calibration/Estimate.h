// A score from statistics and weights, where there are no samples to run.

#ifndef QAT_LIB_CALIBRATION_ESTIMATE_H
#define QAT_LIB_CALIBRATION_ESTIMATE_H

#include "Candidate.h"
#include "Floor.h"

namespace mlir::qat {

struct Estimate {
  Score score;
  std::vector<Harm> harms;
};

Estimate estimateScore(const Candidate &candidate);

} // namespace mlir::qat

#endif // QAT_LIB_CALIBRATION_ESTIMATE_H
