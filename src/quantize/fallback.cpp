#include "quantize/fallback.hpp"

#include <cmath>
#include <numeric>

namespace qfuse {
namespace {

/// Predictions aim this far below a limit, since they come from fewer samples than the check does.
constexpr double margin = 0.9;
/// An error at the limit weighs as much as this share of the model's time, and a smaller one in proportion.
constexpr double price_of_error = 0.75;
/// Of the error. Less is within the noise of the measurement.
constexpr double smallest_gain = 0.01;
constexpr double most_float_share = 0.1;
/// Stands for an infinite error, so that shares of it are numbers.
constexpr double ruinous = 1e12;

double bounded(double error) { return error < ruinous ? error : ruinous; }

double noise_of(const Deviation& deviation) { return bounded(std::pow(10, -deviation.noise().decibels() / 10)); }

double squared_shift_of(const Deviation& deviation) { return std::pow(deviation.score_shift(), 2); }

double sum_of(const std::vector<double>& parts) { return std::reduce(parts.begin(), parts.end()); }

}  // namespace

Fallback::Fallback(Selection& selection, std::vector<Sensitivity> sensitivities, std::vector<Cost> costs)
    : layers_(selection.layers), sensitivities_(std::move(sensitivities)), costs_(std::move(costs)) {
  for (const Sensitivity& sensitivity : sensitivities_) {
    std::optional<double>& worst = errors_.emplace_back();
    for (const Deviation& deviation : sensitivity)
      worst = std::max(worst.value_or(0), bounded(load_of(deviation.error({}, 1))));
  }
}

std::vector<double> Fallback::shares_of(size_t probe, double (*power_of)(const Deviation&)) const {
  std::vector<double> shares(layers_.size());
  double total = 0;
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    if (!sensitivities_[layer].empty()) shares[layer] = power_of(sensitivities_[layer][probe]);
    if (layers_[layer].is_int8()) total += shares[layer];
  }
  for (double& share : shares) share = total > 0 ? share / total : 0;
  return shares;
}

void Fallback::observe(std::span<const Deviation> deviations, double tolerance) {
  loads_.clear();
  left_.assign(deviations.size(), 1);
  shares_.assign(layers_.size(), {});
  for (size_t probe = 0; probe < deviations.size(); ++probe) {
    const OutputError error = deviations[probe].error({}, tolerance);
    loads_.push_back(bounded(load_of(error)));
    // Scores show what matters, but in few places. Their logits show every error.
    const std::vector<double> of_noise = shares_of(probe, noise_of);
    const std::vector<double> of_shift = shares_of(probe, squared_shift_of);
    const bool has_shift = error.score_shift && sum_of(of_shift) > 0;
    for (size_t layer = 0; layer < layers_.size(); ++layer)
      shares_[layer].push_back(has_shift ? std::midpoint(of_noise[layer], of_shift[layer]) : of_noise[layer]);
  }
}

std::optional<size_t> Fallback::best_buy(const Parts& weights, const Parts& wanted, const Filter& allows) const {
  std::optional<size_t> best;
  double most = -1;
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    double gain = 0;
    for (size_t probe = 0; probe < weights.size(); ++probe)
      gain += weights[probe] * std::min(shares_[layer][probe], wanted[probe]);
    const double rate = gain / (costs_[layer].in_float - costs_[layer].in_int8);
    if (!layers_[layer].is_int8() || rate <= most || (allows && !allows(costs_[layer], gain))) continue;
    best = layer;
    most = rate;
  }
  return best;
}

void Fallback::give_back(size_t layer, const std::string& reason) {
  layers_[layer].why_float = reason;
  std::ranges::transform(left_, shares_[layer], left_.begin(), std::minus{});
}

