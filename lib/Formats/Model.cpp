#include "qat/Formats/Model.h"

#include "MetaGraph.h"
#include "Proto.h"
#include "Sniff.h"
#include "saved_model.pb.h"

#include "qat/Dialect/Constants.h"
#include "qat/Dialect/Graph.h"
#include "qat/Formats/Checkpoint.h"
#include "qat/Formats/MlirText.h"
#include "qat/Formats/SignatureKeys.h"
#include "qat/Support/Diagnostics.h"
#include "qat/Support/Files.h"
#include "qat/Support/Text.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qat;
namespace fs = llvm::sys::fs;

StringRef qat::getName(ModelKind kind) {
  constexpr StringLiteral kNames[] = {"GraphDef", "text GraphDef", "MetaGraph",
                                      "SavedModel", "MLIR"};
  return kNames[size_t(kind)];
}

GraphOp Model::getGraph() const {
  auto graphs = module.get().getOps<GraphOp>();
  return graphs.empty() ? nullptr : *graphs.begin();
}

//===----------------------------------------------------------------------===//
// Parsing
//===----------------------------------------------------------------------===//

/// The message within `file` that a file of this kind holds.
static Message &getRoot(proto::SavedModel &file, ProtoKind kind) {
  if (kind == ProtoKind::SavedModel)
    return file;
  proto::MetaGraph &meta = *file.add_meta_graphs();
  if (kind == ProtoKind::MetaGraph)
    return meta;
  return *meta.mutable_graph_def();
}

/// Parses any of the three messages into the SavedModel that would hold it, and
/// sets the kind of `model`.
static LogicalResult parseProto(StringRef bytes, StringRef path, Location loc,
                                proto::SavedModel &file, Model &model) {
  auto refuse = [&](const Twine &cause) {
    return emitError(loc, describeWrongFile(bytes, path).value_or(cause.str()));
  };
  bool inText = isText(bytes);
  ProtoKind kind = inText ? guessTextKind(bytes) : guessBinaryKind(bytes);
  if (!inText && countNodes(bytes, kind) > kMaxNodes)
    return refuse("the graph has too many nodes; the limit is " +
                  Twine(kMaxNodes));
  Message &root = getRoot(file, kind);
  if (!inText && (isOnnx(bytes) || !parseBinary(bytes, root)))
    return refuse(describeUnparsedFile(bytes));
  if (inText)
    if (llvm::Error error = parseText(bytes, root, model.skippedType))
      return refuse(Twine("not a valid text ") +
                    (kind == ProtoKind::Graph ? "GraphDef: " : "MetaGraph: ") +
                    toString(std::move(error)));

  if (kind != ProtoKind::Graph) {
    model.kind = kind == ProtoKind::MetaGraph ? ModelKind::MetaGraph
                                              : ModelKind::SavedModel;
    return success();
  }
  const proto::Graph &graph = file.meta_graphs(0).graph_def();
  if (graph.node_size() == 0 && !graph.has_versions() && !graph.has_library())
    return refuse(inText ? "the file is empty but for comments and spaces"
                         : describeUnparsedFile(bytes));
  model.kind = inText ? ModelKind::TextGraphDef : ModelKind::GraphDef;
  return success();
}

static bool isMlirText(StringRef text) {
  // A line that starts with `#` is an alias, or else a comment of protobuf's.
  StringRef start = text.ltrim();
  while (start.starts_with('#'))
    start = start.split('\n').second.ltrim();
  return start.starts_with("//") || start.starts_with("\"builtin.") ||
         start.starts_with('!') ||
         llvm::is_contained({"module", "qat.graph", "func.func"},
                            getFirstWord(text));
}

static bool isMlir(llvm::MemoryBufferRef file) {
  return isBytecode(file) ||
         (isText(file.getBuffer()) && isMlirText(file.getBuffer()));
}

//===----------------------------------------------------------------------===//
// Tags and signatures
//===----------------------------------------------------------------------===//

static std::string joinSorted(std::vector<std::string> words) {
  llvm::sort(words);
  return llvm::join(words, ",");
}

