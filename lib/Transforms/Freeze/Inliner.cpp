#include "Steps.h"

#include "qat/TensorFlow/OpTable.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qat;

static constexpr unsigned kMaxCallDepth = 100;
static constexpr int64_t kMaxInlinedNodes = 500'000;
static constexpr int64_t kMaxInlinedBytes = int64_t(1) << 31;

Inliner::Inliner(GraphOp graph, NodeIndex &index, FunctionLibrary library)
    : index(index), library(std::move(library)),
      hasFrames(llvm::any_of(graph.getOps<NodeOp>(), [](NodeOp node) {
        return hasTrait(node, NodeTrait::Switch | NodeTrait::Enter);
      })) {}

FuncAttr Inliner::getCallee(Operation *op) const {
  auto node = dyn_cast<NodeOp>(op);
  if (!node)
    return nullptr;
  if (hasTrait(node, NodeTrait::Call))
    return node.lookup<FuncAttr>("f");
  if (!library.contains(node.getOpName()))
    return nullptr;
  DictionaryAttr attrs = node.getAttrsAttr();
  return FuncAttr::get(node.getContext(), node.getOpNameAttr(),
                       attrs ? attrs : DictionaryAttr::get(node.getContext()));
}

LogicalResult Inliner::checkNesting(NodeOp site, StringAttr function) const {
  const Frame *caller = frames.lookup(site);
  for (const Frame *frame = caller; frame; frame = frame->caller)
    if (frame->function == function)
      return emitError(site.getLoc(), "function '")
             << function.getValue() << "' is recursive, and cannot be inlined";
  if (caller && caller->depth >= kMaxCallDepth)
    return emitError(site.getLoc(),
                     "calls are nested deeper than the limit of ")
           << kMaxCallDepth;
  return success();
}

/// Roughly the memory of a node that no other copy of it shares.
static int64_t countOwnBytes(NodeOp node) {
  // A name is held by the context, by the index and by control edges.
  int64_t bytes = 4 * node.getNodeName().size() +
                  64 * (node.getNumOperands() + node.getNumResults());
  if (ArrayAttr after = node.getAfterAttr())
    bytes += 8 * after.size();
  if (DictionaryAttr attrs = node.getAttrsAttr())
    attrs.walk([&](Attribute attr) {
      if (auto resource = dyn_cast<DenseResourceElementsAttr>(attr))
        bytes += resource.getData().size();
      else if (auto dense = dyn_cast<DenseIntOrFPElementsAttr>(attr))
        bytes += dense.getRawData().size();
      else if (auto text = dyn_cast<StringAttr>(attr))
        bytes += text.size();
    });
  return bytes;
}

/// The size of a function with its calls inlined, so that a refusal need not
/// wait for the growth. Recursion and nesting are left to `checkNesting`.
int64_t Inliner::countNodes(StringRef function, unsigned depth) {
  if (depth > kMaxCallDepth || !library.contains(function) ||
      !nodeCounts.try_emplace(function, 0).second)
    return nodeCounts.lookup(function);
  int64_t count = library.getNumNodes(function);
  for (StringRef callee : library.getCallees(function))
    count =
        std::min(count + countNodes(callee, depth + 1), kMaxInlinedNodes + 1);
  return nodeCounts[function] = count;
}

static LogicalResult reportGrowth(NodeOp site) {
  return emitError(site.getLoc(), "inlining adds more than the limit of ")
         << kMaxInlinedNodes << " nodes or " << kMaxInlinedBytes << " bytes";
}

LogicalResult Inliner::checkGrowth(NodeOp site, ArrayRef<NodeOp> added) {
  addedNodes += added.size();
  for (NodeOp node : added)
    addedBytes += countOwnBytes(node);
  if (addedNodes <= kMaxInlinedNodes && addedBytes <= kMaxInlinedBytes)
    return success();
  return reportGrowth(site);
}

static void addControlInputs(NodeOp node, ArrayRef<Attribute> names) {
  SetVector<Attribute> all;
  if (ArrayAttr own = node.getAfterAttr())
    all.insert_range(own);
  all.insert_range(names);
  if (!all.empty())
    node.setAfterAttr(ArrayAttr::get(node.getContext(), all.getArrayRef()));
}

/// A function of TensorFlow 1 names no control results, and runs its updates
/// all the same. One in a branch may be dead, and cannot be awaited.
static SmallVector<Attribute> findAwaited(const FunctionInstance &instance) {
  SmallVector<NodeOp> awaited = instance.controlResults;
  if (awaited.empty() && llvm::none_of(instance.nodes, [](NodeOp node) {
        return hasTrait(node, NodeTrait::Switch);
      }))
    awaited = llvm::filter_to_vector(instance.nodes, [](NodeOp node) {
      return hasTrait(node, NodeTrait::WritesVariable);
    });
  return llvm::map_to_vector(
      awaited, [](NodeOp node) -> Attribute { return node.getNodeNameAttr(); });
}

