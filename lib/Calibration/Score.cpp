#include "qat/Calibration/Score.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qat;
namespace json = llvm::json;

const Score::Part *Score::getWorst() const {
  auto worst = std::ranges::min_element(parts, {}, &Part::decibels);
  return worst == parts.end() ? nullptr : &*worst;
}

double Score::getDecibels() const {
  return parts.empty() ? INFINITY : getWorst()->decibels;
}

double Score::getNoise() const { return std::pow(10.0, -getDecibels() / 10); }

double Score::getLead(const Score &other) const {
  if (getDecibels() == other.getDecibels())
    return 0;
  double lead = getDecibels() - other.getDecibels();
  const Part *own = getWorst(), *theirs = other.getWorst();
  if (!std::isfinite(lead) || !own->divergence || !theirs->divergence ||
      own->tensor != theirs->tensor)
    return lead;
  return (lead + own->plainDecibels - theirs->plainDecibels) / 2;
}

std::string Score::describe() const {
  std::string text;
  llvm::raw_string_ostream os(text);
  const Part *worst = getWorst();
  if (getDecibels() == INFINITY) {
    os << "no error";
  } else {
    if (std::isfinite(worst->decibels))
      os << llvm::formatv("{0:F1} dB", worst->decibels);
    else
      os << "-inf dB (NaN or infinity)";
    if (worst->divergence && std::isfinite(*worst->divergence))
      os << llvm::format(" (KL %.2g)", *worst->divergence);
    os << " at ";
    if (!worst->elements.empty())
      os << worst->elements << " of ";
    os << "'" << worst->tensor << "'";
  }
  if (basis == Basis::Estimated)
    os << ", estimated without samples";
  else
    os << ", on " << samples
       << (basis == Basis::HeldOut ? " held-out" : " given")
       << (samples == 1 ? " sample" : " samples");
  return text;
}

json::Value qat::toJsonNumber(double figure) {
  return std::isfinite(figure) ? json::Value(figure) : nullptr;
}

json::Value Score::toJson() const {
  constexpr std::array<StringLiteral, 3> kBases = {"held_out", "given",
                                                   "estimated"};
  json::Array list;
  for (const Part &part : parts)
    list.push_back(
        json::Object{{"tensor", json::fixUTF8(part.tensor)},
                     {"elements", json::fixUTF8(part.elements)},
                     {"db", toJsonNumber(part.decibels)},
                     {"kl", toJsonNumber(part.divergence.value_or(NAN))}});
  return json::Object{{"db", toJsonNumber(getDecibels())},
                      {"text", json::fixUTF8(describe())},
                      {"basis", kBases[size_t(basis)]},
                      {"samples", samples},
                      {"parts", std::move(list)}};
}
