#include "qat/Quantization/Statistics/Statistics.h"

#include "qat/Support/Files.h"
#include "qat/Support/Text.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/Support/JSON.h"

#include <cmath>
#include <numeric>

using namespace mlir;
using namespace mlir::qat;
namespace json = llvm::json;

constexpr int64_t kFileVersion = 1;
constexpr double kAverageDecay = 0.99;
constexpr int kMiddle = Histogram::kBins / 2;

double Histogram::getWidth() const { return std::ldexp(1.0, exponent); }

void Histogram::coarsen(int newExponent) {
  counts.resize(kBins);
  if (newExponent <= exponent)
    return;
  int shift = std::min(newExponent - exponent, 30);
  std::vector<int64_t> coarse(kBins);
  for (int bin = 0; bin < kBins; ++bin)
    coarse[((bin - kMiddle) >> shift) + kMiddle] += counts[bin];
  counts = std::move(coarse);
  exponent = newExponent;
}

void Histogram::add(ArrayRef<float> values, float reach) {
  coarsen(reach > 0 ? std::ilogb(reach) + 1 - std::ilogb(kMiddle) : exponent);
  double inverse = 1 / getWidth();
  int64_t *middle = counts.data() + kMiddle;
  int64_t newZeros = 0;
  for (float value : values) {
    double position = value * inverse;
    auto whole = static_cast<int>(position);
    ++middle[whole - (position < whole)];
    newZeros += value == 0;
  }
  *middle -= newZeros;
  zeros += newZeros;
}

void Histogram::merge(Histogram other) {
  coarsen(other.exponent);
  other.coarsen(exponent);
  for (auto [mine, theirs] : llvm::zip_equal(counts, other.counts))
    mine += theirs;
  zeros += other.zeros;
}

/// NaN lies beyond infinity here. Compilers vectorize this for integers only.
static std::pair<float, float> findExtremes(ArrayRef<float> values) {
  auto reorder = [](int32_t bits) { return bits ^ (bits >> 31 & INT32_MAX); };
  int32_t low = INT32_MAX, high = INT32_MIN;
  for (float value : values) {
    int32_t rank = reorder(llvm::bit_cast<int32_t>(value));
    low = std::min(low, rank);
    high = std::max(high, rank);
  }
  return {llvm::bit_cast<float>(reorder(low)),
          llvm::bit_cast<float>(reorder(high))};
}

void TensorStatistics::addBatch(ArrayRef<float> values) {
  if (values.empty())
    return;
  auto [low, high] = findExtremes(values);
  if (!std::isfinite(low) || !std::isfinite(high)) {
    auto finite = llvm::filter_to_vector(
        values, [](float value) { return std::isfinite(value); });
    nonFinite += static_cast<int64_t>(values.size() - finite.size());
    return addBatch(finite);
  }
  min = std::min(min, low);
  max = std::max(max, high);
  histogram.add(values, std::max(-low, high));
  // The first batch has the whole weight, so the start leaves no bias.
  double weight = (1 - kAverageDecay) /
                  (1 - std::pow(kAverageDecay, static_cast<double>(++batches)));
  averageMin += (low - averageMin) * weight;
  averageMax += (high - averageMax) * weight;
}

void TensorStatistics::merge(const TensorStatistics &other) {
  nonFinite += other.nonFinite;
  if (other.empty())
    return;
  // A histogram of only some of the values would mislead.
  if (other.histogram.empty() || (!empty() && histogram.empty()))
    histogram = {};
  else
    histogram.merge(other.histogram);
  min = std::min(min, other.min);
  max = std::max(max, other.max);
  batches += other.batches;
  double weight = double(other.batches) / double(batches);
  averageMin += (other.averageMin - averageMin) * weight;
  averageMax += (other.averageMax - averageMax) * weight;
}

static StringRef dropFirstPort(StringRef tensor) {
  tensor.consume_back(":0");
  return tensor;
}

const TensorStatistics *Statistics::lookup(StringRef tensor) const {
  auto found = tensors.find(std::string_view(dropFirstPort(tensor)));
  return found == tensors.end() ? nullptr : &found->second;
}

TensorStatistics &Statistics::operator[](StringRef tensor) {
  return tensors[dropFirstPort(tensor).str()];
}

void Statistics::merge(const Statistics &other) {
  samples += other.samples;
  for (const auto &[name, entry] : other.tensors)
    tensors[name].merge(entry);
}

//===----------------------------------------------------------------------===//
// JSON
//===----------------------------------------------------------------------===//

/// Far above any real count, and small enough that sums cannot overflow.
constexpr int64_t kMostCounted = int64_t(1) << 48;

