// `qat quantize`.

#include "Calibrating.h"
#include "QuantizeSummary.h"

#include "qat/Calibration/Prepare.h"
#include "qat/Formats/SignatureKeys.h"
#include "qat/Support/Files.h"
#include "qat/Transforms/CpuKernels.h"
#include "qat/Transforms/Training.h"

#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qat;

namespace {

class QuantizeCommand : public Command {
public:
  QuantizeCommand()
      : Command({"quantize",
                 "calibrate on samples, and write a fake-quant graph",
                 "qat quantize model.pb -o int4.pb --input images=samples.npy "
                 "--num-bits=4"}) {}

  void addFlags(Flags &flags) override;
  llvm::Error checkUsage(const Flags &flags) override;
  LogicalResult run(const Console &console) override;

private:
  void addWidthFlags(Flags &flags);
  bool needsSamples() const {
    return statsPaths.empty() && (options.activations != Activations::Dynamic ||
                                  !savedStatsPath.empty());
  }
  llvm::Error readFiles(Statistics &statistics);
  llvm::Error openSideFiles(OutputFiles &files);

  ModelFlags modelFlags;
  BitWidthFlags bits;
  QuantizeOptions options;
  std::string path, widthsPath, savedWidthsPath, savedStatsPath;
  std::vector<std::string> statsPaths;
  std::string method = "mse", correction = "auto", activations = "auto";
  std::string runtime = "qat";
  bool printsJson = false, namesWidths = false;
  raw_ostream *savedStats = nullptr, *savedWidths = nullptr;
};

} // namespace

static llvm::Expected<int64_t> parseSize(StringRef text) {
  StringRef number = text;
  number.consume_back("B");
  double unit = number.consume_back_insensitive("k") ? 1e3
                : number.consume_back("M")           ? 1e6
                                                     : 1;
  double value = 0;
  if (number.getAsDouble(value) || !(value * unit >= 1 && value * unit < 1e15))
    return llvm::createStringError(
        "must be a number of bytes such as 24000, 24k or 1.5M, not '" + text +
        "'");
  return std::llround(value * unit);
}

void QuantizeCommand::addWidthFlags(Flags &flags) {
  bits.add(flags);
  flags.addInteger("edge-bits",
                   "The least width of the inputs, the outputs and the first "
                   "and last weights; 8 by default",
                   options.widths.edgeBits, kFewestBits, kMostBits);
  flags.addInteger(
      "block-size",
      "Gives weights of under 8 bits a scale for each so many, in matrix "
      "products and tables, and not one for each channel",
      options.widths.blockSize, 8, 4096);
  flags
      .add("layer", "PATTERN=WIDTH",
           "Sets the layers that a name, scope or pattern with * matches to a "
           "width such as 4, w4, w4a8 or float",
           [this](StringRef text) {
             return WidthRule::parse(text).moveInto(
                 options.widths.rules.emplace_back());
           })
      .repeatable = true;
  flags.add("widths", "FILE", "Such rules, as JSON; --layer wins over them",
            widthsPath);
  flags.add("target-size", "BYTES",
            "Chooses each layer's weight width from its measured sensitivity, "
            "so that the weights fit in so many bytes, such as 24k",
            [this](StringRef text) {
              return parseSize(text).moveInto(options.targetSize);
            });
  flags.add("save-widths", "FILE",
            "Writes the rules in force; with --target-size, to "
            "OUT.widths.json by default",
            savedWidthsPath);
}

void QuantizeCommand::addFlags(Flags &flags) {
  modelFlags.addModel(flags);
  flags.add("o", "FILE",
            "The GraphDef; as text if it ends in .pbtxt. Needed unless "
            "--save-stats is given",
            path);
  modelFlags.addBoundary(flags);
  addWidthFlags(flags);
  flags.addChoice(
      "activations",
      "Gives every tensor a fixed range (static), or rounds only the inputs of "
      "layers, by scales found at run time (dynamic); by default chosen for "
      "each tensor by measuring",
      activations, {"auto", "static", "dynamic"});
  flags.addChoice("runtime",
                  "For litert, also rounds where LiteRT's operators do, and "
                  "keeps to fixed ranges",
                  runtime, {"qat", "litert"});
  flags.addChoice("method",
                  "How ranges are chosen; by default for the least squared "
                  "error",
                  method, {"mse", "minmax", "average", "percentile"});
  flags.addReal("percentile",
                "For that method, the percentage of values within each bound; "
                "99.99 by default",
                options.ranges.percentile, 51, 100);
  flags.addChoice("correction",
                  "Restores each channel's mean (bias), also its deviation "
                  "(spread), rounds weights so that their errors cancel "
                  "(feedback), or also "
                  "refits them (fit); by default chosen by the model's score",
                  correction,
                  {"auto", "none", "bias", "spread", "fit", "feedback"});
  addFloorFlag(flags, options.leastDecibels);
  flags.add("stats", "FILE",
            "Saved statistics, merged with each other and with those of the "
            "samples, which may then be left out",
            statsPaths);
  flags.add("save-stats", "FILE", "Writes the merged statistics, as JSON",
            savedStatsPath);
  flags.addSwitch("json", "Print the summary as JSON", printsJson);
}

