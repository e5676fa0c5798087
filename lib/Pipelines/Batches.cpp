#include "Batches.h"

#include "qat/Dialect/Samples.h"
#include "qat/Pipelines/Boundary.h"

using namespace mlir;
using namespace mlir::qat;

static std::optional<int64_t> getFixedBatchSize(const Feed &feed) {
  if (feed.hasExtraAxis())
    return 1;
  if (!feed.declared.hasRank() || feed.declared.getRank() == 0 ||
      feed.declared.isDynamicDim(0))
    return std::nullopt;
  return feed.declared.getDimSize(0);
}

FailureOr<Batches> Batches::plan(ArrayRef<Feed> feeds, Location loc) {
  Batches batches;
  for (const Feed &feed : feeds) {
    std::optional<int64_t> size = getFixedBatchSize(feed);
    if (!size || (*size == feed.data.getShape()[0] && !feed.hasExtraAxis()))
      continue;
    int64_t samples = feed.data.getShape()[0];
    // Axis 0 of a vector holds features, unless the vector is of one element.
    bool holdsSamples = feed.data.getRank() > 1 || *size == 1 ||
                        (batches.batchSize != 0 && samples == batches.samples);
    bool agrees = batches.batchSize == 0 ||
                  (batches.batchSize == *size && batches.samples == samples);
    if (!holdsSamples || !agrees || feed.data.size() == 0 || *size == 0)
      return emitError(loc)
             << "input '" << feed.tensor << "' is " << formatType(feed.declared)
             << ", but the array has the wrong shape: "
             << formatType(feed.data.getTensorType(loc.getContext()));
    batches.samples = samples;
    batches.batchSize = *size;
  }
  return batches;
}

int64_t Batches::size() const {
  return batchSize == 0 ? 1 : llvm::divideCeilSigned(samples, batchSize);
}

LogicalResult Batches::verifyFilling(func::FuncOp function) const {
  if (batchSize == 0 || samples % batchSize == 0 ||
      keepsSamplesApart(function, batchSize))
    return success();
  return emitError(UnknownLoc::get(function.getContext()), "the model takes ")
         << batchSize
         << " samples at a time and may mix them, so a last batch of "
         << samples % batchSize << " cannot be filled up; give a multiple of "
         << batchSize;
}

Tensor Batches::slice(const Feed &feed, int64_t batch) const {
  const Tensor &data = feed.data;
  if (feed.hasExtraAxis())
    return data.sliceRows(batch, 1).reshape(data.getShape().drop_front());
  if (batchSize == 0 || data.getRank() == 0 || data.getShape()[0] != samples ||
      getFixedBatchSize(feed) == samples)
    return data;
  int64_t first = batch * batchSize;
  if (first + batchSize <= samples)
    return data.sliceRows(first, batchSize);
  return data.gatherRows(batchSize, [&](int64_t row) {
    return std::min(first + row, samples - 1);
  });
}

LogicalResult Batches::collect(const Tensor &result, int64_t batch,
                               Tensor &whole) const {
  if (batchSize == 0) {
    whole = result;
    return success();
  }
  SmallVector<int64_t> shape(result.getShape());
  if (batchSize == 1 && (shape.empty() || shape[0] != 1))
    shape.insert(shape.begin(), 1);
  if (shape.empty() || shape[0] != batchSize)
    return failure();
  Tensor rows = result.reshape(shape);
  shape[0] = samples;
  if (!whole)
    whole = Tensor(result.getType(), shape);
  if (whole.getShape() != ArrayRef(shape))
    return failure();
  int64_t first = batch * batchSize,
          count = std::min(batchSize, samples - first);
  llvm::copy(rows.sliceRows(0, count).getBytes(),
             whole.sliceRows(first, count).getMutableBytes().begin());
  return success();
}
