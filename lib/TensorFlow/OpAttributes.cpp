// Holds a node's attributes against its row of the op table.

#include "qat/TensorFlow/OpTable.h"

#include "qat/Dialect/Constants.h"
#include "qat/Dialect/QuantizerSpecs.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qat;

/// What follows `key` in the row's list, such as `:float`.
static std::optional<StringRef> findRule(const OpRow &row, StringRef key) {
  for (StringRef entry : llvm::split(row.attributes, ' ')) {
    entry.consume_front("~");
    if (!key.empty() && entry.consume_front(key) &&
        (entry.empty() || entry.front() == ':' || entry.front() == '='))
      return entry;
  }
  return std::nullopt;
}

static bool isOfKind(Type dtype, StringRef kind, OpRole role) {
  // The operands tell a dtype that the graph does not.
  if (isa<UnknownType>(dtype))
    return true;
  if (kind == "complex")
    return isa<ComplexType>(dtype);
  std::optional<ScalarType> type = getScalarType(getValueType(dtype));
  if (!type || kind == "any")
    return type.has_value();
  // Codes can be moved and ordered as integers, but have their own arithmetic.
  if (getCodeStorage(dtype) && role != OpRole::Movement &&
      role != OpRole::Activation)
    return false;
  return *type != ScalarType::Bool &&
         (kind == "number" || isFloat(*type) == (kind == "float"));
}

static llvm::Error checkDType(StringRef key, Attribute value, StringRef kind,
                              OpRole role, bool takesComplex) {
  auto dtype = dyn_cast<TypeAttr>(value);
  if (!dtype)
    return llvm::createStringError("attribute '" + key + "' must be a dtype");
  auto complex = dyn_cast<ComplexType>(dtype.getValue());
  if (isOfKind(dtype.getValue(), kind, role) ||
      (complex && takesComplex &&
       isOfKind(complex.getElementType(), kind, role)))
    return llvm::Error::success();
  return llvm::createStringError("attribute '" + key + "' of " +
                                 getDTypeName(dtype.getValue()) +
                                 " is not supported");
}

static llvm::Error checkAttribute(const OpRow &row, StringRef key,
                                  Attribute value, bool takesComplex) {
  std::optional<StringRef> rule = findRule(row, key);
  if (!rule)
    return llvm::createStringError("attribute '" + key + "' is not supported");
  if (rule->consume_front(":")) {
    auto list = dyn_cast<ArrayAttr>(value);
    for (Attribute dtype : list ? list.getValue() : ArrayRef(value))
      if (llvm::Error error =
              checkDType(key, dtype, *rule, row.role, takesComplex))
        return error;
  } else if (rule->consume_front("=")) {
    auto text = dyn_cast<StringAttr>(value);
    if (!text)
      return llvm::createStringError("attribute '" + key +
                                     "' must be a string");
    if (!llvm::is_contained(llvm::split(*rule, '|'), text.getValue()))
      return llvm::createStringError("attribute '" + key + "' of '" +
                                     text.getValue() + "' is not supported");
  }
  return llvm::Error::success();
}

llvm::Error qat::checkAttributes(NodeOp node, bool takesComplex) {
  const OpRow *row = lookupOp(node.getOpName());
  DictionaryAttr attrs = node.getAttrsAttr();
  if (!row || !attrs)
    return llvm::Error::success();
  for (NamedAttribute attr : attrs)
    if (!attr.getName().getValue().starts_with("_"))
      if (llvm::Error error = checkAttribute(*row, attr.getName(),
                                             attr.getValue(), takesComplex))
        return error;
  return llvm::Error::success();
}