llvm::Error QuantizeCommand::checkUsage(const Flags &flags) {
  if (path.empty() && (savedStatsPath.empty() || options.targetSize))
    return llvm::createStringError("-o FILE is required");
  options.onlyObserves = path.empty();
  if (options.onlyObserves)
    correction = "none";
  options.widths.forLiteRt = runtime == "litert";
  if (options.widths.forLiteRt && activations == "auto")
    activations = "static";
  options.activations = activations == "auto"     ? Activations::Auto
                        : activations == "static" ? Activations::Static
                                                  : Activations::Dynamic;
  if (modelFlags.inputs.empty() && needsSamples())
    return llvm::createStringError(
        "calibration needs --input NAME=SAMPLES.npy, or --stats FILE; only "
        "--activations=dynamic needs neither");
  if (options.widths.blockSize > 0 && !options.targetSize &&
      widthsPath.empty() && options.widths.rules.empty() &&
      bits.getWeightBits() >= 8)
    return llvm::createStringError(
        "--block-size needs weights of under 8 bits, as with --weight-bits=4");
  if (flags.isGiven("percentile") && !flags.isGiven("method"))
    method = "percentile";
  if (flags.isGiven("percentile") && method != "percentile")
    return llvm::createStringError("--percentile needs --method=percentile");
  if (options.targetSize && flags.isGiven("weight-bits"))
    return llvm::createStringError(
        "--target-size chooses the widths that --weight-bits would set");
  for (const std::string &output : {path, savedStatsPath, savedWidthsPath})
    if (printsJson && isStandardOutput(output))
      return llvm::createStringError("--json and the output " + output +
                                     " both need standard output");
  namesWidths = !savedWidthsPath.empty();
  if (options.targetSize && !namesWidths && !isStream(path)) {
    SmallString<128> beside(path);
    llvm::sys::path::replace_extension(beside, "widths.json");
    savedWidthsPath = beside.str();
  }
  options.widths.weightBits = bits.getWeightBits();
  options.widths.activationBits = bits.getActivationBits();
  options.ranges.method = cantFail(parseRangeMethod(method));
  if (const auto *found = llvm::find(kCorrectionNames, correction);
      found != kCorrectionNames.end())
    options.correction = Correction(found - kCorrectionNames.begin());
  return modelFlags.checkUsage();
}

llvm::Error QuantizeCommand::readFiles(Statistics &statistics) {
  for (const std::string &statsPath : statsPaths) {
    llvm::Expected<Statistics> shard = Statistics::read(statsPath);
    if (!shard)
      return shard.takeError();
    statistics.merge(*shard);
  }
  if (widthsPath.empty())
    return llvm::Error::success();
  llvm::Expected<std::vector<WidthRule>> rules = readWidthRules(widthsPath);
  if (!rules)
    return rules.takeError();
  llvm::append_range(*rules, options.widths.rules);
  options.widths.rules = std::move(*rules);
  return llvm::Error::success();
}

llvm::Error QuantizeCommand::openSideFiles(OutputFiles &files) {
  if (!savedStatsPath.empty()) {
    auto os = files.open(savedStatsPath, FileKind::Statistics);
    if (!os)
      return os.takeError();
    savedStats = &*os;
  }
  if (!savedWidthsPath.empty()) {
    auto os = namesWidths
                  ? files.open(savedWidthsPath, FileKind::Widths)
                  : files.openUnnamed(savedWidthsPath, isWrittenWidthRules);
    if (!os)
      return os.takeError();
    savedWidths = &*os;
  }
  return llvm::Error::success();
}

LogicalResult QuantizeCommand::run(const Console &console) {
  Statistics statistics;
  OutputFiles files;
  if (failed(console.report(readFiles(statistics))))
    return failure();
  FailureOr<OpenedModel> model = modelFlags.open(console);
  if (failed(model))
    return failure();
  SmallVector<NamedTensor> samples = getSampleArrays(*model);
  auto prepared =
      prepareForCalibration(*model->module, model->options, samples);
  if (failed(prepared))
    return failure();
  if (model->feeds.empty() && needsSamples())
    return console.emitError() << "calibration needs samples, not shapes: "
                                  "write --input NAME=SAMPLES.npy";
  if (model->feeds.empty() &&
      options.correction.value_or(Correction::None) != Correction::None)
    return console.emitError() << "--correction needs samples";
  llvm::Expected<raw_ostream &> os =
      path.empty() ? llvm::nulls() : files.open(path, FileKind::Model);
  if (!os)
    return console.report(os.takeError());
  if (failed(console.report(openSideFiles(files))))
    return failure();

  options.progress = showProgress(console);
  FailureOr<QuantizeResult> result =
      quantizeModel(**prepared, samples, statistics, options);
  if (failed(result))
    return failure();

  std::string text;
  llvm::raw_string_ostream textStream(text);
  Summary summary(**prepared, options, *result, statistics.samples);
  if (printsJson)
    textStream << summary.toJson() << '\n';
  else
    summary.print(textStream);
  if (options.targetSize && !savedWidthsPath.empty() && !printsJson)
    textStream << "widths       " << savedWidthsPath << '\n';

  GraphOp graph = model->getGraph();
  adaptToCpuKernels(graph);
  if (failed(expandToTensorFlow(graph)))
    return failure();
  storeSignatureKeys(*model);
  if (savedStats)
    statistics.write(*savedStats);
  if (savedWidths)
    writeWidthRules(result->rules, *savedWidths);
  if (failed(exportGraphDef(graph, *os, getProtoFormat(path))) ||
      failed(console.report(files.commit())))
    return failure();
  (files.usesStandardOutput() ? console.err : console.out) << text;
  return success();
}

std::unique_ptr<Command> qat::createQuantizeCommand() {
  return std::make_unique<QuantizeCommand>();
}
