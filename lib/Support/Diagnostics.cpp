#include "qat/Support/Diagnostics.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qat;

static constexpr size_t kLongestLine = 4000;

/// The length of the printable character that starts `text`, or zero.
static size_t getPrintableLength(StringRef text) {
  if (llvm::isASCII(text.front()))
    return llvm::isPrint(text.front());
  // U+0080 to U+009F are control characters too.
  if (text.size() > 1 && text[0] == '\xc2' && uint8_t(text[1]) < 0xa0)
    return 0;
  return llvm::getUTF8SequenceSize(text.bytes_begin(), text.bytes_end());
}

std::string qat::escapeForDisplay(StringRef text) {
  std::string result;
  while (!text.empty()) {
    size_t length = getPrintableLength(text);
    if (length == 0)
      result += "\\x" + llvm::toHex(text.take_front(), /*LowerCase=*/true);
    result += text.take_front(length);
    text = text.drop_front(std::max<size_t>(length, 1));
  }
  return result;
}

std::string qat::suggest(StringRef word, ArrayRef<std::string> candidates) {
  constexpr size_t kLongestWord = 256;
  unsigned best = std::clamp<size_t>(word.size() / 3, 1, 8) + 1;
  StringRef closest;
  for (StringRef candidate : candidates) {
    if (word.size() > kLongestWord || best == 0)
      break;
    // Leaving out the scope is the most common slip.
    unsigned distance =
        candidate.rsplit('/').second == word
            ? 1
            : word.edit_distance_insensitive(candidate, true, best);
    if (distance < best)
      std::tie(best, closest) = std::pair(distance, candidate);
  }
  return closest.empty() ? "" : ("; did you mean '" + closest + "'?").str();
}

LogicalResult qat::reportError(MLIRContext *context, llvm::Error error) {
  if (!error)
    return success();
  return emitError(UnknownLoc::get(context), toString(std::move(error)));
}

static std::string describe(Location loc) {
  if (auto node = loc->findInstanceOf<NameLoc>())
    return ("node '" + node.getName().getValue() + "': ").str();
  auto file = loc->findInstanceOf<FileLineColLoc>();
  if (!file)
    return "";
  if (file.getLine() == 0)
    return file.getFilename().str() + ": ";
  return llvm::formatv("{0}:{1}:{2}: ", file.getFilename().getValue(),
                       file.getLine(), file.getColumn());
}

std::string qat::formatDiagnostic(Diagnostic &diagnostic) {
  return describe(diagnostic.getLocation()) + diagnostic.str();
}

static StringRef getLabel(DiagnosticSeverity severity) {
  if (severity == DiagnosticSeverity::Error)
    return "error: ";
  return severity == DiagnosticSeverity::Warning ? "warning: " : "note: ";
}

static std::string format(Diagnostic &diagnostic) {
  std::string line =
      getLabel(diagnostic.getSeverity()).str() + formatDiagnostic(diagnostic);
  if (line.size() > kLongestLine)
    line.replace(kLongestLine / 2, line.size() - kLongestLine, " ... ");
  return escapeForDisplay(line) + "\n";
}

LineDiagnosticHandler::LineDiagnosticHandler(MLIRContext *context,
                                             raw_ostream &os)
    : ScopedDiagnosticHandler(context), os(os) {
  context->printOpOnDiagnostic(false);
  setHandler([this](Diagnostic &diagnostic) { print(diagnostic); });
}

void LineDiagnosticHandler::print(Diagnostic &diagnostic) {
  std::string line = format(diagnostic);
  if (printedError || !printed.insert(line).second)
    return;
  printedError = diagnostic.getSeverity() == DiagnosticSeverity::Error;
  // A line of progress may stand there.
  if (os.is_displayed())
    os << "\x1b[K";
  os << line;
  for (Diagnostic &note : diagnostic.getNotes())
    os << format(note);
}
