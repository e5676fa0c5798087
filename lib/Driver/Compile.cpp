// `qat compile`.

#include "Settings.h"

#include "qat/Codegen/Passes.h"
#include "qat/Pipelines/Compile.h"
#include "qat/Support/Files.h"
#include "qat/Support/OpenSizes.h"
#include "qat/Target/Compile.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qat;

static std::optional<ArtifactKind> getArtifactKind(StringRef path) {
  return llvm::StringSwitch<std::optional<ArtifactKind>>(
             llvm::sys::path::extension(path))
      .Case(".so", ArtifactKind::SharedLibrary)
      .Case(".o", ArtifactKind::Object)
      .Case(".s", ArtifactKind::Assembly)
      .Case(".wasm", ArtifactKind::WebAssemblyModule)
      .Default(std::nullopt);
}

/// The nearest C identifier.
static std::string makeIdentifier(StringRef name) {
  std::string result = name.str();
  for (char &letter : result)
    if (!llvm::isAlnum(letter))
      letter = '_';
  if (result.empty())
    return "model";
  return llvm::isDigit(result.front()) ? "model_" + result : result;
}

/// Tells whether the model fits a microcontroller.
static void printMemory(const Artifact &artifact, raw_ostream &os) {
  auto [code, constants] = *artifact.flash;
  os << "Flash: " << code + constants << " bytes (" << code << " of code, "
     << constants << " of constants), and the C library's routines\nRAM: ";
  if (std::optional<int64_t> workspace = artifact.entryPoint.workspaceBytes)
    os << *workspace + artifact.stackBytes << " bytes (" << *workspace
       << " of workspace, " << artifact.stackBytes << " of stack)";
  else
    os << artifact.stackBytes
       << " bytes of stack, a workspace that depends on the open sizes";
  os << ", and the inputs and outputs\n";
}

namespace {
class CompileCommand : public Command {
public:
  CompileCommand()
      : Command({"compile", "write native code and its C header",
                 "qat compile model.pb -o model.so --input images=1x28x28x1"}) {
  }

  void addFlags(Flags &flags) override {
    modelFlags.addModel(flags);
    flags
        .add("o", "FILE",
             "The library (.so), object (.o) or assembly (.s), with a header "
             "(.h) beside it; or a WebAssembly module (.wasm), with a loader "
             "(.mjs). With --stop-after, an .mlir file",
             path)
        .required = true;
    modelFlags.addBoundary(flags);
    modelFlags.addArithmetic(flags);
    flags.add("prefix", "NAME",
              "Starts every symbol; by default the name of the output file",
              codegen.prefix);
    flags.add("target", "TRIPLE", "The target; by default the host",
              codegen.triple);
    flags.add("cpu", "NAME,...",
              "The CPU, or several to pick from at run time; by default the "
              "host's, or the baseline of --target",
              codegen.cpu);
    flags.addSwitch("no-vectorize", "Emit scalar loops", scalar);
    flags.addChoice(
        "stop-after",
        "Writes this phase as MLIR, which qat compile can go on from",
        stopAfter,
        {"graph", "function", "integer", "kernels", "loops", "llvm"});
    flags.addSwitch("json",
                    "Print as JSON whether it compiled, and if not, whether "
                    "the inputs' shapes may help",
                    printsJson);
  }

  llvm::Error checkUsage(const Flags &flags) override {
    givenFlags = &flags;
    if (printsJson && isStandardOutput(path))
      return llvm::createStringError(
          "--json and the output both need standard output");
    if (!stopAfter.empty() && path != "-" &&
        !StringRef(path).ends_with(".mlir"))
      return llvm::createStringError(
          "with --stop-after, -o must end in .mlir or be -, not '" + path +
          "'");
    if (stopAfter.empty() && !getArtifactKind(path))
      return llvm::createStringError(
          "-o must end in .so, .o, .s or .wasm, not '" + path + "'");
    if (!flags.isGiven("prefix"))
      codegen.prefix =
          makeIdentifier(path == "-" ? "" : llvm::sys::path::stem(path));
    if (!isValidPrefix(codegen.prefix))
      return llvm::createStringError("--prefix must be a C identifier, not '" +
                                     codegen.prefix + "'");
    return modelFlags.checkUsage();
  }