static bool isCount(int64_t count) {
  return count >= 0 && count <= kMostCounted;
}

static bool check(bool condition, json::Path path, StringLiteral message) {
  if (!condition)
    path.report(message);
  return condition;
}

struct Statistics::Codec {
  static bool read(const json::Value &value, Histogram &histogram,
                   json::Path path) {
    json::ObjectMapper map(value, path);
    int64_t exponent = 0, first = 0;
    std::vector<int64_t> counts;
    if (!map || !map.map("exponent", exponent) || !map.map("first", first) ||
        !map.map("zeros", histogram.zeros) || !map.map("counts", counts))
      return false;
    if (!check(exponent >= Histogram::kLeastExponent && exponent < 128 &&
                   first >= -kMiddle && first <= kMiddle - std::ssize(counts),
               path, "expected bins that fit a histogram") ||
        !check(isCount(histogram.zeros) && llvm::all_of(counts, isCount), path,
               "expected counts"))
      return false;
    histogram.exponent = static_cast<int>(exponent);
    histogram.counts.resize(Histogram::kBins);
    llvm::copy(counts, histogram.counts.begin() + kMiddle + first);
    return true;
  }

  static bool read(const json::Value &value, TensorStatistics &entry,
                   json::Path path) {
    json::ObjectMapper map(value, path);
    double min = 0, max = 0;
    if (!map || !map.map("min", min) || !map.map("max", max))
      return false;
    entry = {float(min), float(max), min, max, /*batches=*/1};
    if (!map.mapOptional("average_min", entry.averageMin) ||
        !map.mapOptional("average_max", entry.averageMax) ||
        !map.mapOptional("batches", entry.batches) ||
        !map.mapOptional("non_finite", entry.nonFinite))
      return false;
    const json::Value *histogram = value.getAsObject()->get("histogram");
    return check(std::isfinite(entry.min) && std::isfinite(entry.max) &&
                     min <= max && entry.averageMin <= entry.averageMax,
                 path, "expected a finite range with min <= max") &&
           check(entry.batches > 0 && isCount(entry.batches) &&
                     isCount(entry.nonFinite),
                 path, "expected counts") &&
           (!histogram ||
            read(*histogram, entry.histogram, path.field("histogram")));
  }

  static bool read(const json::Value &value, Statistics &statistics,
                   json::Path path) {
    json::ObjectMapper map(value, path);
    int64_t version = 0;
    if (!map || !map.map("version", version) ||
        !check(version == kFileVersion, path.field("version"),
               "expected version 1") ||
        !map.mapOptional("samples", statistics.samples) ||
        !check(isCount(statistics.samples), path, "expected counts"))
      return false;
    const json::Object *tensors = value.getAsObject()->getObject("tensors");
    json::Path field = path.field("tensors");
    return check(tensors, field, "expected object") &&
           llvm::all_of(*tensors, [&](const auto &pair) {
             return read(pair.second, statistics[pair.first],
                         field.field(pair.first));
           });
  }

  static json::Value write(const Histogram &histogram) {
    ArrayRef<int64_t> counts =
        histogram.getCounts().drop_while([](int64_t n) { return n == 0; });
    int64_t first = kMiddle - std::ssize(counts);
    while (!counts.empty() && counts.back() == 0)
      counts = counts.drop_back();
    return json::Object{{"exponent", histogram.exponent},
                        {"first", first},
                        {"zeros", histogram.zeros},
                        {"counts", json::Array(counts)}};
  }

  static json::Value write(const TensorStatistics &entry) {
    json::Object object{{"min", entry.min},
                        {"max", entry.max},
                        {"average_min", entry.averageMin},
                        {"average_max", entry.averageMax},
                        {"batches", entry.batches},
                        {"non_finite", entry.nonFinite}};
    if (!entry.histogram.empty())
      object["histogram"] = write(entry.histogram);
    return object;
  }
};

llvm::Expected<Statistics> Statistics::read(StringRef path) {
  llvm::Expected<json::Value> value = readJson(path);
  if (!value)
    return value.takeError();
  InputGuard::note(path, FileKind::Statistics);
  json::Path::Root root("statistics");
  Statistics statistics;
  if (!Codec::read(*value, statistics, root))
    return makeFileError(path, toString(root.getError()));
  return statistics;
}

void Statistics::write(raw_ostream &os) const {
  json::OStream out(os);
  out.object([&] {
    out.attribute("version", kFileVersion);
    out.attribute("samples", samples);
    out.attributeObject("tensors", [&] {
      for (const auto &[name, entry] : tensors)
        if (!entry.empty())
          out.attribute(json::fixUTF8(name), Codec::write(entry));
    });
  });
  os << '\n';
}
