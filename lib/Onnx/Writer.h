// Builds an ONNX model node by node. A tensor is known by its name.

#ifndef QAT_LIB_ONNX_WRITER_H
#define QAT_LIB_ONNX_WRITER_H

#include "qat/Support/Tensor.h"

#include "onnx.pb.h"

#include <variant>

namespace mlir::qat {

/// An integer type of QuantizeLinear: of 4, 8 or 16 bits.
struct LevelType {
  unsigned bits;
  bool isSigned;
};

class OnnxWriter {
public:
  using Name = std::string;
  struct Attribute {
    StringRef key;
    std::variant<int64_t, StringRef, SmallVector<int64_t>> value;
  };

  static int64_t getTypeCode(ScalarType type);

  /// Adds a node with one output.
  Name add(StringRef opType, ArrayRef<Name> inputs,
           ArrayRef<Attribute> attributes = {});
  /// Gives the node that was added last a name, which runtimes show in errors.
  void label(const Twine &text);
  /// Adds nothing if the types are the same.
  Name cast(const Name &input, ScalarType from, ScalarType to);
  /// An identity on a work type, which ONNX Runtime neither removes nor fuses
  /// nodes across.
  Name fence(const Name &input, ScalarType type);
  Name addConstant(const Tensor &value);
  Name addInts(ArrayRef<int64_t> values);
  Name addScalar(double value, ScalarType type);
  Name addLevels(ArrayRef<int64_t> shape, ArrayRef<int64_t> levels,
                 LevelType type);

  /// Dequantizes a matrix with a row of scales for each block of its rows.
  Name addBlockwiseDequantize(const Name &codes, const Name &scales,
                              int64_t blockSize);

  void addInput(StringRef name, RankedTensorType type);
  void addOutput(StringRef name, RankedTensorType type, const Name &value);

  /// Drops what the outputs do not need, and writes the model.
  LogicalResult write(raw_ostream &os, Location loc);

private:
  Name addInitializer(ArrayRef<int64_t> shape, int64_t typeCode,
                      ArrayRef<char> bytes);

  onnx::Graph graph;
  /// Whether a type needs operator set 21.
  bool usesNewTypes = false;
};

} // namespace mlir::qat

#endif // QAT_LIB_ONNX_WRITER_H
