// Finds the scope of each node.

#include "qat/TensorFlow/ControlFlow.h"

#include "qat/TensorFlow/GraphOrder.h"
#include "qat/TensorFlow/OpTable.h"

#include <queue>

#include <map>

using namespace mlir;
using namespace mlir::qat;

/// Translation recurses once for each.
static constexpr unsigned kMostScopes = 64;

bool qat::isState(Operation *node) {
  return isAnyOf(node, {kStateOp}) && node->getNumResults() == 1 &&
         node->getNumOperands() == 1 &&
         cast<NodeOp>(node).lookup<ElementsAttr>("value") &&
         isAnyOf(node->getOperand(0).getDefiningOp(), {kNextStateOp}) &&
         node->getOperand(0).getDefiningOp()->getNumOperands() == 1;
}

bool qat::isControlNode(Operation *node) {
  using enum NodeTrait;
  auto generic = dyn_cast<NodeOp>(node);
  const OpRow *row = generic ? lookupOp(generic.getOpName()) : nullptr;
  return row && bool(row->traits & (Switch | Merge | Enter | Exit |
                                    NextIteration | LoopCondition));
}

bool qat::entersConstant(Operation *node) {
  if (!hasTrait(node, NodeTrait::Enter) || node->getNumOperands() != 1 ||
      node->getNumResults() != 1)
    return false;
  auto flag = cast<NodeOp>(node).lookup<BoolAttr>("is_constant");
  return flag && flag.getValue();
}

static bool isLoopSwitch(Operation *node) {
  return hasTrait(node, NodeTrait::Switch) && node->getNumOperands() == 2 &&
         node->getNumResults() == 2 &&
         matchTrait(node->getOperand(1), NodeTrait::LoopCondition);
}

std::optional<LoopVariable> LoopVariable::match(Operation *merge) {
  if (!hasTrait(merge, NodeTrait::Merge) || merge->getNumOperands() != 2 ||
      merge->getNumResults() != 2)
    return std::nullopt;
  bool isSwapped = closesLoop(merge->getOperand(0).getDefiningOp());
  LoopVariable variable{
      matchTrait(merge->getOperand(isSwapped), NodeTrait::Enter),
      cast<NodeOp>(merge),
      matchTrait(merge->getOperand(!isSwapped), NodeTrait::NextIteration)};
  if (!variable.enter || !variable.next || entersConstant(variable.enter))
    return std::nullopt;
  for (Operation *user : merge->getResult(0).getUsers())
    if (isLoopSwitch(user))
      variable.branch = cast<NodeOp>(user);
  return variable;
}

bool Scope::isBody() const { return gate && side && isLoopSwitch(gate); }

bool Scope::contains(const Scope *other) const {
  while (other->depth > depth)
    other = other->parent;
  return other == this;
}

const Scope *Scope::getFrame() const {
  const Scope *scope = this;
  while (scope->parent && !scope->isFrame())
    scope = scope->parent;
  return scope;
}

const Scope *ControlFlow::getScope(Operation *node) const {
  return nodeScopes.lookup_or(node, getRoot());
}

const Scope *ControlFlow::getScope(Value tensor) const {
  auto port = cast<OpResult>(tensor);
  const Scope *side = sides.lookup(port.getOwner());
  if (!side)
    return getScope(port.getOwner());
  return port.getResultNumber() == 0 ? side : side->sibling;
}

static llvm::Error refuse(Operation *node, const Twine &fault) {
  return llvm::createStringError("'" + getNodeName(node) + "' " + fault);
}

static Attribute getFrameName(NodeOp enter) {
  return enter.lookup("frame_name");
}

/// The variable that an `Exit` takes out of its loop.
static std::optional<LoopVariable> matchExit(Operation *exit) {
  NodeOp branch = matchTrait(exit->getOperand(0), NodeTrait::Switch);
  if (!branch || !isLoopSwitch(branch))
    return std::nullopt;
  return LoopVariable::match(branch.getOperand(0).getDefiningOp());
}

namespace mlir::qat {

class ScopeFinder {
public:
  ScopeFinder(ControlFlow &flow, const NodeIndex &index)
      : flow(flow), index(index) {}

