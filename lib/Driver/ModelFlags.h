// The flags that subcommands share: the model, its boundary and bit widths.

#ifndef QAT_LIB_DRIVER_MODELFLAGS_H
#define QAT_LIB_DRIVER_MODELFLAGS_H

#include "Command.h"

#include "qat/Formats/Model.h"
#include "qat/Pipelines/Run.h"

namespace mlir::qat {

/// A model, with the command line's names resolved against it.
struct OpenedModel : Model {
  /// The inputs, outputs and constants, named `node:port`. An input that has
  /// an array has that array's shape but for axis 0, which is as declared.
  InferenceOptions options;
  SmallVector<Feed> feeds;
  /// The file of each of `options.outputs`, under `Outputs::Files`. Without
  /// names in `options.outputs` it is for the model's sole output.
  SmallVector<std::string> outputFiles;
};

class ModelFlags {
public:
  enum class Outputs { Names, Files };

  /// MODEL, `--checkpoint`, `--signature` and `--tags`.
  void addModel(Flags &flags, StringRef name = "MODEL");
  /// `--input`, `--const`, `--output`, `--max-size` and `--fused-multiply-add`.
  void addBoundary(Flags &flags, Outputs outputs = Outputs::Names);
  /// `--arithmetic` and `--integer-io`.
  void addArithmetic(Flags &flags);
  llvm::Error checkUsage() const;

  /// Loads the model and the arrays. Names may be a signature's keys; an
  /// unknown one gets a suggestion.
  FailureOr<OpenedModel> open(const Console &console) const;
  /// The same for a model that is loaded already, and may be in any phase.
  FailureOr<OpenedModel> resolve(Model loaded, const Console &console) const;

  std::string path;
  LoadOptions load;
  std::vector<std::string> inputs, consts, outputs;
  std::optional<int64_t> maxSize;
  bool fusedMultiplyAdd = false;
  std::string arithmetic = "integer";
  bool integerIO = false;

private:
  Outputs outputKind = Outputs::Names;
};

/// Splits `NAME=FILE`. The name is empty for a file alone, whose path may hold
/// a `=` if it starts with `/`, `./` or `../`, or if a folder has that name.
std::pair<StringRef, StringRef> splitNameAndFile(StringRef word);

/// Text for the extensions `.pbtxt` and `.prototxt`.
ProtoFormat getProtoFormat(StringRef outputPath);

/// `--num-bits`, `--weight-bits` and `--activation-bits`.
class BitWidthFlags {
public:
  void add(Flags &flags, int least = 2, int most = 16);

  int getWeightBits() const { return weightBits.value_or(numBits); }
  int getActivationBits() const { return activationBits.value_or(numBits); }

private:
  int numBits = 8;
  std::optional<int> weightBits, activationBits;
};

} // namespace mlir::qat

#endif // QAT_LIB_DRIVER_MODELFLAGS_H
