// `qat score`.

#include "Calibrating.h"

#include "qat/Calibration/Quantize.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
class ScoreCommand : public Command {
public:
  ScoreCommand()
      : Command({"score", "hold a quantized model to the floor, on samples",
                 "qat score model.pb int4.pb --input images=samples.npy"}) {}

  void addFlags(Flags &flags) override {
    floatFlags.addModel(flags, "FLOAT");
    flags.addPositional("QUANTIZED", "The same model with quantizers",
                        quantizedPath);
    floatFlags.addBoundary(flags);
    addFloorFlag(flags, leastDecibels);
    flags.addSwitch(
        "held-out",
        "States that neither calibration nor training saw the samples",
        areHeldOut);
    flags.addSwitch("json", "Print the score as JSON", printsJson);
  }

  llvm::Error checkUsage(const Flags &flags) override {
    if (floatFlags.inputs.empty())
      return llvm::createStringError("a score needs --input NAME=SAMPLES.npy");
    return floatFlags.checkUsage();
  }

  LogicalResult run(const Console &console) override {
    FailureOr<ModelPair> pair =
        ModelPair::open(floatFlags, quantizedPath, console);
    if (failed(pair))
      return failure();
    FailureOr<Score> score = scoreModel(
        *pair->exact, *pair->quantized, getSampleArrays(pair->floatFile),
        areHeldOut ? Score::Basis::HeldOut : Score::Basis::Given, leastDecibels,
        showProgress(console));
    if (failed(score))
      return failure();
    if (printsJson)
      console.out << llvm::json::Value(
          llvm::json::Object{{"version", 1}, {"score", score->toJson()}});
    else
      console.out << escapeForDisplay(score->describe());
    console.out << '\n';
    return success();
  }

private:
  ModelFlags floatFlags;
  std::string quantizedPath;
  std::optional<double> leastDecibels;
  bool areHeldOut = false, printsJson = false;
};
} // namespace

std::unique_ptr<Command> qat::createScoreCommand() {
  return std::make_unique<ScoreCommand>();
}
