#include "ModelFlags.h"

#include "qat/Codegen/Pipeline.h"
#include "qat/Dialect/Constants.h"
#include "qat/Dialect/Graph.h"
#include "qat/Dialect/SizeOps.h"
#include "qat/Formats/Npy.h"
#include "qat/Pipelines/Boundary.h"
#include "qat/Support/Files.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qat;

ProtoFormat qat::getProtoFormat(StringRef outputPath) {
  bool isText =
      outputPath.ends_with(".pbtxt") || outputPath.ends_with(".prototxt");
  return isText ? ProtoFormat::Text : ProtoFormat::Binary;
}

std::pair<StringRef, StringRef> qat::splitNameAndFile(StringRef word) {
  auto [name, file] = word.split('=');
  StringRef folder = llvm::sys::path::parent_path(word);
  bool isPath = !word.contains('=') || name.starts_with('/') ||
                name.starts_with("./") || name.starts_with("../") ||
                (folder.contains('=') && llvm::sys::fs::is_directory(folder));
  return isPath ? std::pair(StringRef(), word) : std::pair(name, file);
}

void BitWidthFlags::add(Flags &flags, int least, int most) {
  flags.addInteger("num-bits",
                   "The width of weights and activations; 8 by default",
                   numBits, least, most);
  flags.addInteger("weight-bits", "The width of weights", weightBits, least,
                   most);
  flags.addInteger("activation-bits", "The width of activations",
                   activationBits, least, most);
}

void ModelFlags::addModel(Flags &flags, StringRef name) {
  flags.addPositional(name,
                      "A GraphDef (binary or text), MetaGraph, SavedModel "
                      "folder or MLIR file; - reads standard input",
                      path);
  flags.add("checkpoint", "PREFIX",
            "The variables' values, if not those beside the model",
            load.checkpoint);
  flags.add("signature", "NAME",
            "The signature whose inputs and outputs count; serving_default by "
            "default",
            load.signature);
  flags.add("tags", "A,B", "The SavedModel's graph to load; serve by default",
            [this](StringRef tags) {
              for (StringRef tag : llvm::split(tags, ','))
                load.tags.push_back(tag.str());
              return llvm::Error::success();
            });
}

void ModelFlags::addBoundary(Flags &flags, Outputs kind) {
  outputKind = kind;
  flags.add("input", "NAME=FILE|SHAPE",
            "A tensor to feed, with an .npy file or a shape such as ?x28x28x1. "
            "What lies before it is cut off. A file alone serves the only "
            "input; an .npz file names its own",
            inputs);
  flags
      .add("const", "NAME=VALUE", "Binds a scalar, such as keep_prob=1",
           [this](StringRef binding) -> llvm::Error {
             if (binding.rsplit('=').second.empty())
               return llvm::createStringError("must be NAME=VALUE, not '" +
                                              binding + "'");
             consts.push_back(binding.str());
             return llvm::Error::success();
           })
      .repeatable = true;
  if (kind == Outputs::Files)
    flags.add("output", "TENSOR=FILE",
              "Writes a result as .npy. A file alone takes the only output",
              outputs);
  else
    flags.add("output", "TENSOR",
              "A result, in order; by default the model's own", outputs);
  flags.addInteger("max-size",
                   "The bound on each size that depends on data, where none "
                   "follows from the model. A run fails beyond it",
                   maxSize, 0, kSizeLimit);
  flags.addSwitch("fused-multiply-add",
                  "Match the builds of TensorFlow whose quantization ops fuse "
                  "multiply and add",
                  fusedMultiplyAdd);
}

void ModelFlags::addArithmetic(Flags &flags) {
  flags.addChoice("arithmetic",
                  "Integers wherever quantizers allow it (the default), or op "
                  "by op as TensorFlow computes",
                  arithmetic, {"integer", "float"});
  flags.addSwitch("integer-io", "Take and give quantized tensors as integers",
                  integerIO);
}