  llvm::Error collect(ArrayRef<Operation *> nodes);
  llvm::Error sort(ArrayRef<Operation *> nodes);
  llvm::Error visit(Operation *node);
  llvm::Error finish();

private:
  struct Frame {
    SmallVector<Operation *> enters, nexts;
    Scope *scope = nullptr;
  };

  SmallVector<Operation *> getControlInputs(Operation *node) const;
  /// Narrows `scope` to the deepest among it and those that `node` reads.
  llvm::Error deepen(const Scope *&scope, Operation *node) const;
  llvm::Expected<const Scope *> findScope(Operation *node);
  llvm::Expected<const Scope *> openFrame(NodeOp enter);
  llvm::Expected<const Scope *> mergeSides(Operation *merge);
  void addSides(NodeOp gate, const Scope *parent);
  void markLists(Operation *node);
  void chooseLeader(Scope &frame);
  Scope &addScope(const Scope *parent) {
    return flow.scopes.emplace_back(Scope{parent, parent->depth + 1});
  }

  ControlFlow &flow;
  const NodeIndex &index;
  llvm::MapVector<Attribute, Frame> frames;
  DenseMap<std::pair<const Scope *, Value>, const Scope *> falseSides;
};

} // namespace mlir::qat

SmallVector<Operation *> ScopeFinder::getControlInputs(Operation *node) const {
  SmallVector<Operation *> sources;
  if (ArrayAttr after = cast<NodeInterface>(node).getAfterAttr())
    for (StringRef name : after.getAsValueRange<StringAttr>())
      if (Operation *source = index.lookupNode(name))
        sources.push_back(source);
  return sources;
}

llvm::Error ScopeFinder::collect(ArrayRef<Operation *> nodes) {
  using enum NodeTrait;
  for (Operation *op : llvm::make_filter_range(nodes, isControlNode)) {
    auto node = cast<NodeOp>(op);
    if (node.getNumOperands() != (hasTrait(op, Switch | Merge) ? 2 : 1) ||
        node.getNumResults() != node.getNumOperands())
      return refuse(node, "has a number of inputs or outputs that no loop or "
                          "branch gives it");
    if (hasTrait(node, Enter) && !getFrameName(node))
      return refuse(node, "names no frame");
    if (hasTrait(node, Enter))
      frames[getFrameName(node)].enters.push_back(node);
    else if (std::optional<LoopVariable> variable = LoopVariable::match(node))
      frames[getFrameName(variable->enter)].nexts.push_back(variable->next);
    else if (hasTrait(node, Exit) && !matchExit(node))
      return refuse(node, "does not take a variable out of a loop");
  }
  return llvm::Error::success();
}

llvm::Error ScopeFinder::sort(ArrayRef<Operation *> nodes) {
  // After the nodes come two more vertices for each frame: its start and end.
  DenseMap<Operation *, size_t> numbers;
  for (auto [number, node] : llvm::enumerate(nodes))
    numbers[node] = number;
  std::vector<SmallVector<size_t, 2>> later(nodes.size() + 2 * frames.size());
  std::vector<size_t> waiting(later.size());
  auto link = [&](size_t from, size_t to) {
    later[from].push_back(to);
    ++waiting[to];
  };
  auto getStart = [&](NodeOp enter) {
    return nodes.size() +
           2 * (frames.find(getFrameName(enter)) - frames.begin());
  };
  for (auto [number, node] : llvm::enumerate(nodes)) {
    size_t reader = number;
    if (isControlNode(node)) {
      std::optional<LoopVariable> variable = LoopVariable::match(node);
      if (hasTrait(node, NodeTrait::Enter))
        link(reader = getStart(cast<NodeOp>(node)), number);
      else if (variable && numbers.contains(variable->next))
        link(numbers[variable->next], getStart(variable->enter) + 1);
      else if (hasTrait(node, NodeTrait::Exit) &&
               frames.contains(getFrameName(matchExit(node)->enter)))
        link(getStart(matchExit(node)->enter) + 1, number);
    }
    SmallVector<Operation *> sources = getControlInputs(node);
    for (Value operand : node->getOperands())
      sources.push_back(operand.getDefiningOp());
    for (Operation *source : sources)
      if (numbers.contains(source) && !closesLoop(source))
        link(numbers[source], reader);
  }

  using Entry = std::pair<bool, size_t>;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> ready;
  auto release = [&](size_t number) {
    if (waiting[number] == 0)
      ready.emplace(number < nodes.size() &&
                        hasTrait(nodes[number], NodeTrait::WritesVariable),
                    number);
  };
  llvm::for_each(llvm::seq(later.size()), release);
  while (!ready.empty()) {
    size_t number = ready.top().second;
    ready.pop();
    if (number < nodes.size())
      flow.order.push_back(nodes[number]);
    for (size_t next : later[number]) {
      --waiting[next];
      release(next);
    }
  }
  for (auto [node, count] : llvm::zip(nodes, waiting))
    if (count != 0)
      return refuse(node, "waits for a loop that waits for it");
  return llvm::Error::success();
}

