// Tensor lists and tensor arrays, as tensors with one more axis.

#include "../Term.h"
#include "FlowTranslator.h"
#include "qat/Dialect/Constants.h"

using namespace mlir;
using namespace mlir::qat;

namespace {

/// Builds one node. The operands of an array's op are renumbered as those of a
/// list's: the flow takes the place of the handle.
class ListBuilder {
public:
  ListBuilder(NodeBuilder &b, ArrayRef<Item> operands);

  using Results = SmallVector<Item>;
  Results reserve();
  Results createArray();
  Results createEmpty();
  Results fromTensor();
  Results fromSlices();
  Results getItem();
  Results gather();
  Results setItem();
  Results scatter();
  Results pushBack();
  Results popBack();
  Results resize();
  Results stack();
  Results concat();
  Results getLength();
  Results getElementShape();

  Item list;

private:
  void create(OpFoldResult length);
  /// Gives the elements the shape in that operand, if it is complete.
  void shapeBy(unsigned operand);
  void shapeAs(ArrayRef<OpFoldResult> element, Type elementType);
  bool requireShape();
  Value getElements();
  /// Makes the list at least that long.
  void extend(OpFoldResult length);
  void checkIndices(Value indices);
  Value read(Value indices);
  void write(Value indices, Value values);
  OpFoldResult getReach(unsigned operand);
  Type getDType();

  NodeBuilder &b;
  bool isArray;
};

struct ListRow {
  StringLiteral name;
  ListBuilder::Results (ListBuilder::*build)();
  bool takesList = true;
};

} // namespace

ListBuilder::ListBuilder(NodeBuilder &b, ArrayRef<Item> operands)
    : b(b), isArray(b.node.getOpName().starts_with("TensorArray")) {
  if (isArray && operands.size() > 1)
    list = operands.consume_back();
  else if (operands.front().isList())
    list = operands.front();
  b.inputs.clear();
  for (auto [position, item] : llvm::enumerate(operands)) {
    b.require(position == 0 || !item.isList(), "a list cannot hold lists");
    b.inputs.push_back(item.tensor);
  }
}

Type ListBuilder::getDType() {
  auto dtype = b.node.lookup<TypeAttr>(isArray ? "dtype" : "element_dtype");
  Type type = dtype ? getValueType(dtype.getValue()) : nullptr;
  return type && getScalarType(type) ? type : nullptr;
}

void ListBuilder::create(OpFoldResult length) {
  list.length = list.capacity = b.size(0);
  b.checkAtLeast(length, b.size(0), "the size of a list is negative");
  extend(length);
}

void ListBuilder::shapeAs(ArrayRef<OpFoldResult> element, Type elementType) {
  if (list.tensor || !elementType)
    return;
  Sizes shape{list.capacity};
  llvm::append_range(shape, element);
  list.tensor =
      b.broadcast(b.constant(Tensor(*getScalarType(elementType), {})), shape);
}

void ListBuilder::shapeBy(unsigned operand) {
  if (isArray) {
    auto shape = b.node.lookup<ShapeAttr>("element_shape");
    if (shape && !shape.getUnranked() &&
        llvm::all_of(shape.getSizes(), [](int64_t size) { return size >= 0; }))
      shapeAs(getAsIndexOpFoldResult(b.builder.getContext(), shape.getSizes()),
              getDType());
    return;
  }
  std::optional<Sizes> shape = b.unpackSizes(b.input(operand));
  if (shape && b.getRank(b.input(operand)) == 1 &&
      llvm::all_of(*shape, [&](OpFoldResult size) {
        return b.sizes.isNonNegative(size);
      }))
    shapeAs(*shape, getDType());
}

bool ListBuilder::requireShape() {
  return b.requireStatic(bool(list.tensor),
                         "nothing tells the shape of the list's elements");
}

void ListBuilder::extend(OpFoldResult length) {
  if (b.failed())
    return;
  length = b.sizes.max(list.length, length);
  if (std::exchange(list.length, length) == length)
    return;
  if (list.isCarried) {
    list.shortfall = b.sizes.add(list.shortfall, b.size(1));
    // A draft of the loop has too little room, and is never run.
    if (b.sizes.dependsOnData(list.length))
      b.checkAtLeast(list.capacity, list.length,
                     "a list outgrows its bound; state one with --max-size N");
    return;
  }
  list.length = b.bound(list.length);
  if (b.failed())
    return;
  OpFoldResult capacity =
      b.sizes.max(list.capacity, b.sizes.getBound(list.length));
  if (list.tensor)
    list.tensor = b.padAxis(list.tensor, b.scalar(0, list.tensor), 0, b.size(0),
                            b.sizes.sub(capacity, list.capacity));
  list.capacity = capacity;
}

void ListBuilder::checkIndices(Value indices) {
  if (b.failed() || !b.require(isa<IntegerType>(getElementTypeOrSelf(indices)),
                               "an index must be an integer"))
    return;
  Term index{&b, indices};
  Term length =
      index.with(b.toScalar(list.length, getElementTypeOrSelf(indices)));
  b.check((index >= 0) & (index < length), "an index lies outside the list");
}

