#include "OpOutputs.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::qat;

#include "OpOutputs.inc"

static bool hasOneOutput(StringRef opName) {
  static const llvm::StringSet<> ops(llvm::from_range,
                                     llvm::split(kOpsWithOneOutput, ' '));
  return ops.contains(opName);
}

/// Empty unless TensorFlow defines the op, and it may have several ports.
static StringRef findOutputs(StringRef opName) {
  const auto *row = llvm::find_if(
      kOpsWithMore, [&](const auto &entry) { return opName == entry.first; });
  return row == std::end(kOpsWithMore) ? "" : row->second;
}

static std::string spellOutput(const proto::OpDef::Arg &output) {
  if (!output.type_list_attr().empty())
    return output.name() + ":[" + output.type_list_attr() + "]";
  return output.number_attr().empty()
             ? output.name()
             : output.name() + ":*" + output.number_attr();
}

void qat::recordCustomOutputs(GraphOp graph,
                              const Repeated<proto::OpDef> &definitions) {
  Builder builder(graph);
  NamedAttrList custom;
  for (const proto::OpDef &op : definitions)
    if (!op.name().empty() && !op.output_arg().empty() &&
        !lookupOp(op.name()) && !hasOneOutput(op.name()) &&
        findOutputs(op.name()).empty())
      custom.set(op.name(),
                 builder.getStringAttr(llvm::join(
                     llvm::map_to_vector(op.output_arg(), spellOutput), " ")));
  if (!custom.empty())
    graph->setDiscardableAttr(kCustomOutputsAttr,
                              custom.getDictionary(graph.getContext()));
}

bool qat::hasOnePort(StringRef opName, DictionaryAttr attrs) {
  // A graph may state a shape for each port, also of a custom op.
  auto shapes = attrs.getAs<ArrayAttr>("_output_shapes");
  return hasOneOutput(opName) || (shapes && shapes.size() == 1);
}

/// `count` is empty, `*N` for a number in an attribute, or `[T]` for a list.
static std::optional<uint64_t> countPorts(StringRef count,
                                          DictionaryAttr attrs) {
  if (count.empty())
    return 1;
  Attribute attr = attrs.get(count.trim("*[]"));
  if (auto list = dyn_cast_or_null<ArrayAttr>(attr))
    return list.size();
  if (auto number = dyn_cast_or_null<IntegerAttr>(attr))
    return number.getValue().getLimitedValue();
  return std::nullopt;
}

FailureOr<SmallVector<OpOutput>>
qat::lookupOutputs(StringRef opName, DictionaryAttr attrs,
                   DictionaryAttr customOutputs) {
  auto custom =
      customOutputs ? customOutputs.getAs<StringAttr>(opName) : nullptr;
  StringRef spelled = custom ? custom.getValue() : findOutputs(opName);
  if (spelled.empty())
    return failure();
  SmallVector<OpOutput> outputs;
  for (StringRef output : llvm::split(spelled.rtrim(), ' ')) {
    auto [name, count] = output.split(':');
    std::optional<uint64_t> ports = countPorts(count, attrs);
    if (!ports || *ports > kMaxPorts)
      return failure();
    outputs.push_back(
        {name,
         SmallVector<Type, 1>(*ports, UnknownType::get(attrs.getContext()))});
  }
  return outputs;
}
