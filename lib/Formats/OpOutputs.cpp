#include "OpOutputs.h"

#include "Proto.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::qat;

#include "OpOutputs.inc"

bool qat::hasOnePort(StringRef opName, DictionaryAttr attrs) {
  static const llvm::StringSet<> ops(llvm::from_range,
                                     llvm::split(kOpsWithOneOutput, ' '));
  // A SavedModel states a shape for each port, also of a custom op.
  auto shapes = attrs.getAs<ArrayAttr>("_output_shapes");
  return ops.contains(opName) || (shapes && shapes.size() == 1);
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

FailureOr<SmallVector<OpOutput>> qat::lookupOutputs(StringRef opName,
                                                    DictionaryAttr attrs) {
  const auto *row = llvm::find_if(
      kOpsWithMore, [&](const auto &entry) { return opName == entry.first; });
  if (row == std::end(kOpsWithMore))
    return failure();
  SmallVector<OpOutput> outputs;
  for (StringRef output : llvm::split(StringRef(row->second).rtrim(), ' ')) {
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
