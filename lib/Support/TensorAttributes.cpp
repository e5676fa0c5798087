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
  Tensor tensor(*type, elements.getShapedType().getShape(),
                {const_cast<char *>(data.data()), [](char *) {}});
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

  AsmResourceBlob blob =
      borrowed
          ? HeapAsmResourceBlob::allocateAndCopyWithAlign(
                bytes, kAlignment, /*dataIsMutable=*/false)
          : UnmanagedAsmResourceBlob::allocateWithAlign(
                bytes, width, [owner = storage](void *, size_t, size_t) {});
  // The context probes numbered variants of a taken name one by one, so
  // distinct names keep creation linear.
  uint64_t hash =
      llvm::xxh3_64bits(StringRef(bytes.data(), kLargestInlineBytes));
  return DenseResourceElementsAttr::get(
      tensorType, "t" + llvm::utohexstr(uint32_t(hash)), std::move(blob));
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

ResourceReleaser::ResourceReleaser(Operation *root)
    : root(root), before(collectResources(root).takeVector()) {}

void ResourceReleaser::release() {
  DenseSet<const void *> live;
  for (DenseResourceElementsAttr resource : collectResources(root))
    live.insert(resource.getRawHandle().getResource());
  for (DenseResourceElementsAttr resource : before)
    if (!live.contains(resource.getRawHandle().getResource()))
      // Assigning to a blob runs the deleter of its old data.
      resource.getRawHandle().getResource()->setBlob(AsmResourceBlob());
  before.clear();
}