llvm::Error ModelFlags::checkUsage() const {
  if (integerIO && arithmetic == "float")
    return llvm::createStringError("--integer-io needs --arithmetic=integer");
  return llvm::Error::success();
}

//===----------------------------------------------------------------------===//
// Fitting an array to its input
//===----------------------------------------------------------------------===//

static Tensor convertElements(const Tensor &data, ScalarType type) {
  Tensor result(type, data.getShape());
  for (int64_t index = 0; index < data.size(); ++index)
    if (isFloat(data.getType()))
      result.setFloat(index, data.getFloat(index));
    else
      result.setInt(index, data.getInt(index));
  return result;
}

static LogicalResult fitDType(Feed &feed, Location file) {
  std::optional<ScalarType> wanted =
      getScalarType(getValueType(feed.declared.getElementType()));
  ScalarType given = feed.data.getType();
  if (!wanted || given == *wanted)
    return success();
  Tensor converted = convertElements(feed.data, *wanted);
  if (!isFloat(*wanted))
    for (int64_t index = 0; index < converted.size(); ++index)
      if (converted.getFloat(index) != feed.data.getFloat(index))
        return emitError(file, "input '")
               << feed.tensor << "' is " << getName(*wanted)
               << ", which cannot hold the " << getName(given) << " value "
               << feed.data.getFloat(index);
  if (isFloat(*wanted) && !isFloat(given))
    emitWarning(file, "converting ")
        << getName(given) << " to " << getName(*wanted) << " for input '"
        << feed.tensor << "' without scaling the values";
  feed.data = std::move(converted);
  return success();
}

/// Whether the shapes agree but for axis 0, along which samples are stacked.
static bool fitsSamples(ArrayRef<int64_t> shape, ArrayRef<int64_t> declared) {
  return shape.size() == declared.size() &&
         (shape.empty() || succeeded(verifyCompatibleShape(
                               shape.drop_front(), declared.drop_front())));
}

/// Whether each sample is a whole value of an input that has no batch axis. An
/// open axis 0 counts as one, unless it may be the height of an image.
static bool stacksWholeInputs(ArrayRef<int64_t> shape,
                              ArrayRef<int64_t> declared) {
  return !declared.empty() &&
         (ShapedType::isStatic(declared[0]) ||
          (declared.size() > 2 && ShapedType::isDynamic(declared[1]))) &&
         shape.size() == declared.size() + 1 &&
         succeeded(verifyCompatibleShape(shape.drop_front(), declared));
}

static LogicalResult fitShape(Feed &feed, Location file) {
  if (!feed.declared.hasRank())
    return success();
  ArrayRef<int64_t> declared = feed.declared.getShape();
  SmallVector<int64_t> shape(feed.data.getShape());
  if (shape.size() + 1 == declared.size())
    shape.insert(shape.begin(), 1);
  // Samples that each kept a batch axis of their own.
  else if (shape.size() == declared.size() + 1 && shape.size() > 1 &&
           shape[1] == 1 && declared[0] == 1)
    shape.erase(shape.begin() + 1);
  if (!fitsSamples(shape, declared) && !stacksWholeInputs(shape, declared))
    return emitError(file, "input '")
           << feed.tensor << "' is " << formatType(feed.declared)
           << ", but the array has the wrong shape: "
           << formatType(feed.data.getTensorType(file.getContext()));
  feed.data = feed.data.reshape(shape);
  return success();
}

static InputSpec getSpec(const Feed &feed) {
  SmallVector<int64_t> shape(feed.data.getShape());
  if (feed.hasExtraAxis())
    shape.erase(shape.begin());
  else if (!shape.empty())
    shape[0] = feed.declared.hasRank() ? feed.declared.getDimSize(0)
                                       : ShapedType::kDynamic;
  return {feed.tensor, shape, feed.data.getType()};
}

//===----------------------------------------------------------------------===//
// Opening
//===----------------------------------------------------------------------===//

