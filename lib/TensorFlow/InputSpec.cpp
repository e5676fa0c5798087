#include "qat/TensorFlow/InputSpec.h"

#include "qat/Dialect/Graph.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qat;

static std::optional<ScalarType> parseScalarType(StringRef name) {
  for (unsigned type = 0; type <= unsigned(ScalarType::F64); ++type)
    if (getName(ScalarType(type)) == name)
      return ScalarType(type);
  return std::nullopt;
}

llvm::Expected<InputSpec> InputSpec::parse(StringRef text) {
  auto [name, description] = text.rsplit('=');
  InputSpec spec{name.str(), std::nullopt, std::nullopt};
  if (!text.contains('='))
    return spec;
  SmallVector<StringRef> parts;
  description.split(parts, 'x');
  if ((spec.dtype = parseScalarType(parts.back())))
    parts.pop_back();
  if (parts.empty())
    return spec;
  spec.shape.emplace();
  if (parts.size() == 1 && parts.front() == "scalar")
    return spec;
  for (StringRef part : parts) {
    int64_t size = ShapedType::kDynamic;
    if (part != "?" && part != "-1" &&
        (part.getAsInteger(10, size) || size < 0))
      return llvm::createStringError("'" + description + "', given for '" +
                                     name +
                                     "', is not a shape such as ?x28x28x1");
    spec.shape->push_back(size);
  }
  return spec;
}

FailureOr<SmallVector<InputSpec>>
qat::parseInputSpecs(ArrayRef<std::string> texts, Location loc) {
  SmallVector<InputSpec> specs;
  for (const std::string &text : texts) {
    llvm::Expected<InputSpec> spec = InputSpec::parse(text);
    if (!spec)
      return emitError(loc, toString(spec.takeError()));
    specs.push_back(std::move(*spec));
  }
  return specs;
}

static std::string describe(ArrayRef<int64_t> shape) {
  if (shape.empty())
    return "scalar";
  return llvm::join(llvm::map_range(shape,
                                    [](int64_t size) {
                                      return ShapedType::isDynamic(size)
                                                 ? "?"
                                                 : std::to_string(size);
                                    }),
                    "x");
}

FailureOr<TensorType> qat::getInputType(const InputSpec &spec, Value tensor,
                                        TensorType declared) {
  Type elementType = declared.getElementType();
  if (isa<UnknownType>(elementType)) {
    if (!spec.dtype)
      return emitError(tensor.getLoc(), "the graph does not state the dtype of "
                                        "input '")
             << spec.name << "'; give it after the shape, as in 1x8xfloat32";
    elementType = getElementType(tensor.getContext(), *spec.dtype);
  }
  if (!spec.shape)
    return cast<TensorType>(declared.clone(elementType));

  SmallVector<int64_t> shape = *spec.shape;
  if (declared.hasRank()) {
    bool fits = declared.getShape().size() == shape.size();
    for (auto [size, fixed] : llvm::zip(shape, declared.getShape())) {
      if (ShapedType::isDynamic(size))
        size = fixed;
      fits &= ShapedType::isDynamic(fixed) || size == fixed;
    }
    if (!fits)
      return emitError(tensor.getLoc(), "input '")
             << spec.name << "' must have the shape "
             << describe(declared.getShape()) << ", but was given "
             << describe(*spec.shape);
  }
  return TensorType(RankedTensorType::get(shape, elementType));
}