/// The body runs when the call would have, and the call ends when it has.
void Inliner::inheritControl(NodeOp site, ValueRange arguments,
                             const FunctionInstance &instance) {
  OpBuilder builder(site);
  std::string name = (site.getNodeName() + "/start").str();
  NodeOp start;
  // Inside a v1 conditional or loop, an argument is what places the call there.
  if (hasFrames && !arguments.empty()) {
    start = index.createNode(builder, name, "Identity", {},
                             getElementTypeOrSelf(arguments.front()));
    rewriteAsIdentity(start, arguments.front());
  } else if (site.getAfterAttr()) {
    start = index.createNode(builder, name, "NoOp", {}, {});
  }
  if (start) {
    start.setAfterAttr(site.getAfterAttr());
    DenseSet<Operation *> body(instance.nodes.begin(), instance.nodes.end());
    for (NodeOp node : instance.nodes)
      if (llvm::none_of(node.getOperands(), [&](Value operand) {
            return body.contains(operand.getDefiningOp());
          }))
        addControlInputs(node, start.getNodeNameAttr());
  }
  addControlInputs(site, findAwaited(instance));
}

FailureOr<SmallVector<Operation *>>
Inliner::expand(NodeOp site, FuncAttr function, ValueRange arguments) {
  StringAttr name = function.getFunction();
  if (failed(checkNesting(site, name)))
    return failure();
  // Every name of the body repeats the prefix.
  int64_t count = countNodes(name);
  if (addedNodes + count > kMaxInlinedNodes ||
      int64_t(site.getNodeName().size()) * count > kMaxInlinedBytes / 4)
    return reportGrowth(site);
  OpBuilder builder(site);
  FailureOr<FunctionInstance> instance =
      library.instantiate(builder, site.getLoc(), index, name,
                          function.getAttrs(), arguments, site.getNodeName());
  if (failed(instance) || failed(checkGrowth(site, instance->nodes)))
    return failure();
  if (instance->results.size() != site.getNumResults())
    return emitError(site.getLoc(), "function '")
           << name.getValue() << "' returns " << instance->results.size()
           << " results, but the call declares " << site.getNumResults();

  const Frame *caller = frames.lookup(site);
  const Frame *frame =
      new (frameStorage) Frame{name, caller, caller ? caller->depth + 1 : 1};
  for (NodeOp node : instance->nodes)
    frames[node] = frame;
  inheritControl(site, arguments, *instance);
  rewriteAsIdentity(site, instance->results);
  return llvm::to_vector_of<Operation *>(instance->nodes);
}

LogicalResult Inliner::inlineCalls(ArrayRef<Operation *> nodes) {
  SmallVector<Operation *> pending(llvm::reverse(nodes));
  while (!pending.empty()) {
    Operation *node = pending.pop_back_val();
    FuncAttr callee = getCallee(node);
    if (!callee)
      continue;
    FailureOr<SmallVector<Operation *>> body =
        expand(cast<NodeOp>(node), callee, node->getOperands());
    if (failed(body))
      return failure();
    llvm::append_range(pending, llvm::reverse(*body));
  }
  return success();
}

LogicalResult Inliner::inlineFunction(NodeOp site, FuncAttr function,
                                      ValueRange arguments) {
  FailureOr<SmallVector<Operation *>> body = expand(site, function, arguments);
  return failed(body) ? failure() : inlineCalls(*body);
}

NodeOp Inliner::createCall(NodeOp site, const Twine &name, ValueRange arguments,
                           ArrayRef<Type> resultDTypes) {
  OpBuilder builder(site);
  NodeOp call = index.createNode(builder, name, "PartitionedCall", arguments,
                                 resultDTypes);
  const Frame *frame = frames.lookup(site);
  frames[call] = frame;
  return call;
}

FailureOr<NodeOp> Inliner::inlineCopy(NodeOp site, const Twine &name,
                                      FuncAttr function, ValueRange arguments,
                                      ArrayRef<Type> resultDTypes) {
  NodeOp call = createCall(site, name, arguments, resultDTypes);
  if (failed(checkGrowth(site, call)) ||
      failed(inlineFunction(call, function, arguments)))
    return failure();
  return call;
}

FailureOr<NodeOp> Inliner::inlineWithin(NodeOp site, const Twine &name,
                                        FuncAttr function, ValueRange arguments,
                                        ArrayRef<Type> resultDTypes,
                                        NodeOp pivot,
                                        SmallVectorImpl<NodeOp> &loops) {
  hasFrames = true;
  NodeOp call = createCall(site, name, arguments, resultDTypes);
  addControlInputs(call, pivot.getNodeNameAttr());
  // The body comes to stand between the pivot and the call.
  Operation *before = call->getPrevNode();
  if (failed(checkGrowth(site, call)) ||
      failed(inlineFunction(call, function, arguments)))
    return failure();
  for (Operation *op = before->getNextNode(); op != call;
       op = op->getNextNode())
    if (hasTrait(op, NodeTrait::Loop))
      loops.push_back(cast<NodeOp>(op));
  return call;
}

void Inliner::addGrowth(int64_t nodes, int64_t bytes) {
  addedNodes += nodes;
  addedBytes += bytes;
}

bool Inliner::hasRoom() const {
  return addedNodes <= kMaxInlinedNodes / 5 &&
         addedBytes <= kMaxInlinedBytes / 5;
}

LogicalResult qat::inlineCalls(GraphOp graph) {
  FailureOr<FunctionLibrary> library = FunctionLibrary::read(graph);
  if (failed(library))
    return failure();
  NodeIndex index(graph);
  return Inliner(graph, index, std::move(*library))
      .inlineCalls(llvm::to_vector(llvm::make_pointer_range(*graph.getBody())));
}
