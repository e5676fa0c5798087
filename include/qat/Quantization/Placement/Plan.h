// Where quantizers go. A scheme analyses a block and yields a plan; only
// `applyPlan` edits, so a scheme that fails has changed nothing.

#ifndef QAT_QUANTIZATION_PLACEMENT_PLAN_H
#define QAT_QUANTIZATION_PLACEMENT_PLAN_H

#include "qat/Dialect/QuantizerOps.h"
#include "qat/Dialect/TrainingOps.h"
#include "qat/Quantization/Placement/Blocks.h"

#include <string>
#include <variant>
#include <vector>

namespace mlir::qat {

/// A range that is known in advance.
struct FixedRange {
  float min = 0;
  float max = 0;
  /// In a graph, the names of the two `Const` nodes. They default to `min` and
  /// `max` in the scope of the quantizer.
  std::string minName;
  std::string maxName;
};

/// A range that a `qat.observe` tracks. The fields are that op's attributes.
struct ObservedRange {
  UpdateRule rule = UpdateRule::Calibrate;
  /// In a graph, the observer's name; `observe` in the scope of the quantizer
  /// by default.
  std::string name;
  bool readOnly = false;
  bool symmetric = false;
  bool resource = false;
  std::optional<int64_t> delay;
  std::optional<double> decay;
  std::optional<float> initialMin;
  std::optional<float> initialMax;
  std::string minVariable;
  std::string maxVariable;
};

/// The channels of a tensor that has one range for each.
struct Channels {
  /// The tensor's shape. Its rank is exact; sizes may be dynamic, unless
  /// `axisCount` exceeds 1.
  SmallVector<int64_t, 4> shape;
  /// The channels are the positions of `axisCount` axes, starting at `axis`.
  int64_t axis = 0;
  int64_t axisCount = 1;

  /// Dynamic if the size of one of their axes is.
  int64_t getCount() const;
  bool areLast() const { return axis + axisCount == std::ssize(shape); }
};

struct PlannedQuantizer {
  Value tensor;
  /// The edges that will read the quantized value; others keep the float one.
  SmallVector<OpOperand *> edges;
  /// Edges that will read quantized weights as a table, with a row per channel.
  SmallVector<OpOperand *, 1> tableEdges;
  /// In a graph, the quantizer's name, which gets a suffix if it is taken.
  std::string name;
  /// In a graph: the quantizer takes the name of the tensor's producer, so that
  /// fetching that name gives the quantized value. The producer's name gains
  /// `kUnquantizedSuffix`, and `name` serves only as the scope of the range.
  bool takesName = false;

  FakeQuantFormula formula = FakeQuantFormula::Vars;
  unsigned numBits = 8;
  /// Whether a rule names the activation, and sets its width.
  bool isRuled = false;
  bool narrowRange = false;
  bool signedInput = false;
  std::optional<Channels> channels;
  std::variant<ObservedRange, FixedRange> range;

  /// For an activation: its greatest magnitude along these axes is found at run
  /// time. It is divided by that before the rounding, and multiplied after.
  SmallVector<int64_t, 2> scaleAxes;
  /// The least such scale. A step of this much is a normal float at any width.
  float leastScale = 1e-30F;
  /// For an activation: a constant that it is multiplied by first.
  Tensor factors;

  /// For weights: the values that take the place of the tensor's.
  Tensor values;
  /// Makes each block a channel. `values` must then be arranged so.
  std::optional<Blocks> blocks;
  /// For a table whose `values` are scaled: what undoes that after a lookup.
  Tensor lookupFactors;
};

inline constexpr StringLiteral kUnquantizedSuffix = "/unquantized";

/// An op that a plan leaves in float.
struct FloatOp {
  Operation *op = nullptr;
  /// Completes "... stays in float: ".
  std::string reason;
};

struct PlacementPlan {
  std::vector<PlannedQuantizer> quantizers;
  std::vector<FloatOp> floatOps;
};

/// Inserts the planned quantizers into `body`, the block of a graph or of a
/// function, and returns them in the plan's order. New nodes follow their
/// tensor's producer and share its device.
SmallVector<FakeQuantOp> applyPlan(Block &body, const PlacementPlan &plan);

/// The name that statistics know the quantizer's tensor by: the one it had
/// before `applyPlan`. In a function, the name of the observer.
std::string getObservedName(FakeQuantOp quantizer);

/// The quantizer of the concatenation that alone reads `quantizer`, if it has
/// as many levels; otherwise `quantizer`. When the two share a range, the
/// concatenation is a plain copy and rounds nothing a second time.
FakeQuantOp findRangeOwner(FakeQuantOp quantizer);

/// Emits a remark for each op that stays in float.
void reportFloatOps(const PlacementPlan &plan);

} // namespace mlir::qat

#endif // QAT_QUANTIZATION_PLACEMENT_PLAN_H
