// Gives each variable what the model's own Saver would assign to it. A key need
// not be the variable's name: TensorFlow 2 files variables under their paths in
// the object graph, and a Saver may read a moving average in a weight's place.

#include "RestoreGraph.h"

#include "qat/Dialect/Constants.h"
#include "qat/Formats/Checkpoint.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qat;

StringRef qat::getStorageName(NodeOp variable) {
  // TensorFlow's name for a resource that is shared with no other.
  constexpr StringLiteral kAnonymous = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";
  auto name = variable.lookup<StringAttr>("shared_name");
  return name && !name.empty() && name.getValue() != kAnonymous
             ? name.getValue()
             : variable.getNodeName();
}

/// Keeps `count` positions of `axis`, from `start`.
static Tensor sliceAxis(const Tensor &tensor, size_t axis, int64_t start,
                        int64_t count) {
  SmallVector<int64_t> shape(tensor.getShape());
  int64_t whole = std::exchange(shape[axis], count);
  Tensor result(tensor.getType(), shape);
  int64_t unit = llvm::product_of(ArrayRef(shape).drop_front(axis + 1)) *
                 getByteSize(tensor.getType());
  int64_t rows =
      result.size() ? llvm::product_of(ArrayRef(shape).take_front(axis)) : 0;
  for (int64_t row = 0; row < rows; ++row)
    llvm::copy(
        tensor.getBytes().slice((row * whole + start) * unit, count * unit),
        result.getMutableBytes().begin() + row * count * unit);
  return result;
}

static FailureOr<Tensor> takeSlice(Tensor tensor, StringRef slice) {
  SmallVector<StringRef> extents;
  slice.rsplit(' ').second.split(extents, ':');
  if (int64_t(extents.size()) != tensor.getRank())
    return failure();
  for (auto [axis, extent] : llvm::enumerate(extents)) {
    if (extent == "-")
      continue;
    uint32_t start = 0, count = 0;
    if (extent.split(',').first.getAsInteger(10, start) ||
        extent.split(',').second.getAsInteger(10, count) ||
        int64_t(start) + count > tensor.getShape()[axis])
      return failure();
    tensor = sliceAxis(tensor, axis, start, count);
  }
  return tensor;
}

static LogicalResult checkFit(NodeOp variable, const Tensor &value,
                              StringRef key) {
  RankedTensorType stored = value.getTensorType(variable.getContext());
  auto dtype = variable.lookup<TypeAttr>("dtype");
  auto shape = variable.lookup<ShapeAttr>("shape");
  // In the oldest variable op, no sizes may also mean an unknown shape.
  bool hasShape = shape && !shape.getUnranked() &&
                  !(variable.is("Variable") && shape.getSizes().empty());
  if ((!dtype || getValueType(dtype.getValue()) == stored.getElementType()) &&
      (!hasShape ||
       succeeded(verifyCompatibleShape(shape.getSizes(), stored.getShape()))))
    return success();
  InFlightDiagnostic error = emitError(variable.getLoc(), "the checkpoint's '")
                             << key << "' is " << stored
                             << ", but the variable is";
  if (dtype)
    error << " " << getDTypeName(dtype.getValue());
  if (hasShape)
    error << " of " << shape;
  return error;
}

namespace {
class VariableBinder {
public:
  VariableBinder(RestoreGraph &restores, Checkpoint &checkpoint);

  LogicalResult bind(NodeOp variable);

private:
  bool has(StringRef key) const { return llvm::binary_search(keys, key); }
  bool canRestore(const Saver &saver) const;
  SmallVector<const Restoration *> findRestorations(NodeOp variable) const;
  FailureOr<Tensor> read(NodeOp variable, CheckpointEntry entry);
  LogicalResult restore(NodeOp variable, const Restoration &restoration);
  LogicalResult bindByName(NodeOp variable);

  RestoreGraph &restores;
  Checkpoint &checkpoint;
  SmallVector<StringRef> keys;
  /// The first group that restores a variable decides its value.
  SmallVector<SmallVector<const Saver *>> groups;
  llvm::StringMap<Tensor> cache;
};
} // namespace

/// Freezing reports a variable that has no value, if it is needed.
static LogicalResult leaveUnbound(NodeOp variable, const Twine &reason) {
  variable->setDiscardableAttr(kNoValueAttr,
                               StringAttr::get(variable.getContext(), reason));
  return success();
}

static LogicalResult attach(NodeOp variable, const Tensor &value,
                            StringRef key) {
  if (failed(checkFit(variable, value, key)))
    return failure();
  setVariableValue(variable, value.toAttr(variable.getContext()));
  variable->removeDiscardableAttr(kNoValueAttr);
  return success();
}

