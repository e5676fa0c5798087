#include "Writer.h"

#include "mlir/IR/Diagnostics.h"

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::litert;

std::optional<tflite::ElementType> litert::getElementCode(ScalarType type) {
  using enum tflite::ElementType;
  switch (type) {
  case ScalarType::Bool:
    return Bool;
  case ScalarType::I8:
    return Int8;
  case ScalarType::I16:
    return Int16;
  case ScalarType::I32:
    return Int32;
  case ScalarType::I64:
    return Int64;
  case ScalarType::U8:
    return UInt8;
  case ScalarType::F32:
    return Float32;
  default:
    return std::nullopt;
  }
}

/// The version of an operator that takes `type`, by which a runtime that is too
/// old knows to refuse the file.
static int32_t getVersion(Code code, ScalarType type) {
  struct Versions {
    Code code;
    int32_t other, narrow, wide;
  };
  using enum tflite::Code;
  static constexpr Versions table[] = {
      {Abs, 1, 2, 3},          {Add, 1, 2, 3},
      {ArgMax, 1, 2, 2},       {ArgMin, 1, 2, 2},
      {AveragePool, 1, 2, 3},  {BatchMatMul, 1, 2, 3},
      {BroadcastTo, 2, 3, 3},  {Concatenation, 1, 2, 3},
      {Conv, 5, 3, 4},         {DepthwiseConv, 2, 3, 5},
      {Dequantize, 1, 2, 3},   {FullyConnected, 9, 5, 7},
      {Gather, 1, 2, 4},       {Gelu, 1, 2, 2},
      {LeakyRelu, 1, 2, 2},    {Logistic, 1, 2, 3},
      {Maximum, 1, 2, 4},      {MaxPool, 1, 2, 3},
      {Mean, 1, 2, 3},         {Minimum, 1, 2, 4},
      {Mul, 1, 3, 4},          {Pad, 1, 2, 3},
      {PadWithValue, 1, 2, 3}, {ReduceMax, 1, 2, 3},
      {ReduceMin, 1, 2, 3},    {ResizeBilinear, 3, 3, 4},
      {Slice, 1, 2, 4},        {Softmax, 1, 2, 3},
      {StridedSlice, 1, 2, 4}, {Sub, 1, 2, 5},
      {Tanh, 1, 2, 3},         {Transpose, 1, 2, 5},
      {TransposeConv, 3, 3, 3}};
  for (const Versions &entry : table)
    if (entry.code == code)
      return type == ScalarType::I8    ? entry.narrow
             : type == ScalarType::I16 ? entry.wide
                                       : entry.other;
  return 1;
}

Writer::Writer() {
  model.version = 3;
  model.description = "qat";
  model.buffers.push_back(std::make_unique<tflite::BufferT>());
  graph.name = "main";
}

Id Writer::addTensor(Shape shape, Encoding encoding) {
  tensors.push_back({SmallVector<int64_t, 4>(shape), encoding,
                     (scope + "#" + Twine(tensors.size())).str()});
  return Id(tensors.size() - 1);
}

uint32_t Writer::addBuffer(ArrayRef<char> bytes) {
  auto buffer = std::make_unique<tflite::BufferT>();
  buffer->data.assign(bytes.begin(), bytes.end());
  auto [entry, isNew] = buffers.try_emplace(buffer->data, model.buffers.size());
  if (isNew)
    model.buffers.push_back(std::move(buffer));
  return entry->second;
}

Id Writer::addConstant(const Tensor &stored, Encoding encoding) {
  Id tensor = addTensor(stored.getShape(), encoding);
  tensors[tensor].buffer = addBuffer(stored.getBytes());
  return tensor;
}

Id Writer::addWeights(const Tensor &levels, ArrayRef<float> scales,
                      int32_t axis) {
  Id tensor = addConstant(levels, {levels.getType(), scales.front()});
  if (scales.size() > 1) {
    tensors[tensor].scales = scales;
    tensors[tensor].axis = axis;
  }
  return tensor;
}

Id Writer::addInts(Shape values) {
  SmallVector<int64_t> stored(values);
  llvm::replace(stored, ShapedType::kDynamic, int64_t(-1));
  return addConstant(Tensor::fromInts(std::ssize(stored), stored));
}

