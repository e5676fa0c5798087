#include "QuantizeSummary.h"

#include "qat/Dialect/Graph.h"
#include "qat/Placement/Plan.h"
#include "qat/Support/Diagnostics.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qat;
namespace json = llvm::json;

/// `4`, or `2 to 8`.
static std::string formatSpan(ArrayRef<unsigned> widths) {
  auto [least, most] = std::ranges::minmax(widths);
  return least == most ? std::to_string(least)
                       : llvm::formatv("{0} to {1}", least, most).str();
}

void Summary::print(raw_ostream &os) const {
  SmallVector<unsigned> weightBits, activationBits;
  for (Operation *op : flow.getOps())
    if (auto quantizer = dyn_cast<FakeQuantOp>(op))
      (flow.isActivation(quantizer) ? activationBits : weightBits)
          .push_back(quantizer.getNumBits());
  if (!weightBits.empty())
    os << llvm::formatv("weights      {0} tensors at {1} bits, {2} bytes\n",
                        weightBits.size(), formatSpan(weightBits),
                        getWeightBytes(layers));
  if (!activationBits.empty())
    os << llvm::formatv("activations  {0} tensors at {1} bits\n",
                        activationBits.size(), formatSpan(activationBits));
  const Widths &widths = options.widths;
  if (options.targetSize ||
      widths.edgeBits > std::min(widths.weightBits, widths.activationBits))
    os << "edges        the inputs, the outputs and the first and last weights "
          "keep at least "
       << widths.edgeBits << " bits (--edge-bits)\n";
  os << "ranges       by " << getName(options.ranges.method) << ", from "
     << samples << (samples == 1 ? " sample\n" : " samples\n");
  if (result.correction != Correction::None)
    os << llvm::formatv("correction   {0}, in {1} of {2} layers\n",
                        kCorrectionNames[size_t(result.correction)],
                        result.correctedLayers, layers.size());
  if (result.rejected != Correction::None)
    os << "correction   none, since "
       << kCorrectionNames[size_t(result.rejected)] << " scored lower\n";
  if (result.score)
    os << "score        " << escapeForDisplay(result.score->describe()) << '\n';
  for (const auto &[name, reason] : result.floatOps)
    os << "in float     " << escapeForDisplay(name + ": " + reason) << '\n';
}

static json::Value getJsonName(Operation *node) {
  return node ? json::Value(json::fixUTF8(getNodeName(node))) : nullptr;
}

json::Value Summary::toJson() const {
  json::Array layerList, quantizers, floatOps;
  for (QuantizedLayer layer : layers)
    layerList.push_back(json::Object{
        {"name", getJsonName(layer.op)},
        {"weight_bits", layer.getWeightBits()},
        {"weights", layer.numWeights},
        {"weight_quantizer", getJsonName(layer.weights)},
        {"result_quantizer", getJsonName(layer.result)},
        {"biases", json::Array(llvm::map_range(layer.biases, [](Value bias) {
           return getJsonName(bias.getDefiningOp());
         }))}});
  for (Operation *op : flow.getOps())
    if (auto quantizer = dyn_cast<FakeQuantOp>(op))
      quantizers.push_back(json::Object{
          {"name", getJsonName(op)},
          {"bits", quantizer.getNumBits()},
          {"range_owner", getJsonName(findRangeOwner(quantizer))}});
  for (const auto &[name, reason] : result.floatOps)
    floatOps.push_back(json::Object{{"name", json::fixUTF8(name)},
                                    {"reason", json::fixUTF8(reason)}});
  auto getNames = [](ArrayRef<Value> tensors) {
    return json::Array(llvm::map_range(tensors, [](Value tensor) {
      return json::fixUTF8(getTensorName(tensor));
    }));
  };
  return json::Object{
      {"version", 1},
      {"inputs", getNames(flow.getInputs())},
      {"outputs", getNames(flow.getOutputs())},
      {"scores", getNames(result.scored)},
      {"float_scores",
       json::Array(llvm::map_range(result.floatScored, json::fixUTF8))},
      {"samples", samples},
      {"method", getName(options.ranges.method)},
      {"correction", kCorrectionNames[size_t(result.correction)]},
      {"edge_bits", options.widths.edgeBits},
      {"weight_bytes", getWeightBytes(layers)},
      {"output_snr_db",
       toJsonNumber(result.score ? result.score->getDecibels() : NAN)},
      {"score", result.score ? result.score->toJson() : nullptr},
      {"layers", std::move(layerList)},
      {"quantizers", std::move(quantizers)},
      {"float", std::move(floatOps)}};
}
