// NumPy's .npy and .npz files.

#ifndef QAT_FORMATS_NPY_H
#define QAT_FORMATS_NPY_H

#include "qat/Support/Tensor.h"

#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

namespace mlir::qat {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// Reads an array of numbers. One that is little-endian and in C order stays in
/// the mapped file, so its pages are read only as they are used.
llvm::Expected<Tensor> readNpy(StringRef path);

/// The arrays of an .npz file, or the one nameless array of an .npy file.
llvm::Expected<SmallVector<NamedTensor>>
readArrays(std::unique_ptr<llvm::MemoryBuffer> file);

/// The start of an .npy file, which the elements follow. NumPy has no bfloat16.
std::string getNpyHeader(ScalarType type, ArrayRef<int64_t> shape);

/// Writes bfloat16 as float32.
void writeNpy(const Tensor &tensor, raw_ostream &os);

} // namespace mlir::qat

#endif // QAT_FORMATS_NPY_H
