// Converts the attributes of nodes. Recursion here follows the nesting of one
// attribute, which the parser limits.

#include "Proto.h"

#include "qat/Dialect/Constants.h"

using namespace mlir;
using namespace mlir::qat;

//===----------------------------------------------------------------------===//
// Import
//===----------------------------------------------------------------------===//

static bool hasSpelling(const proto::Shape &shape) {
  return !hasUnknownFields(shape) &&
         !(shape.unknown_rank() && shape.dim_size() != 0) &&
         llvm::all_of(shape.dim(), [](const proto::Shape::Dim &dim) {
           return dim.size() >= -1 && dim.name().empty() &&
                  !hasUnknownFields(dim);
         });
}

static bool hasSpelling(const proto::FunctionRef &function) {
  return !hasUnknownFields(function);
}

static bool hasSpelling(const proto::AttrValue &value) {
  auto isSpelled = [](const auto &part) { return hasSpelling(part); };
  if (hasUnknownFields(value) || value.has_placeholder())
    return false;
  if (value.has_list())
    return !hasUnknownFields(value.list()) &&
           llvm::all_of(value.list().shape(), isSpelled) &&
           llvm::all_of(value.list().func(), isSpelled);
  return (!value.has_shape() || isSpelled(value.shape())) &&
         (!value.has_func() || isSpelled(value.func()));
}

namespace {
/// Converts the value of the attribute `key`. A null result has been reported.
class AttrImporter {
public:
  AttrImporter(StringRef key, Location loc, DictionaryAttr bindings)
      : key(key), loc(loc), bindings(bindings), builder(loc.getContext()) {}

  Attribute convert(proto::AttrValue &value);

private:
  Attribute convert(const std::string &text) {
    return builder.getStringAttr(StringRef(text));
  }
  Attribute convert(int64_t value) { return builder.getI64IntegerAttr(value); }
  Attribute convert(float value) {
    return builder.getFloatAttr(builder.getF32Type(), APFloat(value));
  }
  Attribute convert(bool value) { return builder.getBoolAttr(value); }
  /// Lists hold dtypes as plain numbers.
  Attribute convert(int32_t dtype) {
    return TypeAttr::get(getDType(loc.getContext(), dtype));
  }
  Attribute convert(const proto::Shape &shape);
  Attribute convert(proto::Tensor &tensor);
  Attribute convert(proto::FunctionRef &function);
  Attribute convert(proto::AttrValue::List &list);
  Attribute bind(StringRef placeholder);

  StringRef key;
  Location loc;
  DictionaryAttr bindings;
  Builder builder;
};
} // namespace

Attribute AttrImporter::convert(const proto::Shape &shape) {
  SmallVector<int64_t> sizes;
  for (const proto::Shape::Dim &dim : shape.dim())
    sizes.push_back(dim.size() < 0 ? ShapedType::kDynamic : dim.size());
  return ShapeAttr::get(loc.getContext(), sizes, shape.unknown_rank());
}

Attribute AttrImporter::convert(proto::Tensor &tensor) {
  llvm::Expected<Attribute> value = importTensor(tensor, loc.getContext());
  if (value)
    return *value;
  emitError(loc, "the tensor in attribute '")
      << key << "' " << toString(value.takeError());
  return nullptr;
}

Attribute AttrImporter::convert(proto::FunctionRef &function) {
  FailureOr<DictionaryAttr> attrs =
      importAttrs(*function.mutable_attr(), loc, bindings);
  if (failed(attrs))
    return nullptr;
  return FuncAttr::get(loc.getContext(), builder.getStringAttr(function.name()),
                       *attrs);
}

Attribute AttrImporter::convert(proto::AttrValue::List &list) {
  SmallVector<Attribute> items;
  auto append = [&](auto &values) {
    return llvm::all_of(values, [&](auto &value) {
      return items.emplace_back(convert(value)) != nullptr;
    });
  };
  if (append(list.s()) && append(list.i()) && append(list.f()) &&
      append(list.b()) && append(list.type()) && append(list.shape()) &&
      append(*list.mutable_tensor()) && append(*list.mutable_func()))
    return builder.getArrayAttr(items);
  return nullptr;
}

Attribute AttrImporter::bind(StringRef placeholder) {
  Attribute value = bindings.get(placeholder);
  if (!value)
    emitError(loc, "attribute '") << key << "' stands for '" << placeholder
                                  << "', which the call does not give";
  return value;
}

Attribute AttrImporter::convert(proto::AttrValue &value) {
  if (bindings && value.has_placeholder())
    return bind(value.placeholder());
  if (!hasSpelling(value))
    return VerbatimAttr::get(loc.getContext(),
                             builder.getStringAttr(value.SerializeAsString()));
  switch (value.value_case()) {
  case proto::AttrValue::kList:
    return convert(*value.mutable_list());
  case proto::AttrValue::kS:
    return convert(value.s());
  case proto::AttrValue::kI:
    return convert(value.i());
  case proto::AttrValue::kF:
    return convert(value.f());
  case proto::AttrValue::kB:
    return convert(value.b());
  case proto::AttrValue::kType:
    return convert(int32_t(value.type()));
  case proto::AttrValue::kShape:
    return convert(value.shape());
  case proto::AttrValue::kTensor:
    return convert(*value.mutable_tensor());
  case proto::AttrValue::kFunc:
    return convert(*value.mutable_func());
  default:
    return builder.getUnitAttr();
  }
}