llvm::Error ScopeFinder::deepen(const Scope *&scope, Operation *node) const {
  SmallVector<const Scope *> read;
  for (Value operand : node->getOperands())
    if (!closesLoop(operand.getDefiningOp()))
      read.push_back(flow.getScope(operand));
  for (Operation *source : getControlInputs(node))
    read.push_back(flow.getScope(source));
  for (const Scope *other : read) {
    if (scope->contains(other))
      scope = other;
    else if (!other->contains(scope))
      return refuse(node, "reads from two loops or branches that do not nest");
  }
  return llvm::Error::success();
}

llvm::Expected<const Scope *> ScopeFinder::openFrame(NodeOp enter) {
  Frame &frame = frames[getFrameName(enter)];
  if (frame.scope)
    return frame.scope;
  const Scope *parent = flow.getRoot();
  for (Operation *other : frame.enters)
    if (llvm::Error error = deepen(parent, other))
      return error;
  frame.scope = &addScope(parent);
  frame.scope->frame = getFrameName(enter);
  return frame.scope;
}

void ScopeFinder::addSides(NodeOp gate, const Scope *parent) {
  Value predicate = gate.getOperand(1);
  while (NodeOp identity = matchTrait(predicate, NodeTrait::Forwards))
    predicate = identity.getOperand(0);
  const Scope *&known = falseSides[{parent, predicate}];
  if (!known) {
    Scope &no = addScope(parent), &yes = addScope(parent);
    no.gate = yes.gate = gate;
    yes.side = true;
    yes.sibling = known = &no;
    no.sibling = &yes;
  }
  flow.sides[gate] = known;
}

llvm::Expected<const Scope *> ScopeFinder::mergeSides(Operation *merge) {
  if (std::optional<LoopVariable> variable = LoopVariable::match(merge)) {
    Scope *frame = frames[getFrameName(variable->enter)].scope;
    if (!frame)
      return refuse(merge, "is cut off from the start of its loop");
    frame->variables.push_back(*variable);
    return frame;
  }
  const Scope *first = flow.getScope(merge->getOperand(0));
  if (first->sibling != flow.getScope(merge->getOperand(1)) ||
      isLoopSwitch(first->gate))
    return refuse(merge, "does not join the two sides of one branch");
  return first->parent;
}

llvm::Expected<const Scope *> ScopeFinder::findScope(Operation *node) {
  using enum NodeTrait;
  bool isControl = isControlNode(node);
  if (isControl && hasTrait(node, Enter))
    return openFrame(cast<NodeOp>(node));
  if (isControl && hasTrait(node, Merge))
    return mergeSides(node);
  const Scope *scope = flow.getRoot();
  if (llvm::Error error = deepen(scope, node))
    return error;
  if (!isControl)
    return scope;
  if (hasTrait(node, Switch)) {
    if (isLoopSwitch(node) &&
        (!scope->isFrame() ||
         !LoopVariable::match(node->getOperand(0).getDefiningOp())))
      return refuse(node, "switches on a loop's condition, but not a variable");
    addSides(cast<NodeOp>(node), scope);
    return scope;
  }
  const Scope *around = scope->getFrame();
  if (!around->isFrame())
    return refuse(node, "lies in no loop");
  Scope &frame = *frames[around->frame].scope;
  if (hasTrait(node, Exit)) {
    frame.exits.push_back(cast<NodeOp>(node));
    return frame.parent;
  }
  if (hasTrait(node, LoopCondition) &&
      (scope != &frame || std::exchange(frame.condition, cast<NodeOp>(node))))
    return refuse(node, "is not the one condition of its loop");
  return scope;
}

