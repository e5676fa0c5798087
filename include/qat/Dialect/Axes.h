// How the axes of a typed op's operands and results correspond. Sizes, their
// checks at run time and the independence of samples all follow from this.

#ifndef QAT_DIALECT_AXES_H
#define QAT_DIALECT_AXES_H

#include "qat/Dialect/Shapes.h"

namespace mlir::qat {

/// An axis of a result that runs along an axis of an operand: position `i` of
/// the result reads the operand at position `i` only, and in the same way for
/// every `i`. Both axes are equally long, unless there is a `shift`.
struct AxisLink {
  unsigned operand;
  int64_t operandAxis;
  int64_t resultAxis;
  /// The axes overlap only in part, and position `i` of the operand is position
  /// `i + shift` of the result.
  std::optional<int64_t> shift;
};
using AxisLinks = SmallVector<AxisLink>;

struct TensorAxis {
  int64_t getSize() const { return getShape(tensor)[axis]; }

  Value tensor;
  int64_t axis;
};

/// What an op takes for granted of the sizes that its types leave open.
struct SizeRules {
  SmallVector<std::pair<TensorAxis, TensorAxis>> equal;
  SmallVector<TensorAxis> nonEmpty;
  /// Tensors with as many elements as each other.
  SmallVector<std::pair<Value, Value>> equalCounts;
  /// The first has the size 1, or that of the second.
  SmallVector<std::pair<TensorAxis, TensorAxis>, 0> stretched;
  /// Operands of type `index`.
  SmallVector<Value> nonNegative;

  /// The positions of `part` lie within `whole`, `step` apart from `begin` on,
  /// or from 0 if that is null.
  struct Span {
    TensorAxis part;
    TensorAxis whole;
    Value begin;
    int64_t step = 1;
  };
  SmallVector<Span, 1> spans;
};

/// Position `i` of an axis of a view is position `begin + i * step` of the
/// input's axis `source`. Without a source, the view repeats the input.
struct ViewAxis {
  std::optional<int64_t> source;
  int64_t begin = 0;
  int64_t step = 1;
  /// An `index` that adds to `begin`, or null.
  Value dynamicBegin;
};

/// Neighbouring axes of a tensor.
struct AxisRange {
  int64_t first;
  int64_t count = 1;
};

/// The links of an op whose operands broadcast to its result, apart from the
/// last `skipped` axes of each.
AxisLinks getBroadcastLinks(Operation *op, int64_t skipped = 0);

/// The links of a view with these axes.
AxisLinks getViewLinks(Operation *op, ArrayRef<ViewAxis> axes);

/// The rules of `op`, with those that its links imply, and without those that
/// its types prove.
SizeRules getSizeRules(Operation *op);

/// Whether the interfaces of `op` give every size of its results, and say what
/// it needs of the sizes of its operands.
bool hasKnownSizes(Operation *op);

} // namespace mlir::qat

#endif // QAT_DIALECT_AXES_H
