// Tells what a file is from its content.

#ifndef QAT_LIB_FORMATS_SNIFF_H
#define QAT_LIB_FORMATS_SNIFF_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/StringRef.h"

#include <string>

namespace mlir::qat {

/// Whether a file that has been through `decodeText` is text.
bool isText(StringRef bytes);

/// The first word of a text that is no comment.
StringRef getFirstWord(StringRef text);

enum class ProtoKind { Graph, MetaGraph, SavedModel };

/// Which message a binary file would be, going by its first fields.
ProtoKind guessBinaryKind(StringRef bytes);
ProtoKind guessTextKind(StringRef text);

/// The nodes of a binary file's graphs, their functions and the nodes of those,
/// counted without parsing them, and only until they pass the limit.
size_t countNodes(StringRef bytes, ProtoKind kind);

/// ONNX is the one other format that may parse as one of TensorFlow's.
bool isOnnx(StringRef bytes);

/// What a file is and what to do about it, if it is a known kind of non-model.
/// A model may hold the same bytes by chance, so try to parse it first.
std::optional<std::string> describeWrongFile(StringRef bytes, StringRef path);

/// Why a binary file that `describeWrongFile` does not know fails to parse.
std::string describeUnparsedFile(StringRef bytes);

bool isGitLfsPointer(StringRef bytes);
/// The last bytes of the table in a checkpoint.
constexpr StringLiteral kTableMagic = "\x57\xfb\x80\x8b\x24\x75\x47\xdb";
bool hasTableMagic(StringRef bytes);

} // namespace mlir::qat

#endif // QAT_LIB_FORMATS_SNIFF_H
