#include "quantize/smoothing.hpp"

#include <cmath>
#include <numeric>

#include "base/arithmetic.hpp"
#include "kernels/wrapping_gemm.hpp"
#include "quantize/quantile.hpp"
#include "quantize/weights.hpp"

namespace qfuse {
namespace {

constexpr int64_t filters_per_layer = 32;
/// A GELU's or a ReLU's values lie mostly above zero.
constexpr RowRounding lopsided{.zero_point = 48, .above = 207, .below = 48};
/// Measured on three encoders: stronger smoothing gains more at their outputs than it does in each layer's noise.
constexpr double gain_by_strength = 0.6;
/// The others take a slower way through the kernel.
constexpr double share_within_headroom = 0.97;

/// A channel's divisor is its size to the power of `strength`, over that of its weights.
struct Candidate {
  double strength;
  bool minds_tails;
};
constexpr Candidate candidates[] = {{0, false}, {0.25, false}, {0.5, false}, {0.35, true}, {0.5, true}, {0.65, true}};

/// Relative to the median, and at least that: a channel that calibration found quiet may not be so on other data.
std::vector<double> relative_sizes(std::vector<double> sizes) {
  const double usual = median(sizes);
  for (double& size : sizes) size = usual > 0 ? std::clamp(size / usual, 1.0, 1e6) : 1;
  return sizes;
}

class NoiseModel {
 public:
  NoiseModel(const TokenStatistics& statistics, std::span<const Multiplication* const> readers)
      : statistics_(statistics), spreads_(statistics.spreads(statistics.means())), importance_(spreads_.size()) {
    for (const Multiplication* layer : readers) add_reader(*layer);
  }

  std::vector<double> weight_sizes() const {
    std::vector<double> sizes(importance_.size());
    std::ranges::transform(importance_, sizes.begin(), [](double square) { return std::sqrt(square); });
    return relative_sizes(std::move(sizes));
  }

  /// Takes levels away until the tokens leave the kernels their headroom, and returns the noise.
  double fit(Smoothing& smoothing) const {
    double gain = 0;
    double power = 0;
    for (size_t channel = 0; const double divisor : smoothing.divisors) {
      gain += importance_[channel] * divisor * divisor;
      power += std::pow(spreads_[channel++] / divisor, 2);
    }
    double weight_steps = 0;
    std::vector<float> smoothed(spreads_.size());
    for (const auto& [share, weights] : filters_) {
      std::ranges::transform(weights, smoothing.divisors, smoothed.begin(), std::multiplies{});
      weight_steps += share * std::pow(least_scale_of(smoothed, Headroom::for_tokens()), 2);
    }
    return gain * std::pow(fit_levels(smoothing), 2) + power * weight_steps;
  }

 private:
  struct Filter {
    /// How many filters it stands for, over the size of its layer's weights.
    double share = 0;
    std::vector<float> weights;
  };

  /// The few filters that write a transformer's outliers take most of the weights' error, so they all count. The others
  /// are sampled.
  void add_reader(const Multiplication& layer) {
    const std::span<const float> weights = layer.weights().elements<float>();
    std::vector<double> squares(spreads_.size());
    std::vector<float> peaks(layer.map.bias.size());
    layer.for_each_window([&](int64_t index, int64_t output, int64_t input, int64_t) {
      squares[input] += double{weights[index]} * weights[index];
      peaks[output] = std::max(peaks[output], std::abs(weights[index]));
    });
    const double total = std::reduce(squares.begin(), squares.end());
    if (total == 0) return;
    for (size_t channel = 0; channel < squares.size(); ++channel) importance_[channel] += squares[channel] / total;

    std::vector<int64_t> by_peak(peaks.size());
    std::iota(by_peak.begin(), by_peak.end(), 0);
    std::ranges::stable_sort(by_peak, std::greater{}, [&](int64_t output) { return peaks[output]; });
    const int64_t outputs = std::ssize(peaks);
    const auto [input_stride, output_stride] =
        layer.map.output_axis == 0 ? std::pair(int64_t{1}, std::ssize(squares)) : std::pair(outputs, int64_t{1});
    for (int64_t rank = 0, spacing = 1; rank < outputs; rank += spacing) {
      if (rank == filters_per_layer / 2) spacing = ceil_div(outputs, filters_per_layer);
      Filter& filter = filters_.emplace_back(static_cast<double>(spacing) / total, std::vector<float>(squares.size()));
      for (int64_t input = 0; float& weight : filter.weights)
        weight = weights[by_peak[rank] * output_stride + input++ * input_stride];
    }
  }

  /// Returns the tokens' mean step. That of the squares would be all due to the few tokens with huge values.
  double fit_levels(Smoothing& smoothing) const {
    RowRounding& rounding = smoothing.rounding;
    std::vector<float> smoothed(spreads_.size());
    std::vector<double> norms;
    double steps = 0;
    for (const std::vector<float>& token : statistics_.tokens()) {
      for (size_t i = 0; i < token.size(); ++i)
        smoothed[i] = (token[i] - (smoothing.centres.empty() ? 0 : smoothing.centres[i])) / smoothing.divisors[i];
      const auto [lowest, highest] = std::ranges::minmax(smoothed);
      const float step = rounding.scale_of(lowest, highest);
      steps += step;
      norms.push_back(std::sqrt(kernels::largest_squared_norm<float>(smoothed)) / step);
    }
    const auto kept = static_cast<float>(std::min(Headroom::token_norm / quantile(norms, share_within_headroom), 1.0));
    rounding.above = std::floor(rounding.above * kept);
    rounding.below = std::floor(rounding.below * kept);
    return steps / static_cast<double>(norms.size()) / kept;
  }

  const TokenStatistics& statistics_;
  std::vector<double> spreads_;
  /// How much a squared error in each channel counts.
  std::vector<double> importance_;
  std::vector<Filter> filters_;
};

}  // namespace

Smoothing choose_smoothing(const TokenStatistics& statistics, std::span<const Multiplication* const> readers) {
  Smoothing best;
  if (statistics.tokens().empty()) return best;
  const NoiseModel model(statistics, readers);
  const std::vector<double> weights = model.weight_sizes();
  double least = INFINITY;
  for (const bool is_centred : {true, false}) {
    const std::vector<double> centres = is_centred ? statistics.means() : std::vector<double>(weights.size());
    const std::vector<double> spreads = relative_sizes(statistics.spreads(centres));
    const std::vector<double> reaches = relative_sizes(statistics.reaches(centres));
    for (const auto& [strength, minds_tails] : candidates) {
      Smoothing smoothing{is_centred ? RowRounding{} : lopsided};
      if (is_centred) smoothing.centres.assign(centres.begin(), centres.end());
      for (size_t channel = 0; const double size : minds_tails ? reaches : spreads)
        smoothing.divisors.push_back(static_cast<float>(
            std::pow(size, strength) / std::pow(weights[channel++], std::min(strength, 1 - strength))));
      const double noise = model.fit(smoothing) * (1 - gain_by_strength * strength);
      if (!(noise < least)) continue;
      least = noise;
      best = std::move(smoothing);
      if (strength == 0) best.divisors.clear();
    }
  }
  return best;
}

}  // namespace qfuse
