#include "Yardstick.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qat;
using Sums = Yardstick::Sums;

/// Fewer values do not show their offset.
constexpr double kFewestToCenter = 8;
/// Rows whose distributions are sharper or more alike than this are not taken
/// for logits. In nats.
constexpr double kLeastEntropy = 0.1, kLeastInformation = 0.1;
/// The signal that a divergence is held against is the number of classes that
/// the rows tell apart, less one, and at most this.
constexpr double kMostSignal = 5;
/// Logits may be this much noisier than their distributions, in decibels. They
/// are not free, since qat only infers that they are logits.
constexpr double kLogitAllowance = 10;
/// The same for the variation of columns around offsets of their own. It is
/// slight wherever the samples are much alike.
constexpr double kVariationAllowance = 12;

Sums &Sums::operator+=(const Sums &other) {
  count += other.count, sum += other.sum, squares += other.squares;
  return *this;
}

double Sums::getVariance() const {
  double variance = count > 0 ? getPower() - sum * sum / count / count : 0;
  return variance < 1e-12 * getPower() ? 0 : variance;
}

static double getSignal(const Sums &values) {
  bool varies = values.count >= kFewestToCenter && values.getVariance() > 0;
  return varies ? values.getVariance() : values.getPower();
}

static double toDecibels(double signal, double noise) {
  if (!std::isfinite(noise))
    return -INFINITY;
  return noise > 0 ? 10 * std::log10(signal / noise) : INFINITY;
}

/// Fills `weights` with the softmax of `logits`, and returns the logarithm of
/// its divisor.
static double softmax(ArrayRef<float> logits, std::vector<double> &weights) {
  double top = *llvm::max_element(logits), total = 0;
  weights.resize(logits.size());
  for (size_t i = 0; i < logits.size(); ++i)
    total += weights[i] = std::exp(logits[i] - top);
  for (double &weight : weights)
    weight /= total;
  return top + std::log(total);
}

Yardstick::Yardstick(std::string name, std::vector<Tensor> batches,
                     int64_t columns, bool mayBeLogits, JoinedParts joined)
    : name(std::move(name)), batches(std::move(batches)), columns(columns),
      joined(std::move(joined)) {
  for (const Tensor &batch : this->batches)
    addTo(values, batch, nullptr);
  classifyRows(mayBeLogits && this->joined.names.empty());
  if (rows != Rows::Probabilities)
    findSmallColumns();
}

void Yardstick::addTo(Tally &tally, const Tensor &exact,
                      const Tensor *copy) const {
  tally.columns.resize(columns);
  tally.parts.resize(joined.names.size());
  const float *wanted = exact.getValues<float>().data();
  const float *got = copy ? copy->getValues<float>().data() : nullptr;
  for (int64_t at = 0, size = exact.size(); at < size;)
    for (Sums &column : tally.columns) {
      if (std::isfinite(wanted[at])) {
        double value = got ? double(got[at]) - wanted[at] : wanted[at];
        column.add(value);
        if (!joined.owners.empty() && joined.owners[at] >= 0)
          tally.parts[joined.owners[at]].add(value);
      }
      ++at;
    }
}

template <typename Visitor>
static void forEachRow(const Tensor &tensor, int64_t columns, Visitor visit) {
  for (int64_t first = 0; first < tensor.size(); first += columns)
    visit(tensor.getValues<float>().slice(first, columns), first);
}

void Yardstick::classifyRows(bool mayBeLogits) {
  if (columns < 2 || batches.front().size() == 0)
    return;
  constexpr double kSlack = 1e-3;
  bool sumToOne = true;
  for (const Tensor &batch : batches)
    forEachRow(batch, columns, [&](ArrayRef<float> row, int64_t) {
      sumToOne = sumToOne && *llvm::min_element(row) >= 0 &&
                 std::fabs(llvm::sum_of(row, 0.0) - 1) < kSlack;
    });
  std::vector<double> weights, mean(columns);
  // The logarithms of probabilities are logits too.
  ArrayRef<float> first =
      batches.front().getValues<float>().take_front(columns);
  bool areLogarithms = std::fabs(softmax(first, weights)) < kSlack / 100;
  if (!sumToOne && !mayBeLogits && !areLogarithms)
    return;

  auto getEntropy = [](ArrayRef<double> distribution) {
    double entropy = 0;
    for (double weight : distribution)
      entropy -= weight > 0 ? weight * std::log(weight) : 0;
    return entropy;
  };
  Sums entropy;
  for (const Tensor &batch : batches)
    forEachRow(batch, columns, [&](ArrayRef<float> row, int64_t) {
      if (sumToOne)
        weights.assign(row.begin(), row.end());
      else if (!std::isfinite(softmax(row, weights)))
        return;
      entropy.add(getEntropy(weights));
      for (auto [sum, weight] : llvm::zip_equal(mean, weights))
        sum += weight;
    });
  if (entropy.count == 0)
    return;
  for (double &sum : mean)
    sum /= entropy.count;
  double usual = entropy.sum / entropy.count;
  information = getEntropy(mean) - usual;
  if (!sumToOne) {
    if (information >= kLeastInformation && usual >= kLeastEntropy)
      rows = Rows::Logits;
    return;
  }
  rows = Rows::Probabilities;
  // Samples of one class still tell it apart from the others.
  double fromUniform = std::log(double(columns)) - usual;
  information =
      std::max({information, std::min(kLeastInformation, fromUniform), 1e-6});
}

