#include "QuantizeSummary.h"

#include "qat/Dialect/Graph.h"
#include "qat/Quantization/Placement/Plan.h"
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

/// A long list has one line for each reason.
static void printFloatOps(ArrayRef<std::pair<std::string, std::string>> ops,
                          raw_ostream &os) {
  constexpr size_t kMostLines = 12;
  llvm::StringMap<int64_t> counts;
  for (const auto &[name, reason] : ops)
    counts[reason] += ops.size() > kMostLines;
  for (const auto &[name, reason] : ops) {
    int64_t count = counts[reason];
    if (count < 0)
      continue;
    os << "in float     " << escapeForDisplay(name);
    if (count > 1) {
      os << " and " << count - 1 << " more";
      counts[reason] = -1;
    }
    os << ": " << escapeForDisplay(reason) << '\n';
  }
}

void Summary::print(raw_ostream &os) const {
  SmallVector<unsigned> weightBits, fixedBits, scaledBits;
  for (Operation *op : flow.getOps())
    if (auto quantizer = dyn_cast<FakeQuantOp>(op))
      (flow.hasRuntimeScale(op)       ? scaledBits
       : flow.isActivation(quantizer) ? fixedBits
                                      : weightBits)
          .push_back(quantizer.getNumBits());
  if (!weightBits.empty())
    os << llvm::formatv("weights      {0} tensors at {1} bits, {2} bytes\n",
                        weightBits.size(), formatSpan(weightBits),
                        getWeightBytes(layers));
  if (options.widths.blockSize > 0)
    os << llvm::formatv(
        "blocks       of {0} weights, in {1} of {2} layers\n",
        options.widths.blockSize,
        llvm::count_if(layers,
                       [](auto &layer) { return layer.blocks.has_value(); }),
        llvm::count_if(layers,
                       [](auto &layer) { return layer.numWeights > 0; }));
  if (!fixedBits.empty())
    os << llvm::formatv("activations  {0} tensors at {1} bits\n",
                        fixedBits.size(), formatSpan(fixedBits));
  if (!scaledBits.empty())
    os << llvm::formatv(
        "dynamic      {0} inputs of layers at {1} bits, scaled at run time\n",
        scaledBits.size(), formatSpan(scaledBits));
  if (result.smoothedInputs > 0)
    os << "smoothed     " << result.smoothedInputs << " inputs of layers\n";
  if (result.unroundedTensors > 0)
    os << "unrounded    " << result.unroundedTensors
       << " tensors that --activations=static would round"
       << (result.unroundedEdges.empty() ? "" : ", among them ")
       << escapeForDisplay(llvm::join(result.unroundedEdges, ", ")) << '\n';
  const Widths &widths = options.widths;
  if (options.targetSize ||
      widths.edgeBits > std::min(widths.weightBits, widths.activationBits))
    os << "edges        the inputs, the outputs and the first and last weights "
          "keep at least "
       << widths.edgeBits << " bits (--edge-bits)\n";
  if (samples > 0)
    os << "ranges       "
       << (result.room > 1
               ? llvm::formatv("{0:F1} times the extremes", result.room).str()
               : ("by " + getName(options.ranges.method)).str())
       << ", from " << samples << (samples == 1 ? " sample\n" : " samples\n");
  if (result.correction != Correction::None)
    os << llvm::formatv("correction   {0}, in {1} of {2} layers\n",
                        kCorrectionNames[size_t(result.correction)],
                        result.correctedLayers, layers.size());
  if (result.rejected != Correction::None)
    os << "correction   none, since "
       << kCorrectionNames[size_t(result.rejected)] << " scored lower\n";
  if (result.score)
    os << "score        " << escapeForDisplay(result.score->describe()) << '\n';
  printFloatOps(result.floatOps, os);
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
        {"block_size",
         layer.blocks ? json::Value(layer.blocks->size) : nullptr},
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
          {"dynamic", flow.hasRuntimeScale(op)},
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
      {"unrounded",
       json::Array(llvm::map_range(result.unroundedEdges, json::fixUTF8))},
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
