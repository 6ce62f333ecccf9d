#include "kernels/requantizer.hpp"

#include <cmath>
#include <tuple>

#include "kernels/fixed_point.hpp"

namespace qfuse::kernels {

namespace {

/// Of an odd number, modulo 2^32. Each of Newton's steps doubles the right bits.
uint32_t inverse_of(uint32_t odd) {
  uint32_t inverse = odd;
  for (int step = 0; step < 4; ++step) inverse *= 2 - odd * inverse;
  return inverse;
}

std::optional<Requantizer> fold_to_integers(const Epilogue& epilogue, std::span<const float> slopes,
                                            const Int8Weights& weights, std::span<const int64_t> channel_of_lane,
                                            std::span<int32_t> start, PageHeap& heap) {
  std::vector<int32_t> multiplier(start.size());
  std::vector<int32_t> shift(start.size());
  std::vector<int32_t> moved(start.begin(), start.end());
  for (size_t lane = 0; lane < start.size(); ++lane) {
    const int64_t channel = channel_of_lane[lane];
    if (channel >= weights.outputs) continue;
    const std::optional<FixedPoint> scale =
        FixedPoint::of(epilogue.scale[channel] * slopes[channel] / epilogue.output.scale);
    if (!scale) return std::nullopt;
    const double bias = epilogue.bias[channel] * slopes[channel] / epilogue.output.scale;
    const double constant = std::floor(std::ldexp(bias + epilogue.output.zero_point + 0.5, scale->shift));
    if (!(std::abs(constant) + static_cast<double>(weights.largest_sum(channel) * scale->multiplier) < 0x1p31))
      return std::nullopt;
    multiplier[lane] = scale->multiplier;
    shift[lane] = scale->shift;
    moved[lane] = static_cast<int32_t>(moved[lane] + static_cast<int32_t>(constant) * inverse_of(scale->multiplier));
  }
  std::ranges::copy(moved, start.begin());
  return Requantizer{
      .finish = Finish::fixed_point, .multiplier = heap.copy(multiplier).data(), .shift = heap.copy(shift).data()};
}

/// The levels that the clamps at the front of `stages` leave. Drops those stages.
std::pair<uint8_t, uint8_t> take_clamps(std::span<const Stage>& stages, Quantization meaning) {
  std::pair<uint8_t, uint8_t> bounds{0, 255};
  for (; !stages.empty() && stages[0].kind == Stage::Kind::clamp; stages = stages.subspan(1))
    for (uint8_t* bound : {&bounds.first, &bounds.second})
      *bound = std::min(std::max(*bound, meaning.quantize(stages[0].alpha)), meaning.quantize(stages[0].beta));
  return bounds;
}

/// sum * scale + bias, for each lane.
struct Line {
  std::vector<float> scale;
  std::vector<float> bias;
  /// A bound on the sums.
  float largest = 0;

  /// Moves each bias that is a whole number of scales, as an int32 one is, into the start of its sum.
  void move_whole_biases(std::span<int32_t> start) {
    float furthest = 0;
    for (size_t lane = 0; lane < start.size(); ++lane) {
      const float whole = std::round(bias[lane] / scale[lane]);
      if (whole * scale[lane] != bias[lane] || !(std::abs(whole) + largest < 0x1p30F)) continue;
      start[lane] += static_cast<int32_t>(whole);
      bias[lane] = 0;
      furthest = std::max(furthest, std::abs(whole));
    }
    largest += furthest;
  }

  /// Adds `offset` and divides by `step`. Returns whether the levels, and `more`, stay far from the limits of 32 bits.
  bool to_levels(float step, float offset = 0, float more = 0) {
    for (float& each : scale) each /= step;
    for (float& each : bias) each = (each + offset) / step;
    return std::ranges::equal(scale, bias,
                              [&](float a, float b) { return std::abs(a) * largest + std::abs(b) + more < 0x1p30F; });
  }
};

}  // namespace

std::optional<Requantizer> Requantizer::fold(const Epilogue& epilogue, const Int8Weights& weights,
                                             std::span<const int64_t> channel_of_lane, std::span<int32_t> start,
                                             PageHeap& heap) {
  if (epilogue.dtype != DType::u8 || !weights.zero_point) return std::nullopt;
  const Quantization output = epilogue.output;
  Requantizer folded{.zero_point = static_cast<int16_t>(output.zero_point)};
  float addend_offset = 0;
  Line line{{}, {}, 255.0F * 255 * static_cast<float>(weights.depth())};
  for (const int64_t channel : channel_of_lane) {
    const bool is_real = channel < std::ssize(epilogue.scale);
    line.scale.push_back(is_real ? epilogue.scale[channel] : 0);
    line.bias.push_back(is_real ? epilogue.bias[channel] : 0);
  }
  std::vector<int32_t> moved(start.begin(), start.end());
  line.move_whole_biases(moved);

  std::span<const Stage> stages = epilogue.stages;
  const auto round = std::ranges::find(stages, Stage::Kind::round, &Stage::kind);
  if (round != stages.end()) {
    const Quantization first{round->alpha, static_cast<int32_t>(round->beta)};
    const auto [low, high] = take_clamps(stages, first);
    if (&stages[0] != &*round || !epilogue.addend || !line.to_levels(first.scale)) return std::nullopt;
    folded.first_scale = heap.copy(line.scale).data();
    folded.first_bias = heap.copy(line.bias).data();
    folded.first_low = low - first.zero_point;
    folded.first_high = high - first.zero_point;
    line = {std::vector(start.size(), first.scale), std::vector(start.size(), 0.0F), 255};
    stages = stages.subspan(1);
  }
  if (!stages.empty() && stages[0].kind == Stage::Kind::add && epilogue.addend) {
    folded.finish = Finish::add_and_requantize;
    folded.addend_scale = epilogue.addend->scale / output.scale;
    addend_offset = epilogue.addend->dequantize(0);
    stages = stages.subspan(1);
  }
  const bool ends_in_slope = !stages.empty() && stages.back().kind == Stage::Kind::slope && !epilogue.addend;
  const std::vector<float> slopes = ends_in_slope ? epilogue.slopes.back() : std::vector(weights.outputs, 1.0F);
  for (size_t channel = 0; channel < slopes.size(); ++channel) {
    // In effect each channel has an output scale of its own, under which the clamps must come to the same levels.
    std::span<const Stage> rest = stages;
    const auto bounds = take_clamps(rest, {output.scale / slopes[channel], output.zero_point});
    if (rest.size() != (ends_in_slope ? 1 : 0) || !(slopes[channel] > 0) ||
        (channel > 0 && bounds != std::pair(folded.low, folded.high)))
      return std::nullopt;
    std::tie(folded.low, folded.high) = bounds;
  }
  // A word of the depthwise kernel has no room for a multiplier beside a weight of nine bits.
  if (folded.finish == Finish::requantize && folded.low == 0 && folded.high == 255 &&
      weights.weight_zero_points.empty())
    if (std::optional<Requantizer> integers = fold_to_integers(epilogue, slopes, weights, channel_of_lane, start, heap))
      return integers;

  for (size_t lane = 0; lane < start.size(); ++lane) {
    const float slope = slopes[std::min(channel_of_lane[lane], weights.outputs - 1)];
    line.scale[lane] *= slope;
    line.bias[lane] *= slope;
  }
  if (!line.to_levels(output.scale, addend_offset, 255 * folded.addend_scale)) return std::nullopt;
  std::ranges::copy(moved, start.begin());
  folded.scale = heap.copy(line.scale).data();
  folded.bias = heap.copy(line.bias).data();
  return folded;
}

}  // namespace qfuse::kernels
