// From a frame to `scf.while`.
//
// The condition is built twice, before the loop and at the end of its body, so
// that the loop only tests a value that it carries. The body is drafted anew
// until the form of each variable holds what a step makes of it.

#include "FlowTranslator.h"
#include "Trips.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qat;

/// The drafts of nested loops multiply.
static constexpr unsigned kMostDrafts = 6, kMostNestedLoops = 8;

namespace mlir::qat {

class LoopBuilder {
public:
  LoopBuilder(FlowTranslator &outer, const Structure &structure)
      : outer(outer), b(outer.b), structure(structure), frame(*structure.scope),
        loc(b.loc) {}

  void run();

private:
  struct Variable {
    Item first, now, next;
    Form form;
    /// Of the open axes: the sizes at the end, where they are known.
    llvm::SmallDenseMap<int64_t, OpFoldResult, 2> last;
    /// Whether the room along the open axes holds all steps.
    bool hasRoom = false;
    /// What a list wanted beyond the capacity that an outer loop gave it.
    OpFoldResult shortfall;
  };

  /// Gives the loop's merges and tapes these values.
  void start(Item Variable::*values);
  /// Reads `tensors`, one for each merge, and the tapes.
  void collect(Item Variable::*values, ArrayRef<Value> tensors);
  Value test(Item Variable::*values);
  scf::WhileOp createLoop(Value predicate);
  /// Builds the body, and tells whether the forms held.
  bool buildBody(scf::WhileOp loop);
  bool adaptForm(Variable &variable, scf::WhileOp loop);
  void makeRoom(Value predicate);
  Limit findRoom(Trips &trips, const Variable &variable, int64_t axis);
  void finish(scf::WhileOp loop);

  FlowTranslator &outer;
  NodeBuilder &b;
  const Structure &structure;
  const Scope &frame;
  Location loc;
  SmallVector<Item *> tapes;
  SmallVector<Variable, 0> variables;
};

} // namespace mlir::qat

void LoopBuilder::start(Item Variable::*values) {
  outer.forget(structure.nodes);
  ArrayRef<Variable> rest = variables;
  for (const LoopVariable &variable : frame.variables)
    outer.bind(variable.merge->getResult(0), rest.consume_front().*values);
  for (auto [tape, variable] : llvm::zip_equal(tapes, rest))
    *tape = variable.*values;
}

void LoopBuilder::collect(Item Variable::*values, ArrayRef<Value> tensors) {
  SmallVector<Item> items = outer.compute(tensors);
  llvm::append_range(items, llvm::make_pointee_range(tapes));
  for (auto [variable, item] :
       llvm::zip(llvm::reverse(variables), llvm::reverse(items)))
    variable.*values = item;
  b.loc = loc;
}

Value LoopBuilder::test(Item Variable::*values) {
  if (b.failed())
    return {};
  start(values);
  Item predicate = outer.compute(frame.condition->getOperand(0)).front();
  collect(values, {});
  return outer.getPredicate(predicate);
}

scf::WhileOp LoopBuilder::createLoop(Value predicate) {
  SmallVector<Value> values{predicate};
  for (const Variable &variable : variables)
    variable.form.pack(b, variable.first, values);
  if (b.failed())
    return {};
  return scf::WhileOp::create(
      b.builder, loc, ValueRange(values).getTypes(), values,
      [](OpBuilder &builder, Location at, ValueRange arguments) {
        Value goesOn = tensor::ExtractOp::create(builder, at, arguments.front(),
                                                 ValueRange());
        scf::ConditionOp::create(builder, at, goesOn, arguments);
      },
      nullptr);
}

/// Whether a size is meant to change. Two sizes of inputs that only cannot be
/// proved equal are not, and the run checks them.
static bool varies(SizeResolver &sizes, OpFoldResult now, OpFoldResult next) {
  return now != next &&
         (sizes.dependsOnData(next) || isOneInteger(now) ||
          sizes.isAtLeast(now, next) || sizes.isAtLeast(next, now));
}

