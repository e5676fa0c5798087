#include "FlowTranslator.h"

#include "qat/TensorFlow/GraphOrder.h"

using namespace mlir;
using namespace mlir::qat;

static bool isTapeOp(Operation *node) {
  return isAnyOf(node, {kRecordOp, kReplayOp, kRecordingOp}) &&
         node->getNumOperands() == 3 - node->getNumResults() &&
         node->getNumOperands() > 0;
}

bool qat::isFlowOp(Operation *node) {
  return isControlNode(node) || isListOp(node) || isTapeOp(node) ||
         isState(node) || isAnyOf(node, {kNextStateOp});
}

bool FlowTranslator::handles(Operation *node) const {
  return isFlowOp(node) ||
         (hasTrait(node, NodeTrait::Forwards) &&
          llvm::any_of(node->getOperands(),
                       [&](Value tensor) { return flow.isList(tensor); }));
}

SmallVector<Value> FlowTranslator::getSources(Operation *node) const {
  if (const Structure *structure = flow.getStructure(node))
    return llvm::to_vector(structure->captured);
  if (isState(node) || LoopVariable::match(node))
    return {};
  return node->getOperands().take_front(
      hasTrait(node, NodeTrait::Switch) ? 1 : node->getNumOperands());
}

Item FlowTranslator::lookup(Value tensor) const {
  return lists.lookup_or(tensor, Item{b.lookup(tensor)});
}

void FlowTranslator::bind(Value tensor, const Item &item) {
  if (item.isList())
    lists[tensor] = item;
  else if (item)
    b.values.try_emplace(tensor, item.tensor);
}

void FlowTranslator::forget(ArrayRef<Operation *> nodes) {
  for (Operation *node : nodes) {
    done.erase(node);
    for (Value tensor : node->getResults()) {
      lists.erase(tensor);
      translator.forget(tensor);
    }
  }
}

void FlowTranslator::blame(Operation *node) {
  if (b.failed() && !culprit)
    culprit = node;
}

Value FlowTranslator::getPredicate(const Item &item) {
  if (!b.require(item.tensor && !item.isList() &&
                     getElementTypeOrSelf(item.tensor).isInteger(1),
                 "the predicate is not a tensor of booleans"))
    return {};
  return b.reshape(item.tensor, Ints());
}

//===----------------------------------------------------------------------===//
// Tapes
//===----------------------------------------------------------------------===//

SmallVector<Item *> FlowTranslator::findTapes(const Structure &structure) {
  SmallVector<Item *> items;
  for (Operation *node : llvm::make_filter_range(structure.nodes, isTapeOp)) {
    auto [entry, isNew] = tapes.try_emplace(getNodeName(node));
    Tape &tape = entry->second;
    Value room = b.lookup(node->getOperands().back());
    if (!b.require(room && b.getRank(room) > 0, "a recording has no room"))
      return {};
    if (isNew) {
      tape.count.tensor = b.ints({}, 0, ScalarType::I64);
      tape.rows.length = tape.rows.capacity = b.getSizes(room).front();
    }
    items.append({&tape.rows, &tape.count});
  }
  return items;
}

/// A tape holds rows, since their number may differ from step to step.
void FlowTranslator::buildTapeOp(NodeOp node) {
  auto name = node.lookup<StringAttr>("record");
  auto found = tapes.find(name ? name.getValue() : node.getNodeName());
  if (node.is(kRecordingOp)) {
    // A branch that no input can take is not built.
    bool isBuilt = found != tapes.end() && found->second.rows.tensor;
    bind(node.getResult(0),
         {isBuilt ? found->second.rows.tensor
                  : b.constant(Tensor(ScalarType::F32, {0, 1}))});
    return bind(node.getResult(1), {isBuilt ? found->second.count.tensor
                                            : b.ints({}, 0, ScalarType::I64)});
  }
  if (!b.require(found != tapes.end(), "lies in no loop or branch"))
    return;
  auto &[rows, count] = found->second;
  Value x = b.lookup(node.getOperand(0));
  if (!b.require(bool(x), "input 0 is no tensor of numbers"))
    return;
  Sizes sizes = b.getSizes(x);
  size_t leading = std::min<size_t>(sizes.size(), 1);
  for (auto [axis, size] : llvm::enumerate(sizes))
    if (b.sizes.dependsOnData(size))
      leading = axis + 1;
  Sizes shape{b.sizes.product(ArrayRef(sizes).take_front(leading))};
  llvm::append_range(shape, ArrayRef(sizes).drop_front(leading));
  shape.resize(std::max<size_t>(shape.size(), 2), b.size(1));
  Value positions = b.add(count.tensor, b.iota(shape.front(), ScalarType::I64));
  count.tensor =
      b.add(count.tensor, b.toScalar(shape.front(), b.builder.getI64Type()));
  if (node.is(kReplayOp))
    return bind(node.getResult(0),
                {b.reshape(b.gather(b.lookup(node.getOperand(1)), positions, 0),
                           sizes)});
  Value written = b.reshape(x, shape);
  shape.front() = rows.capacity;
  if (!rows.tensor)
    rows.tensor = b.broadcast(b.scalar(0, x), shape);
  if (!b.failed())
    rows.tensor = b.create<ScatterOp>(rows.tensor.getType(), rows.tensor,
                                      positions, written, uint64_t(0));
  bind(node.getResult(0), {x});
}

