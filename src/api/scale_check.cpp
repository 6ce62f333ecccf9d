#include "api/scale_check.hpp"

#include "api/pixel_scales.hpp"
#include "api/wording.hpp"

namespace qfuse {
namespace {

using Measurement = FirstLayers::Measurement;
using Tap = FirstLayers::Tap;

// docs/report.md has the measurements behind these limits. Faint images are common, so narrow data gets more room.
constexpr double widest = 8;
constexpr double narrowest = 1.0 / 25;
constexpr double farthest = 8;
// The deviation of a first convolution's results, where a batch norm is folded into it.
constexpr double widest_folded = 15;
constexpr double narrowest_folded = 0.025;

/// One channel, in units of the deviation that its batch norm expects.
struct Channel {
  size_t index = 0;
  double expected = 0;
  double width = 0;
  double offset = 0;
};

/// Without those that training let die, and those that the samples hardly reach.
std::vector<Channel> live_channels(const Tap& tap, std::span<const Spread> seen) {
  std::vector<Channel> channels;
  const double dead = 0.01 * std::ranges::max(tap.deviations);
  const bool reads_features = tap.node->input(0)->producer == nullptr;  // Each has a unit of its own.
  for (size_t i = 0; i < std::min(seen.size(), tap.means.size()); ++i) {
    const double expected = tap.deviations[i];
    const double offset = (seen[i].mean() - tap.means[i]) / expected;
    if (expected > (reads_features ? 0 : dead) && std::isfinite(expected + offset) && seen[i].count() >= 8 &&
        seen[i].deviation() > 0)
      channels.push_back({i, expected, seen[i].deviation() / expected, offset});
  }
  return channels;
}

template <class Items, class Projection>
double quantile_of(const Items& items, double share, Projection projection) {
  std::vector<double> values;
  values.reserve(items.size());
  for (const auto& item : items) values.push_back(std::invoke(projection, item));
  return quantile(std::move(values), share);
}

/// Trained statistics follow the weights: a channel that responds strongly to the samples, whatever their scale, has a
/// large running variance. Those that a test or an initializer made up don't.
bool is_trained(const FirstLayers& layers, const Measurement& measurement) {
  double count = 0;
  double expected_squares = 0;
  double seen_squares = 0;
  double products = 0;
  for (size_t i = 0; i < measurement.size(); ++i) {
    const std::vector<Channel> channels = live_channels(layers.taps()[i], measurement[i]);
    Spread expected;
    Spread seen;
    for (const Channel& channel : channels) {
      expected.add(std::log(channel.expected));
      seen.add(std::log(channel.expected * channel.width));
    }
    for (const Channel& channel : channels) {
      const double x = std::log(channel.expected) - expected.mean();
      const double y = std::log(channel.expected * channel.width) - seen.mean();
      expected_squares += x * x;
      seen_squares += y * y;
      products += x * y;
    }
    count += std::max<double>(0, std::ssize(channels) - 1);
  }
  if (count < 5 || expected_squares < 1e-3) return false;
  const double correlation = products / std::sqrt(expected_squares * seen_squares);
  const double student_t = correlation * std::sqrt((count - 1) / std::max(1 - correlation * correlation, 1e-9));
  // A few similar variances match by chance too easily.
  return student_t > (expected_squares > 0.5 ? 4.5 : 10);
}

/// The mean and deviation of an input.
struct Moments {
  double mean = 0;
  double deviation = 0;
};

/// Moves and stretches the samples until they meet the batch norm's statistics. Channels count by how much they respond
/// to brightness, since those that find edges depend on how sharp the images are.
std::optional<Moments> fit(const FirstLayers& layers, std::span<const Sample> samples, const Spread& data,
                           bool trained) {
  Moments moments{data.mean(), data.deviation()};
  for (int round = 0; round < 6; ++round) {
    const double gain = moments.deviation / data.deviation();
    const double shift = moments.mean - gain * data.mean();
    const Measurement here = layers.measure(samples, {gain, shift});
    const Measurement brighter = layers.measure(samples, {gain, shift + moments.deviation});
    const std::vector<Channel> channels = live_channels(layers.taps()[0], here[0]);
    double weights = 0;
    double variances = 0;
    double offsets = 0;
    for (const Channel& channel : channels) {
      const double response = (brighter[0][channel.index].mean() - here[0][channel.index].mean()) / channel.expected;
      weights += response * response;
      variances += response * response * channel.width * channel.width;
      offsets += response * channel.offset;
    }
    const double width = std::sqrt(variances / weights);
    const double offset = offsets / weights;
    if (!std::isfinite(offset) || !std::isnormal(width)) break;
    moments = {moments.mean - offset * moments.deviation, moments.deviation / width};
    if (std::abs(std::log(width)) > 0.1 || std::abs(offset) > 0.1) continue;
    const bool sees_brightness = weights > 0.02 * static_cast<double>(channels.size());
    return sees_brightness && (trained || is_trained(layers, here)) ? std::optional(moments) : std::nullopt;
  }
  return std::nullopt;
}

bool is_image(const Tensor& tensor) {
  const auto is_colour = [](int64_t size) { return size == 1 || size == 3; };
  return tensor.rank() == 4 && (is_colour(tensor.shape()[1]) || is_colour(tensor.shape()[3]));
}

/// Leaves out samples that are blank or broken, so that a few of them cannot speak for all.
std::vector<Sample> ordinary_samples(std::span<const Sample> samples, size_t input) {
  std::vector<std::pair<const Sample*, double>> sized;
  for (const Sample& sample : samples) {
    if (input >= sample.size() || sample[input].dtype() != DType::f32) continue;
    double squares = 0;
    for (const double element : sample[input].elements<float>()) squares += element * element;
    if (std::isnormal(squares)) sized.emplace_back(&sample, std::sqrt(squares / sample[input].size()));
  }
  if (sized.empty()) return {};
  const double usual = quantile_of(sized, 0.8, [](const auto& entry) { return entry.second; });
  std::vector<Sample> ordinary;
  for (const auto& [sample, size] : sized)
    if (size <= 10 * usual) ordinary.push_back(*sample);
  return ordinary;
}

/// What is known of the samples at one input.
struct Seen {
  const Port& port;
  Spread data{};
  const PixelScale* scale = nullptr;

