// `qat report`.

#include "Calibrating.h"

#include "qat/Calibration/Report.h"
#include "qat/Support/Files.h"

#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
class ReportCommand : public Command {
public:
  ReportCommand()
      : Command({"report", "show which layers of a quantized model hurt",
                 "qat report model.pb int4.pb --input images=samples.npy "
                 "--labels labels.npy -o report.html"}) {}

  void addFlags(Flags &flags) override {
    floatFlags.addModel(flags, "FLOAT");
    flags.addPositional("QUANTIZED", "The same model with quantizers",
                        quantizedPath);
    flags.add("o", "FILE", "The page, or with --json the figures", path);
    floatFlags.addBoundary(flags);
    flags.add("labels", "FILE",
              "An .npy file with a class index or a one-hot row per sample",
              labelsPath);
    flags.addSwitch("json", "Write JSON, to standard output without -o",
                    writesJson);
  }

  llvm::Error checkUsage(const Flags &flags) override {
    if (path.empty() && !writesJson)
      return llvm::createStringError("give -o FILE for a page, or --json");
    if (floatFlags.inputs.empty())
      return llvm::createStringError("a report needs --input NAME=SAMPLES.npy");
    return floatFlags.checkUsage();
  }

  LogicalResult run(const Console &console) override;

private:
  FailureOr<Report> measure(const Console &console, const Tensor &labels);
  llvm::Error write(const Report &report) const;

  ModelFlags floatFlags;
  std::string quantizedPath, path, labelsPath;
  bool writesJson = false;
};
} // namespace

FailureOr<Report> ReportCommand::measure(const Console &console,
                                         const Tensor &labels) {
  FailureOr<ModelPair> pair =
      ModelPair::open(floatFlags, quantizedPath, console);
  if (failed(pair))
    return failure();
  return makeReport(*pair->exact, *pair->quantized,
                    getSampleArrays(pair->floatFile), labels,
                    showProgress(console));
}

llvm::Error ReportCommand::write(const Report &report) const {
  // A page and the figures at once: the figures go to standard output.
  bool writesPage = !writesJson || StringRef(path).ends_with(".html");
  OutputFiles files;
  if (writesPage) {
    llvm::Expected<raw_ostream &> os = files.open(path);
    if (!os)
      return os.takeError();
    writeHtml(report,
              (llvm::sys::path::filename(quantizedPath) + " against " +
               llvm::sys::path::filename(StringRef(floatFlags.path).rtrim('/')))
                  .str(),
              *os);
  }
  if (writesJson) {
    auto os = files.open(path.empty() || writesPage ? "-" : StringRef(path));
    if (!os)
      return os.takeError();
    writeJson(report, *os);
  }
  return files.commit();
}

LogicalResult ReportCommand::run(const Console &console) {
  Tensor labels;
  if (!labelsPath.empty() &&
      failed(console.report(readNpy(labelsPath).moveInto(labels))))
    return failure();
  FailureOr<Report> report = measure(console, labels);
  return failed(report) ? failure() : console.report(write(*report));
}

std::unique_ptr<Command> qat::createReportCommand() {
  return std::make_unique<ReportCommand>();
}