//===----------------------------------------------------------------------===//
// Nodes
//===----------------------------------------------------------------------===//

void FlowTranslator::buildStructure(const Structure &structure) {
  for (Value tensor : structure.captured)
    if (!b.require(bool(lookup(tensor)), "input '{0}' cannot be computed",
                   getTensorName(tensor)))
      return;
  forget(structure.nodes);
  if (structure.scope->isFrame())
    buildLoop(structure);
  else
    buildBranch(structure);
  for (NodeOp result : structure.results)
    done[result] = true;
  if (b.failed())
    forget(structure.nodes);
}

void FlowTranslator::build(Operation *op) {
  if (!handles(op)) {
    if (llvm::Error error = translateNode(op))
      b.fail(std::move(error));
    return;
  }
  auto node = cast<NodeOp>(op);
  b.loc = getNodeLoc(node.getContext(), node.getNodeName());
  if (const Structure *structure = flow.getStructure(node))
    return buildStructure(*structure);
  if (isTapeOp(node))
    return buildTapeOp(node);
  SmallVector<Item> items;
  for (Value source : getSources(node))
    if (!b.require(bool(items.emplace_back(lookup(source))),
                   "input '{0}' cannot be computed", getTensorName(source)))
      return;
  if (hasTrait(node, NodeTrait::Switch)) {
    items.resize(2, Item(items.front()));
  } else if (isListOp(node)) {
    b.node = node;
    items = buildListOp(b, items);
  }
  if (!b.failed())
    for (auto [port, item] : llvm::zip(node.getResults(), items))
      bind(port, item);
}

void FlowTranslator::ensure(SmallVector<Operation *> nodes) {
  std::ranges::reverse(nodes);
  // A node is on the stack first to be entered, then to be built.
  auto stack = llvm::map_to_vector(
      nodes, [](Operation *node) { return std::pair(node, false); });
  while (!stack.empty() && !b.failed()) {
    auto [node, isEntered] = stack.pop_back_val();
    auto [state, isNew] = done.try_emplace(node, false);
    if (state->second)
      continue;
    if (isEntered) {
      state->second = true;
      build(node);
    } else if (b.require(isNew, "two branches wait for each other")) {
      stack.emplace_back(node, true);
      SmallVector<Value> sources = getSources(node);
      for (Value source : llvm::reverse(sources))
        if (!lookup(source))
          stack.emplace_back(source.getDefiningOp(), false);
    }
    blame(node);
  }
}

SmallVector<Item> FlowTranslator::compute(ArrayRef<Value> tensors) {
  SmallVector<Item> items;
  for (Value tensor : tensors) {
    if (!lookup(tensor))
      ensure({tensor.getDefiningOp()});
    b.require(bool(items.emplace_back(lookup(tensor))),
              "input '{0}' cannot be computed", getTensorName(tensor));
  }
  return items;
}

llvm::Error FlowTranslator::translate(Operation *node) {
  ScopedDiagnosticHandler capture(node->getContext(), [&](Diagnostic &note) {
    b.fail("{0}", note.str());
    return success();
  });
  if (auto most = node->getParentOp()->getAttrOfType<IntegerAttr>(kMaxSizeAttr))
    b.maxSize = most.getInt();
  culprit = nullptr;
  ensure({node});
  return b.takeError();
}

void FlowTranslator::eraseDrafts() {
  for (Operation *draft : std::exchange(drafts, {}))
    draft->erase();
}
