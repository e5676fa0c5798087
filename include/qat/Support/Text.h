// The one way from the bytes of a text file to what a parser may be given.

#ifndef QAT_SUPPORT_TEXT_H
#define QAT_SUPPORT_TEXT_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"

namespace mlir::qat {

/// Turns a file that starts with the byte-order mark of UTF-8, UTF-16 or UTF-32
/// into UTF-8 without one. Any other file, text or not, comes back as it is.
llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>>
decodeText(std::unique_ptr<llvm::MemoryBuffer> file);

/// `readFile` and `decodeText`. A zero follows the bytes.
llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>> readText(StringRef path);

/// Fails, naming the line, where JSON or MLIR nests deeper than `limit`. Their
/// parsers recurse without a limit. An alias counts as what it stands for.
llvm::Error checkNesting(StringRef text, unsigned limit);

constexpr unsigned kMaxJsonNesting = 100;

llvm::Expected<llvm::json::Value> parseJson(StringRef text);
/// Errors name the file.
llvm::Expected<llvm::json::Value> readJson(StringRef path);

} // namespace mlir::qat

#endif // QAT_SUPPORT_TEXT_H
