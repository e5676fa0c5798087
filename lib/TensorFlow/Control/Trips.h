// How many steps a loop takes, and how far a size grows in them.

#ifndef QAT_LIB_TENSORFLOW_CONTROL_TRIPS_H
#define QAT_LIB_TENSORFLOW_CONTROL_TRIPS_H

#include "../TensorBuilder.h"

namespace mlir::qat {

/// An integer or a size of a loop: at its start, before a step and after it.
struct Course {
  OpFoldResult first, now, next;
};

/// A size that does not depend on data, and is exact or else an upper bound.
struct Limit {
  explicit operator bool() const { return bool(most); }

  OpFoldResult most;
  bool isExact = false;
};

/// Reads a draft of a loop's body, and leaves ops in it that no one may use.
class Trips {
public:
  /// `predicate` is computed from what a step gives.
  Trips(TensorBuilder &b, ArrayRef<Course> integers, Value predicate);

  /// The most steps; null if the predicate does not tell.
  OpFoldResult getMost() const { return steps.most; }

  /// The greatest that `size` becomes, if it grows evenly or follows a counter.
  /// If that is exact, it is also the size at the end.
  Limit project(const Course &size);

private:
  struct Counter {
    Course value;
    int64_t step;
  };

  Limit readPredicate(Value predicate, unsigned depth);
  Limit readComparison(CompareOp test);
  Limit projectPart(OpFoldResult part, const Course &size, unsigned depth);
  Limit makeLimit(OpFoldResult size, bool isExact);

  TensorBuilder &b;
  SizeResolver &sizes;
  SmallVector<Counter> counters;
  Limit steps;
};

} // namespace mlir::qat

#endif // QAT_LIB_TENSORFLOW_CONTROL_TRIPS_H