bool Fallback::undo_excess() {
  std::vector<size_t> returned;
  for (size_t layer = 0; layer < layers_.size(); ++layer)
    if (!layers_[layer].is_int8() && !sensitivities_[layer].empty()) returned.push_back(layer);
  std::ranges::stable_sort(returned, {}, [&](size_t layer) { return costs_[layer].in_int8 - costs_[layer].in_float; });
  bool found = false;
  for (const size_t layer : returned) {
    Parts left(left_.size());
    std::ranges::transform(left_, shares_[layer], left.begin(), std::plus{});
    if (!std::ranges::equal(left, loads_, [](double part, double load) { return part * load <= margin; })) continue;
    left_ = std::move(left);
    layers_[layer].why_float.clear();
    found = true;
  }
  return found;
}

bool Fallback::take_bargains() {
  Cost all;
  Cost in_float;
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    all.multiply_adds += costs_[layer].multiply_adds;
    all.in_int8 += layers_[layer].is_int8() ? costs_[layer].in_int8 : costs_[layer].in_float;
    in_float.multiply_adds += layers_[layer].is_int8() ? 0 : costs_[layer].multiply_adds;
  }
  for (bool found = false;; found = true) {
    // The outputs that are nearest to their limits count most.
    Parts weights(loads_.size());
    std::ranges::transform(loads_, left_, weights.begin(), [](double load, double left) { return load * load * left; });
    const double total = std::inner_product(weights.begin(), weights.end(), left_.begin(), 0.0);
    const double error = std::min(std::pow(total, 0.25), 1.0);
    const std::optional<size_t> layer = best_buy(weights, left_, [&](const Cost& cost, double gain) {
      const double removed = total > 0 ? 1 - std::sqrt(std::max(1 - gain / total, 0.0)) : 0;
      return cost.multiply_adds > 0 &&
             in_float.multiply_adds + cost.multiply_adds <= most_float_share * all.multiply_adds &&
             removed >= smallest_gain &&
             price_of_error * error * removed >= (cost.in_float - cost.in_int8) / all.in_int8;
    });
    if (!layer) return found;
    in_float.multiply_adds += costs_[*layer].multiply_adds;
    give_back(*layer, "it adds much error and saves little time");
  }
}

bool Fallback::is_noisy_for_its_size(size_t layer) const {
  double errors = 0;
  double multiply_adds = 0;
  for (size_t other = 0; other < layers_.size(); ++other) {
    if (!layers_[other].is_int8()) continue;
    errors += errors_[other].value_or(0);
    multiply_adds += costs_[other].multiply_adds;
  }
  const double share = errors > 0 ? errors_[layer].value_or(0) / errors : 0;
  return share >= std::max(smallest_gain, 2 * costs_[layer].multiply_adds / multiply_adds);
}

void Fallback::reach(const Parts& goals, const std::string& reason) {
  Parts weights(goals.size());
  std::ranges::transform(goals, weights.begin(), [](double goal) { return goal < 1 ? 1 : 0; });
  // Where predictions keep failing, the steps grow, so that the checks stay few.
  const int64_t fewest = attempts_ < 3 ? 1 : int64_t{1} << std::min<int64_t>(attempts_ - 2, 20);
  ++attempts_;
  for (int64_t given = 0;; ++given) {
    Parts missing(goals.size());
    std::ranges::transform(left_, goals, missing.begin(),
                           [](double left, double goal) { return std::max(left - goal, 0.0); });
    // The last layer goes only once the guard has seen it alone.
    if ((given >= fewest && sum_of(missing) == 0) ||
        (given > 0 && std::ranges::count_if(layers_, &Multiplication::is_int8) == 1))
      return;
    const std::optional<size_t> layer = best_buy(weights, sum_of(missing) > 0 ? missing : left_);
    if (!layer) return;
    give_back(*layer, reason);
  }
}

void Fallback::meet_limits() {
  Parts goals;
  for (const double load : loads_) goals.push_back(load > 1 ? margin / load : 1);
  reach(goals, "the model was past the limits, and it added the most error for its time");
}

void Fallback::halve_noise() {
  const double worst = std::ranges::max(loads_);
  Parts goals;
  for (const double load : loads_) goals.push_back(load > 0 ? worst / load / 2 : 1);
  reach(goals, "the metric fell too far, and it added the most error for its time");
}

}  // namespace qfuse
