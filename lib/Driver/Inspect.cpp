// `qat inspect`. Its text is a view of its JSON.

#include "Description.h"

using namespace mlir;
using namespace mlir::qat;
namespace json = llvm::json;

static std::string show(const json::Value &value) {
  if (std::optional<StringRef> text = value.getAsString())
    return escapeForDisplay(*text);
  std::string result;
  llvm::raw_string_ostream os(result);
  if (std::optional<int64_t> integer = value.getAsInteger())
    os << *integer;
  else if (std::optional<double> real = value.getAsNumber())
    os << llvm::format("%g", *real);
  return result;
}

static std::string show(const json::Value &object, StringRef key) {
  return show(*object.getAsObject()->get(key));
}

static std::string showShape(const json::Value &tensor) {
  const json::Array *sizes = tensor.getAsObject()->getArray("shape");
  if (!sizes || sizes->empty())
    return sizes ? "scalar" : "of any shape";
  std::string text;
  for (const json::Value &size : *sizes)
    text += (size == -1 ? "?" : show(size)) + "x";
  text.pop_back();
  return text;
}

static void printSection(raw_ostream &os, StringRef title,
                         const json::Array &entries,
                         function_ref<void(const json::Value &)> printRest) {
  if (!entries.empty())
    os << title << ":\n";
  for (const json::Value &entry : entries) {
    os << "  " << show(entry, "name");
    printRest(entry);
    os << '\n';
  }
}

static void printPairs(raw_ostream &os, const json::Object &pairs,
                       StringRef before, StringRef between) {
  for (const json::Object::value_type *pair : json::sortedElements(pairs))
    os << before << escapeForDisplay(pair->first) << between
       << show(pair->second);
}

static void printReport(raw_ostream &os, const json::Value &value) {
  const json::Object &report = *value.getAsObject();
  os << show(value, "format") << " of " << show(value, "nodes") << " nodes and "
     << show(value, "variables") << " variables\n";
  if (report.getString("checkpoint"))
    os << "Checkpoint: " << show(value, "checkpoint") << '\n';
  printSection(os, "Signatures", *report.getArray("signatures"),
               [&](auto &entry) {
                 printPairs(os, *entry.getAsObject()->getObject("inputs"),
                            "\n    input ", " = ");
                 printPairs(os, *entry.getAsObject()->getObject("outputs"),
                            "\n    output ", " = ");
               });
  auto printType = [&](const json::Value &tensor) {
    os << "  " << show(tensor, "dtype") << ' ' << showShape(tensor);
  };
  printSection(os, "Inputs", *report.getArray("inputs"), printType);
  printSection(os, "Outputs", *report.getArray("outputs"), printType);
  os << "Ops:";
  printPairs(os, *report.getObject("ops"), "\n  ", "  ");
  os << '\n';
  printSection(
      os, "Quantizers", *report.getArray("quantizers"), [&](auto &entry) {
        os << "  " << show(entry, "op") << ", " << show(entry, "bits")
           << " bits";
        if (!show(entry, "min").empty())
          os << ", " << show(entry, "min") << " to " << show(entry, "max");
        const json::Object &facts = *entry.getAsObject();
        if (facts.get("run_time_scale"))
          os << " times a scale found at run time";
        if (facts.get("table"))
          os << ", a table";
        if (facts.get("block_size"))
          os << ", in blocks of " << show(entry, "block_size");
      });
  if (report.getString("problem"))
    os << "Cannot be compiled as it is: " << show(value, "problem") << '\n';
  else
    os << "Can be compiled.\n";
}

namespace {
class InspectCommand : public Command {
public:
  InspectCommand()
      : Command({"inspect",
                 "list inputs, outputs, ops, quantizers and obstacles",
                 "qat inspect model.pb --json"}) {}

  void addFlags(Flags &flags) override {
    modelFlags.addModel(flags);
    modelFlags.addBoundary(flags);
    flags.addSwitch("json", "Print JSON", asJson);
  }

  LogicalResult run(const Console &console) override {
    // A checkpoint that cannot be read is one of the things to describe.
    modelFlags.load.readVariables = false;
    FailureOr<OpenedModel> model = modelFlags.open(console);
    if (failed(model))
      return failure();
    FailureOr<json::Object> report = describeModel(*model);
    if (failed(report))
      return failure();
    if (asJson)
      console.out << llvm::formatv("{0:2}\n", json::Value(std::move(*report)));
    else
      printReport(console.out, std::move(*report));
    return success();
  }

private:
  ModelFlags modelFlags;
  bool asJson = false;
};
} // namespace

std::unique_ptr<Command> qat::createInspectCommand() {
  return std::make_unique<InspectCommand>();
}
