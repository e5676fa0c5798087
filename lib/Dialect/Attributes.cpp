#include "qat/Dialect/Dialect.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qat;

#define GET_ATTRDEF_CLASSES
#include "qat/Dialect/Attributes.cpp.inc"

void QatDialect::registerAttributes() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "qat/Dialect/Attributes.cpp.inc"
      >();
}

Attribute ShapeAttr::parse(AsmParser &parser, Type) {
  SmallVector<int64_t> sizes;
  if (parser.parseLess())
    return {};
  bool unranked = succeeded(parser.parseOptionalStar());
  if (!unranked && parser.parseDimensionList(sizes, /*allowDynamic=*/true,
                                             /*withTrailingX=*/false))
    return {};
  if (parser.parseGreater())
    return {};
  return get(parser.getContext(), sizes, unranked);
}

void ShapeAttr::print(AsmPrinter &printer) const {
  printer << (getUnranked() ? "<*" : "<");
  printer.printDimensionList(getSizes());
  printer << '>';
}