Value ListBuilder::read(Value indices) {
  if (!requireShape())
    return {};
  checkIndices(indices);
  // Only a draft of a loop, or a run that fails, reads an empty list.
  Value elements = list.tensor;
  if (isZeroInteger(list.capacity))
    elements =
        b.padAxis(elements, b.scalar(0, elements), 0, b.size(0), b.size(1));
  return b.gather(elements, indices, 0);
}

void ListBuilder::write(Value indices, Value values) {
  if (!b.require(b.getRank(values) >= b.getRank(indices),
                 "there are fewer elements than indices"))
    return;
  Sizes shape = b.getSizes(indices);
  shapeAs(ArrayRef<OpFoldResult>(b.getSizes(values)).drop_front(shape.size()),
          getElementTypeOrSelf(values));
  if (b.failed())
    return;
  llvm::append_range(shape, llvm::drop_begin(b.getSizes(list.tensor)));
  values = fitSizes(b, values, shape, "the elements of a list differ in shape");
  if (!b.failed())
    list.tensor = b.create<ScatterOp>(list.tensor.getType(), list.tensor,
                                      indices, values, uint64_t(0));
}

/// One more than the greatest of the indices in that operand.
OpFoldResult ListBuilder::getReach(unsigned operand) {
  Value indices = b.input(operand, 1);
  if (b.failed())
    return b.size(0);
  auto holds = [&](Value tensor, int64_t number) {
    Tensor known = b.folder.getTensor(b.lookup(tensor));
    return known.size() == 1 && known.getInt(0) == number;
  };
  if (NodeOp range = matchTrait(b.node.getOperand(operand), NodeTrait::Counts);
      range && holds(range.getOperand(0), 0) && holds(range.getOperand(2), 1))
    return b.getSizes(indices).front();
  std::optional<Sizes> greatest =
      b.readSizes(b.reduce(ReduceKind::Max, indices, 0));
  return greatest ? b.sizes.add(greatest->front(), b.size(1)) : b.size(0);
}

Value ListBuilder::getElements() {
  if (!requireShape())
    return {};
  return b.sliceAxis(list.tensor, 0, b.size(0),
                     b.sizes.min(list.length, list.capacity));
}

ListBuilder::Results ListBuilder::reserve() {
  create(b.getSymbolicInt(1, "size"));
  shapeBy(0);
  return {list};
}

ListBuilder::Results ListBuilder::createArray() {
  create(b.getSymbolicInt(0, "size"));
  list.grows = b.getBool("dynamic_size");
  shapeBy(0);
  return {list, list};
}

ListBuilder::Results ListBuilder::createEmpty() {
  create(b.size(0));
  shapeBy(0);
  return {list};
}

ListBuilder::Results ListBuilder::fromTensor() {
  if (!b.require(b.getRank(b.input(0)) > 0, "a scalar has no elements"))
    return {};
  list.tensor = b.input(0);
  list.length = b.getSizes(list.tensor).front();
  list.capacity = b.sizes.getBound(list.length);
  list.tensor = b.padAxis(list.tensor, b.scalar(0, list.tensor), 0, b.size(0),
                          b.sizes.sub(list.capacity, list.length));
  return {list};
}

ListBuilder::Results ListBuilder::fromSlices() {
  create(b.size(0));
  if (b.inputs.size() == 4)
    extend(b.getSymbolicInt(3, "size"));
  extend(getReach(1));
  checkIndices(b.input(1));
  write(b.input(1), b.input(0));
  return {list};
}

ListBuilder::Results ListBuilder::getItem() {
  if (!isArray)
    shapeBy(2);
  return {{read(b.reshape(b.input(1), Ints()))}};
}

ListBuilder::Results ListBuilder::gather() {
  shapeBy(2);
  return {{read(b.input(1, 1))}};
}

ListBuilder::Results ListBuilder::setItem() {
  if (list.grows || b.getBool("resize_if_index_out_of_bounds"))
    extend(b.sizes.add(b.getSymbolicInt(1, "index"), b.size(1)));
  Value index = b.reshape(b.input(1), Ints());
  checkIndices(index);
  write(index, b.input(2));
  return {list};
}

ListBuilder::Results ListBuilder::scatter() {
  unsigned indices = isArray ? 1 : 2;
  if (list.grows || !isArray)
    extend(getReach(indices));
  checkIndices(b.input(indices, 1));
  write(b.input(indices), b.input(3 - indices));
  return {list};
}

ListBuilder::Results ListBuilder::pushBack() {
  Value index = b.toScalar(list.length, b.builder.getI64Type());
  extend(b.sizes.add(list.length, b.size(1)));
  write(index, b.input(1));
  return {list};
}