namespace {
/// Records the words of the command line in an `OpenedModel`.
class BoundaryReader {
public:
  BoundaryReader(OpenedModel &model, const Console &console)
      : model(model), console(console) {}

  LogicalResult addConst(StringRef word);
  LogicalResult addInput(StringRef word);
  LogicalResult addOutput(StringRef word, ModelFlags::Outputs kind);
  /// Call it last.
  LogicalResult refuseLabels(ModelFlags::Outputs kind);

private:
  FailureOr<std::string> claimInput(StringRef name);
  FailureOr<std::string> findOnlyInput(StringRef path);
  LogicalResult addFile(StringRef name, StringRef path);
  LogicalResult addArray(StringRef name, Tensor data, StringRef path,
                         Intent intent = Intent::Stated);

  OpenedModel &model;
  const Console &console;
  llvm::StringSet<> claimed;
  /// For each of the model's feeds.
  SmallVector<std::pair<Intent, Location>> origins;
};
} // namespace

FailureOr<std::string> BoundaryReader::claimInput(StringRef name) {
  FailureOr<std::string> tensor = resolveName(model, name, Side::Input);
  if (succeeded(tensor) && !claimed.insert(*tensor).second)
    return console.emitError() << "input '" << name << "' is given twice";
  return tensor;
}

FailureOr<std::string> BoundaryReader::findOnlyInput(StringRef path) {
  FailureOr<SmallVector<std::string>> names = getRequiredInputs(model);
  if (failed(names))
    return failure();
  llvm::erase_if(*names,
                 [&](StringRef name) { return claimed.contains(name); });
  if (names->size() == 1)
    return names->front();
  return console.emitError()
         << path << ": write --input NAME=FILE to say which input this is; the "
         << "model has "
         << (names->empty() ? "none" : llvm::join(*names, ", "));
}

LogicalResult BoundaryReader::addConst(StringRef word) {
  auto [name, value] = word.rsplit('=');
  FailureOr<std::string> tensor = claimInput(name);
  if (succeeded(tensor))
    model.options.consts.emplace_back(*tensor, value);
  return tensor;
}

LogicalResult BoundaryReader::addArray(StringRef name, Tensor data,
                                       StringRef path, Intent intent) {
  FailureOr<std::string> tensor =
      name.empty() ? findOnlyInput(path) : name.str();
  if (failed(tensor) || failed(tensor = claimInput(*tensor)))
    return failure();
  Feed feed = {*tensor, std::move(data), getStatedType(model, *tensor)};
  Location file = FileLineColLoc::get(console.context, path, 0, 0);
  // The caller's integers are the input's levels, not its values.
  bool keepsIntegers = model.options.integerIO && !isFloat(feed.data.getType());
  if (failed(fitShape(feed, file)) ||
      (!keepsIntegers && failed(fitDType(feed, file))))
    return failure();
  model.options.inputs.push_back(getSpec(feed));
  model.feeds.push_back(std::move(feed));
  origins.emplace_back(intent, file);
  return success();
}

LogicalResult BoundaryReader::addFile(StringRef name, StringRef path) {
  auto file = readFile(path);
  if (!file)
    return console.report(file.takeError());
  auto arrays = readArrays(std::move(*file));
  if (!arrays)
    return console.report(arrays.takeError());
  if (arrays->size() == 1 && (!name.empty() || arrays->front().name == "arr_0"))
    return addArray(name, arrays->front().tensor, path);

  ScopedDiagnosticHandler advice(console.context, [&](Diagnostic &error) {
    if (name.empty() && error.getSeverity() == DiagnosticSeverity::Error)
      error.attachNote(UnknownLoc::get(console.context))
          << "each array of " << path << " feeds the input of its name; pick "
          << "one with --input NAME=FILE.npz";
    return failure();
  });
  bool found = false;
  for (const NamedTensor &array : *arrays) {
    if (!name.empty() && parseTensorName(array.name) != parseTensorName(name))
      continue;
    found = true;
    if (failed(addArray(array.name, array.tensor, path,
                        name.empty() ? Intent::Presumed : Intent::Stated)))
      return failure();
  }
  if (found)
    return success();
  return console.emitError() << path << ": holds no array for '" << name << "'";
}

