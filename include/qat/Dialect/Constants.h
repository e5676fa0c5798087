// TensorFlow's dtypes, and the values of constants and variables.

#ifndef QAT_DIALECT_CONSTANTS_H
#define QAT_DIALECT_CONSTANTS_H

#include "qat/Dialect/GraphOps.h"

namespace mlir::qat {

/// The type for a number of TensorFlow's `DataType` enum; never null.
Type getDType(MLIRContext *context, int32_t number);
std::optional<int32_t> getDTypeNumber(Type dtype);
/// TensorFlow's Python name, such as `float32` or `quint8`.
std::string getDTypeName(Type dtype);

/// The most that one tensor may hold once it is expanded.
constexpr int64_t kMaxTensorBytes = int64_t(1) << 31;

/// The size of a tensor; nothing if a size is negative or the total overflows.
std::optional<int64_t> getCheckedByteSize(ArrayRef<int64_t> shape,
                                          int64_t elementBytes);

// The functions below take the `value` of a `Const` node, which is an elements
// attribute or an `EncodedAttr`. They fail, silently, on anything else.

/// The shape and dtype, or null. Expands nothing.
RankedTensorType getTensorType(Attribute value);

/// The numbers as a plain elements attribute, or null. A splat stays a splat.
/// The elements have the dtype's value type: `qint8` gives `i8`.
ElementsAttr readElements(Attribute value);

/// The numbers, expanded. Fails on a tensor over `kMaxTensorBytes`.
FailureOr<Tensor> readTensor(Attribute value);

/// The entries of a string tensor.
FailureOr<SmallVector<StringRef>> readStrings(Attribute value);

/// The `value` for a string tensor.
Attribute getStringTensor(MLIRContext *context, ArrayRef<int64_t> shape,
                          ArrayRef<StringRef> strings);

/// The value of `tensor`, if a `Const` node of numbers produces it.
FailureOr<Tensor> readConst(Value tensor);

/// Whether `node` is a `Variable`, `VariableV2` or `VarHandleOp`.
bool isVariable(NodeOp node);

/// What a checkpoint holds for a variable node, or null; see
/// `attachCheckpoint`. The value is no part of an exported graph.
ElementsAttr getVariableValue(Operation *variable);
void setVariableValue(Operation *variable, ElementsAttr value);

} // namespace mlir::qat

#endif // QAT_DIALECT_CONSTANTS_H