static FailureOr<proto::MetaGraph *>
chooseMetaGraph(proto::SavedModel &file, const std::vector<std::string> &tags,
                Location loc) {
  if (file.meta_graphs_size() == 1 && tags.empty())
    return file.mutable_meta_graphs(0);
  std::string wanted = tags.empty() ? "serve" : joinSorted(tags);
  SmallVector<std::string> offered;
  for (proto::MetaGraph &meta : *file.mutable_meta_graphs()) {
    const auto &own = meta.meta_info_def().tags();
    if (offered.emplace_back(joinSorted({own.begin(), own.end()})) == wanted)
      return &meta;
  }
  return emitError(loc, "no graph has the tags '")
         << wanted << "'; --tags may be '" << llvm::join(offered, "', '")
         << "'";
}

static std::vector<Signature::Entry>
readEntries(const Repeated<proto::Signature::Entry> &entries) {
  std::vector<Signature::Entry> result;
  for (const proto::Signature::Entry &entry : entries)
    result.push_back({entry.key(), entry.value().name()});
  llvm::sort(result,
             [](auto &left, auto &right) { return left.key < right.key; });
  return result;
}

static std::vector<Signature> readSignatures(const proto::MetaGraph &meta) {
  std::vector<Signature> signatures;
  for (const proto::MetaGraph::SignatureEntry &entry : meta.signature_def())
    // TensorFlow files its own initializers as signatures too.
    if (!StringRef(entry.key()).starts_with("__saved_model_"))
      signatures.push_back({entry.key(), readEntries(entry.value().inputs()),
                            readEntries(entry.value().outputs())});
  llvm::sort(signatures,
             [](auto &left, auto &right) { return left.name < right.name; });
  return signatures;
}

/// Names the signature's tensors in the graph. A sparse or composite tensor has
/// no single name, and leaves its side of the graph to the default.
static void applySignature(const Signature &signature, GraphOp graph) {
  auto getNames = [&](ArrayRef<Signature::Entry> entries,
                      bool repeats) -> ArrayAttr {
    SmallVector<StringRef> names;
    for (const Signature::Entry &entry : entries)
      if (repeats || !llvm::is_contained(names, entry.tensor))
        names.push_back(entry.tensor);
    if (names.empty() || llvm::is_contained(names, ""))
      return nullptr;
    return Builder(graph).getStrArrayAttr(names);
  };
  // A tensor is fed once, but fetched for each of its keys.
  graph.setInputsAttr(getNames(signature.inputs, /*repeats=*/false));
  graph.setOutputsAttr(getNames(signature.outputs, /*repeats=*/true));
}

static LogicalResult chooseSignature(Model &model, StringRef name,
                                     Location loc) {
  SmallVector<StringRef> offered;
  for (const Signature &signature : model.signatures) {
    offered.push_back(signature.name);
    if (name.empty() ? model.signatures.size() == 1 ||
                           signature.name == "serving_default"
                     : signature.name == name)
      model.signature = signature;
  }
  if (model.signature)
    applySignature(*model.signature, model.getGraph());
  if (model.signature || name.empty())
    return success();
  return emitError(loc, "no signature is named '")
         << name << "'; the model has "
         << (offered.empty() ? "none" : llvm::join(offered, ", "));
}

//===----------------------------------------------------------------------===//
// Paths
//===----------------------------------------------------------------------===//

static std::string joinPath(StringRef folder, StringRef name) {
  SmallString<128> path = folder;
  llvm::sys::path::append(path, name);
  return std::string(path);
}

static FailureOr<std::string> findModelFile(StringRef path, Location loc) {
  if (fs::is_directory(path)) {
    for (StringRef name : {"saved_model.pb", "saved_model.pbtxt"})
      if (fs::exists(joinPath(path, name)))
        return joinPath(path, name);
    return emitError(loc,
                     "this folder has no saved_model.pb; give a SavedModel "
                     "folder, or a .pb or .meta file");
  }
  if (!fs::exists(path) && fs::exists(path + ".meta"))
    return (path + ".meta").str();
  return path.str();
}