ListBuilder::Results ListBuilder::popBack() {
  shapeBy(1);
  OpFoldResult rest = b.sizes.add(list.length, b.size(-1));
  Value index = b.toScalar(rest, b.builder.getI64Type());
  Value last = read(index);
  write(index, b.broadcast(b.scalar(0, last), b.getSizes(last)));
  list.length = b.sizes.max(rest, b.size(0));
  return {list, {last}};
}

ListBuilder::Results ListBuilder::resize() {
  OpFoldResult length = b.getSymbolicInt(1, "size");
  b.checkAtLeast(length, b.size(0), "the size of a list is negative");
  extend(length);
  length = b.clamp(length, list.length);
  if (list.tensor && length != list.length) {
    Type type = b.builder.getI32Type();
    Value stays = b.compare(Predicate::Lt, b.iota(list.capacity),
                            b.toScalar(length, type));
    list.tensor = b.select(b.alignVector(stays, 0, b.getRank(list.tensor)),
                           list.tensor, b.scalar(0, list.tensor));
  }
  list.length = length;
  return {list};
}

ListBuilder::Results ListBuilder::stack() {
  shapeBy(1);
  if (int64_t stated = b.getInt("num_elements", -1); stated >= 0) {
    b.checkEqual(list.length, b.size(stated), "the list has another length");
    list.length = b.size(stated);
  }
  return {{getElements()}};
}

ListBuilder::Results ListBuilder::concat() {
  Value elements = getElements();
  if (!b.require(b.getRank(elements) > 1, "cannot join scalars"))
    return {};
  Sizes shape = b.getSizes(elements);
  Value lengths =
      b.broadcast(b.toScalar(shape[1], b.builder.getI64Type()), shape[0]);
  shape[1] = b.sizes.mul(shape[0], shape[1]);
  return {{b.reshape(elements, ArrayRef(shape).drop_front())}, {lengths}};
}

ListBuilder::Results ListBuilder::getLength() {
  return {{b.toScalar(list.length, b.builder.getI32Type())}};
}

ListBuilder::Results ListBuilder::getElementShape() {
  if (!requireShape())
    return {};
  Sizes shape = b.getSizes(list.tensor);
  return {{b.packSizes(ArrayRef(shape).drop_front(), std::ssize(shape) - 1,
                       b.getResultType())}};
}

static const ListRow *findRow(StringRef opName) {
  static constexpr ListRow kRows[] = {
      {"EmptyTensorList", &ListBuilder::createEmpty, false},
      {"TensorArrayConcatV3", &ListBuilder::concat},
      {"TensorArrayGatherV3", &ListBuilder::gather},
      {"TensorArrayReadV3", &ListBuilder::getItem},
      {"TensorArrayScatterV3", &ListBuilder::scatter},
      {"TensorArraySizeV3", &ListBuilder::getLength},
      {"TensorArrayV3", &ListBuilder::createArray, false},
      {"TensorArrayWriteV3", &ListBuilder::setItem},
      {"TensorListConcatV2", &ListBuilder::concat},
      {"TensorListElementShape", &ListBuilder::getElementShape},
      {"TensorListFromTensor", &ListBuilder::fromTensor, false},
      {"TensorListGather", &ListBuilder::gather},
      {"TensorListGetItem", &ListBuilder::getItem},
      {"TensorListLength", &ListBuilder::getLength},
      {"TensorListPopBack", &ListBuilder::popBack},
      {"TensorListPushBack", &ListBuilder::pushBack},
      {"TensorListReserve", &ListBuilder::reserve, false},
      {"TensorListResize", &ListBuilder::resize},
      {"TensorListScatter", &ListBuilder::fromSlices, false},
      {"TensorListScatterIntoExistingList", &ListBuilder::scatter},
      {"TensorListScatterV2", &ListBuilder::fromSlices, false},
      {"TensorListSetItem", &ListBuilder::setItem},
      {"TensorListStack", &ListBuilder::stack}};
  const ListRow *row = llvm::find_if(
      kRows, [&](const ListRow &entry) { return entry.name == opName; });
  return row == std::end(kRows) ? nullptr : row;
}

bool qat::isListOp(Operation *op) {
  auto node = dyn_cast<NodeOp>(op);
  return node && findRow(node.getOpName());
}

bool qat::isFlowOp(StringRef opName) {
  using enum NodeTrait;
  return findRow(opName) ||
         hasTrait(opName, Switch | Merge | Enter | Exit | NextIteration |
                              LoopCondition | Loop | Conditional);
}

SmallVector<Item> qat::buildListOp(NodeBuilder &b, ArrayRef<Item> operands) {
  if (llvm::Error error = checkOperandCount(b.node)) {
    b.fail(std::move(error));
    return {};
  }
  const ListRow *row = findRow(b.node.getOpName());
  ListBuilder builder(b, operands);
  if (!b.require(builder.list.isList() == row->takesList,
                 row->takesList ? "takes a list, but gets a tensor"
                                : "a list cannot hold lists"))
    return {};
  return (builder.*row->build)();
}
