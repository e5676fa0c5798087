#include "qat/Dialect/Dialect.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qat;

#define GET_TYPEDEF_CLASSES
#include "qat/Dialect/Types.cpp.inc"

void QatDialect::registerTypes() {
  addTypes<
#define GET_TYPEDEF_LIST
#include "qat/Dialect/Types.cpp.inc"
      >();
}

Type qat::getValueType(Type dtype) {
  auto stored = [&](ScalarType type) {
    return [=](Type) { return getElementType(dtype.getContext(), type); };
  };
  return TypeSwitch<Type, Type>(dtype)
      .Case([](RefType ref) { return getValueType(ref.getValueType()); })
      .Case<QInt8Type>(stored(ScalarType::I8))
      .Case<QUInt8Type>(stored(ScalarType::U8))
      .Case<QInt16Type>(stored(ScalarType::I16))
      .Case<QUInt16Type>(stored(ScalarType::U16))
      .Case<QInt32Type>(stored(ScalarType::I32))
      .Default(dtype);
}
