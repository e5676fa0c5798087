#include "qat/Calibration/Samples.h"

#include "qat/Calibration/ScoredTensors.h"
#include "qat/Dialect/Samples.h"

#include "llvm/Support/Process.h"

#include <sys/mman.h>

using namespace mlir;
using namespace mlir::qat;

constexpr int64_t kInputBytesPerBatch = 1 << 17;
/// A probe holds most tensors of a batch at once.
constexpr int64_t kTensorBytesPerBatch = 1 << 28;
/// Held-out batches then come from several places, in case the data is sorted.
constexpr int64_t kFewestBatches = 32;
constexpr int64_t kFewestToSplit = 16;
constexpr int64_t kMostHeldOut = 256;

static bool areSameTensor(StringRef a, StringRef b) {
  a.consume_back(":0");
  b.consume_back(":0");
  return a == b;
}

bool Samples::Input::hasExtraAxis() const {
  return declared.hasRank() && array.getRank() > declared.getRank();
}

bool Samples::Input::isWhole() const {
  return array.getRank() == 0 ||
         (declared.hasStaticShape() && declared.getShape() == array.getShape());
}

FailureOr<Samples> Samples::bind(const CalibrationModel &model,
                                 ArrayRef<NamedTensor> arrays) {
  Samples samples;
  SmallVector<Value> tensors = model.getInputs();
  for (Value tensor : tensors) {
    std::string name = model.getName(tensor);
    const NamedTensor *array = llvm::find_if(arrays, [&](const auto &named) {
      return areSameTensor(named.name, name);
    });
    TensorType declared = model.getDeclaredType(tensor);
    if (array == arrays.end() || !declared)
      return emitError(model.getLoc(), "no samples are given for input '")
             << Twine(name) << "'";
    if (array->tensor.size() == 0)
      return emitError(model.getLoc(), "the samples for input '")
             << array->name << "' are empty";
    samples.inputs.push_back({name, declared, array->tensor});
  }
  if (failed(samples.findFixedBatchSize(tensors)))
    return failure();
  FailureOr<Dataflow> flow = Dataflow::analyze(model.getBody());
  samples.isStream = succeeded(flow) && flow->getRecurrence().hasState;
  if (!samples.isBatchFixed)
    samples.chooseBatchSize(model);
  for (int64_t row = samples.batchSize; row < samples.total;
       row += samples.batchSize)
    samples.starts.push_back(row);
  return samples;
}

FailureOr<SmallVector<Value>>
Samples::findInputs(const CalibrationModel &model) const {
  SmallVector<Value> tensors = model.getInputs(), ordered;
  for (const Input &input : inputs) {
    const Value *found = llvm::find_if(tensors, [&](Value tensor) {
      return model.getName(tensor) == input.name;
    });
    if (found != tensors.end())
      ordered.push_back(*found);
  }
  if (ordered.size() != inputs.size() || tensors.size() != inputs.size())
    return emitError(model.getLoc(), "the two models differ in their inputs");
  return ordered;
}

bool Samples::isStacked(const Tensor &array) const {
  return array.getRank() > 0 && array.getShape().front() == total;
}

LogicalResult Samples::findFixedBatchSize(ArrayRef<Value> tensors) {
  std::pair<bool, size_t> weightiest;
  for (const Input &input : inputs) {
    std::pair weight(!input.isWhole(), input.array.getBytes().size());
    if (input.array.getRank() > 0 && weight > weightiest)
      weightiest = weight, total = input.array.getShape().front();
  }
  for (auto [tensor, input] : llvm::zip_equal(tensors, inputs)) {
    TensorType type = input.declared;
    if (!isStacked(input.array) && input.isWhole())
      continue;
    if (!isStacked(input.array))
      return emitError(tensor.getLoc(), "has ")
             << input.array.getShape().front()
             << " samples, but another input has " << total;
    if (!type.hasRank() || type.getRank() == 0 ||
        (type.getDimSize(0) <= 0 && !input.hasExtraAxis()))
      continue;
    int64_t size = input.hasExtraAxis() ? 1 : type.getDimSize(0);
    if (isBatchFixed && size != batchSize)
      return emitError(tensor.getLoc(), "takes samples ")
             << size << " at a time, but another input takes " << batchSize;
    batchSize = size;
    isBatchFixed = true;
  }
  return success();
}

