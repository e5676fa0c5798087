// Keeps printed ops short: scales and long constants stand at the top, once.

#include "qat/Dialect/Dialect.h"

using namespace mlir;
using namespace mlir::qat;

static constexpr int64_t kMostElementsInPlace = 8;

namespace {
struct Aliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Type type, raw_ostream &os) const override {
    if (!isa<quant::QuantizedType>(type))
      return AliasResult::NoAlias;
    os << (isa<quant::UniformQuantizedType>(type) ? "q" : "q_axis");
    return AliasResult::OverridableAlias;
  }

  AliasResult getAlias(Attribute attr, raw_ostream &os) const override {
    auto dense = dyn_cast<DenseIntOrFPElementsAttr>(attr);
    if (!dense || !isa<TensorType>(dense.getType()) || dense.isSplat() ||
        dense.getNumElements() <= kMostElementsInPlace)
      return AliasResult::NoAlias;
    os << "values";
    return AliasResult::OverridableAlias;
  }
};
} // namespace

void QatDialect::registerAliases() { addInterfaces<Aliases>(); }