void Yardstick::findSmallColumns() {
  // Wider rows are features, of which the small ones count for little. So do
  // small probabilities.
  constexpr int64_t kMostColumns = 128;
  constexpr double kSmallPower = 1e-2;
  double power = sumColumns(values, std::nullopt).getPower();
  auto isFraction = [](const Tensor &batch) {
    return llvm::all_of(batch.getValues<float>(),
                        [](float value) { return value >= 0 && value <= 1; });
  };
  if (columns > kMostColumns ||
      values.columns.front().count < kFewestToCenter ||
      llvm::all_of(batches, isFraction))
    return;
  // A column that is mostly zero is a unit that seldom fires.
  std::vector<double> zeros(columns);
  for (const Tensor &batch : batches)
    for (auto [at, value] : llvm::enumerate(batch.getValues<float>()))
      zeros[at % columns] += value == 0;
  for (auto [column, count] : llvm::zip_equal(values.columns, zeros))
    isSmall.push_back(column.getPower() < kSmallPower * power &&
                      column.getVariance() > 0 && 2 * count < column.count);
  if (8 * llvm::count(isSmall, true) < columns)
    isSmall.clear();
}

Sums Yardstick::sumColumns(const Tally &tally,
                           std::optional<bool> small) const {
  Sums total;
  for (auto [position, column] : llvm::enumerate(tally.columns))
    if (!small || isSmall[position] == *small)
      total += column;
  return total;
}

void Yardstick::addErrors(int64_t batch, const Tensor &copy,
                          Tally &errors) const {
  addTo(errors, batches[batch], &copy);
  if (rows == Rows::Plain)
    return;
  constexpr double kLeastProbability = 1e-7;
  std::vector<double> weights;
  forEachRow(batches[batch], columns, [&](ArrayRef<float> row, int64_t first) {
    const float *other = copy.getValues<float>().data() + first;
    double divergence = 0;
    if (rows == Rows::Probabilities) {
      // The last terms make up for a copy that does not sum to one.
      for (auto [i, weight] : llvm::enumerate(row)) {
        double p = std::max<double>(weight, kLeastProbability);
        double q = std::max<double>(other[i], kLeastProbability);
        divergence += p * std::log(p / q) + q - p;
      }
      return errors.divergence.add(divergence);
    }
    divergence = softmax({other, row.size()}, weights);
    double divisor = softmax(row, weights);
    if (!std::isfinite(divisor))
      return;
    for (auto [i, weight] : llvm::enumerate(weights))
      divergence += weight > 0 ? weight * (double(row[i]) - other[i]) : 0;
    errors.divergence.add(divergence - divisor);
  });
}

void Yardstick::appendScores(const Tally &errors,
                             std::vector<Score::Part> &scores) const {
  auto append = [&](std::string elements, const Sums &exact,
                    const Sums &error) {
    if (getSignal(exact) > 0 || !std::isfinite(error.squares))
      scores.push_back({name, std::move(elements),
                        toDecibels(getSignal(exact), error.getPower())});
  };
  Sums all = sumColumns(values, std::nullopt);
  Sums allErrors = sumColumns(errors, std::nullopt);
  if (rows == Rows::Plain) {
    append("", all, allErrors);
  } else {
    double divergence = errors.divergence.sum / errors.divergence.count;
    double decibels =
        toDecibels(std::min(std::expm1(information), kMostSignal), divergence);
    double plain = toDecibels(getSignal(all), allErrors.getPower());
    if (rows == Rows::Logits)
      decibels = std::min(decibels, kLogitAllowance + plain);
    scores.push_back({name, "", decibels, std::max(divergence, 0.0), plain});
  }
  for (auto [part, exact, error] :
       llvm::zip_equal(joined.names, values.parts, errors.parts))
    if (exact.count >= kFewestToCenter)
      append("part '" + part + "'", exact, error);
  if (!isSmall.empty())
    for (bool small : {true, false})
      append(small ? "the small columns" : "the large columns",
             sumColumns(values, small), sumColumns(errors, small));

  if (rows != Rows::Plain || values.columns.front().count < kFewestToCenter)
    return;
  double variation = 0, noise = 0;
  for (auto [exact, error] : llvm::zip_equal(values.columns, errors.columns))
    variation += exact.getVariance(), noise += error.getVariance();
  double decibels = kVariationAllowance + toDecibels(variation, noise);
  // Float arithmetic alone loses a variation that is slighter than this.
  if (variation > 1e-9 * all.getPower() * double(columns) &&
      decibels < toDecibels(getSignal(all), allErrors.getPower()))
    scores.push_back({name, "the variation within columns", decibels});
}