Id Writer::add(Code code, ArrayRef<Id> inputs, Shape shape, Encoding encoding) {
  int32_t version = getVersion(code, getEncoding(inputs.front()).type);
  auto [entry, isNew] = codes.try_emplace({code, version}, codes.size());
  if (isNew) {
    auto &listed =
        *model.codes.emplace_back(std::make_unique<tflite::OperatorCodeT>());
    listed.short_code = int8_t(std::min(int32_t(code), 127));
    listed.version = version;
    listed.code = code;
  }
  auto op = std::make_unique<tflite::OperatorT>();
  op->code_index = entry->second;
  op->inputs = inputs;
  Id result = addTensor(shape, encoding);
  tensors[result].isComputed = true;
  op->outputs = {result};
  graph.operators.push_back(std::move(op));
  seal();
  return result;
}

bool Writer::fuse(Id tensor, tflite::Activation kind) {
  if (!activation || graph.operators.back()->outputs.front() != tensor)
    return false;
  *std::exchange(activation, nullptr) = kind;
  return true;
}

Id Writer::addInput(StringRef name, Shape shape, Encoding encoding) {
  Id tensor = graph.inputs.emplace_back(addTensor(shape, encoding));
  tensors[tensor].name = name;
  return tensor;
}

bool Writer::canBeOutput(Id tensor) const {
  return tensors[tensor].isComputed &&
         !llvm::is_contained(graph.outputs, tensor);
}

void Writer::addOutput(StringRef name, Id tensor) {
  graph.outputs.push_back(tensor);
  tensors[tensor].name = name;
}

LogicalResult Writer::write(raw_ostream &os, Location loc) {
  // An estimate from above, since the builder aborts at its limit.
  size_t bytes = 0;
  for (const auto &buffer : model.buffers)
    bytes += buffer->data.size() + 64;

  for (Entry &entry : tensors) {
    auto &tensor =
        *graph.tensors.emplace_back(std::make_unique<tflite::TensorT>());
    for (int64_t size : entry.shape) {
      if (size > INT32_MAX)
        return emitError(loc, "LiteRT cannot express a size of ") << size;
      tensor.shape.push_back(ShapedType::isDynamic(size) ? 1 : int32_t(size));
      if (ShapedType::isDynamicShape(entry.shape))
        tensor.open_shape.push_back(int32_t(std::max<int64_t>(size, -1)));
    }
    tensor.type = *getElementCode(entry.encoding.type);
    tensor.buffer = entry.buffer;
    tensor.name = entry.name;
    tensor.has_rank = true;
    bytes += 512 + entry.name.size() + 12 * entry.scales.size();
    if (!entry.encoding.isQuantized())
      continue;
    tensor.quantization = std::make_unique<tflite::QuantizationT>();
    if (entry.scales.empty())
      entry.scales = {entry.encoding.scale};
    tensor.quantization->scales = entry.scales;
    tensor.quantization->zero_points.assign(entry.scales.size(),
                                            entry.encoding.zeroPoint);
    tensor.quantization->axis = entry.axis;
  }
  if (bytes > INT32_MAX)
    return emitError(loc, "LiteRT cannot express a model of over 2 GB");

  auto signature = std::make_unique<tflite::SignatureT>();
  signature->key = "serving_default";
  for (auto [ids, ports] : {std::pair(&graph.inputs, &signature->inputs),
                            {&graph.outputs, &signature->outputs}})
    for (Id tensor : *ids) {
      auto &port = *ports->emplace_back(std::make_unique<tflite::PortT>());
      port.name = tensors[tensor].name;
      port.tensor = tensor;
    }
  model.signatures.push_back(std::move(signature));
  model.graphs.push_back(std::make_unique<tflite::GraphT>(std::move(graph)));

  flatbuffers::FlatBufferBuilder builder(bytes);
  tflite::FinishModelBuffer(builder, tflite::Model::Pack(builder, &model));
  os.write(reinterpret_cast<const char *>(builder.GetBufferPointer()),
           builder.GetSize());
  return success();
}
