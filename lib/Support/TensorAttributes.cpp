// Moves tensors into and out of attributes.

#include "qat/Support/Tensor.h"

#include "mlir/IR/AsmState.h"
#include "mlir/IR/AttrTypeSubElements.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Operation.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Support/xxhash.h"

#include <cstring>

using namespace mlir;
using namespace mlir::qat;

/// Up to this size a tensor is printed in place, where it can be read.
static constexpr size_t kLargestInlineBytes = 4096;

static thread_local PrivateResources *innermost = nullptr;

PrivateResources::PrivateResources() : outer(std::exchange(innermost, this)) {}

PrivateResources::~PrivateResources() {
  innermost = outer;
  if (outer)
    outer->owned.insert_range(owned);
}

static Tensor readDense(DenseIntOrFPElementsAttr dense, ScalarType type) {
  Tensor tensor(type, dense.getType().getShape());
  char *bytes = tensor.getMutableBytes().data();
  ArrayRef<char> raw = dense.getRawData();
  if (type == ScalarType::Bool)
    llvm::copy(dense.getValues<bool>(), bytes);
  else if (!dense.isSplat())
    llvm::copy(raw, bytes);
  else if (llvm::any_of(raw, [](char byte) { return byte != 0; }))
    for (int64_t index = 0; index < tensor.size(); ++index)
      llvm::copy(raw, bytes + index * raw.size());
  return tensor;
}

FailureOr<Tensor> Tensor::fromAttr(Attribute attr) {
  auto elements = dyn_cast_or_null<ElementsAttr>(attr);
  if (!elements)
    return failure();
  std::optional<ScalarType> type = getScalarType(elements.getElementType());
  if (!type)
    return failure();
  if (auto dense = dyn_cast<DenseIntOrFPElementsAttr>(attr))
    return readDense(dense, *type);

  auto resource = dyn_cast<DenseResourceElementsAttr>(attr);
  if (!resource || !resource.getRawHandle().getBlob())
    return failure();
  ArrayRef<char> data = resource.getData();
  if (data.size() != elements.getNumElements() * getByteSize(*type))
    return failure();
  // Data that may be released lives on in the tensor.
  std::shared_ptr<char> owner;
  for (PrivateResources *scope = innermost; scope && !owner;
       scope = scope->outer)
    owner = scope->owned.lookup(resource.getRawHandle().getResource()).lock();
  if (owner.get() != data.data())
    owner = {const_cast<char *>(data.data()), [](char *) {}};
  Tensor tensor(*type, elements.getShapedType().getShape(), std::move(owner));
  tensor.borrowed = true;
  return tensor;
}

ElementsAttr Tensor::toAttr(MLIRContext *context) const {
  RankedTensorType tensorType = getTensorType(context);
  ArrayRef<char> bytes = getBytes();
  if (type == ScalarType::Bool)
    return DenseElementsAttr::get(
        tensorType, ArrayRef(llvm::map_to_vector(
                        bytes, [](char byte) -> bool { return byte; })));
  if (bytes.size() <= kLargestInlineBytes)
    return DenseElementsAttr::getFromRawBuffer(tensorType, bytes);
  size_t width = getByteSize(type);
  if (bytes.drop_front(width) == bytes.drop_back(width))
    return DenseElementsAttr::getFromRawBuffer(tensorType,
                                               bytes.take_front(width));

  std::shared_ptr<char> owner = storage;
  if (borrowed) {
    owner = Tensor(type, shape).storage;
    llvm::copy(bytes, owner.get());
  }
  AsmResourceBlob blob = UnmanagedAsmResourceBlob::allocateWithAlign(
      {owner.get(), bytes.size()}, borrowed ? kAlignment : width,
      [owner](void *, size_t, size_t) {});
  // The context probes numbered variants of a taken name one by one, so
  // distinct names keep creation linear.
  uint64_t hash =
      llvm::xxh3_64bits(StringRef(bytes.data(), kLargestInlineBytes));
  auto resource = DenseResourceElementsAttr::get(
      tensorType, "t" + llvm::utohexstr(uint32_t(hash)), std::move(blob));
  if (innermost)
    innermost->owned[resource.getRawHandle().getResource()] = owner;
  return resource;
}

static SetVector<DenseResourceElementsAttr> collectResources(Operation *root) {
  SetVector<DenseResourceElementsAttr> resources;
  AttrTypeWalker walker;
  walker.addWalk(
      [&](DenseResourceElementsAttr resource) { resources.insert(resource); });
  root->walk([&](Operation *op) {
    NamedAttrList attrs(op->getDiscardableAttrDictionary());
    op->getName().populateInherentAttrs(op, attrs);
    for (NamedAttribute attr : attrs)
      walker.walk(attr.getValue());
  });
  return resources;
}

void PrivateResources::releaseAllBut(ArrayRef<Operation *> roots) {
  decltype(owned) kept;
  for (Operation *root : roots)
    for (DenseResourceElementsAttr resource : collectResources(root))
      if (auto found = owned.find(resource.getRawHandle().getResource());
          found != owned.end())
        kept.insert(*found);
  for (void *entry : llvm::make_first_range(owned))
    if (!kept.contains(entry))
      static_cast<DialectResourceBlobManager::BlobEntry *>(entry)->setBlob(
          AsmResourceBlob());
  owned = std::move(kept);
}

ResourceReleaser::ResourceReleaser(Operation *root)
    : root(root), before(collectResources(root).takeVector()) {}

void ResourceReleaser::release() {
  SmallVector<DenseResourceElementsAttr> candidates = std::exchange(before, {});
  if (!innermost)
    return;
  DenseSet<const void *> live;
  for (DenseResourceElementsAttr resource : collectResources(root))
    live.insert(resource.getRawHandle().getResource());
  for (DenseResourceElementsAttr resource : candidates) {
    auto *entry = resource.getRawHandle().getResource();
    if (live.contains(entry) || innermost->owned.lookup(entry).lock().get() !=
                                    resource.getData().data())
      continue;
    // Assigning to a blob runs the deleter of its old data.
    entry->setBlob(AsmResourceBlob());
    innermost->owned.erase(entry);
  }
}
