#include "qat/Driver/Driver.h"

#include "Command.h"

#include "qat/Support/Files.h"
#include "qat/Support/Tensor.h"

#include "llvm/Config/llvm-config.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
enum Status { Done = 0, BadInput = 1, BadUsage = 2 };
using Commands = SmallVector<std::unique_ptr<Command>>;
} // namespace

/// In the order of the help.
static Commands createCommands() {
  Commands commands;
  commands.push_back(createInspectCommand());
  commands.push_back(createRewriteCommand());
  commands.push_back(createFreezeCommand());
  commands.push_back(createQuantizeCommand());
  commands.push_back(createRunCommand());
  commands.push_back(createCompileCommand());
  commands.push_back(createScoreCommand());
  commands.push_back(createReportCommand());
  commands.push_back(createExportCommand());
  commands.push_back(createTransformCommand());
  return commands;
}

Progress::Progress(const Console &console, StringRef label)
    : os(console.err), label(label),
      lastShown(std::chrono::steady_clock::now()) {}

Progress::~Progress() {
  if (isShown)
    os << "\x1b[K";
}

void Progress::update(int64_t done, int64_t total) {
  auto now = std::chrono::steady_clock::now();
  if (now - lastShown < std::chrono::milliseconds(200) || !os.is_displayed())
    return;
  // The cursor returns to the margin, so that a message overwrites the count.
  os << "\x1b[K" << label << ' ' << done << '/' << total << '\r';
  lastShown = now;
  isShown = true;
}

void Progress::announce(const Twine &step) {
  if (!os.is_displayed())
    return;
  os << "\x1b[K" << label << ' ' << step << '\r';
  isShown = true;
}

static void printOverview(raw_ostream &os, const Commands &commands) {
  os << "qat quantizes TensorFlow models and compiles them to native code.\n\n"
        "Usage: qat COMMAND [options]\n\nCommands:\n";
  for (const auto &command : commands)
    os << llvm::formatv("  {0,-11}{1}\n", command->info.name,
                        command->info.summary);
  os << "\nExamples:\n";
  for (const auto &command : commands)
    os << "  " << command->info.example << '\n';
  os << "\n`qat COMMAND --help` lists a command's options; `qat --version` "
        "prints the version.\n";
}

static void printHelp(raw_ostream &os, const Command::Info &info,
                      const Flags &flags) {
  os << "qat " << info.name << ": " << info.summary << "\n\nUsage: qat "
     << info.name << ' ' << flags.getSynopsis() << "\n\n";
  flags.printHelp(os);
  os << "\nExample:\n  " << info.example << '\n';
}

static Status reportUsage(raw_ostream &err, const Twine &message,
                          const Twine &program) {
  err << "error: " << escapeForDisplay(message.str()) << "\nSee `" << program
      << " --help`.\n";
  return BadUsage;
}

static bool asksForHelp(StringRef word) {
  return word == "--help" || word == "-h" || word == "-help";
}

static Status runCommand(Command &command, ArrayRef<StringRef> words,
                         const DialectRegistry &registry, raw_ostream &out,
                         raw_ostream &err) {
  Flags flags;
  command.addFlags(flags);
  if (llvm::any_of(
          words.take_until([](StringRef word) { return word == "--"; }),
          asksForHelp)) {
    printHelp(out, command.info, flags);
    return Done;
  }
  llvm::Error usage = flags.parse(words);
  if (!usage)
    usage = command.checkUsage(flags);
  if (usage)
    return reportUsage(err, toString(std::move(usage)),
                       "qat " + command.info.name);

  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  LineDiagnosticHandler handler(&context, err);
  InputGuard inputs;
  PrivateResources resources;
  if (succeeded(command.run({&context, out, err})) &&
      !handler.hasPrintedError())
    return Done;
  if (!handler.hasPrintedError())
    err << "error: qat " << command.info.name << " failed\n";
  return BadInput;
}

int qat::runDriver(ArrayRef<StringRef> arguments,
                   const DialectRegistry &registry, raw_ostream &out,
                   raw_ostream &err) {
  if (arguments.empty())
    return reportUsage(err, "no command is given", "qat");
  StringRef name = arguments.consume_front();
  if (name == "help" && !arguments.empty())
    return runDriver({arguments.front(), "--help"}, registry, out, err);
  if (name == "--version" || name == "-version") {
    out << "qat " QAT_VERSION " (LLVM " LLVM_VERSION_STRING ")\n";
    return Done;
  }
  Commands commands = createCommands();
  if (asksForHelp(name) || name == "help") {
    printOverview(out, commands);
    return Done;
  }
  SmallVector<std::string> names;
  for (const auto &command : commands) {
    if (command->info.name == name)
      return runCommand(*command, arguments, registry, out, err);
    names.push_back(command->info.name.str());
  }
  return reportUsage(
      err, "unknown command '" + name + "'" + suggest(name, names), "qat");
}
