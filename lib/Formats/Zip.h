// Reads the zip archives that NumPy writes: stored or deflated, with Zip64.

#ifndef QAT_LIB_FORMATS_ZIP_H
#define QAT_LIB_FORMATS_ZIP_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/Error.h"

#include <memory>
#include <vector>

namespace mlir::qat {

/// Bytes, and whatever keeps them alive.
struct SharedBytes {
  StringRef bytes;
  std::shared_ptr<const void> owner;
};

struct ZipMember {
  std::string name;
  SharedBytes content;
};

llvm::Expected<std::vector<ZipMember>> readZip(const SharedBytes &archive);

} // namespace mlir::qat

#endif // QAT_LIB_FORMATS_ZIP_H