static bool isFile(StringRef path) {
  return llvm::sys::fs::exists(path) && !llvm::sys::fs::is_directory(path);
}

static bool looksLikeFile(StringRef word) {
  return word == "-" || word.ends_with(".npy") || word.ends_with(".npz") ||
         isFile(word);
}

LogicalResult BoundaryReader::addInput(StringRef word) {
  auto [name, value] = splitNameAndFile(word);
  if (name.empty() ? word.contains('=') || looksLikeFile(word)
                   : isFile(word) && !isFile(value))
    return addFile("", name.empty() ? value : word);
  if (value.contains('=') && isFile(value))
    return addFile(name, value);
  llvm::Expected<InputSpec> spec = InputSpec::parse(word);
  if (!spec &&
      (looksLikeFile(value) || value.find_first_of("./") != StringRef::npos)) {
    llvm::consumeError(spec.takeError());
    return addFile(name, value);
  }
  if (!spec)
    return console.report(spec.takeError());
  FailureOr<std::string> tensor = claimInput(spec->name);
  if (failed(tensor))
    return failure();
  spec->name = *tensor;
  model.options.inputs.push_back(std::move(*spec));
  return success();
}

LogicalResult BoundaryReader::addOutput(StringRef word,
                                        ModelFlags::Outputs kind) {
  if (kind == ModelFlags::Outputs::Files) {
    auto [name, file] = splitNameAndFile(word);
    model.outputFiles.emplace_back(file);
    if (name.empty())
      return success();
    word = name;
  }
  FailureOr<std::string> tensor = resolveName(model, word, Side::Output);
  if (succeeded(tensor))
    model.options.outputs.push_back(*tensor);
  return tensor;
}

LogicalResult BoundaryReader::refuseLabels(ModelFlags::Outputs kind) {
  for (auto [feed, origin] : llvm::zip_equal(model.feeds, origins)) {
    auto [intent, file] = origin;
    // As in a session, a run may feed and fetch whatever it names.
    if ((intent == Intent::Presumed || kind != ModelFlags::Outputs::Files) &&
        failed(
            verifyIsNoLabel(model, model.options, feed.tensor, intent, file)))
      return failure();
  }
  return success();
}

FailureOr<OpenedModel> ModelFlags::open(const Console &console) const {
  FailureOr<Model> loaded = loadModel(path, console.context, load);
  if (failed(loaded))
    return failure();
  if (Phase phase = getPhase(*loaded->module); phase > Phase::Integer)
    return emitError(loaded->module->getLoc(), "the file is in the phase '")
           << getName(phase) << "', from which only qat compile goes on";
  return resolve(std::move(*loaded), console);
}

FailureOr<OpenedModel> ModelFlags::resolve(Model loaded,
                                           const Console &console) const {
  OpenedModel model{std::move(loaded)};
  model.options.arithmetic =
      arithmetic == "float" ? Arithmetic::Float : Arithmetic::Integer;
  model.options.fusedMultiplyAdd = fusedMultiplyAdd;
  model.options.integerIO = integerIO;

  for (GraphOp graph : model.module->getOps<GraphOp>())
    if (maxSize)
      graph->setAttr(kMaxSizeAttr,
                     Builder(graph.getContext()).getI64IntegerAttr(*maxSize));

  BoundaryReader reader(model, console);
  for (StringRef word : consts)
    if (failed(reader.addConst(word)))
      return failure();
  for (StringRef word : inputs)
    if (failed(reader.addInput(word)))
      return failure();
  for (StringRef word : outputs)
    if (failed(reader.addOutput(word, outputKind)))
      return failure();
  if (failed(reader.refuseLabels(outputKind)))
    return failure();
  return model;
}
