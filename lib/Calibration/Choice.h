// What `Activations::Auto` does.

#ifndef QAT_LIB_CALIBRATION_CHOICE_H
#define QAT_LIB_CALIBRATION_CHOICE_H

#include "Trials.h"

namespace mlir::qat {

/// Chooses which activations keep a fixed range. docs/accuracy.md has the
/// rules. Narrower widths count as 8 bits here, since their noise would hide
/// the rest.
class ActivationChoice {
public:
  /// `trials` has samples.
  explicit ActivationChoice(Trials &trials);

  /// Keeps the fixed ranges around convolutions, unless a few do most harm.
  FailureOr<Trial> choose();
  /// For a model that stays below `floor` after `choose`: whether those ranges
  /// are to blame.
  bool blamesConvolved(double floor) const;
  /// Then they may get more bits,
  FailureOr<Trial> refine(Recipe recipe);
  /// or be given up too.
  FailureOr<Trial> chooseFreely();

  /// Takes a choice to the widths that were asked for.
  FailureOr<Trial> narrow(Recipe recipe);

  /// Whether `widths` count as they are.
  static bool isWideEnough(const Widths &widths);

private:
  /// Quantizers that stay or go together.
  struct Group {
    enum class Kind : uint8_t {
      /// An input or an output of the model.
      Edge,
      /// Operands of matrix products.
      Operand,
      /// Tensors that no layer reads.
      Inner,
      /// Tensors on the way to a convolution.
      Convolved,
      Table
    };
    Kind kind;
    SmallVector<Value> tensors;
    /// At the outputs, when only these act.
    double noise = 0;
  };

  LogicalResult improve(Trial &best);
  LogicalResult weighGroups(const Recipe &recipe);
  FailureOr<Trial> relax(Recipe recipe, double toBeat,
                         ArrayRef<Group::Kind> kinds);
  /// The tensors of the least noisy groups that `isWanted` picks, for as long
  /// as their noise adds up to at most `budget`.
  SmallVector<Value> findCheap(double budget,
                               function_ref<bool(Group::Kind)> isWanted) const;
  LogicalResult equalize(Trial &best);
  LogicalResult dropStem(Trial &best);
  LogicalResult dropWorst(Trial &best);
  LogicalResult widenWorst(Trial &best);
  /// 1 unless there are fewer samples than that.
  float getRoom(int64_t fewerThan) const;
  LogicalResult addRoom(Trial &best);

  Trials &trials;
  /// What this leaves unrounded never gets a fixed range, since the samples
  /// cannot show the harm.
  Recipe first;
  std::vector<Group> groups;
  bool hasMostlyProducts = false;
  /// Whether some layer multiplies two activations.
  bool hasAttention = false;
};

} // namespace mlir::qat

#endif // QAT_LIB_CALIBRATION_CHOICE_H