/// Returns whether the form has changed.
bool LoopBuilder::adaptForm(Variable &variable, scf::WhileOp loop) {
  const Item &now = variable.now, &next = variable.next;
  Form &form = variable.form;
  if (!b.require(now.isList() == next.isList(),
                 "a variable is a list in only some steps"))
    return false;
  bool changed = next.tensor && !form.elementType;
  if (changed) {
    form.elementType = getElementTypeOrSelf(next.tensor);
    llvm::append_range(form.shape, llvm::drop_begin(b.getSizes(next.tensor)));
    for (Value size : decomposeMixedValues(form.shape).second)
      b.require(!loop->isAncestor(size.getParentRegion()->getParentOp()),
                "the elements of a list differ in their sizes");
  }
  if (next.tensor &&
      !b.require(form.elementType == getElementTypeOrSelf(next.tensor) &&
                     std::ssize(form.shape) == b.getRank(next.tensor),
                 "a step turns {0} into {1}",
                 now.tensor ? now.tensor.getType() : form.elementType,
                 next.tensor.getType()))
    return false;
  for (int64_t axis : llvm::seq(now.isList() ? 1 : b.getRank(now.tensor))) {
    OpFoldResult before = getExtent(b, now, axis);
    OpFoldResult after = getExtent(b, next, axis);
    if (!(now.isList() ? before != after ||
                             (next.shortfall && !isZeroInteger(next.shortfall))
                       : varies(b.sizes, before, after)) ||
        !form.open.insert(axis))
      continue;
    changed = true;
    variable.hasRoom = false;
    // For the next draft, any room will do that leaves the size open.
    if (!now.isList() || !variable.first.isCarried)
      form.shape[axis] =
          b.sizes.add(b.sizes.getBound(form.shape[axis]), b.size(2));
  }
  return changed;
}

Limit LoopBuilder::findRoom(Trips &trips, const Variable &variable,
                            int64_t axis) {
  Course size{getExtent(b, variable.first, axis),
              getExtent(b, variable.now, axis),
              getExtent(b, variable.next, axis)};
  Limit room = trips.project(size);
  if (b.maxSize && !room.isExact)
    return {room ? b.sizes.min(room.most, b.size(*b.maxSize))
                 : b.size(*b.maxSize)};
  if (room || !trips.getMost())
    return room;
  // A step may add to it or not. The run checks that it adds no more.
  OpFoldResult growth = b.sizes.getBound(size.next);
  if (variable.next.isList())
    growth = variable.next.shortfall;
  else if (growth)
    growth = b.sizes.sub(growth, variable.form.shape[axis]);
  if (!growth || (!variable.next.isList() && !isOneInteger(growth)))
    return {};
  return {b.sizes.add(b.sizes.getBound(size.first),
                      b.sizes.mul(growth, trips.getMost()))};
}

void LoopBuilder::makeRoom(Value predicate) {
  SmallVector<Course> integers;
  for (const Variable &variable : variables) {
    auto read = [&](const Item &item) {
      std::optional<Sizes> elements = b.readSizes(item.tensor);
      return elements ? elements->front() : b.size(0);
    };
    if (!variable.now.isList() && b.getRank(variable.now.tensor) == 0)
      integers.push_back(
          {read(variable.first), read(variable.now), read(variable.next)});
    for (int64_t axis : variable.form.open)
      integers.push_back({getExtent(b, variable.first, axis),
                          getExtent(b, variable.now, axis),
                          getExtent(b, variable.next, axis)});
  }
  Trips trips(b, integers, predicate);
  for (Variable &variable : variables) {
    variable.hasRoom = true;
    for (int64_t axis : variable.form.open) {
      Limit room = findRoom(trips, variable, axis);
      if (!b.require(bool(room), "a tensor or list grows in the loop, and has "
                                 "no bound; state one with --max-size N"))
        return;
      const Item &first = variable.first;
      variable.last[axis] = room.isExact ? room.most : OpFoldResult();
      if (first.isList() && first.isCarried)
        variable.shortfall =
            b.sizes.sub(room.most, b.sizes.getBound(first.length));
      else
        variable.form.shape[axis] = b.sizes.max(
            room.most,
            b.sizes.getBound(first.isList() ? first.capacity
                                            : getExtent(b, first, axis)));
    }
  }
}

