// The bit widths of a model: defaults, and overrides by name.

#ifndef QAT_QUANTIZATION_PLACEMENT_WIDTHS_H
#define QAT_QUANTIZATION_PLACEMENT_WIDTHS_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/Error.h"

#include <optional>
#include <string>
#include <vector>

namespace mlir::qat {

/// The widths of TensorFlow's `FakeQuant` ops.
inline constexpr unsigned kFewestBits = 2;
inline constexpr unsigned kMostBits = 16;

/// Sets the widths of the ops that `pattern` matches: of their weights, if they
/// have any, and of their results.
struct WidthRule {
  /// A name or a scope of names, in which `*` stands for any characters and `?`
  /// for one.
  std::string pattern;
  std::optional<unsigned> weightBits;
  std::optional<unsigned> activationBits;
  bool keepFloat = false;

  /// Reads `PATTERN=WIDTH`, where a width is like `4`, `w4`, `a8`, `w4a8` or
  /// `float`.
  static llvm::Expected<WidthRule> parse(StringRef text);

  bool matches(StringRef name) const;
};

struct Widths {
  unsigned weightBits = 8;
  unsigned activationBits = 8;
  /// The least width of the model's inputs and outputs, and of its first and
  /// last weights.
  unsigned edgeBits = 0;
  /// A later rule wins over an earlier one, and any rule over the above.
  std::vector<WidthRule> rules;

  /// Unless 0, calibration gives weights of fewer than 8 bits a range for each
  /// block of so many, in matrix products and tables.
  int64_t blockSize = 0;
  /// Also rounds around each sum or product of two tensors, and every output
  /// but a softmax's, as LiteRT does.
  bool forLiteRt = false;

  /// Names the first width that is out of bounds.
  llvm::Error verify() const;
};

/// Reads and writes `{"version": 1, "layers": [{"pattern", "width"}, ...]}`.
llvm::Expected<std::vector<WidthRule>> readWidthRules(StringRef path);
void writeWidthRules(ArrayRef<WidthRule> rules, raw_ostream &os);
/// Whether `writeWidthRules` gives just these bytes for the rules that they
/// hold.
bool isWrittenWidthRules(StringRef text);

} // namespace mlir::qat

#endif // QAT_QUANTIZATION_PLACEMENT_WIDTHS_H
