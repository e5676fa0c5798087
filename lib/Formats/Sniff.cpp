#include "Sniff.h"

#include "Proto.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/DataExtractor.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qat;

/// How much of a file decides whether it is text.
static constexpr size_t kSampleBytes = 4096;

//===----------------------------------------------------------------------===//
// Text
//===----------------------------------------------------------------------===//

static bool isControl(char byte) {
  return uint8_t(byte) < ' ' && !llvm::isSpace(byte);
}

StringRef qat::getFirstWord(StringRef text) {
  for (text = text.ltrim(); text.starts_with('#'); text = text.ltrim())
    text = text.drop_until([](char byte) { return byte == '\n'; });
  return text.take_while([](char byte) {
    return llvm::isAlnum(byte) || byte == '_' || byte == '.';
  });
}

ProtoKind qat::guessTextKind(StringRef text) {
  return llvm::StringSwitch<ProtoKind>(getFirstWord(text))
      .Cases({"saved_model_schema_version", "meta_graphs"},
             ProtoKind::SavedModel)
      .Cases({"meta_info_def", "graph_def", "saver_def", "collection_def",
              "signature_def", "asset_file_def", "object_graph_def"},
             ProtoKind::MetaGraph)
      .Default(ProtoKind::Graph);
}

//===----------------------------------------------------------------------===//
// Protobuf's wire format
//===----------------------------------------------------------------------===//

namespace {
struct Field {
  uint64_t number;
  bool isDelimited;
  /// What the file holds of a delimited field.
  StringRef bytes;
  uint64_t missingBytes;
};
} // namespace

/// Visits the leading fields of a message, as far as they are varints or
/// delimited and `visit` returns true.
static void visitFields(StringRef bytes,
                        function_ref<bool(const Field &)> visit) {
  llvm::DataExtractor data(bytes, /*IsLittleEndian=*/true, /*AddressSize=*/8);
  llvm::DataExtractor::Cursor cursor(0);
  while (!data.eof(cursor)) {
    uint64_t tag = data.getULEB128(cursor), value = data.getULEB128(cursor);
    if (!cursor || tag < 8 || (tag % 8 != 0 && tag % 8 != 2))
      break;
    uint64_t length = tag % 8 == 2 ? value : 0;
    StringRef content = bytes.substr(cursor.tell(), length);
    data.skip(cursor, content.size());
    if (!visit({tag / 8, tag % 8 == 2, content, length - content.size()}))
      break;
  }
  llvm::consumeError(cursor.takeError());
}

static SmallVector<Field> scanFields(StringRef bytes, size_t limit) {
  SmallVector<Field> fields;
  visitFields(bytes, [&](const Field &field) {
    fields.push_back(field);
    return fields.size() < limit;
  });
  return fields;
}

static size_t countLibraryNodes(StringRef library) {
  size_t count = 0;
  visitFields(library, [&](const Field &function) {
    ++count;
    visitFields(function.bytes, [&](const Field &field) {
      count += field.number == 3;
      return count <= kMaxNodes;
    });
    return count <= kMaxNodes;
  });
  return count;
}

size_t qat::countNodes(StringRef bytes, ProtoKind kind) {
  size_t count = 0;
  visitFields(bytes, [&](const Field &field) {
    if (kind == ProtoKind::Graph)
      count += field.number == 2 ? countLibraryNodes(field.bytes)
                                 : field.number == 1;
    else if (field.number == 2)
      count += countNodes(field.bytes, kind == ProtoKind::SavedModel
                                           ? ProtoKind::MetaGraph
                                           : ProtoKind::Graph);
    return count <= kMaxNodes;
  });
  return count;
}

/// Whether the bytes start as a node does, with a name and an op.
static bool isNode(StringRef bytes) {
  SmallVector<Field> fields = scanFields(bytes, 2);
  return fields.size() == 2 && fields[0].number == 1 && fields[1].number == 2 &&
         fields[1].isDelimited && llvm::all_of(fields[1].bytes, llvm::isPrint);
}

static bool isGraph(StringRef bytes) {
  SmallVector<Field> fields = scanFields(bytes, 1);
  return !fields.empty() && fields[0].number == 1 && isNode(fields[0].bytes);
}

static bool isMetaGraph(StringRef bytes) {
  return llvm::any_of(scanFields(bytes, 2), [](const Field &field) {
    return field.number == 2 && isGraph(field.bytes);
  });
}

bool qat::isText(StringRef bytes) {
  // In a binary graph a control character, the tag of `op`, follows each name.
  return llvm::none_of(bytes.take_front(kSampleBytes), isControl) &&
         !isGraph(bytes);
}

ProtoKind qat::guessBinaryKind(StringRef bytes) {
  if (isMetaGraph(bytes))
    return ProtoKind::MetaGraph;
  SmallVector<Field> fields = scanFields(bytes, 2);
  if (!fields.empty() && fields.back().number == 2 &&
      ((fields[0].number == 1 && !fields[0].isDelimited) ||
       isMetaGraph(fields.back().bytes)))
    return ProtoKind::SavedModel;
  return ProtoKind::Graph;
}

