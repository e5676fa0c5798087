// A curve is a tensor whose elements are all one function of the elements of
// another, its source. Whatever ops spell that function, a table can hold it.

#ifndef QAT_LIB_TFLITE_CURVES_H
#define QAT_LIB_TFLITE_CURVES_H

#include "Encoding.h"

#include "mlir/IR/Value.h"

#include <vector>

namespace mlir::qat::litert {

/// The values of `curve` where its `source` has the values `points`.
std::vector<double> evaluateCurve(Value curve, Value source,
                                  ArrayRef<double> points);

/// What a table takes a level to stand for. A function that is steep at zero
/// would otherwise have a range that only the rounding of its source reaches.
double getTablePoint(Encoding encoding, int64_t level);

/// The table points within `range`; if they are many, a choice of them.
std::vector<double> pickPoints(Encoding encoding, Interval range);

} // namespace mlir::qat::litert

#endif // QAT_LIB_TFLITE_CURVES_H
