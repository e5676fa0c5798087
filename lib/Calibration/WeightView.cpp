#include "WeightView.h"

#include "qat/Calibration/Layers.h"

using namespace mlir;
using namespace mlir::qat;

static std::optional<WeightView> viewEdge(OpOperand &edge, const Dataflow &flow,
                                          TensorFacts &facts) {
  Operation *op = edge.getOwner();
  const PlacementRole &role = flow.getRole(op);
  TensorType type = facts.getType(edge.get());
  if (!type.hasStaticShape() || type.getNumElements() == 0)
    return std::nullopt;
  ArrayRef<int64_t> shape = type.getShape();
  if (flow.isLookup(op))
    return WeightView{shape[0], shape[1], 1, {shape[1]}, /*isMatrix=*/true};
  if (edge.getOperandNumber() != role.data[1] || !role.channels[1])
    return std::nullopt;
  if (auto channels = getChannelShape(role, type); !channels.empty()) {
    int64_t width = llvm::product_of(channels),
            depth = type.getNumElements() / width;
    if (role.rows->transposed)
      return WeightView{
          width, depth, 1,
          llvm::to_vector<4>(shape.take_back(role.rows->depthAxes)), true};
    return WeightView{
        1, depth, width,
        llvm::to_vector<4>(
            shape.drop_back(channels.size()).take_back(role.rows->depthAxes)),
        true};
  }
  bool isDepthwise = role.channels[1]->count == 2;
  TensorType image = facts.getType(op->getOperand(role.data[0]));
  if (role.isMatrixProduct() ||
      (role.channels[1]->axis != -1 && !isDepthwise) || !image.hasRank() ||
      image.getRank() != type.getRank())
    return std::nullopt;
  int64_t depth = shape.drop_back().back();
  if (image.getDimSize(image.getRank() + role.resultAxis) != depth)
    return std::nullopt;
  WeightView view{
      llvm::product_of(shape.drop_back(2)), depth, shape.back(), {depth}};
  view.factorShape.resize(-role.resultAxis, 1);
  view.isDepthwise = isDepthwise;
  return view;
}

std::optional<WeightView> qat::viewWeights(const PlannedQuantizer &planned,
                                           const Dataflow &flow,
                                           TensorFacts &facts) {
  if (!planned.channels || !facts.isConstant(planned.tensor))
    return std::nullopt;
  std::optional<WeightView> view =
      viewEdge(*planned.edges.front(), flow, facts);
  for (OpOperand *edge : ArrayRef(planned.edges).drop_front())
    if (viewEdge(*edge, flow, facts) != view)
      return std::nullopt;
  return view;
}

void WeightView::sampleColumns(const Tensor &weights,
                               std::vector<float> &columns) const {
  constexpr int64_t kMostColumns = 256;
  const float *values = weights.getValues<float>().data();
  int64_t count = outer * inner, taken = std::min(count, kMostColumns);
  for (int64_t index = 0; index < taken; ++index) {
    int64_t column = index * count / taken;
    const float *first =
        values + column / inner * depth * inner + column % inner;
    for (int64_t j = 0; j < depth; ++j)
      columns.push_back(first[j * inner]);
  }
}

Tensor WeightView::scale(const Tensor &weights, ArrayRef<float> factors) const {
  Tensor scaled(ScalarType::F32, weights.getShape());
  const float *from = weights.getValues<float>().data();
  float *to = scaled.getMutableValues<float>().data();
  for (int64_t slab = 0; slab < outer; ++slab)
    for (float factor : factors)
      for (int64_t at = 0; at < inner; ++at)
        *to++ = *from++ * factor;
  return scaled;
}

Tensor qat::invert(ArrayRef<float> factors, ArrayRef<int64_t> shape) {
  return Tensor::fromFloats(
      shape,
      llvm::map_to_vector(factors, [](float factor) { return 1 / factor; }));
}