  LogicalResult run(const Console &console) override {
    bool lacksShapes = false;
    ScopedDiagnosticHandler watcher(console.context, [&](Diagnostic &error) {
      lacksShapes |= needsShapes(error);
      return failure();
    });
    LogicalResult result = compile(console);
    if (printsJson)
      console.out << llvm::json::Object{{"compiled", succeeded(result)},
                                        {"needs_shapes", lacksShapes}}
                  << '\n';
    return result;
  }

private:
  LogicalResult compile(const Console &console) {
    Progress progress(console, "compiling:");
    progress.announce("1/3, reading the model");
    FailureOr<Model> loaded =
        loadModel(modelFlags.path, console.context, modelFlags.load);
    codegen.vectorize = !scalar;
    if (failed(loaded) ||
        failed(
            mergeSettings(*loaded->module, *givenFlags, modelFlags, codegen)) ||
        failed(console.report(modelFlags.checkUsage())))
      return failure();
    if (isWebAssemblyModule() && codegen.triple.empty())
      codegen.triple = "wasm32-wasi";
    FailureOr<OpenedModel> model =
        modelFlags.resolve(std::move(*loaded), console);
    if (failed(model))
      return failure();
    ModuleOp module = *model->module;
    PipelineOptions options = {model->options, codegen};
    progress.announce("2/3, freezing and converting");
    if (std::optional<Phase> last = parsePhase(stopAfter))
      return writePhase(module, options, *last, console);

    ResourceReleaser releaser(module);
    if (getPhase(module) <= Phase::Integer &&
        failed(prepareFunction(module, options.inference)))
      return failure();
    releaser.release();
    FailureOr<Artifact> artifact = compileFunction(
        module, codegen, *getArtifactKind(path),
        [&](StringRef step) { progress.announce("3/3, " + step); });
    if (failed(artifact) || failed(console.report(write(*artifact))))
      return failure();
    if (artifact->flash)
      printMemory(*artifact,
                  isStandardOutput(path) ? console.err : console.out);
    return success();
  }

  bool isWebAssemblyModule() const {
    return getArtifactKind(path) == ArtifactKind::WebAssemblyModule;
  }

  LogicalResult writePhase(ModuleOp module, const PipelineOptions &options,
                           Phase last, const Console &console) const {
    if (Phase phase = getPhase(module); phase > last)
      return emitError(module.getLoc(), "cannot stop after '")
             << getName(last) << "', since the file is in the later phase '"
             << getName(phase) << "'";
    if (failed(runPipeline(module, options, last)))
      return failure();
    return console.writeFile(
        path, [&](raw_ostream &os) { return printPhase(module, last, os); });
  }

  llvm::Error write(const Artifact &artifact) const {
    SmallString<128> headerPath(path);
    llvm::sys::path::replace_extension(headerPath,
                                       isWebAssemblyModule() ? "mjs" : "h");
    bool isLibrary = getArtifactKind(path) == ArtifactKind::SharedLibrary;
    OutputFiles files;
    if (llvm::Error error = files.add(path, artifact.code, isLibrary))
      return error;
    auto header = files.openUnnamed(headerPath, isGeneratedHeader);
    if (!header)
      return header.takeError();
    *header << (isWebAssemblyModule()
                    ? emitLoader(llvm::sys::path::filename(path),
                                 codegen.prefix)
                    : artifact.header);
    return files.commit();
  }

  ModelFlags modelFlags;
  CodegenOptions codegen;
  const Flags *givenFlags = nullptr;
  std::string path, stopAfter;
  bool scalar = false, printsJson = false;
};
} // namespace

std::unique_ptr<Command> qat::createCompileCommand() {
  return std::make_unique<CompileCommand>();
}
