// Reads an .npy or .npz file, and writes what it read.

#include "qat/Formats/Npy.h"

using namespace mlir;
using namespace mlir::qat;

static llvm::Expected<SmallVector<NamedTensor>> read(StringRef bytes) {
  return readArrays(llvm::MemoryBuffer::getMemBufferCopy(bytes));
}

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  auto arrays = llvm::expectedToOptional(read({data, size}));
  for (const NamedTensor &array : arrays.value_or(SmallVector<NamedTensor>())) {
    std::string file;
    llvm::raw_string_ostream os(file);
    writeNpy(array.tensor, os);
    auto again = llvm::expectedToOptional(read(file));
    if (!again || again->front().tensor.getShape() != array.tensor.getShape() ||
        again->front().tensor.getBytes() != array.tensor.getBytes())
      llvm::report_fatal_error("an array changed on its way through a file");
  }
  return 0;
}
