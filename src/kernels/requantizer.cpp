#include "kernels/requantizer.hpp"

#include <cmath>

#include "kernels/fixed_point.hpp"

namespace qfuse::kernels {

namespace {

/// Of an odd number, modulo 2^32. Each of Newton's steps doubles the right bits.
uint32_t inverse_of(uint32_t odd) {
  uint32_t inverse = odd;
  for (int step = 0; step < 4; ++step) inverse *= 2 - odd * inverse;
  return inverse;
}

std::optional<Requantizer> fold_to_integers(const Epilogue& epilogue, const Int8Weights& weights,
                                            std::span<const int64_t> channel_of_lane, std::span<int32_t> start,
                                            PageHeap& heap) {
  std::vector<int32_t> multiplier(start.size());
  std::vector<int32_t> shift(start.size());
  std::vector<int32_t> moved(start.begin(), start.end());
  for (size_t lane = 0; lane < start.size(); ++lane) {
    const int64_t channel = channel_of_lane[lane];
    if (channel >= weights.outputs) continue;
    const std::optional<FixedPoint> scale = FixedPoint::of(epilogue.scale[channel] / epilogue.output.scale);
    if (!scale) return std::nullopt;
    const double bias = epilogue.bias[channel] / epilogue.output.scale;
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

}  // namespace

std::optional<Requantizer> Requantizer::fold(const Epilogue& epilogue, const Int8Weights& weights,
                                             std::span<const int64_t> channel_of_lane, std::span<int32_t> start,
                                             PageHeap& heap) {
  if (epilogue.dtype != DType::u8 || !weights.zero_point) return std::nullopt;
  const Quantization output = epilogue.output;
  Requantizer folded{.zero_point = static_cast<int16_t>(output.zero_point)};
  float addend_offset = 0;

  std::span<const Stage> stages = epilogue.stages;
  if (!stages.empty() && stages[0].kind == Stage::Kind::add && epilogue.addend) {
    folded.finish = Finish::add_and_requantize;
    folded.addend_scale = epilogue.addend->scale / output.scale;
    addend_offset = epilogue.addend->dequantize(0);
    stages = stages.subspan(1);
  }
  if (!stages.empty() && stages[0].kind == Stage::Kind::clamp) {
    folded.low = output.quantize(stages[0].alpha);
    folded.high = output.quantize(stages[0].beta);
    stages = stages.subspan(1);
  }
  if (!stages.empty()) return std::nullopt;
  if (folded.finish == Finish::requantize && folded.low == 0 && folded.high == 255)
    if (std::optional<Requantizer> integers = fold_to_integers(epilogue, weights, channel_of_lane, start, heap))
      return integers;

  std::vector<float> scale(channel_of_lane.size());
  std::vector<float> bias(channel_of_lane.size());
  for (size_t lane = 0; lane < channel_of_lane.size(); ++lane) {
    const int64_t channel = channel_of_lane[lane];
    if (channel >= std::ssize(epilogue.scale)) continue;
    scale[lane] = epilogue.scale[channel] / output.scale;
    bias[lane] = (epilogue.bias[channel] + addend_offset) / output.scale;
    const float largest = std::abs(scale[lane]) * 0x1p31F + std::abs(bias[lane]) + 255 * folded.addend_scale;
    if (!(largest < 0x1p30F)) return std::nullopt;
  }
  folded.scale = heap.copy(scale).data();
  folded.bias = heap.copy(bias).data();
  return folded;
}

}  // namespace qfuse::kernels