bool LoopBuilder::buildBody(scf::WhileOp loop) {
  ValueRange arguments = loop.getAfterArguments().drop_front();
  for (Variable &variable : variables) {
    variable.now = variable.form.unpack(b, variable.first, arguments);
    variable.now.isCarried = true;
    variable.now.shortfall = b.size(0);
  }
  if (b.failed())
    return false;
  start(&Variable::now);
  collect(
      &Variable::next,
      llvm::map_to_vector(frame.variables, [](const LoopVariable &variable) {
        return variable.next->getOperand(0);
      }));

  // Those who ask about a node are told what it is in any step.
  SmallVector<std::pair<Value, Item>> stepped;
  for (Operation *node : structure.nodes)
    for (Value tensor : node->getResults())
      stepped.emplace_back(tensor, outer.lookup(tensor));
  Value predicate = test(&Variable::next);
  if (b.failed())
    return false;
  for (const auto &[tensor, item] : stepped)
    if (item) {
      outer.translator.forget(tensor);
      outer.bind(tensor, item);
    }

  bool changed = false;
  for (Variable &variable : variables)
    changed |= adaptForm(variable, loop);
  if (changed || b.failed())
    return false;
  if (llvm::any_of(variables, [](const Variable &variable) {
        return !variable.form.open.empty() && !variable.hasRoom;
      })) {
    makeRoom(predicate);
    return false;
  }
  SmallVector<Value> values{predicate};
  for (const Variable &variable : variables)
    variable.form.pack(b, variable.next, values);
  if (!b.failed())
    scf::YieldOp::create(b.builder, loc, values);
  return true;
}

void LoopBuilder::finish(scf::WhileOp loop) {
  ValueRange results = loop.getResults().drop_front();
  for (Variable &variable : variables) {
    ValueRange own = results;
    Item &item = variable.now =
        variable.form.unpack(b, variable.first, results);
    if (variable.shortfall)
      item.shortfall = b.sizes.add(item.shortfall, variable.shortfall);
    if (variable.form.open.size() != 1)
      continue;
    int64_t axis = variable.form.open.front();
    if (OpFoldResult last = variable.last.lookup(axis); last && item.isList())
      item.length = last;
    else if (last)
      item.tensor = b.sliceAxis(own.front(), axis, b.size(0), last);
  }
  for (auto [variable, nodes] : llvm::zip(variables, frame.variables))
    for (NodeOp exit : frame.exits)
      if (exit.getOperand(0).getDefiningOp()->getOperand(0).getDefiningOp() ==
          nodes.merge)
        outer.bind(exit.getResult(0), variable.now);
  for (auto [tape, variable] :
       llvm::zip_equal(tapes, ArrayRef(variables).take_back(tapes.size())))
    *tape = variable.now;
}

/// Whether the condition reads nothing that a step changes.
static bool hasFixedCondition(scf::WhileOp loop) {
  Operation *yield = loop.getYieldOp();
  SetVector<Value> read;
  read.insert(yield->getOperand(0));
  for (size_t visited = 0; visited < read.size(); ++visited) {
    Value value = read[visited];
    if (value.getParentBlock() != loop.getAfterBody())
      continue;
    if (auto carried = dyn_cast<BlockArgument>(value)) {
      if (yield->getOperand(carried.getArgNumber()) != carried)
        return false;
    } else if (value.getDefiningOp()->getNumRegions() != 0) {
      return false;
    } else {
      read.insert_range(value.getDefiningOp()->getOperands());
    }
  }
  return true;
}

void LoopBuilder::run() {
  llvm::SaveAndRestore nested(outer.loopDepth, outer.loopDepth + 1);
  if (!b.require(outer.loopDepth <= kMostNestedLoops,
                 "loops are nested deeper than the limit of {0}",
                 kMostNestedLoops))
    return;
  tapes = outer.findTapes(structure);
  variables.resize(frame.variables.size() + tapes.size());
  collect(
      &Variable::first,
      llvm::map_to_vector(frame.variables, [](const LoopVariable &variable) {
        return variable.enter->getOperand(0);
      }));
  Value predicate = test(&Variable::first);
  if (b.failed())
    return;
  for (Variable &variable : variables)
    variable.form = Form::of(b, variable.first);
  for (unsigned draft = 0; draft < kMostDrafts && !b.failed(); ++draft) {
    scf::WhileOp loop = createLoop(predicate);
    if (!loop)
      return;
    bool holds = false;
    b.within(loop.getAfterBody(), [&] { holds = buildBody(loop); });
    if (holds && !b.failed()) {
      Tensor starts = b.folder.getTensor(predicate);
      if (starts && starts.getInt(0) != 0 && hasFixedCondition(loop))
        b.fail("a loop that never ends, since no step changes its condition");
      return finish(loop);
    }
    outer.drafts.push_back(loop);
  }
  b.fail("the shapes of the loop's variables do not settle");
}

void FlowTranslator::buildLoop(const Structure &structure) {
  LoopBuilder(*this, structure).run();
}
