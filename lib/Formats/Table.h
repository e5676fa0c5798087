// The sorted table that indexes a checkpoint, in LevelDB's file layout.

#ifndef QAT_LIB_FORMATS_TABLE_H
#define QAT_LIB_FORMATS_TABLE_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/Error.h"

#include <map>
#include <string>

namespace mlir::qat {

/// The CRC-32C of `bytes`, rotated and offset as tables and bundles store it.
uint32_t getMaskedCrc(StringRef bytes);

using Table = std::map<std::string, std::string, std::less<>>;

llvm::Expected<Table> readTable(StringRef file);

} // namespace mlir::qat

#endif // QAT_LIB_FORMATS_TABLE_H
