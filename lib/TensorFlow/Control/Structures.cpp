// Groups the nodes of each loop and branch.

#include "qat/TensorFlow/ControlFlow.h"
#include "qat/TensorFlow/GraphOrder.h"
#include "qat/TensorFlow/OpTable.h"

#include "llvm/ADT/EquivalenceClasses.h"

using namespace mlir;
using namespace mlir::qat;

namespace mlir::qat {

class StructureFinder {
public:
  explicit StructureFinder(ControlFlow &flow) : flow(flow) {
    for (auto [position, node] : llvm::enumerate(flow.order))
      positions[node] = position;
  }

  void addLoop(const Scope &frame);
  /// `merges` all join `side` and its sibling.
  void addBranches(const Scope &side, ArrayRef<NodeOp> merges);

private:
  Structure gather(const Scope &scope, ArrayRef<NodeOp> results) const;
  bool readsOwnResult(const Structure &structure) const;
  void add(Structure structure);

  ControlFlow &flow;
  DenseMap<Operation *, size_t> positions;
};

} // namespace mlir::qat

Structure StructureFinder::gather(const Scope &scope,
                                  ArrayRef<NodeOp> results) const {
  Structure structure{&scope, llvm::to_vector(results)};
  auto isInside = [&](const Scope *other) {
    return scope.contains(other) ||
           (scope.sibling && scope.sibling->contains(other));
  };
  SetVector<Operation *> nodes;
  auto reach = [&](Value tensor) {
    if (isInside(flow.getScope(tensor)))
      nodes.insert(tensor.getDefiningOp());
    else
      structure.captured.insert(tensor);
  };
  if (NodeOp gate = scope.gate)
    reach(gate.getOperand(1));
  for (const LoopVariable &variable : scope.variables)
    nodes.insert(variable.merge);
  for (NodeOp result : results)
    llvm::for_each(result.getOperands(), reach);
  for (size_t visited = 0; visited < nodes.size(); ++visited) {
    llvm::for_each(nodes[visited]->getOperands(), reach);
    // Only a control edge may tie a nested structure to what it needs.
    const Scope *own = flow.getScope(nodes[visited]);
    if (!isInside(own))
      continue;
    if (NodeOp gate = own->gate)
      reach(gate.getOperand(1));
    for (const LoopVariable &variable : own->variables)
      nodes.insert(variable.merge);
  }
  structure.nodes.assign(nodes.begin(), nodes.end());
  return structure;
}

bool StructureFinder::readsOwnResult(const Structure &structure) const {
  size_t first = positions.at(structure.results.front());
  SetVector<Operation *> reached;
  auto reach = [&](Value tensor) {
    Operation *source = tensor.getDefiningOp();
    if (positions.lookup(source) >= first &&
        !(closesLoop(source) &&
          flow.getScope(source)->contains(structure.scope)))
      reached.insert(source);
  };
  llvm::for_each(structure.captured, reach);
  for (size_t visited = 0; visited < reached.size();)
    llvm::for_each(reached[visited++]->getOperands(), reach);
  return llvm::any_of(structure.results,
                      [&](NodeOp merge) { return reached.contains(merge); });
}

void StructureFinder::add(Structure structure) {
  const Structure &added = flow.structures.emplace_back(std::move(structure));
  for (NodeOp result : added.results)
    flow.byResult[result] = &added;
  if (added.scope->parent == flow.getRoot())
    for (Operation *node : added.nodes)
      flow.outermost.try_emplace(node, &added);
}

void StructureFinder::addLoop(const Scope &frame) {
  if (!frame.exits.empty())
    add(gather(frame, frame.exits));
}

void StructureFinder::addBranches(const Scope &side, ArrayRef<NodeOp> merges) {
  // Merges that share work belong together. Others may follow each other.
  llvm::EquivalenceClasses<Operation *> groups;
  DenseMap<Operation *, Operation *> owners;
  for (NodeOp merge : merges) {
    groups.insert(merge);
    SmallVector<Value> pending(merge.getOperands());
    while (!pending.empty()) {
      Operation *node = pending.pop_back_val().getDefiningOp();
      const Scope *own = flow.getScope(node);
      if (!side.contains(own) && !side.sibling->contains(own))
        continue;
      if (auto [owner, isNew] = owners.try_emplace(node, merge); isNew)
        llvm::append_range(pending, node->getOperands());
      else
        groups.unionSets(owner->second, merge);
    }
  }
  llvm::MapVector<Operation *, SmallVector<NodeOp>> members;
  for (NodeOp merge : merges)
    members[groups.getLeaderValue(merge)].push_back(merge);
  for (ArrayRef<NodeOp> group : llvm::make_second_range(members)) {
    Structure whole = gather(side, group);
    if (group.size() == 1 || !readsOwnResult(whole))
      add(std::move(whole));
    else
      for (NodeOp merge : group)
        add(gather(side, merge));
  }
}

void ControlFlow::findStructures() {
  if (scopes.size() == 1)
    return;
  StructureFinder finder(*this);
  for (const Scope &scope : scopes)
    if (scope.isFrame())
      finder.addLoop(scope);
  llvm::MapVector<const Scope *, SmallVector<NodeOp>> merges;
  for (Operation *node : order)
    if (hasTrait(node, NodeTrait::Merge) && !LoopVariable::match(node)) {
      const Scope *side = getScope(node->getOperand(0));
      merges[side->side ? side : side->sibling].push_back(cast<NodeOp>(node));
    }
  for (const auto &[side, joined] : merges)
    finder.addBranches(*side, joined);
}
