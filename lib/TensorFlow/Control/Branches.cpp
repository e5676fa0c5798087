// From `Switch` and `Merge` to `scf.if`.

#include "FlowTranslator.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qat;

namespace mlir::qat {

class BranchBuilder {
public:
  BranchBuilder(FlowTranslator &outer, const Structure &structure)
      : outer(outer), b(outer.b), structure(structure),
        tapes(outer.findTapes(structure)) {}

  void run();

private:
  /// Each merge's value and the position of its operand, and then the tapes.
  SmallVector<Item> computeSide(bool side);
  Form join(const Item &first, const Item &second);
  void finish(ArrayRef<Item> items);

  FlowTranslator &outer;
  NodeBuilder &b;
  const Structure &structure;
  SmallVector<Item *> tapes;
};

} // namespace mlir::qat

static bool isRead(Value port) {
  ArrayAttr outputs =
      port.getDefiningOp()->getParentOfType<GraphOp>().getOutputsAttr();
  return !port.use_empty() ||
         (outputs && llvm::is_contained(outputs.getAsValueRange<StringAttr>(),
                                        getTensorName(port)));
}

SmallVector<Item> BranchBuilder::computeSide(bool side) {
  SmallVector<Item> items;
  for (NodeOp merge : structure.results) {
    int64_t position = outer.flow.getScope(merge.getOperand(0))->side != side;
    items.append(outer.compute(merge.getOperand(position)));
    items.push_back(
        {isRead(merge.getResult(1)) ? b.ints({}, position) : Value()});
  }
  for (Item *tape : tapes)
    items.push_back(*tape);
  return items;
}

Form BranchBuilder::join(const Item &first, const Item &second) {
  Form form = Form::of(b, first), other = Form::of(b, second);
  if (!form.elementType) {
    std::swap(form, other);
  } else if (other.elementType) {
    b.require(form.elementType == other.elementType &&
                  form.shape.size() == other.shape.size(),
              "one side gives {0}, and the other {1}", first.tensor.getType(),
              second.tensor.getType());
  }
  if (!b.require(first.isList() == second.isList(),
                 "only one side gives a list"))
    return form;
  if (first.isList()) {
    form.shape.front() = b.sizes.max(first.capacity, second.capacity);
    if (first.length != second.length)
      form.open.insert(0);
    return form;
  }
  for (auto [axis, size, otherSize] :
       llvm::enumerate(form.shape, other.shape)) {
    if (size == otherSize)
      continue;
    OpFoldResult bound = b.sizes.getBound(b.sizes.max(size, otherSize));
    if (b.require(bool(bound), "a size depends on data, and has no bound"))
      size = bound;
    form.open.insert(int64_t(axis));
  }
  return form;
}

void BranchBuilder::finish(ArrayRef<Item> items) {
  for (NodeOp merge : structure.results)
    for (Value port : merge.getResults())
      outer.bind(port, items.consume_front());
  for (auto [tape, item] : llvm::zip_equal(tapes, items))
    *tape = item;
}

void BranchBuilder::run() {
  Location loc = b.loc;
  Value predicate =
      outer.getPredicate(outer.lookup(structure.scope->gate->getOperand(1)));
  if (b.failed())
    return;
  if (Tensor known = b.folder.getTensor(predicate))
    return finish(computeSide(known.getInt(0)));

  // The types of the results are known only when both sides are built.
  Value condition =
      tensor::ExtractOp::create(b.builder, loc, predicate, ValueRange());
  auto draft = scf::IfOp::create(b.builder, loc, TypeRange(), condition,
                                 /*addThenBlock=*/true, /*addElseBlock=*/true);
  auto before = llvm::to_vector(llvm::make_pointee_range(tapes));
  SmallVector<SmallVector<Item>, 2> sides;
  for (Block *block : getBodies(draft)) {
    for (auto [tape, item] : llvm::zip_equal(tapes, before))
      *tape = item;
    b.within(block, [&] { sides.push_back(computeSide(sides.empty())); });
    if (b.failed())
      return;
  }
  b.loc = loc;
  SmallVector<Form> forms;
  for (auto [first, second] : llvm::zip_equal(sides[0], sides[1]))
    forms.push_back(first ? join(first, second) : Form());
  for (auto [block, items] : llvm::zip_equal(getBodies(draft), sides))
    b.within(block, [&, &items = items] {
      SmallVector<Value> values;
      for (auto [form, item] : llvm::zip_equal(forms, items))
        form.pack(b, item, values);
      if (!b.failed())
        scf::YieldOp::create(b.builder, loc, values);
    });
  if (b.failed())
    return;

  auto branch = scf::IfOp::create(
      b.builder, loc, draft.thenYield().getOperandTypes(), condition,
      /*addThenBlock=*/false, /*addElseBlock=*/false);
  branch.getThenRegion().takeBody(draft.getThenRegion());
  branch.getElseRegion().takeBody(draft.getElseRegion());
  draft.erase();
  ValueRange results = branch.getResults();
  for (auto [form, item, other] : llvm::zip_equal(forms, sides[0], sides[1])) {
    item = form.unpack(b, item, results);
    if (item.shortfall && other.shortfall)
      item.shortfall = b.sizes.max(item.shortfall, other.shortfall);
  }
  finish(sides[0]);
}

void FlowTranslator::buildBranch(const Structure &structure) {
  BranchBuilder(*this, structure).run();
}
