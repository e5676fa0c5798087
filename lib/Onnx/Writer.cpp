#include "Writer.h"

#include "mlir/IR/Diagnostics.h"

using namespace mlir;
using namespace mlir::qat;
using Name = OnnxWriter::Name;

static constexpr int64_t kUInt4 = 21, kInt4 = 22;

int64_t OnnxWriter::getTypeCode(ScalarType type) {
  // In the order of `ScalarType`.
  constexpr int64_t kCodes[] = {9, 3, 5, 6, 7, 2, 4, 12, 13, 10, 16, 1, 11};
  return kCodes[size_t(type)];
}

static void setAttribute(onnx::Attribute &result,
                         const OnnxWriter::Attribute &attribute) {
  result.set_name(attribute.key.str());
  if (const auto *number = std::get_if<int64_t>(&attribute.value)) {
    result.set_type(onnx::Attribute::INT);
    result.set_i(*number);
  } else if (const auto *text = std::get_if<StringRef>(&attribute.value)) {
    result.set_type(onnx::Attribute::STRING);
    result.set_s(text->str());
  } else {
    const auto &numbers = std::get<SmallVector<int64_t>>(attribute.value);
    result.set_type(onnx::Attribute::INTS);
    result.mutable_ints()->Add(numbers.begin(), numbers.end());
  }
}

// Inputs and outputs are named `node:port`, so names without a colon are free.

Name OnnxWriter::add(StringRef opType, ArrayRef<Name> inputs,
                     ArrayRef<Attribute> attributes) {
  onnx::Node &node = *graph.add_node();
  node.set_op_type(opType.str());
  node.mutable_input()->Add(inputs.begin(), inputs.end());
  node.add_output((opType + "_" + Twine(graph.node_size())).str());
  for (const Attribute &attribute : attributes)
    setAttribute(*node.add_attribute(), attribute);
  return node.output(0);
}

void OnnxWriter::label(const Twine &text) {
  onnx::Node &node = *graph.mutable_node()->rbegin();
  node.set_name((node.output(0) + ": " + text).str());
}

Name OnnxWriter::cast(const Name &input, ScalarType from, ScalarType to) {
  return from == to ? input : add("Cast", input, {{"to", getTypeCode(to)}});
}

Name OnnxWriter::fence(const Name &input, ScalarType type) {
  return add(isFloat(type) ? "Sum" : "Max", input);
}

Name OnnxWriter::addInitializer(ArrayRef<int64_t> shape, int64_t typeCode,
                                ArrayRef<char> bytes) {
  onnx::Tensor &tensor = *graph.add_initializer();
  tensor.set_name("constant_" + std::to_string(graph.initializer_size()));
  tensor.mutable_dims()->Add(shape.begin(), shape.end());
  tensor.set_data_type(int32_t(typeCode));
  tensor.set_raw_data(bytes.data(), bytes.size());
  return tensor.name();
}

Name OnnxWriter::addConstant(const Tensor &value) {
  return addInitializer(value.getShape(), getTypeCode(value.getType()),
                        value.getBytes());
}

Name OnnxWriter::addInts(ArrayRef<int64_t> values) {
  return addConstant(
      Tensor::fromInts({int64_t(values.size())}, values, ScalarType::I64));
}

Name OnnxWriter::addScalar(double value, ScalarType type) {
  Tensor scalar(type, {});
  scalar.setFloat(0, value);
  return addConstant(scalar);
}

Name OnnxWriter::addLevels(ArrayRef<int64_t> shape, ArrayRef<int64_t> levels,
                           LevelType type) {
  usesNewTypes |= type.bits != 8;
  if (type.bits != 4) {
    ScalarType byte = type.isSigned ? ScalarType::I8 : ScalarType::U8;
    ScalarType word = type.isSigned ? ScalarType::I16 : ScalarType::U16;
    return addConstant(
        Tensor::fromInts(shape, levels, type.bits == 8 ? byte : word));
  }
  SmallVector<char> pairs(llvm::divideCeil(levels.size(), 2));
  for (auto [index, level] : llvm::enumerate(levels))
    pairs[index / 2] = char(pairs[index / 2] | (level & 15) << 4 * (index % 2));
  return addInitializer(shape, type.isSigned ? kInt4 : kUInt4, pairs);
}

Name OnnxWriter::addBlockwiseDequantize(const Name &codes, const Name &scales,
                                        int64_t blockSize) {
  usesNewTypes = true;
  return add("DequantizeLinear", {codes, scales},
             {{"axis", 0}, {"block_size", blockSize}});
}

static void describePort(onnx::Port &port, StringRef name,
                         RankedTensorType type) {
  port.set_name(name.str());
  onnx::Port::TensorType &tensor = *port.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(
      int32_t(OnnxWriter::getTypeCode(*getScalarType(type.getElementType()))));
  onnx::Port::Shape &shape = *tensor.mutable_shape();
  for (int64_t size : type.getShape()) {
    onnx::Port::Dim &dim = *shape.add_dim();
    if (ShapedType::isStatic(size))
      dim.set_dim_value(size);
  }
}

void OnnxWriter::addInput(StringRef name, RankedTensorType type) {
  describePort(*graph.add_input(), name, type);
}

void OnnxWriter::addOutput(StringRef name, RankedTensorType type,
                           const Name &value) {
  auto hasName = [&](const onnx::Port &port) { return port.name() == name; };
  if (llvm::any_of(graph.output(), hasName))
    return;
  if (llvm::none_of(graph.input(), hasName)) {
    add("Identity", value);
    graph.mutable_node()->rbegin()->set_output(0, name.str());
  }
  describePort(*graph.add_output(), name, type);
}

static void prune(onnx::Graph &graph) {
  llvm::StringSet<> needed;
  for (const onnx::Port &output : graph.output())
    needed.insert(output.name());
  for (const onnx::Node &node : llvm::reverse(graph.node()))
    if (needed.contains(node.output(0)))
      needed.insert_range(node.input());
  llvm::erase_if(*graph.mutable_node(), [&](const onnx::Node &node) {
    return !needed.contains(node.output(0));
  });
  llvm::erase_if(*graph.mutable_initializer(), [&](const onnx::Tensor &tensor) {
    return !needed.contains(tensor.name());
  });
}

LogicalResult OnnxWriter::write(raw_ostream &os, Location loc) {
  prune(graph);
  graph.set_name("model");
  onnx::Model model;
  model.set_producer_name("qat");
  model.set_ir_version(usesNewTypes ? 10 : 8);
  model.add_opset_import()->set_version(usesNewTypes ? 21 : 18);
  model.mutable_graph()->Swap(&graph);
  if (model.ByteSizeLong() > INT32_MAX)
    return emitError(loc, "the ONNX model is over protobuf's 2 GiB limit");
  os << model.SerializeAsString();
  return success();
}
