#include "Nodes.h"

#include "qat/Dialect/Constants.h"

using namespace mlir;
using namespace mlir::qat;

FunctionMap qat::indexFunctions(const proto::Library &library) {
  FunctionMap functions;
  for (const proto::Function &function : library.function())
    functions[function.signature().name()] = &function;
  return functions;
}

FailureOr<DictionaryAttr> qat::addDefaults(const proto::Function &function,
                                           DictionaryAttr attrs, Location loc) {
  NamedAttrList all(attrs);
  for (const proto::OpDef::Attr &declared : function.signature().attr()) {
    if (!declared.has_default_value() || declared.name().empty() ||
        all.get(declared.name()))
      continue;
    proto::AttrValue copy = declared.default_value();
    FailureOr<Attribute> value = importAttr(copy, declared.name(), loc);
    if (failed(value))
      return failure();
    all.set(declared.name(), *value);
  }
  return all.getDictionary(loc.getContext());
}

static Type getStatedType(Attribute attr, MLIRContext *context) {
  auto type = dyn_cast_or_null<TypeAttr>(attr);
  return type ? type.getValue() : UnknownType::get(context);
}

static std::optional<SmallVector<Type, 1>>
expandArg(const proto::OpDef::Arg &arg, DictionaryAttr attrs) {
  MLIRContext *context = attrs.getContext();
  if (!arg.type_list_attr().empty()) {
    auto list = attrs.getAs<ArrayAttr>(arg.type_list_attr());
    if (!list)
      return std::nullopt;
    return llvm::map_to_vector<1>(
        list, [&](Attribute item) { return getStatedType(item, context); });
  }
  Type dtype = arg.type_attr().empty()
                   ? getDType(context, arg.type())
                   : getStatedType(attrs.get(arg.type_attr()), context);
  if (arg.number_attr().empty())
    return {{dtype}};
  auto count = attrs.getAs<IntegerAttr>(arg.number_attr());
  if (!count || count.getValue().ugt(kMaxPorts))
    return std::nullopt;
  return SmallVector<Type, 1>(count.getValue().getZExtValue(), dtype);
}

FailureOr<SmallVector<OpOutput>>
qat::expandArgs(const Repeated<proto::OpDef::Arg> &args, DictionaryAttr attrs,
                Location loc) {
  SmallVector<OpOutput> expanded;
  size_t total = 0;
  for (const proto::OpDef::Arg &arg : args) {
    std::optional<SmallVector<Type, 1>> dtypes = expandArg(arg, attrs);
    if (!dtypes || (total += dtypes->size()) > kMaxPorts)
      return emitError(loc, "the attributes give no number of tensors up to ")
             << kMaxPorts << " for the function's '" << arg.name() << "'";
    expanded.push_back({arg.name(), std::move(*dtypes)});
  }
  return expanded;
}

static LogicalResult findOutputs(PendingNode &node,
                                 const FunctionMap &functions) {
  const std::string &opName = node.source->op();
  FailureOr<SmallVector<OpOutput>> outputs;
  if (const proto::Function *function = functions.lookup(opName)) {
    FailureOr<DictionaryAttr> attrs =
        addDefaults(*function, node.attrs, node.loc);
    if (succeeded(attrs))
      outputs =
          expandArgs(function->signature().output_arg(), *attrs, node.loc);
    if (failed(outputs))
      return failure();
  } else if (const OpRow *row = lookupOp(opName)) {
    outputs = getOpOutputs(*row, node.attrs, node.loc.getContext());
  }
  if (succeeded(outputs))
    node.outputs.emplace(outputs->begin(), outputs->end());
  return success();
}

FailureOr<PendingNode> PendingNode::read(proto::Node &source, Location loc,
                                         const FunctionMap &functions,
                                         DictionaryAttr bindings) {
  FailureOr<DictionaryAttr> attrs =
      importAttrs(*source.mutable_attr(), loc, bindings);
  if (failed(attrs))
    return failure();
  PendingNode node{&source, loc, *attrs};
  if (failed(findOutputs(node, functions)))
    return failure();
  if (!node.outputs)
    node.dtypes.push_back(UnknownType::get(loc.getContext()));
  else
    for (const OpOutput &output : *node.outputs)
      llvm::append_range(node.dtypes, output.dtypes);
  return node;
}

LogicalResult PendingNode::usePort(uint64_t port) {
  if (port < dtypes.size())
    return success();
  if (outputs || port >= kMaxPorts)
    return failure();
  dtypes.resize(port + 1, UnknownType::get(loc.getContext()));
  return success();
}

NodeOp PendingNode::create(OpBuilder &builder, StringAttr name) {
  auto getOptional = [&](StringRef text) {
    return text.empty() ? nullptr : builder.getStringAttr(text);
  };
  StringAttr opName = builder.getStringAttr(source->op());
  StringAttr device = getOptional(source->device());
  source->clear_name();
  source->clear_op();
  source->clear_device();
  source->clear_input();
  source->clear_attr();
  auto types = llvm::map_to_vector(dtypes, [](Type dtype) -> Type {
    return UnrankedTensorType::get(dtype);
  });
  return NodeOp::create(builder, NameLoc::get(name), types, ValueRange(), name,
                        opName, attrs.empty() ? nullptr : attrs, device,
                        /*after=*/nullptr,
                        getOptional(source->SerializeAsString()));
}
