// Recognizes dropout by its structure, in each of TensorFlow's spellings:
//
//   x / keep * floor(keep + noise)
//   x * scale * cast(noise >= rate)
//   select(noise >= rate, x * scale, 0)

#include "Steps.h"

#include "qat/TensorFlow/GraphAnalysis.h"
#include "qat/TensorFlow/OpTable.h"
#include "qat/TensorFlow/TrainingNodes.h"

#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qat;

/// How many ops deep the arithmetic on a rate may be.
static constexpr int kMaxRateDepth = 6;
/// Stands for a rate that arrives at run time.
static constexpr double kProbeRate = 0.375;

/// `matchAny`, for a node of one result.
static NodeOp match(Value tensor, StringRef opName, unsigned arity) {
  NodeOp node = matchAny(tensor, opName, arity);
  return node && node.getNumResults() == 1 ? node : nullptr;
}

/// Whether two shares agree, but for the rounding of each to `dtype`.
static bool isSameShare(double first, double second, Type dtype) {
  auto real = dyn_cast<FloatType>(dtype);
  double rounding = real ? std::ldexp(2.0, -int(real.getFPMantissaWidth())) : 0;
  return std::abs(first - second) < std::max(1e-3 * second, rounding);
}

namespace {
class DropoutMatcher {
public:
  explicit DropoutMatcher(GraphOp graph) : analysis(graph) {}

  /// The input of the dropout that ends in `node`, or null.
  Value findInput(NodeOp node);

private:
  double evaluate(Value scalar, int depth = 0);
  bool isUniformNoise(Value tensor);
  std::optional<double> findKeptShare(Value mask);
  Value findUnscaled(Value scaled, Value mask);

  GraphAnalysis analysis;
};
} // namespace

double DropoutMatcher::evaluate(Value scalar, int depth) {
  if (analysis.isConstant(scalar)) {
    auto splat =
        dyn_cast_or_null<SplatElementsAttr>(analysis.getConstantAttr(scalar));
    return splat && isa<FloatType>(splat.getElementType())
               ? splat.getSplatValue<APFloat>().convertToDouble()
               : NAN;
  }
  if (depth == kMaxRateDepth)
    return NAN;
  if (NodeOp cast = match(scalar, "Cast", 1))
    return evaluate(cast.getOperand(0), depth + 1);
  NodeOp node = matchTrait(scalar, NodeTrait::Subtracts | NodeTrait::Divides);
  if (!node)
    return kProbeRate;
  double lhs = evaluate(node.getOperand(0), depth + 1);
  double rhs = evaluate(node.getOperand(1), depth + 1);
  return hasTrait(node, NodeTrait::Subtracts) ? lhs - rhs : lhs / rhs;
}

/// Whether `tensor` is uniform in [0, 1), perhaps spelled `noise * 1 + 0`.
bool DropoutMatcher::isUniformNoise(Value tensor) {
  Value shift, stretch;
  if (NodeOp sum = matchTrait(tensor, NodeTrait::Adds))
    std::tie(tensor, shift) = std::pair(sum.getOperand(0), sum.getOperand(1));
  if (NodeOp product = matchTrait(tensor, NodeTrait::Multiplies))
    std::tie(tensor, stretch) =
        std::pair(product.getOperand(0), product.getOperand(1));
  return (match(tensor, "RandomUniform", 1) ||
          match(tensor, "StatelessRandomUniform", 2) ||
          match(tensor, "StatelessRandomUniformV2", 4)) &&
         (!shift || evaluate(shift) == 0) &&
         (!stretch || evaluate(stretch) == 1);
}

std::optional<double> DropoutMatcher::findKeptShare(Value mask) {
  if (NodeOp floor = matchTrait(mask, NodeTrait::Floors))
    if (NodeOp sum = matchTrait(floor.getOperand(0), NodeTrait::Adds))
      for (unsigned side : {0, 1})
        if (isUniformNoise(sum.getOperand(side)))
          return evaluate(sum.getOperand(1 - side));
  if (NodeOp cast = match(mask, "Cast", 1))
    mask = cast.getOperand(0);
  if (NodeOp test = match(mask, "GreaterEqual", 2);
      test && isUniformNoise(test.getOperand(0)))
    return 1 - evaluate(test.getOperand(1));
  return std::nullopt;
}

/// The tensor behind `scaled`, if the scale makes up for what `mask` drops.
Value DropoutMatcher::findUnscaled(Value scaled, Value mask) {
  std::optional<double> kept = findKeptShare(mask);
  if (!kept)
    return {};
  Type dtype = getElementTypeOrSelf(scaled);
  if (NodeOp quotient = matchTrait(scaled, NodeTrait::Divides))
    if (isSameShare(evaluate(quotient.getOperand(1)), *kept, dtype))
      return quotient.getOperand(0);
  if (NodeOp product = matchTrait(scaled, NodeTrait::Multiplies))
    for (unsigned side : {1, 0})
      if (isSameShare(1 / evaluate(product.getOperand(side)), *kept, dtype))
        return product.getOperand(1 - side);
  return *kept == 1 ? scaled : Value();
}

Value DropoutMatcher::findInput(NodeOp node) {
  if (node.getNumResults() != 1)
    return {};
  if (matchTrait(node.getResult(0), NodeTrait::Multiplies))
    for (unsigned side : {0, 1})
      if (Value x =
              findUnscaled(node.getOperand(side), node.getOperand(1 - side)))
        return x;
  if (!matchTrait(node.getResult(0), NodeTrait::Selects))
    return {};
  Value x = findUnscaled(node.getOperand(1), node.getOperand(0));
  Value dropped = node.getOperand(2);
  return x && (match(dropped, "ZerosLike", 1) || evaluate(dropped) == 0)
             ? x
             : Value();
}

void qat::removeDropout(GraphOp graph, ArrayRef<Operation *> nodes) {
  DropoutMatcher matcher(graph);
  for (Operation *op : nodes)
    if (auto node = dyn_cast<NodeOp>(op))
      if (Value x = matcher.findInput(node))
        rewriteAsIdentity(node, x);
}