/// The bytes of all that the model computes from `batch`, as far as is known.
static int64_t countTensorBytes(const CalibrationModel &model,
                                ArrayRef<Tensor> batch) {
  FailureOr<Dataflow> flow = Dataflow::analyze(model.getBody());
  if (failed(flow))
    return 0;
  std::unique_ptr<TensorFacts> facts = model.analyze(batch);
  // A loop is taken to run along the longest axis.
  int64_t steps = 1;
  for (const Tensor &input : batch)
    for (int64_t side : input.getShape())
      steps = std::max(steps, side);
  double bytes = 0;
  for (Operation *op : flow->getOps())
    for (Value tensor : op->getResults()) {
      TensorType type =
          flow->isActivation(tensor) ? facts->getType(tensor) : TensorType();
      if (!type || !type.hasRank())
        continue;
      double size = sizeof(float) * double(flow->isNested(tensor) ? steps : 1);
      for (int64_t side : type.getShape())
        size *= double(std::max<int64_t>(side, 1));
      bytes += size;
    }
  return int64_t(std::min(bytes, double(kTensorBytesPerBatch)));
}

namespace {
enum class Rows : uint8_t { Apart, Mixed, TooFew };
} // namespace

static Rows tryBatch(const CalibrationModel &model, ArrayRef<Tensor> batch,
                     int64_t rows) {
  ScopedDiagnosticHandler quiet(model.getContext(), [](Diagnostic &) {});
  SmallVector<Value> outputs = getScoredTensors(model, batch);
  OwningOpRef<ModuleOp> module;
  if (!outputs.empty())
    module = model.slice(model.getInputs(), outputs, {})(batch);
  if (!module)
    return Rows::TooFew;
  return keepsSamplesApart(*module->getOps<func::FuncOp>().begin(), rows)
             ? Rows::Apart
             : Rows::Mixed;
}

void Samples::chooseBatchSize(const CalibrationModel &model) {
  // A call takes as few samples as suit the state.
  if (isStream) {
    constexpr int64_t kMostRows = 128;
    for (batchSize = 1; batchSize <= std::min(total, kMostRows); ++batchSize)
      if ((isBatchFixed =
               tryBatch(model, getBatch(0), batchSize) != Rows::TooFew))
        return;
    batchSize = 1;
    return;
  }
  int64_t sampleBytes = 1;
  for (const Input &input : inputs)
    if (isStacked(input.array))
      sampleBytes += std::ssize(input.array.getBytes()) / total;
  int64_t most = total;
  auto limit = [&](int64_t count) {
    most = std::min(most, int64_t(llvm::bit_floor(uint64_t(count | 1))));
  };
  limit(kInputBytesPerBatch / sampleBytes);
  if (most > 1)
    limit(kTensorBytesPerBatch / (countTensorBytes(model, getBatch(0)) + 1));

  auto settle = [&](int64_t batches) {
    int64_t bound = std::min(most, std::max<int64_t>(total / batches, 2));
    // A size that divides the samples saves compiling for a second shape.
    batchSize = bound;
    while (total % batchSize != 0 && 2 * batchSize > bound)
      --batchSize;
    if (total % batchSize != 0)
      batchSize = bound;
    return bound < most;
  };
  // Axis 0 may really be time, which must not be cut into short pieces.
  if (total >= kFewestToSplit &&
      (!settle(kFewestBatches) ||
       tryBatch(model, getBatch(0), batchSize) == Rows::Apart || !settle(4) ||
       tryBatch(model, getBatch(0), batchSize) != Rows::TooFew))
    return;
  settle(1);
}

int64_t Samples::getCount() const {
  return (getNumBatches() - 1) * batchSize +
         std::min(batchSize, total - starts.back());
}