/// The prefix of the checkpoint beside the model, which may be a V1 one.
static std::string findCheckpoint(StringRef path, ModelKind kind) {
  std::string prefix;
  if (kind == ModelKind::SavedModel && path != "-")
    prefix =
        joinPath(llvm::sys::path::parent_path(path), "variables/variables");
  else if (kind == ModelKind::MetaGraph && path.consume_back(".meta"))
    prefix = path;
  bool exists = fs::exists(prefix + ".index") || fs::is_regular_file(prefix) ||
                fs::exists(prefix + "-00000-of-00001");
  return !prefix.empty() && exists ? prefix : "";
}

//===----------------------------------------------------------------------===//
// Loading
//===----------------------------------------------------------------------===//

static LogicalResult importMetaGraph(Model &model, proto::SavedModel &file,
                                     const LoadOptions &options, Location loc) {
  FailureOr<proto::MetaGraph *> meta = chooseMetaGraph(file, options.tags, loc);
  if (failed(meta))
    return failure();
  model.module = importGraph(*(*meta)->mutable_graph_def(), loc);
  if (model.module)
    annotateGraph(**meta, model);
  (*meta)->clear_graph_def();
  model.metaGraph = (*meta)->SerializeAsString();
  model.signatures = readSignatures(**meta);
  return success(bool(model.module));
}

static LogicalResult readModel(Model &model, StringRef path,
                               const LoadOptions &options, Location loc) {
  // Checked before the file takes up address space.
  if (uint64_t size = 0; !fs::file_size(path, size) && size > kMaxProtoBytes &&
                         !path.contains(".mlir"))
    return emitError(loc,
                     "the file is over protobuf's limit of 2 GiB; keep the "
                     "weights in a checkpoint");
  auto buffer = readText(path);
  if (!buffer)
    return emitError(UnknownLoc::get(loc.getContext()),
                     toString(buffer.takeError()));
  if (isMlir(**buffer)) {
    loc.getContext()->loadDialect<QatDialect>();
    model.kind = ModelKind::Mlir;
    model.module = parseMlir(std::move(*buffer), loc.getContext());
    return success(bool(model.module));
  }
  proto::SavedModel file;
  if (failed(parseProto((*buffer)->getBuffer(), path, loc, file, model)))
    return failure();
  buffer->reset();
  return importMetaGraph(model, file, options, loc);
}

FailureOr<Model> qat::loadModel(StringRef path, MLIRContext *context,
                                const LoadOptions &options) {
  Location loc = getFileLoc(context, path == "-" ? "<stdin>" : path);
  FailureOr<std::string> file = findModelFile(path, loc);
  Model model;
  if (failed(file) || failed(readModel(model, *file, options, loc)) ||
      failed(chooseSignature(model, options.signature, loc)))
    return failure();
  restoreSignatureKeys(model);

  // Nothing that qat writes can stand in for the file of a SavedModel.
  if (model.kind != ModelKind::SavedModel)
    InputGuard::note(*file, FileKind::Model);
  model.checkpoint = options.checkpoint.empty()
                         ? findCheckpoint(*file, model.kind)
                         : options.checkpoint;
  GraphOp graph = model.getGraph();
  if (graph && options.readVariables && !model.checkpoint.empty() &&
      failed(attachCheckpoint(graph, model.checkpoint)))
    return failure();
  return model;
}

OwningOpRef<ModuleOp> qat::importGraphDef(StringRef bytes, MLIRContext *context,
                                          StringRef fileName) {
  Location loc = getFileLoc(context, fileName);
  proto::SavedModel file;
  auto decoded = decodeText(llvm::MemoryBuffer::getMemBuffer(
      bytes, fileName, /*RequiresNullTerminator=*/false));
  Model model;
  if (failed(reportError(context, decoded.takeError())) ||
      failed(parseProto((*decoded)->getBuffer(), fileName, loc, file, model)))
    return nullptr;
  if (model.kind == ModelKind::MetaGraph ||
      model.kind == ModelKind::SavedModel) {
    emitError(loc, "this is a ")
        << getName(model.kind) << ", not a GraphDef; use --import-model";
    return nullptr;
  }
  return importGraph(*file.mutable_meta_graphs(0)->mutable_graph_def(), loc);
}