/// An ONNX model starts with its IR version, and its graph is field 7.
bool qat::isOnnx(StringRef bytes) {
  SmallVector<Field> fields = scanFields(bytes, 8);
  return !fields.empty() && fields[0].number == 1 && !fields[0].isDelimited &&
         llvm::any_of(fields, [](const Field &field) {
           return field.number == 7 && field.isDelimited;
         });
}

//===----------------------------------------------------------------------===//
// Files that are no model
//===----------------------------------------------------------------------===//

bool qat::isGitLfsPointer(StringRef bytes) {
  return bytes.starts_with("version https://git-lfs");
}

bool qat::hasTableMagic(StringRef bytes) {
  return bytes.ends_with(kTableMagic);
}

static bool isHtml(StringRef bytes) {
  StringRef start = bytes.take_front(kSampleBytes).ltrim();
  return llvm::any_of(
      ArrayRef<StringRef>{"<!doctype", "<html", "<head", "<?xml", "<!--"},
      [&](StringRef tag) { return start.starts_with_insensitive(tag); });
}

static bool isArchive(StringRef bytes) {
  constexpr size_t kTarMagicOffset = 257;
  return bytes.substr(kTarMagicOffset).starts_with(StringRef("ustar\0", 6)) ||
         bytes.substr(kTarMagicOffset).starts_with("ustar  ") ||
         llvm::any_of(
             ArrayRef<StringRef>{"PK\3\4", "PK\5\6", "\x1f\x8b", "BZh",
                                 "\3757zXZ", "7z\xbc\xaf", "Rar!",
                                 "\x28\xb5\x2f\xfd"},
             [&](StringRef magic) { return bytes.starts_with(magic); });
}

static bool zipLists(StringRef bytes, StringRef member) {
  return bytes.starts_with("PK\3\4") &&
         (bytes.take_front(kSampleBytes).contains(member) ||
          bytes.take_back(kSampleBytes).contains(member));
}

std::optional<std::string> qat::describeWrongFile(StringRef bytes,
                                                  StringRef path) {
  constexpr StringLiteral kExportKeras =
      "; give it to qat_mlir's functions in Python, or load it in Keras, write "
      "a SavedModel with model.export(FOLDER), and give that folder";
  constexpr StringLiteral kGiveMeta =
      ", not a model; give the .meta file or the SavedModel folder, or give a "
      "graph and --checkpoint PREFIX";
  if (bytes.empty())
    return "the file is empty; was it copied or downloaded in full?";
  if (isGitLfsPointer(bytes))
    return "this is a Git LFS pointer, not the file itself; run `git lfs pull`";
  if (isHtml(bytes))
    return "this is an HTML page, not a model; download the raw file instead";
  if (bytes.starts_with("\x89HDF"))
    return ("this is a Keras HDF5 (.h5) file" + kExportKeras).str();
  if (zipLists(bytes, "model.weights.h5") ||
      (zipLists(bytes, "config.json") && zipLists(bytes, "metadata.json")))
    return ("this is a Keras (.keras) archive" + kExportKeras).str();
  if (bytes.substr(4).starts_with("TFL3"))
    return "this is a TFLite model; give the TensorFlow model that it was "
           "converted from";
  if (isOnnx(bytes))
    return "this is an ONNX model; give a TensorFlow GraphDef or SavedModel";
  if (bytes.starts_with("\x93NUMPY") || zipLists(bytes, ".npy"))
    return "this is NumPy data, not a model; give it with --input NAME=FILE";
  if (isArchive(bytes))
    return "this is an archive; unpack it and give the model inside";
  if (bytes.starts_with("model_checkpoint_path:"))
    return ("this is a list of checkpoints" + kGiveMeta).str();
  if (hasTableMagic(bytes))
    return ("this is a checkpoint or its index" + kGiveMeta).str();
  StringRef name = llvm::sys::path::filename(path);
  if (name.contains(".data-") && name.contains("-of-") && !isGraph(bytes))
    return ("this is a checkpoint shard" + kGiveMeta).str();
  return std::nullopt;
}

std::string qat::describeUnparsedFile(StringRef bytes) {
  SmallVector<Field> fields = scanFields(bytes, kMaxNodes);
  bool startsAsModel =
      isGraph(bytes) || guessBinaryKind(bytes) != ProtoKind::Graph ||
      (fields.size() == 1 && fields[0].number == 1 && fields[0].isDelimited);
  if (!startsAsModel)
    return "not a TensorFlow model: expected a GraphDef, a MetaGraph or a "
           "SavedModel, in binary, in UTF-8 or with a byte-order mark";
  if (uint64_t missing = fields.back().missingBytes)
    return llvm::formatv("the file is truncated: at least {0} bytes are "
                         "missing; copy or download it again",
                         missing);
  return llvm::formatv("the file is truncated or corrupt, or nests deeper than "
                       "{0} levels; copy or download it again",
                       kMaxNesting);
}
