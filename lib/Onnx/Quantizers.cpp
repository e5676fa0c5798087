// Quantizers of computed tensors.
//
// QuantizeLinear rounds ties to even, and ONNX Runtime rewrites whatever lies
// around one: it merges two quantizers, quantizes float weights, and fuses ops
// for which it has no kernel. So a QuantizeLinear reads an op directly only if
// the two are meant to become an integer kernel. Any other reads values that
// float nodes have rounded as TensorFlow does, and that no rewrite crosses.

#include "Exporter.h"

#include "qat/Numerics/Recipe.h"

using namespace mlir;
using namespace mlir::qat;

bool Lattice::hasTies(const Grid &grid) const {
  // Ties that first occur further out hit under 0.4% of the values.
  constexpr int kMostUnits = 128;
  // The scales of a simple ratio have been rounded a few times.
  constexpr double kTolerance = 3e-7;
  auto isTie = [&](double value) {
    double steps = std::abs(value) / grid.scale;
    return steps < double(grid.highest - grid.lowest) &&
           std::abs(steps - std::floor(steps) - 0.5) <= kTolerance * steps;
  };
  return llvm::any_of(points, isTie) || llvm::any_of(units, [&](double unit) {
           return llvm::any_of(llvm::seq_inclusive(1, kMostUnits),
                               [&](int count) { return isTie(unit * count); });
         });
}

FailureOr<Quantization> OnnxExporter::getQuantization(FakeQuantOp op) {
  SmallVector<std::optional<Grid>> grids = getGrids(op);
  if (grids.empty())
    return refuse(op) << "a quantizer without a constant float32 range";
  if (op.getNumBits() > 16)
    return refuse(op) << "a width of " << op.getNumBits()
                      << " bits; its quantizers have at most 16";
  // Any other width takes the next of ONNX's types.
  Quantization quantization = {
      std::max(4U, llvm::bit_ceil(unsigned(op.getNumBits())))};
  for (const std::optional<Grid> &grid : grids) {
    if (!grid)
      return refuse(op) << "a quantizer whose range is empty or not finite";
    quantization.grids.push_back(*grid);
  }
  return quantization;
}

/// The grid of `op`, if an integer kernel can round `lattice` to it.
static std::optional<Grid> getFusedGrid(FakeQuantOp op,
                                        const Lattice &lattice) {
  SmallVector<std::optional<Grid>> grids = getGrids(op);
  if (grids.size() != 1 || !grids[0] ||
      grids[0]->highest - grids[0]->lowest != UINT8_MAX ||
      lattice.hasTies(*grids[0]))
    return std::nullopt;
  return grids[0];
}

/// That grid of the quantizer which alone reads `value`, perhaps behind bounds.
std::optional<Grid> OnnxExporter::findFusedGrid(Value value, Lattice lattice) {
  for (; value.hasOneUse(); value = value.user_begin()->getResult(0)) {
    if (auto quantizer = dyn_cast<FakeQuantOp>(*value.user_begin()))
      return getFusedGrid(quantizer, lattice);
    auto clamp = dyn_cast<BinaryOp>(*value.user_begin());
    if (!clamp || (clamp.getKind() != BinaryKind::Min &&
                   clamp.getKind() != BinaryKind::Max))
      break;
    Tensor bound = readOtherOperand(clamp, value);
    if (!bound || bound.getRank() != 0)
      break;
    lattice.points.push_back(float(bound.getFloat(0)));
  }
  return std::nullopt;
}

/// Marks `op` as fusible if `operands` are codes. `describe` gets their scales.
void OnnxExporter::offerFusion(
    Operation *op, ArrayRef<Value> operands,
    function_ref<Lattice(ArrayRef<float>)> describe) {
  SmallVector<float> scales;
  for (Value operand : operands) {
    std::optional<Grid> grid = values.getGrid(operand);
    if (!grid)
      return;
    scales.push_back(grid->scale);
  }
  fusible[op->getResult(0)] = describe(scales);
}

/// The input of `op` in whole steps. QuantizeLinear is left to saturate it.
OnnxWriter::Name OnnxExporter::roundToLevels(FakeQuantOp op,
                                             const Quantization &quantization,
                                             Layout layout, int64_t axis) {
  SmallVector<LevelRecipe> recipes = getRecipes(op);
  Ints shape;
  if (recipes.size() > 1) {
    shape.assign(getShape(op).size() - axis, 1);
    shape.front() = std::ssize(recipes);
  }
  Name result = values.get(op.getInput(), layout);
  auto apply = [&](StringRef opType, const auto &channels, auto field) {
    SmallVector<float> numbers;
    for (const auto &channel : channels)
      numbers.push_back(channel.*field);
    if (opType != "Sub" || llvm::count(numbers, 0.0F) != std::ssize(numbers))
      result = writer.add(
          opType,
          {result, writer.addConstant(Tensor::fromFloats(shape, numbers))});
  };
  auto scalar = [&](double value) {
    return writer.addScalar(value, ScalarType::F32);
  };

  apply("Sub", recipes, &LevelRecipe::origin);
  apply(recipes.front().divides ? "Div" : "Mul", recipes, &LevelRecipe::factor);
  apply("Sub", recipes, &LevelRecipe::shift);
  const Grid &grid = quantization.grids.front();
  if (grid.ties == Rounding::HalfUp)
    result = writer.add("Floor", writer.add("Add", {result, scalar(0.5)}));
  else
    result = writer.add("Round", result);
  // A narrow range leaves out the lowest code, and another width many more.
  auto bound = [&](StringRef opType, int64_t level, int64_t lastCode) {
    if (level + quantization.getOffset(/*isSigned=*/false) == lastCode)
      return;
    auto steps = llvm::map_to_vector(quantization.grids, [&](const Grid &own) {
      return float(level - own.zeroPoint);
    });
    result = writer.add(
        opType, {result, writer.addConstant(Tensor::fromFloats(shape, steps))});
  };
  bound("Max", grid.lowest, 0);
  bound("Min", grid.highest, int64_t(llvm::maxUIntN(quantization.bits)));
  apply("Mul", quantization.grids, &Grid::scale);
  return result;
}

OnnxExporter::Result OnnxExporter::emit(FakeQuantOp op) {
  FailureOr<Quantization> quantization = getQuantization(op);
  if (failed(quantization))
    return failure();
  if (quantization->grids.size() > 1 && op.getNarrowRange())
    return refuse(op) << "a narrow range per channel on activations";
  Layout layout = values.getLayout(op.getInput());
  int64_t axis = mapAxis(getChannelAxis(op), layout);
  auto producer = fusible.find(op.getInput());
  bool fuses = producer != fusible.end() && getFusedGrid(op, producer->second);
  return values.quantize(fuses ? values.get(op.getInput(), layout)
                               : roundToLevels(op, *quantization, layout, axis),
                         layout, *quantization, axis);
}
