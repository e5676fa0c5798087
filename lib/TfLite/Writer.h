// Collects the tensors and operators of a .tflite file.

#ifndef QAT_LIB_TFLITE_WRITER_H
#define QAT_LIB_TFLITE_WRITER_H

#include "Encoding.h"
#include "schema_generated.h"

#include "mlir/IR/Location.h"
#include "llvm/ADT/DenseMap.h"

#include <deque>
#include <map>

namespace mlir::qat::litert {

using tflite::Code;
using Shape = ArrayRef<int64_t>;
/// The position of a tensor in the file.
using Id = int32_t;

std::optional<tflite::ElementType> getElementCode(ScalarType type);

class Writer {
public:
  Writer();

  Id addTensor(Shape shape, Encoding encoding);
  Id addConstant(const Tensor &stored, Encoding encoding);
  Id addConstant(const Tensor &stored) {
    return addConstant(stored, {stored.getType()});
  }
  /// Levels with one scale, or with one for each position along `axis`.
  Id addWeights(const Tensor &levels, ArrayRef<float> scales, int32_t axis);
  Id addScalar(double value, Encoding encoding) {
    return addConstant(encoding.encode({}, value), encoding);
  }
  /// An `int32` vector, in which an open size is -1.
  Id addInts(Shape values);

  /// Adds an operator, and gives its result.
  Id add(Code code, ArrayRef<Id> inputs, Shape shape, Encoding encoding);
  template <typename OptionsT>
  Id add(Code code, ArrayRef<Id> inputs, Shape shape, Encoding encoding,
         OptionsT options) {
    Id result = add(code, inputs, shape, encoding);
    tflite::OptionsUnion &stored = graph.operators.back()->options;
    stored.Set(std::move(options));
    if constexpr (requires { OptionsT().activation; })
      activation = &static_cast<OptionsT *>(stored.value)->activation;
    return result;
  }

  /// Has the last operator end in `kind`, if it gave `tensor` and can.
  bool fuse(Id tensor, tflite::Activation kind);
  /// Keeps `fuse` from changing the tensors so far, which others may now read.
  void seal() { activation = nullptr; }

  Shape getShape(Id tensor) const { return tensors[tensor].shape; }
  Encoding getEncoding(Id tensor) const { return tensors[tensor].encoding; }
  void setEncoding(Id tensor, Encoding encoding) {
    tensors[tensor].encoding = encoding;
  }

  Id addInput(StringRef name, Shape shape, Encoding encoding);
  /// Whether `tensor` is the result of an operator, and no output yet.
  bool canBeOutput(Id tensor) const;
  void addOutput(StringRef name, Id tensor);

  /// Consumes the model.
  LogicalResult write(raw_ostream &os, Location loc);

  /// What new tensors are named after.
  StringRef scope;

private:
  struct Entry {
    SmallVector<int64_t, 4> shape;
    Encoding encoding;
    std::string name;
    uint32_t buffer = 0;
    std::vector<float> scales;
    int32_t axis = 0;
    bool isComputed = false;
  };

  uint32_t addBuffer(ArrayRef<char> bytes);

  /// References to the entries stay valid.
  std::deque<Entry> tensors;
  tflite::ModelT model;
  tflite::GraphT graph;
  std::map<std::pair<Code, int32_t>, uint32_t> codes;
  DenseMap<ArrayRef<uint8_t>, uint32_t> buffers;
  tflite::Activation *activation = nullptr;
};

} // namespace mlir::qat::litert

#endif // QAT_LIB_TFLITE_WRITER_H
