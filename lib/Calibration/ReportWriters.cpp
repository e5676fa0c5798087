// A report as JSON and as a page.

#include "qat/Calibration/Report.h"
#include "qat/Calibration/Score.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::qat;
namespace json = llvm::json;
using llvm::formatv;

constexpr int64_t kJsonVersion = 1;

static json::Value toDecibels(std::optional<Noise> noise) {
  return toJsonNumber(noise ? noise->getDecibels() : NAN);
}

static json::Value describe(const Report::Row &row) {
  return json::Object{
      {"name", json::fixUTF8(row.name)},
      {"quantizer", json::fixUTF8(row.quantizer)},
      {"kind", row.isWeights ? "weights" : "activation"},
      {"bits", row.bits},
      {"channels", row.channels},
      {"range", json::Array{row.range.min, row.range.max}},
      {"clipped", row.clipped},
      {"bytes", row.bytes},
      {"snr_db", toDecibels(row.own)},
      {"output_snr_db", toDecibels(row.atOutputs)},
      {"accumulated_snr_db", toDecibels(row.accumulated)},
      {"histogram", json::Object{{"min", row.span.min},
                                 {"max", row.span.max},
                                 {"counts", json::Array(row.bins)}}}};
}

void qat::writeJson(const Report &report, raw_ostream &os) {
  json::Array floatOps;
  for (const auto &[name, reason] : report.floatOps)
    floatOps.push_back(json::Object{{"name", json::fixUTF8(name)},
                                    {"reason", json::fixUTF8(reason)}});
  json::Object root{
      {"version", kJsonVersion},
      {"samples", report.samples},
      {"output_snr_db", toDecibels(report.outputs)},
      {"weight_bytes", report.weightBytes},
      {"float_weight_bytes", report.floatWeightBytes},
      {"layers", json::Array(llvm::map_range(report.rows, describe))},
      {"float", std::move(floatOps)}};
  if (report.accuracy)
    root["accuracy"] = json::Object{{"float", report.floatAccuracy},
                                    {"quantized", report.accuracy}};
  os << json::Value(std::move(root)) << '\n';
}

constexpr StringLiteral kHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; --line: #8884; --dim: #777; --bar: #4a7fc1; --hot: #d1493f; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 82em; margin: 2em auto; padding: 0 1em; }
h1 { font-size: 1.5em; overflow-wrap: anywhere; } h2 { font-size: 1.15em; margin-top: 2em; }
dl { display: flex; flex-wrap: wrap; gap: 1em 3em; } dt, small, p { color: var(--dim); }
dd { margin: 0; font-size: 1.3em; } p { max-width: 62em; }
.scroll { overflow-x: auto; } table { border-collapse: collapse; width: 100%; }
th, td { padding: .3em .6em; border-bottom: 1px solid var(--line); text-align: right;
         white-space: nowrap; font-variant-numeric: tabular-nums; }
th { white-space: normal; vertical-align: bottom; }
th button { all: unset; cursor: pointer; } th button:focus-visible { outline: auto; }
th[aria-sort=ascending] button::after { content: " \25B4"; }
th[aria-sort=descending] button::after { content: " \25BE"; }
.text { text-align: left; } td.name { white-space: normal; overflow-wrap: anywhere; min-width: 14em; }
svg { display: block; width: 12em; height: 2.4em; }
svg path { fill: var(--bar); } svg rect { fill: #8882; }
svg line { stroke: var(--hot); stroke-width: 1.5; vector-effect: non-scaling-stroke; }
</style>
)";

constexpr StringLiteral kTableHead = R"(<h2>Quantizers, worst first</h2>
<p>Signal-to-noise ratios are in decibels, and lower is worse. <b>At outputs</b> is that of the
model's outputs when only this quantizer acts; <b>own</b> holds its result against its input;
<b>so far</b> against the float model. Histograms have a logarithmic height, leave out zeros, and
mark the range in red. Weights with a range per channel are drawn relative to their ranges.</p>
<div class="scroll"><table id="layers">
<thead><tr><th class="text"><button>Layer</button><th class="text"><button>Tensor</button>
<th><button>Bits</button><th aria-sort="ascending"><button>SNR at outputs</button>
<th><button>Own SNR</button><th><button>SNR so far</button><th><button>Clipped</button>
<th><button>Range</button><th><button>Bytes</button><th class="text">Values</thead>
<tbody>
)";

constexpr StringLiteral kScript = R"(<script>
const body = document.querySelector("#layers tbody");
const headers = [...document.querySelectorAll("#layers th")];
headers.forEach((header, column) => header.querySelector("button")?.addEventListener("click", () => {
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  headers.forEach(other => other.removeAttribute("aria-sort"));
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const compare = (a, b) => "key" in a.dataset ? a.dataset.key - b.dataset.key
      : a.textContent.localeCompare(b.textContent, "en", {numeric: true});
  body.append(...[...body.rows].sort((a, b) => sign * compare(a.cells[column], b.cells[column])));
}));
</script>
</html>
)";

