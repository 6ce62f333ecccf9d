#include "quantize/channel_noise.hpp"

#include <cmath>

#include <numeric>

#include "base/arithmetic.hpp"
#include "quantize/quantile.hpp"
#include "quantize/recipe.hpp"

namespace qfuse {
namespace {

constexpr int64_t filters_per_layer = 32;
constexpr double smallest_ratio = 1.0 / 256;
/// Calibration says little about a channel that was active in fewer values.
constexpr double enough_active_values = 100;
/// A weight's error is the same at every pixel, so pools and windows don't average it away.
constexpr double weight_noise_penalty = 1.5;
/// A Mul is not free, and neither are the divisors in the file.
constexpr double least_gain = 1.25;
/// Zero's place in the range is tried in these many steps.
constexpr int zero_steps = 64;

}  // namespace

ChannelNoise::ChannelNoise(const Histogram& histogram, std::span<const Multiplication* const> readers, bool has_others)
    : importance_(histogram.channels(),
                  (has_others || readers.empty() ? 1 : 1e-3) / static_cast<double>(histogram.channels())) {
  for (int64_t channel = 0; channel < histogram.channels(); ++channel)
    channels_.push_back(histogram.summary_of(channel));
  for (const Multiplication* layer : readers) add_reader(*layer);
}

void ChannelNoise::add_reader(const Multiplication& layer) {
  const std::span<const float> weights = layer.weights().elements<float>();
  const int64_t spacing = ceil_div(std::ssize(layer.map.bias), filters_per_layer);
  // A filter of one channel has a scale of its own, which follows the channel's.
  const bool mixes = layer.map.groups < std::ssize(channels_);
  std::vector<Filter> filters(mixes ? ceil_div(std::ssize(layer.map.bias), spacing) : 0);
  std::vector<double> squares(channels_.size());
  layer.for_each_window([&](int64_t first, int64_t output, int64_t input, int64_t taps) {
    Window window{input, static_cast<double>(taps)};
    for (const double weight : weights.subspan(first, taps)) {
      window.largest = std::max(window.largest, std::abs(weight));
      window.squares += weight * weight;
    }
    squares[input] += window.squares;
    if (mixes && output % spacing == 0) filters[output / spacing].windows.push_back(window);
  });
  const double total = std::reduce(squares.begin(), squares.end());
  if (total == 0) return;
  for (size_t channel = 0; channel < squares.size(); ++channel) importance_[channel] += squares[channel] / total;
  for (Filter& filter : filters) filters_.push_back({static_cast<double>(spacing) / total, std::move(filter.windows)});
}

std::vector<double> ChannelNoise::least_widths() const {
  const auto widths_at = [&](double zero) {
    std::vector<double> widths;
    widths.reserve(channels_.size());
    for (const auto& [range, variance, count, share] : channels_)
      widths.push_back(std::max(range.min < 0 ? -range.min / zero : 0, range.max > 0 ? range.max / (1 - zero) : 0));
    return widths;
  };
  std::vector<double> best;
  double least = INFINITY;
  for (int step = 0; step <= zero_steps; ++step) {
    std::vector<double> widths = widths_at(static_cast<double>(step) / zero_steps);
    double noise = 0;
    for (size_t c = 0; c < widths.size(); ++c)
      noise += importance_[c] * channels_[c].active_share * widths[c] * widths[c];
    if (!(noise < least)) continue;
    least = noise;
    best = std::move(widths);
  }
  const double widest = std::ranges::max(best);
  const double usual = median(best);
  for (size_t c = 0; c < best.size(); ++c) {
    const double doubt = enough_active_values / (enough_active_values + static_cast<double>(channels_[c].active_count));
    best[c] = std::max({best[c], doubt * usual, smallest_ratio * widest});
  }
  return best;
}

double ChannelNoise::noise_of(std::span<const double> widths) const {
  const auto variance_of_step = [](double step) { return step * step / 12; };
  double noise = 0;
  for (size_t c = 0; c < widths.size(); ++c)
    noise += importance_[c] * channels_[c].active_share * variance_of_step(widths[c] / 255);
  for (const Filter& filter : filters_) {
    double largest = 0;
    double squares = 0;
    double count = 0;
    double power = 0;
    for (const Window& window : filter.windows) {
      const double width = widths[window.channel];
      largest = std::max(largest, window.largest * width);
      squares += window.squares * width * width;
      count += window.taps;
      power += window.taps * channels_[window.channel].variance / (width * width);
    }
    const double step = std::max(largest / 127, std::sqrt(squares / count) / Headroom{}.typical_level);
    noise += filter.share * weight_noise_penalty * variance_of_step(step) * power;
  }
  return noise;
}

std::vector<double> ChannelNoise::best_widths() const {
  const std::vector<double> least = least_widths();
  const double widest = std::ranges::max(least);
  std::vector<double> best(least.size(), widest);
  if (widest == 0) return best;

  // The weights lose least where each width is the root of the channel's deviation over the size of its weights. A
  // channel that hardly varied is taken to have a small say in the result all the same.
  std::vector<double> say(least.size());
  for (size_t c = 0; c < say.size(); ++c) say[c] = std::sqrt(channels_[c].variance * importance_[c]);
  const double small_say = 0.1 * std::reduce(say.begin(), say.end()) / static_cast<double>(say.size());
  std::vector<double> for_weights(least.size());
  for (size_t c = 0; c < say.size(); ++c) for_weights[c] = std::sqrt(std::max(say[c], small_say) / importance_[c]);
  const double unit = small_say > 0 ? widest / median(for_weights) : 0;

  double lowest = noise_of(best) / least_gain;
  std::vector<double> widths(least.size());
  for (int half_octaves = 0; half_octaves < 2 * std::log2(4 / smallest_ratio); ++half_octaves) {
    const double level = std::exp2(-half_octaves / 2.0);
    for (size_t c = 0; c < widths.size(); ++c) widths[c] = std::clamp(level * unit * for_weights[c], least[c], widest);
    if (const double noise = noise_of(widths); noise < lowest) {
      lowest = noise;
      best = widths;
    }
  }
  return best;
}

}  // namespace qfuse
