// The implementations of `Architecture`, which TargetInfo.cpp lists.

#ifndef QAT_LIB_CODEGEN_TARGETS_TARGETS_H
#define QAT_LIB_CODEGEN_TARGETS_TARGETS_H

#include "qat/Codegen/Architecture.h"

namespace mlir::qat {

const Architecture &getX86Architecture();
const Architecture &getAArch64Architecture();
const Architecture &getRiscVArchitecture();
const Architecture &getWebAssemblyArchitecture();
/// One for each triple.
SmallVector<const Architecture *> getCortexMArchitectures();

/// `features` are those that the code may use.
std::unique_ptr<InstructionSet>
createX86Instructions(ArrayRef<CpuFeature> features);

} // namespace mlir::qat

#endif // QAT_LIB_CODEGEN_TARGETS_TARGETS_H