  /// Whatever the pixels were, they now stand for black.
  bool is_all_dark() const { return scale && scale->max < 0; }
  std::string describe() const {
    return formatted("'{}' goes from {} to {}, with mean {} and deviation {}{}", port.name, rounded(data.min()),
                     rounded(data.max()), rounded(data.mean()), rounded(data.deviation()),
                     scale ? formatted(", like {}", scale->name) : "");
  }
};

std::optional<Doubt> doubt_folded(const Tap& tap, std::span<const Spread> channels, const Seen& seen) {
  if (!seen.scale || channels.empty() || std::ranges::min(channels, {}, &Spread::count).count() < 8)
    return std::nullopt;
  if (seen.is_all_dark()) return Doubt{seen.describe()};
  const double width = quantile_of(channels, 0.5, &Spread::deviation);
  const bool is_raw = seen.data.deviation() > 10;
  if (is_raw ? width < widest_folded : width > narrowest_folded) return std::nullopt;
  return Doubt{
      formatted("{}. That gives the first layer, '{}', results with a deviation of {}, where most trained "
                "networks have about 1. The model may take {} numbers",
                seen.describe(), tap.node->name, rounded(width), is_raw ? "much smaller" : "much larger")};
}

enum class Mismatch : uint8_t { none, odd, plain };

/// For mistakes that change the scale no more than faint or dark images do. The range tells the two apart.
Mismatch compare_scales(const Seen& seen, Moments expected) {
  const PixelScale* wanted = scale_with_moments(expected.mean, expected.deviation);
  if (!seen.scale || wanted == seen.scale) return Mismatch::none;
  // No numbers within a range have a larger variance than this product.
  const double room = (expected.mean - seen.scale->min) * (seen.scale->max - expected.mean);
  // Faint images may fall within a narrower scale by chance, but then seldom fill it.
  const bool fills = seen.data.max() - seen.data.min() > 0.75 * (seen.scale->max - seen.scale->min);
  if (expected.deviation * expected.deviation > 2 * room) return fills && wanted ? Mismatch::plain : Mismatch::odd;
  const auto distance = [&](const PixelScale* scale) { return scale->distance_to(expected.mean, expected.deviation); };
  if (!wanted || distance(seen.scale) < distance(wanted) + 0.35) return Mismatch::none;
  const double width = seen.data.deviation() / expected.deviation;
  const double offset = std::abs(seen.data.mean() - expected.mean) / expected.deviation;
  const bool is_outside =
      seen.data.min() < wanted->min - wanted->deviation || seen.data.max() > wanted->max + wanted->deviation;
  if (is_outside && (width > 3 || offset > 1.2)) return Mismatch::plain;
  return width > 1.6 || width < 1 / 1.6 || offset > 1.2 ? Mismatch::odd : Mismatch::none;
}

std::string describe_expected(Moments expected) {
  // Digits far below the deviation are noise.
  const double unit = std::pow(10, std::floor(std::log10(expected.deviation)) - 1);
  const auto coarse = [&](double number) { return rounded(std::round(number / unit) * unit + 0.0); };
  const PixelScale* wanted = scale_with_moments(expected.mean, expected.deviation);
  return formatted("was trained on a mean of about {} and a deviation of about {}{}", coarse(expected.mean),
                   coarse(expected.deviation),
                   wanted ? formatted(", like {} ({})", wanted->name, wanted->options) : "");
}

}  // namespace

ScaleFinding check_scale(const FirstLayers& layers, const Port& port, size_t input, std::span<const Sample> drawn) {
  const std::vector<Sample> samples = ordinary_samples(drawn, input);
  if (samples.empty() || layers.taps().empty()) return {};
  Seen seen{port};
  for (const Sample& sample : samples)
    for (const float element : sample[input].elements<float>()) seen.data.add(element);
  const bool has_images = is_image(samples[0][input]) && seen.data.deviation() > 0;
  if (has_images) seen.scale = scale_with_range(seen.data.min(), seen.data.max());
  const Tap& tap = layers.taps()[0];
  const Measurement measurement = layers.measure(samples, {});
  if (!layers.has_batch_norm()) return {doubt_folded(tap, measurement[0], seen)};
  const std::vector<Channel> channels = live_channels(tap, measurement[0]);
  if (channels.empty()) return {};

  bool trained = is_trained(layers, measurement);
  const std::optional<Moments> expected = has_images ? fit(layers, samples, seen.data, trained) : std::nullopt;
  trained = trained || expected;
  // Made-up statistics are near 0 and 1, so they contradict only data that is far from that.
  const bool is_large = trained || seen.data.root_mean_square() > 10;
  const bool is_small = trained || seen.data.deviation() < 0.01 || quantile_of(channels, 0.5, &Channel::expected) > 10;
  const double offset = quantile_of(channels, 0.5, [](const Channel& channel) { return std::abs(channel.offset); });
  const bool too_wide = is_large && quantile_of(channels, 0.25, &Channel::width) > widest;
  const bool is_gross = too_wide || (is_large && offset > farthest) || seen.is_all_dark() ||
                        (is_small && quantile_of(channels, 0.75, &Channel::width) < narrowest);
  const Mismatch mismatch = is_gross ? Mismatch::plain : expected ? compare_scales(seen, *expected) : Mismatch::none;

  ScaleFinding finding{.is_final = too_wide};
  if (expected) {
    finding.expected_mean = expected->mean;
    finding.expected_deviation = expected->deviation;
  }
  if (mismatch == Mismatch::none) return finding;
  const std::string expectation =
      expected
          ? describe_expected(*expected)
          : formatted("then gets {} times the deviation that it was trained on, and means that are {} deviations off",
                      rounded(quantile_of(channels, 0.5, &Channel::width)), rounded(offset));
  finding.doubt = {
      formatted("{}. The model's first batch norm, '{}', {}", seen.describe(), tap.node->name, expectation),
      mismatch == Mismatch::plain};
  return finding;
}

}  // namespace qfuse
