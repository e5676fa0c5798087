#include "qat/Calibration/Samples.h"

#include "qat/Analysis/GraphAnalysis.h"
#include "qat/Analysis/GraphOrder.h"

#include "llvm/Support/Process.h"

#include <sys/mman.h>

using namespace mlir;
using namespace mlir::qat;

/// A probe holds every tensor of a batch at once, often a hundred times this.
constexpr int64_t kInputBytesPerBatch = 1 << 17;

static TensorType getDeclared(Value input) {
  auto node = input.getDefiningOp<NodeOp>();
  TensorType type = node ? getDeclaredType(node) : TensorType();
  return type ? type : cast<TensorType>(input.getType());
}

/// Whether the input has no batch axis, so that it takes one sample at a time.
static bool hasExtraAxis(Value input, const Tensor &array) {
  TensorType type = getDeclared(input);
  return type.hasRank() && array.getRank() > type.getRank();
}

FailureOr<Samples> Samples::bind(GraphOp graph, ArrayRef<NamedTensor> arrays) {
  FailureOr<SmallVector<Value>> inputs = getGraphInputs(graph);
  if (failed(inputs))
    return failure();
  NodeIndex index(graph);
  Samples samples;
  samples.inputs = *inputs;
  for (Value input : *inputs) {
    const NamedTensor *array = llvm::find_if(arrays, [&](const auto &named) {
      return index.lookupTensor(named.name) == input;
    });
    if (array == arrays.end())
      return emitError(graph.getLoc(), "no samples are given for input '")
             << getTensorName(input) << "'";
    if (array->tensor.size() == 0)
      return emitError(graph.getLoc(), "the samples for input '")
             << array->name << "' are empty";
    samples.arrays.push_back(array->tensor);
  }
  if (failed(samples.chooseBatchSize()))
    return failure();
  return samples;
}

bool Samples::isStacked(const Tensor &array) const {
  return array.getRank() > 0 && array.getShape().front() == count;
}

LogicalResult Samples::chooseBatchSize() {
  auto isWhole = [](Value input, const Tensor &array) {
    TensorType type = getDeclared(input);
    return array.getRank() == 0 ||
           (type.hasStaticShape() && type.getShape() == array.getShape());
  };
  // An array that is just one value of its input may be a setting.
  std::pair<bool, size_t> weightiest;
  for (auto [input, array] : llvm::zip_equal(inputs, arrays)) {
    std::pair weight(!isWhole(input, array), array.getBytes().size());
    if (array.getRank() > 0 && weight > weightiest)
      weightiest = weight, count = array.getShape().front();
  }

  int64_t sampleBytes = 1;
  for (auto [input, array] : llvm::zip_equal(inputs, arrays)) {
    TensorType type = getDeclared(input);
    if (!isStacked(array) && isWhole(input, array))
      continue;
    if (!isStacked(array))
      return emitError(input.getLoc(), "has ")
             << array.getShape().front() << " samples, but another input has "
             << count;
    sampleBytes += std::ssize(array.getBytes()) / count;
    if (!type.hasRank() || type.getRank() == 0 || type.getDimSize(0) <= 0)
      continue;
    int64_t size = hasExtraAxis(input, array) ? 1 : type.getDimSize(0);
    if (isBatchFixed && size != batchSize)
      return emitError(input.getLoc(), "takes samples ")
             << size << " at a time, but another input takes " << batchSize;
    batchSize = size;
    isBatchFixed = true;
  }
  if (isBatchFixed)
    return success();

  // A size that divides the samples saves compiling for a second shape.
  auto most = std::min<int64_t>(
      count, llvm::bit_floor<uint64_t>(kInputBytesPerBatch / sampleBytes | 1));
  batchSize = most;
  while (count % batchSize != 0 && 2 * batchSize > most)
    --batchSize;
  if (count % batchSize != 0)
    batchSize = most;
  return success();
}

SmallVector<Tensor> Samples::getBatch(int64_t index) const {
  int64_t first = index * batchSize;
  int64_t rows = getRows(index);
  auto wrapAround = [&](int64_t row) { return (first + row) % count; };
  SmallVector<Tensor> batch;
  for (auto [input, array] : llvm::zip_equal(inputs, arrays)) {
    if (!isStacked(array))
      batch.push_back(array);
    else if (hasExtraAxis(input, array))
      batch.push_back(
          array.sliceRows(first, 1).reshape(array.getShape().drop_front()));
    else if (first + rows <= count)
      batch.push_back(array.sliceRows(first, rows));
    else
      batch.push_back(array.gatherRows(rows, wrapAround));
  }
  return batch;
}

SmallVector<int64_t> Samples::pickBatches(int64_t wanted) const {
  int64_t whole = std::max<int64_t>(count / batchSize, 1);
  int64_t picked = std::min(whole, (wanted + batchSize - 1) / batchSize);
  return llvm::map_to_vector(llvm::seq(picked),
                             [&](int64_t i) { return i * whole / picked; });
}

LogicalResult Samples::verifyFinite(int64_t index,
                                    ArrayRef<Tensor> batch) const {
  for (auto [input, array, data] : llvm::zip_equal(inputs, arrays, batch)) {
    if (!isFloat(data.getType()))
      continue;
    for (int64_t i = 0, size = data.size(); i < size; ++i) {
      double value = data.getFloat(i);
      if (std::isfinite(value))
        continue;
      int64_t sample =
          isStacked(array) ? index * batchSize + i / (array.size() / count) : 0;
      return emitError(UnknownLoc::get(input.getContext()), "sample ")
             << sample << " of input '" << getTensorName(input) << "' holds "
             << (std::isnan(value) ? "NaN" : "an infinite value");
    }
  }
  return success();
}

void Samples::evict(int64_t index) const {
#ifdef MADV_PAGEOUT
  uintptr_t page = llvm::sys::Process::getPageSizeEstimate();
  int64_t rows = std::min(count, (index + 1) * batchSize);
  for (const Tensor &array : arrays) {
    if (!isStacked(array))
      continue;
    // The system maps neighbouring pages too, so start from the first again.
    ArrayRef<char> seen = array.sliceRows(0, rows).getBytes();
    uintptr_t skip = -reinterpret_cast<uintptr_t>(seen.data()) % page;
    // Only advice: the contents stay as they are, whatever backs them.
    if (seen.size() > skip + page)
      madvise(const_cast<char *>(seen.data()) + skip,
              (seen.size() - skip) / page * page, MADV_PAGEOUT);
  }
#endif
}
