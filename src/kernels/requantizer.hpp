#pragma once

#include <optional>
#include <span>

#include "base/memory.hpp"
#include "kernels/int8_layer.hpp"

namespace qfuse::kernels {

/// How an inner loop ends.
enum class Finish : uint8_t { keep_sums, requantize, add_and_requantize, fixed_point };

/// The common epilogue, [[clamp, round] add a uint8 addend] [clamp] store as uint8, folded to run in a tile's
/// registers.
///
/// With s the output's scale, and a and z the addend's scale and zero point, the output's level is
///   y = fma(addend, a / s, fma(sum, scale[c] / s, (bias[c] - z * a) / s))
/// and the byte is round(y) + zero_point, held within [low, high]: the clamp's own bounds, quantized. A
/// rounding before the add is the same step once more, whose level then takes the place of the sum. A bias that is a
/// whole multiple of scale[c] goes into the sum instead, where it is exact: its rounding tips most of the near ties. A
/// last `slope` joins scale[c] and bias[c].
///
/// If there is no addend, the bounds are 0 and 255, every scale[c] / s is a FixedPoint m / 2^k and nothing can
/// overflow,
///   byte = saturate((sum * m + floor((bias[c] / s + zero_point + 1/2) * 2^k)) >> k)
/// instead. That is the same rounding, but for ties. An odd m has an inverse modulo 2^32, so the constant is divided by
/// m and the sums start from it, which leaves one multiplication and one shift.
struct Requantizer {
  Finish finish = Finish::requantize;
  const float* scale = nullptr;
  const float* bias = nullptr;
  float addend_scale = 0;
  int16_t zero_point = 0;
  uint8_t low = 0;
  uint8_t high = 255;
  const int32_t* multiplier = nullptr;
  const int32_t* shift = nullptr;
  /// Null without a rounding before the add. Its bounds count from its zero point.
  const float* first_scale = nullptr;
  const float* first_bias = nullptr;
  int32_t first_low = 0;
  int32_t first_high = 0;

  /// Lane i of the kernel holds channel `channel_of_lane[i]`, which is past the last channel for padding, and its sum
  /// starts from `start[i]`, which this may move. Returns nothing for any other epilogue, where y could overflow, or
  /// where each run has its own scale.
  static std::optional<Requantizer> fold(const Epilogue& epilogue, const Int8Weights& weights,
                                         std::span<const int64_t> channel_of_lane, std::span<int32_t> start,
                                         PageHeap& heap);
};

/// Where an inner loop puts its sums: through the requantizer into the output if there is one, else into `sums`.
struct Sink {
  const Requantizer* requantizer = nullptr;
  /// The first of the loop's lanes in the requantizer's arrays.
  int64_t lane = 0;
  /// How many of its lanes are real channels.
  int64_t channels = 0;
  Rows<uint8_t> output{};
  Rows<const uint8_t> addend{};
  Rows<int32_t> sums{};

  Finish finish() const { return requantizer != nullptr ? requantizer->finish : Finish::keep_sums; }

  /// For the outputs from `row` and `channel` on.
  static Sink at(const std::optional<Requantizer>& requantizer, const Buffers& buffers, int64_t row, Range channels) {
    Sink sink{.lane = channels.begin, .channels = channels.size()};
    if (!requantizer) return sink;
    sink.requantizer = &*requantizer;
    const auto [output, output_stride] = buffers.output;
    sink.output = {reinterpret_cast<uint8_t*>(output) + row * output_stride + channels.begin, output_stride};
    const auto [addend, addend_stride] = buffers.addend;
    if (requantizer->finish == Finish::add_and_requantize)
      sink.addend = {reinterpret_cast<const uint8_t*>(addend) + row * addend_stride + channels.begin, addend_stride};
    return sink;
  }
};

}  // namespace qfuse::kernels