bool VariableBinder::canRestore(const Saver &saver) const {
  return llvm::all_of(saver.keys.keys(),
                      [&](StringRef key) { return has(key); });
}

VariableBinder::VariableBinder(RestoreGraph &restores, Checkpoint &checkpoint)
    : restores(restores), checkpoint(checkpoint), keys(checkpoint.getKeys()) {
  // A Saver with exactly the checkpoint's keys undoes the saving of it.
  SmallVector<const Saver *> all, fitting, writers;
  for (const Saver &saver : llvm::make_second_range(restores.savers)) {
    all.push_back(&saver);
    if (!canRestore(saver))
      continue;
    fitting.push_back(&saver);
    if (saver.keys.size() == keys.size())
      writers.push_back(&saver);
  }
  const Saver *own = &restores.own;
  if (own->variables.empty())
    groups = {writers, fitting, all};
  else if (canRestore(*own))
    groups = {{own}, writers};
  else
    groups = {writers, {own}};
}

SmallVector<const Restoration *>
VariableBinder::findRestorations(NodeOp variable) const {
  SmallVector<const Restoration *> found;
  for (const auto &group : groups) {
    for (const Saver *saver : group)
      if (auto listed = saver->variables.find(getStorageName(variable));
          listed != saver->variables.end())
        llvm::append_range(found, llvm::make_pointer_range(listed->second));
    if (!found.empty())
      break;
  }
  return found;
}

FailureOr<Tensor> VariableBinder::read(NodeOp variable, CheckpointEntry entry) {
  Tensor &whole = cache[entry.key];
  if (!whole)
    if (llvm::Error error = checkpoint.read(entry.key).moveInto(whole))
      return emitError(variable.getLoc(), toString(std::move(error)));
  FailureOr<Tensor> value =
      entry.slice.empty() ? whole : takeSlice(whole, entry.slice);
  if (failed(value))
    return emitError(variable.getLoc(), "the slice '")
           << entry.slice << "' does not fit the checkpoint's '" << entry.key
           << "'";
  return value;
}

LogicalResult VariableBinder::restore(NodeOp variable,
                                      const Restoration &restoration) {
  SmallVector<Tensor> tensors;
  for (CheckpointEntry entry : restoration.entries) {
    FailureOr<Tensor> tensor = read(variable, entry);
    if (failed(tensor))
      return failure();
    tensors.push_back(*tensor);
  }
  StringRef key = restoration.entries.front().key;
  if (Tensor value = restores.evaluate(restoration, tensors))
    return attach(variable, value, key);
  return leaveUnbound(variable, "what the Saver makes of the checkpoint's '" +
                                    key + "' cannot be computed");
}

LogicalResult VariableBinder::bindByName(NodeOp variable) {
  for (StringRef key : {variable.getNodeName(), getStorageName(variable)}) {
    if (!has(key))
      continue;
    FailureOr<Tensor> value = read(variable, {key});
    return failed(value) ? failure() : attach(variable, *value, key);
  }
  return success();
}

LogicalResult VariableBinder::bind(NodeOp variable) {
  SmallVector<const Restoration *> found = findRestorations(variable);
  if (found.empty())
    return restores.own.variables.empty()
               ? bindByName(variable)
               : leaveUnbound(variable, "the model's Saver does not restore "
                                        "it, and no init op sets it");
  const Restoration *chosen = nullptr;
  StringRef missing;
  for (const Restoration *restoration : found) {
    const auto *absent =
        llvm::find_if(restoration->entries,
                      [&](CheckpointEntry entry) { return !has(entry.key); });
    if (absent != restoration->entries.end())
      missing = absent->key;
    else if (!chosen)
      chosen = restoration;
    else if (chosen->entries != restoration->entries)
      return leaveUnbound(
          variable, "one Saver restores it from '" +
                        chosen->entries.front().key + "' and another from '" +
                        restoration->entries.front().key +
                        "'; give the MetaGraph of the Saver that is meant");
  }
  return chosen
             ? restore(variable, *chosen)
             : leaveUnbound(variable, "the Saver restores it from '" + missing +
                                          "', which the checkpoint lacks");
}

LogicalResult qat::attachCheckpoint(GraphOp graph, StringRef prefix) {
  llvm::Expected<Checkpoint> checkpoint = Checkpoint::open(prefix);
  if (!checkpoint)
    return emitError(UnknownLoc::get(graph.getContext()),
                     toString(checkpoint.takeError()));
  auto variables = llvm::filter_to_vector(graph.getOps<NodeOp>(), isVariable);
  RestoreGraph restores(graph);
  if (failed(restores.analyze()))
    return failure();
  VariableBinder binder(restores, *checkpoint);
  for (NodeOp variable : variables)
    if (failed(binder.bind(variable)))
      return failure();
  return success();
}