void ScopeFinder::markLists(Operation *node) {
  using enum NodeTrait;
  if (hasTrait(node, WritesList))
    flow.lists.insert_range(node->getResults().take_front(
        hasTrait(node, ReadsList) ? 1 : node->getNumResults()));
  if (flow.lists.empty())
    return;
  bool forwards = hasTrait(node, Forwards);
  for (OpResult port : node->getResults()) {
    unsigned source = forwards ? port.getResultNumber() : 0;
    if ((forwards || isControlNode(node)) && source < node->getNumOperands() &&
        flow.lists.contains(node->getOperand(source)))
      flow.lists.insert(port);
  }
}

llvm::Error ScopeFinder::visit(Operation *node) {
  llvm::Expected<const Scope *> scope = findScope(node);
  if (!scope)
    return scope.takeError();
  if ((*scope)->depth > kMostScopes)
    return refuse(node, "lies in more than " + Twine(kMostScopes) +
                            " branches, or half as many loops");
  if (*scope != flow.getRoot())
    flow.nodeScopes[node] = *scope;
  markLists(node);
  return llvm::Error::success();
}

/// Puts first a variable that the loop needs whatever its results are.
void ScopeFinder::chooseLeader(Scope &frame) {
  SetVector<Operation *> read;
  read.insert(frame.condition);
  for (size_t visited = 0; visited < read.size(); ++visited)
    for (Value operand : read[visited]->getOperands())
      if (Operation *source = operand.getDefiningOp();
          frame.contains(flow.getScope(source)) && !closesLoop(source))
        read.insert(source);
  std::multimap<std::pair<bool, bool>, LoopVariable, std::greater<>> ranked;
  for (const LoopVariable &variable : frame.variables)
    ranked.insert(
        {{bool(variable.branch), read.contains(variable.merge)}, variable});
  llvm::copy(llvm::make_second_range(ranked), frame.variables.begin());
}

llvm::Error ScopeFinder::finish() {
  for (auto &[name, frame] : frames) {
    Scope *scope = frame.scope;
    if (!scope)
      continue;
    const Scope *ended =
        scope->condition
            ? falseSides.lookup({scope, scope->condition.getResult(0)})
            : nullptr;
    if (!ended || scope->variables.empty())
      return refuse(frame.enters.front(), "enters a loop that never ends");
    for (Operation *next : frame.nexts) {
      const Scope *&own = flow.nodeScopes[next];
      if (own != scope && own != ended->sibling)
        return refuse(next, "does not lie in the body of its loop");
      own = ended->sibling;
    }
    chooseLeader(*scope);
  }
  return llvm::Error::success();
}

llvm::Expected<ControlFlow> ControlFlow::analyze(ArrayRef<Operation *> nodes,
                                                 const NodeIndex &index) {
  ControlFlow flow;
  ScopeFinder finder(flow, index);
  if (llvm::Error error = finder.collect(nodes))
    return error;
  if (llvm::Error error = finder.sort(nodes))
    return error;
  for (Operation *node : flow.order)
    if (llvm::Error error = finder.visit(node))
      return error;
  if (llvm::Error error = finder.finish())
    return error;
  flow.findStructures();
  return flow;
}

std::optional<ControlFlow> ControlFlow::ofStructured(GraphOp graph) {
  if (!isStructured(graph))
    return std::nullopt;
  return llvm::expectedToOptional(
      analyze(llvm::to_vector(llvm::make_pointer_range(*graph.getBody())),
              NodeIndex(graph)));
}
