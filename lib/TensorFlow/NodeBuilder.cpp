#include "NodeBuilder.h"

#include "qat/Dialect/Constants.h"

using namespace mlir;
using namespace mlir::qat;

/// No list of axes, sizes or split points is longer.
static constexpr int64_t kMaxListLength = 1 << 20;

Value NodeBuilder::input(unsigned index, int64_t rank) {
  require(getRank(inputs[index]) == rank,
          "input {0} must have rank {1}, but is {2}", index, rank,
          inputs[index].getType());
  return inputs[index];
}

std::array<Term, 3> NodeBuilder::splitTriples(unsigned index) {
  Term x = term(index);
  int64_t axis = wrapAxis(-1, getRank(x));
  require(getStaticSize(x, axis) == 3, "the last axis of {0} must have size 3",
          x.value.getType());
  return {x.with(sliceAxis(x, axis, 0, 1)), x.with(sliceAxis(x, axis, 1, 1)),
          x.with(sliceAxis(x, axis, 2, 1))};
}

template <typename AttrT>
AttrT NodeBuilder::getAttr(StringRef key, bool required, StringRef kind,
                           function_ref<bool(AttrT)> accept) {
  Attribute attr = node.lookup(key);
  if (!attr) {
    require(!required, "attribute '{0}' is missing", key);
    return {};
  }
  auto typed = dyn_cast<AttrT>(attr);
  if (typed && (!accept || accept(typed)))
    return typed;
  fail("attribute '{0}' must be {1}", key, kind);
  return {};
}

static bool isInt64(Attribute attr) {
  auto integer = dyn_cast<IntegerAttr>(attr);
  return integer && integer.getType().isSignlessInteger(64);
}

int64_t NodeBuilder::getInt(StringRef key, std::optional<int64_t> fallback) {
  auto attr = getAttr<IntegerAttr>(key, !fallback, "an integer", isInt64);
  return attr ? attr.getInt() : fallback.value_or(0);
}

bool NodeBuilder::getBool(StringRef key, bool fallback) {
  auto attr = getAttr<BoolAttr>(key, /*required=*/false, "a boolean");
  return attr ? attr.getValue() : fallback;
}

float NodeBuilder::getFloat(StringRef key, std::optional<float> fallback) {
  auto attr = getAttr<FloatAttr>(key, !fallback, "a float");
  return attr ? float(attr.getValueAsDouble()) : fallback.value_or(0);
}

StringRef NodeBuilder::getString(StringRef key,
                                 std::optional<StringRef> fallback) {
  auto attr = getAttr<StringAttr>(key, !fallback, "a string");
  return attr ? attr.getValue() : fallback.value_or("");
}

Ints NodeBuilder::getInts(StringRef key, std::optional<Ints> fallback) {
  auto attr = getAttr<ArrayAttr>(
      key, !fallback, "a list of integers",
      [](ArrayAttr list) { return llvm::all_of(list, isInt64); });
  if (!attr)
    return fallback.value_or(Ints());
  return llvm::map_to_vector(
      attr, [](Attribute entry) { return cast<IntegerAttr>(entry).getInt(); });
}

SmallVector<float> NodeBuilder::getFloats(StringRef key) {
  auto attr = getAttr<ArrayAttr>(
      key, /*required=*/true, "a list of floats", [](ArrayAttr list) {
        return llvm::all_of(list, llvm::IsaPred<FloatAttr>);
      });
  if (!attr)
    return {};
  return llvm::map_to_vector(attr, [](Attribute entry) {
    return float(cast<FloatAttr>(entry).getValueAsDouble());
  });
}

Type NodeBuilder::getResultType() {
  Type type = node.getNumResults() == 0
                  ? UnknownType::get(node.getContext())
                  : getValueType(getElementTypeOrSelf(node.getResult(0)));
  require(getScalarType(type).has_value(),
          "cannot compute a result of dtype {0}", getDTypeName(type));
  return failed() ? builder.getI32Type() : type;
}

Tensor NodeBuilder::getConstant(unsigned index, StringRef what) {
  Value operand = inputs[index];
  if (!requireStatic(
          folder.isConstant(operand),
          llvm::formatv("the {0} (input {1}) must be known at compile time",
                        what, index)) ||
      !require(getRankedType(operand).getNumElements() <= kMaxListLength,
               "{0} is too large for the {1} (input {2})", operand.getType(),
               what, index))
    return {};
  Tensor tensor = folder.getTensor(operand);
  require(bool(tensor), "cannot compute the {0} (input {1})", what, index);
  return tensor;
}

Ints NodeBuilder::getConstantInts(unsigned index, StringRef what) {
  Tensor tensor = getConstant(index, what);
  if (!require(!tensor || !isFloat(tensor.getType()),
               "the {0} (input {1}) must hold integers, but is {2}", what,
               index, inputs[index].getType()))
    return {};
  return tensor.toInts();
}

int64_t NodeBuilder::getConstantInt(unsigned index, StringRef what) {
  Ints values = getConstantInts(index, what);
  require(values.size() == 1, "the {0} (input {1}) must be one value, not {2}",
          what, index, values.size());
  return failed() ? 0 : values.front();
}

Sizes NodeBuilder::getSymbolicInts(unsigned index, StringRef what) {
  if (std::optional<Sizes> elements = readSizes(inputs[index]))
    return *elements;
  return getAsIndexOpFoldResult(builder.getContext(),
                                getConstantInts(index, what));
}

OpFoldResult NodeBuilder::getSymbolicInt(unsigned index, StringRef what) {
  Sizes values = getSymbolicInts(index, what);
  require(values.size() == 1, "the {0} (input {1}) must be one value, not {2}",
          what, index, values.size());
  return failed() ? size(0) : values.front();
}

Sizes NodeBuilder::getShapeOperand(unsigned index, StringRef what) {
  Sizes shape = getSymbolicInts(index, what);
  for (OpFoldResult &extent : shape) {
    if (isa<Attribute>(extent))
      continue;
    OpFoldResult clamped = sizes.max(extent, size(0));
    checkEqual(extent, clamped, "a size is negative");
    extent = bound(clamped);
  }
  return shape;
}

int64_t NodeBuilder::wrapAxis(int64_t axis, int64_t rank) {
  if (!require(axis >= -rank && axis < rank,
               "axis {0} is out of range for rank {1}", axis, rank))
    return 0;
  return axis < 0 ? axis + rank : axis;
}
