#include "qat/Target/Profile.h"

#include "qat/Target/NativeModel.h"

#include <chrono>
#include <cstring>

using namespace mlir;
using namespace mlir::qat;

using Clock = std::chrono::steady_clock;

static double getSecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// The least time in which `bytes` are read or written, half of them each.
static double timeCopy(int64_t bytes) {
  // Beyond every cache the rate stays the same, and the clock needs some work.
  constexpr int64_t kMostBytes = 64 << 20, kLeastBytes = 8 << 10, kRounds = 5;
  int64_t half = std::clamp(bytes / 2, kLeastBytes, kMostBytes);
  Tensor memory(ScalarType::I8, 2 * half);
  char *data = memory.getMutableBytes().data();
  double least = INFINITY;
  for (int64_t round = 0; round < kRounds; ++round) {
    Clock::time_point start = Clock::now();
    std::memcpy(data + half, data, half);
    least = std::min(least, getSecondsSince(start));
  }
  return least * double(bytes) / double(2 * half);
}

FailureOr<SmallVector<KernelProfile>>
qat::profileModel(NativeModel &model, ArrayRef<Tensor> inputs) {
  constexpr int kLeastCalls = 3;
  SmallVector<KernelProfile> kernels;
  model.takeCounts();
  Clock::time_point start = Clock::now();
  for (int call = 0; call < kLeastCalls || getSecondsSince(start) < 1; ++call) {
    model.reset();
    if (failed(model.run(inputs)))
      return failure();
    SmallVector<KernelProfile> latest = model.takeCounts();
    for (auto [kernel, earlier] : llvm::zip(latest, kernels))
      kernel.seconds = std::min(kernel.seconds, earlier.seconds);
    kernels = std::move(latest);
  }
  for (KernelProfile &kernel : llvm::drop_begin(kernels, kLimitKernels)) {
    const KernelProfile &limit = kernels[kernel.label.multipliesFloats];
    kernel.productSeconds =
        limit.seconds * double(kernel.products) / double(limit.products);
    kernel.copySeconds = timeCopy(kernel.bytes);
  }
  kernels.erase(kernels.begin(), kernels.begin() + kLimitKernels);
  llvm::erase_if(kernels,
                 [](const KernelProfile &kernel) { return !kernel.seconds; });
  return kernels;
}
