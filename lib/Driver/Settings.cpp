#include "Settings.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
class SettingsMerger {
public:
  SettingsMerger(ModuleOp module, const Flags &flags)
      : module(module), flags(flags), phase(getPhase(module)),
        settings(module->getAttrOfType<DictionaryAttr>(kSettingsAttr)) {}

  /// The flag `name` has had its effect from the phase `fixed` on, if ever.
  void merge(StringRef name, std::string &value, StringRef byDefault,
             std::optional<Phase> fixed);
  void mergeSwitch(StringRef name, bool &value, Phase fixed);
  void mergeBoundary(StringRef name, std::vector<std::string> &words);
  LogicalResult finish();

private:
  StringRef getRecorded(StringRef name, StringRef byDefault) const {
    auto text = dyn_cast_if_present<StringAttr>(settings.get(name));
    return text ? text.getValue() : byDefault;
  }

  ModuleOp module;
  const Flags &flags;
  Phase phase;
  NamedAttrList settings;
  bool contradicts = false;
};
} // namespace

static std::string spell(StringRef name, StringRef value) {
  if (value.empty() || value == "false")
    return ("no --" + name).str();
  return (value == "true" ? "--" + name : "--" + name + "=" + value).str();
}

void SettingsMerger::merge(StringRef name, std::string &value,
                           StringRef byDefault, std::optional<Phase> fixed) {
  StringRef recorded = getRecorded(name, byDefault);
  if (!flags.isGiven(name)) {
    if (settings.get(name))
      value = recorded;
    return;
  }
  // A function that someone wrote has no flags to contradict.
  bool isWritten =
      phase == Phase::Function && getRecordedPhase(module) == Phase::Imported;
  if (fixed && phase >= *fixed && value != recorded && !isWritten) {
    (void)emitContradiction(module, spell(name, value), spell(name, recorded));
    contradicts = true;
  }
  settings.set(name, StringAttr::get(module.getContext(), value));
}

void SettingsMerger::mergeSwitch(StringRef name, bool &value, Phase fixed) {
  std::string text = value ? "true" : "false";
  merge(name, text, "false", fixed);
  value = text == "true";
}

void SettingsMerger::mergeBoundary(StringRef name,
                                   std::vector<std::string> &words) {
  std::string text = llvm::join(words, " ");
  if (phase >= Phase::Graph && text == getRecorded(name, ""))
    words.clear();
  merge(name, text, "", Phase::Function);
}

LogicalResult SettingsMerger::finish() {
  if (!settings.empty())
    module->setAttr(kSettingsAttr, settings.getDictionary(module.getContext()));
  return failure(contradicts);
}

LogicalResult qat::mergeSettings(ModuleOp module, const Flags &flags,
                                 ModelFlags &model, CodegenOptions &codegen) {
  SettingsMerger merger(module, flags);
  merger.mergeBoundary("input", model.inputs);
  merger.mergeBoundary("const", model.consts);
  merger.mergeBoundary("output", model.outputs);
  std::string most = model.maxSize ? std::to_string(*model.maxSize) : "";
  merger.merge("max-size", most, "", Phase::Function);
  merger.mergeSwitch("fused-multiply-add", model.fusedMultiplyAdd,
                     Phase::Graph);
  merger.merge("arithmetic", model.arithmetic, "integer", Phase::Integer);
  merger.mergeSwitch("integer-io", model.integerIO, Phase::Integer);
  bool scalar = !codegen.vectorize;
  merger.mergeSwitch("no-vectorize", scalar, Phase::Loops);
  codegen.vectorize = !scalar;
  // These have many spellings, so `findCpus` compares them with the code.
  merger.merge("target", codegen.triple, "", std::nullopt);
  merger.merge("cpu", codegen.cpu, "", std::nullopt);
  merger.merge("prefix", codegen.prefix, "", std::nullopt);
  return merger.finish();
}