FailureOr<Attribute> qat::importAttr(proto::AttrValue &value, StringRef key,
                                     Location loc, DictionaryAttr bindings) {
  if (Attribute attr = AttrImporter(key, loc, bindings).convert(value))
    return attr;
  return failure();
}

FailureOr<DictionaryAttr> qat::importAttrs(Repeated<proto::AttrEntry> &entries,
                                           Location loc,
                                           DictionaryAttr bindings) {
  SmallVector<NamedAttribute> attrs;
  llvm::SmallDenseSet<StringRef, 16> seen;
  // As in any protobuf map, the last entry of a key counts.
  for (proto::AttrEntry &entry : llvm::reverse(entries)) {
    if (entry.key().empty())
      return emitError(loc, "an attribute has no name");
    if (!seen.insert(entry.key()).second)
      continue;
    FailureOr<Attribute> value =
        importAttr(*entry.mutable_value(), entry.key(), loc, bindings);
    if (failed(value))
      return failure();
    attrs.emplace_back(StringAttr::get(loc.getContext(), entry.key()), *value);
  }
  return DictionaryAttr::get(loc.getContext(), attrs);
}

//===----------------------------------------------------------------------===//
// Export
//===----------------------------------------------------------------------===//

static void exportShape(ShapeAttr shape, proto::Shape &result) {
  result.set_unknown_rank(shape.getUnranked());
  for (int64_t size : shape.getSizes())
    result.add_dim()->set_size(ShapedType::isDynamic(size) ? -1 : size);
}

static float exportFloat(FloatAttr attr) {
  return attr.getType().isF32() ? attr.getValue().convertToFloat()
                                : float(attr.getValueAsDouble());
}

static LogicalResult exportEntries(DictionaryAttr attrs,
                                   Repeated<proto::AttrEntry> &entries);

/// Exports anything but a list. `dtype` is the node's attribute of that name.
static LogicalResult exportItem(Attribute attr, Type dtype,
                                proto::AttrValue &value) {
  if (auto string = dyn_cast<StringAttr>(attr)) {
    value.set_s(string.str());
  } else if (auto flag = dyn_cast<BoolAttr>(attr)) {
    value.set_b(flag.getValue());
  } else if (auto integer = dyn_cast<IntegerAttr>(attr)) {
    std::optional<int64_t> number = integer.getValue().trySExtValue();
    if (!number)
      return failure();
    value.set_i(*number);
  } else if (auto real = dyn_cast<FloatAttr>(attr)) {
    value.set_f(exportFloat(real));
  } else if (auto type = dyn_cast<TypeAttr>(attr)) {
    std::optional<int32_t> number = getDTypeNumber(type.getValue());
    if (!number)
      return failure();
    value.set_type(proto::DataType(*number));
  } else if (auto shape = dyn_cast<ShapeAttr>(attr)) {
    exportShape(shape, *value.mutable_shape());
  } else if (auto function = dyn_cast<FuncAttr>(attr)) {
    value.mutable_func()->set_name(function.getFunction().str());
    return exportEntries(function.getAttrs(),
                         *value.mutable_func()->mutable_attr());
  } else {
    return exportTensor(attr, dtype, *value.mutable_tensor());
  }
  return success();
}

static void appendItem(proto::AttrValue &item, proto::AttrValue::List &list) {
  if (item.has_s())
    list.add_s(item.s());
  else if (item.has_i())
    list.add_i(item.i());
  else if (item.has_f())
    list.add_f(item.f());
  else if (item.has_b())
    list.add_b(item.b());
  else if (item.has_type())
    list.add_type(item.type());
  else if (item.has_shape())
    list.add_shape()->Swap(item.mutable_shape());
  else if (item.has_tensor())
    list.add_tensor()->Swap(item.mutable_tensor());
  else
    list.add_func()->Swap(item.mutable_func());
}

static LogicalResult exportValue(Attribute attr, Type dtype,
                                 proto::AttrValue &value) {
  if (isa<UnitAttr>(attr))
    return success();
  if (auto verbatim = dyn_cast<VerbatimAttr>(attr))
    return success(parseBinary(verbatim.getBytes(), value));
  auto items = dyn_cast<ArrayAttr>(attr);
  if (!items)
    return exportItem(attr, dtype, value);
  proto::AttrValue::List &list = *value.mutable_list();
  for (Attribute element : items) {
    proto::AttrValue item;
    if (failed(exportItem(element, /*dtype=*/nullptr, item)))
      return failure();
    appendItem(item, list);
  }
  return success();
}

static LogicalResult exportEntries(DictionaryAttr attrs,
                                   Repeated<proto::AttrEntry> &entries) {
  auto dtype = attrs.getAs<TypeAttr>("dtype");
  for (NamedAttribute attr : attrs) {
    proto::AttrEntry &entry = *entries.Add();
    entry.set_key(attr.getName().str());
    if (failed(exportValue(attr.getValue(), dtype ? dtype.getValue() : nullptr,
                           *entry.mutable_value())))
      return failure();
  }
  return success();
}

LogicalResult qat::exportAttrs(DictionaryAttr attrs,
                               Repeated<proto::AttrEntry> &entries,
                               Location loc) {
  if (succeeded(exportEntries(attrs, entries)))
    return success();
  return emitError(loc, "attribute '")
         << entries.rbegin()->key() << "' is of no kind that TensorFlow has";
}