SmallVector<Tensor> Samples::getBatch(int64_t index) const {
  int64_t first = starts[index], rows = getRows(index);
  auto wrapAround = [&](int64_t row) { return (first + row) % total; };
  SmallVector<Tensor> batch;
  for (const Input &input : inputs) {
    const Tensor &array = input.array;
    if (!isStacked(array))
      batch.push_back(array);
    else if (input.hasExtraAxis())
      batch.push_back(
          array.sliceRows(first, 1).reshape(array.getShape().drop_front()));
    else if (first + rows <= total)
      batch.push_back(array.sliceRows(first, rows));
    else
      batch.push_back(array.gatherRows(rows, wrapAround));
  }
  return batch;
}

int64_t Samples::countWholeBatches() const { return getCount() / batchSize; }

Samples Samples::pick(int64_t wanted) const {
  int64_t whole = std::max<int64_t>(countWholeBatches(), 1);
  int64_t count = std::min(whole, llvm::divideCeilSigned(wanted, batchSize));
  Samples picked = *this;
  picked.starts.clear();
  for (int64_t run = 0; run < count; ++run)
    picked.starts.push_back(
        starts[isStream ? run : (2 * run + 1) * whole / (2 * count)]);
  return picked;
}

Samples Samples::takeFront(int64_t batches) const {
  Samples front = *this;
  front.starts.resize(std::min(batches, getNumBatches()));
  return front;
}

std::optional<Samples> Samples::holdOut() {
  int64_t count = getCount();
  if (count < kFewestToSplit || countWholeBatches() < 2)
    return std::nullopt;
  Samples held =
      pick(std::min(count / 4, std::max(kMostHeldOut, 4 * batchSize)));
  if (isStream) {
    starts.resize(countWholeBatches());
    held.starts = ArrayRef(starts).take_back(held.starts.size()).vec();
  }
  llvm::erase_if(starts, [&](int64_t row) {
    return llvm::binary_search(held.starts, row);
  });
  return held;
}

LogicalResult Samples::verifyFinite(int64_t index,
                                    ArrayRef<Tensor> batch) const {
  auto isFinite = [](float value) { return std::isfinite(value); };
  for (auto [input, data] : llvm::zip_equal(inputs, batch)) {
    if (!isFloat(data.getType()) ||
        (data.getType() == ScalarType::F32 &&
         llvm::all_of(data.getValues<float>(), isFinite)))
      continue;
    for (int64_t i = 0, size = data.size(); i < size; ++i) {
      double value = data.getFloat(i);
      if (std::isfinite(value))
        continue;
      int64_t sample = 0;
      if (isStacked(input.array))
        sample = (starts[index] + i / (input.array.size() / total)) % total;
      return emitError(UnknownLoc::get(input.declared.getContext()), "sample ")
             << sample << " of input '" << input.name << "' holds "
             << (std::isnan(value) ? "NaN" : "an infinite value");
    }
  }
  return success();
}

void Samples::evict(int64_t index) const {
#ifdef MADV_PAGEOUT
  // The system maps neighbouring pages too, so go back by that much. Doing so
  // once for each such stretch keeps the time linear.
  constexpr size_t kStretch = 1 << 21;
  uintptr_t page = llvm::sys::Process::getPageSizeEstimate();
  int64_t last = std::min(total, starts[index] + batchSize);
  for (const Input &input : inputs) {
    if (!isStacked(input.array))
      continue;
    ArrayRef<char> bytes = input.array.getBytes();
    size_t rowBytes = bytes.size() / total;
    size_t from = starts[index] * rowBytes / kStretch * kStretch;
    size_t to = last * rowBytes / kStretch * kStretch;
    if (from == to)
      continue;
    from -= std::min(from, kStretch);
    from += -reinterpret_cast<uintptr_t>(bytes.data() + from) % page;
    // Only advice: the contents stay as they are, whatever backs them.
    madvise(const_cast<char *>(bytes.data()) + from, (to - from) / page * page,
            MADV_PAGEOUT);
  }
#endif
}