static std::string escape(StringRef text) {
  std::string escaped;
  llvm::raw_string_ostream os(escaped);
  llvm::printHTMLEscaped(json::fixUTF8(text), os);
  return escaped;
}

static std::string formatDecibels(std::optional<Noise> noise) {
  if (noise && noise->error == 0)
    return "exact";
  if (!noise || noise->signal == 0)
    return "&ndash;";
  return formatv("{0:F1}", noise->getDecibels());
}

static void writeCell(double key, const Twine &markup, raw_ostream &os) {
  os << "<td data-key=\"" << llvm::format("%g", std::clamp(key, -1e30, 1e30))
     << "\">" << markup;
}

static void writeHistogram(const Report::Row &row, raw_ostream &os) {
  auto bins = double(row.bins.size());
  double span = double(row.span.max) - row.span.min;
  auto place = [&](float value) {
    return span > 0 ? (double(value) - row.span.min) / span * bins : 0;
  };
  double left = place(row.marks.min), right = place(row.marks.max);
  os << formatv(
      "<td><svg viewBox=\"-0.5 0 {0} 1\" preserveAspectRatio=\"none\" "
      "role=\"img\"><title>from {1} to {2}</title>"
      "<rect x=\"{3}\" width=\"{4}\" height=\"1\"/><path d=\"M0 1",
      bins + 1, llvm::format("%.3g", row.span.min),
      llvm::format("%.3g", row.span.max), left, right - left);
  double tallest = std::log1p(double(*llvm::max_element(row.bins)) + 1);
  for (int64_t count : row.bins)
    os << formatv("V{0:F2}h1", 1 - std::log1p(double(count)) / tallest);
  os << "V1z\"/>";
  for (double x : {left, right})
    os << formatv("<line x1=\"{0}\" x2=\"{0}\" y1=\"0\" y2=\"1\"/>", x);
  os << "</svg>";
}

static void writeRow(const Report::Row &row, raw_ostream &os) {
  os << "<tr><td class=\"text name\">" << escape(row.name)
     << "<td class=\"text\">" << (row.isWeights ? "weights" : "activation");
  writeCell(row.bits, Twine(row.bits), os);
  for (std::optional<Noise> noise :
       {std::optional(row.atOutputs), std::optional(row.own), row.accumulated})
    writeCell(noise ? noise->getDecibels() : INFINITY, formatDecibels(noise),
              os);
  writeCell(row.clipped, formatv("{0:P2}", row.clipped), os);
  writeCell(double(row.range.max) - row.range.min,
            formatv("{0} to {1}", llvm::format("%.3g", row.range.min),
                    llvm::format("%.3g", row.range.max)),
            os);
  if (row.channels > 1)
    os << "<br><small>widest of " << row.channels << "</small>";
  writeCell(double(row.bytes), formatv("{0:N}", row.bytes), os);
  writeHistogram(row, os);
  os << '\n';
}

static void writeOverview(const Report &report, raw_ostream &os) {
  auto write = [&](StringRef term, const Twine &markup) {
    os << "<div><dt>" << term << "<dd>" << markup << "</div>\n";
  };
  os << "<dl>\n";
  if (report.accuracy)
    write("Accuracy, float &rarr; quantized",
          formatv("{0:P2} &rarr; {1:P2}", *report.floatAccuracy,
                  *report.accuracy));
  write("SNR of the outputs, dB", formatDecibels(report.outputs));
  write("Bytes of weights",
        formatv("{0:N} &rarr; {1:N}", report.floatWeightBytes,
                report.weightBytes));
  write("Samples", formatv("{0:N}", report.samples));
  os << "</dl>\n";
}

void qat::writeHtml(const Report &report, StringRef title, raw_ostream &os) {
  os << kHead << "<title>" << escape(title) << "</title>\n<h1>" << escape(title)
     << "</h1>\n";
  writeOverview(report, os);
  os << kTableHead;
  for (const Report::Row &row : report.rows)
    writeRow(row, os);
  os << "</tbody></table></div>\n<h2>Left in float</h2>\n";
  if (report.floatOps.empty()) {
    os << "<p>Nothing.</p>\n";
  } else {
    os << "<table id=\"float\"><thead><tr><th class=\"text\">Node"
          "<th class=\"text\">Why</thead><tbody>\n";
    for (const auto &[name, reason] : report.floatOps)
      os << "<tr><td class=\"text name\">" << escape(name)
         << "<td class=\"text name\">" << escape(reason) << '\n';
    os << "</tbody></table>\n";
  }
  os << kScript;
}
