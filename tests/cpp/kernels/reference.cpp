#include "kernels/reference.hpp"

#include <cmath>
#include <limits>
#include <numbers>

namespace qfuse::kernels {
namespace {

using Kind = Stage::Kind;

/// Highway promises 1 ulp for exp, to which an add and a division come, and 4 for tanh.
constexpr double inexact_relative_error = 4 * std::numeric_limits<float>::epsilon();
/// The kernels hold exp within the normal floats, so a sigmoid ends at e^-87 and not at zero.
constexpr double inexact_absolute_error = 1e-30;

/// The relative error that a stage may have at x.
double allowed_error(Stage stage, float x) {
  const double size = std::min(std::abs(x), 13.0F);
  // clang-format off
  switch (stage.kind) {
    case Kind::sigmoid: case Kind::tanh: case Kind::silu: case Kind::softplus: case Kind::log_sigmoid: case Kind::mish:
    case Kind::elu: case Kind::exp: case Kind::log: case Kind::power:
      return inexact_relative_error;
    // Their tails are exp(-x²/2) and exp(-x³/14), which magnify the rounding of these powers.
    case Kind::gelu: return inexact_relative_error * (2 + (x < 0 ? size * size / 8 : 0));
    case Kind::gelu_tanh: return inexact_relative_error * (2 + (x < 0 ? size * size * size / 16 : 0));
    default: return 0;
  }
  // clang-format on
}

double softplus(double x) { return x > 50 ? x : std::log1p(std::exp(x)); }

/// x times a gate that vanishes faster than x grows.
double gated(double x, double gate) { return gate == 0 ? 0 : x * gate; }

double apply(Stage stage, float x, float addend, float slope) {
  const auto [kind, alpha, beta] = stage;
  const auto gate = [&] { return std::clamp(std::fma(x, alpha, beta), 0.0F, 1.0F); };
  const double wide = x;
  // clang-format off
  switch (kind) {
    case Kind::add: return x + addend;
    case Kind::subtract: return x - addend;
    case Kind::multiply: return x * addend;
    case Kind::minimum: return std::min(x, addend);
    case Kind::maximum: return std::max(x, addend);
    case Kind::divide: return x / addend;
    case Kind::affine: return std::fma(x, alpha, beta);
    case Kind::round: return (std::clamp(std::nearbyint(x / alpha) + beta, 0.0F, 255.0F) - beta) * alpha;
    case Kind::clamp: return std::clamp(x, alpha, beta);
    case Kind::leaky_relu: return x < 0 ? x * alpha : x;
    case Kind::slope: return x * slope;
    case Kind::prelu: return x < 0 ? x * slope : x;
    case Kind::sigmoid: return 1 / (1 + std::exp(-wide));
    case Kind::tanh: return std::tanh(wide);
    case Kind::silu: return gated(wide, 1 / (1 + std::exp(-wide)));
    case Kind::hard_sigmoid: return gate();
    case Kind::hard_swish: return x * gate();
    case Kind::softplus: return softplus(wide);
    case Kind::log_sigmoid: return -softplus(-wide);
    case Kind::mish: return gated(wide, std::tanh(softplus(wide)));
    case Kind::gelu: return gated(wide, std::erfc(-wide / std::numbers::sqrt2) / 2);
    case Kind::gelu_tanh:
      return gated(wide, 1 / (1 + std::exp(-std::sqrt(8 / std::numbers::pi) * (wide + 0.044715 * wide * wide * wide))));
    case Kind::elu: return x < 0 ? alpha * std::expm1(wide) : beta * wide;
    case Kind::abs: return std::abs(x);
    case Kind::sqrt: return std::sqrt(x);
    case Kind::exp: return std::exp(wide);
    case Kind::log: return std::log(wide);
    case Kind::power: return std::pow(wide, alpha);
  }
  // clang-format on
  fail("unknown stage");
}

double byte_at_level(float level, int32_t zero_point) {
  return std::clamp(static_cast<double>(std::nearbyint(level)) + zero_point, 0.0, 255.0);
}

double stored(const Epilogue& epilogue, double y) {
  if (epilogue.dtype == DType::f32) return static_cast<float>(y);
  return byte_at_level(static_cast<float>(y) / epilogue.output.scale, epilogue.output.zero_point);
}

}  // namespace

Expected reference_epilogue(const Epilogue& epilogue, const Matrix& results, const Matrix& addend) {
  if (epilogue.dtype == DType::i32) return {results};
  const Quantization meaning = epilogue.addend.value_or(Quantization{});
  Expected expected{{epilogue.dtype, results.rows, results.channels}};
  for (int64_t row = 0; row < results.rows; ++row)
    for (int64_t channel = 0; channel < results.channels; ++channel) {
      const float other =
          addend.values.empty() ? 0 : static_cast<float>(addend.at(row, channel) - meaning.zero_point) * meaning.scale;
      double y = static_cast<float>(results.at(row, channel));
      if (!epilogue.scale.empty()) y = std::fma(static_cast<float>(y), epilogue.scale[channel], epilogue.bias[channel]);
      double relative = 0;
      for (auto slopes = epilogue.slopes.begin(); const Stage& stage : epilogue.stages) {
        relative = allowed_error(stage, static_cast<float>(y));
        y = apply(stage, static_cast<float>(y), other, stage.takes_slopes() ? (*slopes++)[channel] : 0);
      }
      const double error = relative > 0 && std::isfinite(y) ? std::abs(y) * relative + inexact_absolute_error : 0;
      expected.low.at(row, channel) = stored(epilogue, y - error);
      expected.high.at(row, channel) = stored(epilogue, y + error);
    }
  return expected;
}

std::optional<Expected> reference_requantizer(const Epilogue& epilogue, const Matrix& sums, const Matrix& addend) {
  const std::vector<Stage>& stages = epilogue.stages;
  const bool adds = epilogue.addend && !stages.empty() && stages.front().kind == Kind::add;
  const auto clamps = std::span(stages).subspan(adds ? 1 : 0);
  if (epilogue.dtype != DType::u8 || std::ranges::count(clamps, Kind::clamp, &Stage::kind) != std::ssize(clamps))
    return std::nullopt;

  const auto [step, zero_point] = epilogue.output;
  const float addend_scale = adds ? epilogue.addend->scale / step : 0;
  const float addend_zero = adds ? static_cast<float>(epilogue.addend->zero_point) * epilogue.addend->scale : 0;
  Matrix bytes{DType::u8, sums.rows, sums.channels};
  for (int64_t channel = 0; channel < sums.channels; ++channel) {
    const float scale = epilogue.scale[channel] / step;
    float whole = std::round(epilogue.bias[channel] / epilogue.scale[channel]);
    if (whole * epilogue.scale[channel] != epilogue.bias[channel] || std::abs(whole) >= 0x1p30F) whole = 0;
    const float bias = ((whole == 0 ? epilogue.bias[channel] : 0) - addend_zero) / step;
    if (std::abs(scale) * 255 * 255 + std::abs(bias) + 255 * addend_scale >= 0x1p30F) return std::nullopt;
    for (int64_t row = 0; row < sums.rows; ++row) {
      float level = std::fma(static_cast<float>(sums.at(row, channel) + whole), scale, bias);
      if (adds) level = std::fma(static_cast<float>(addend.at(row, channel)), addend_scale, level);
      double& byte = bytes.at(row, channel) = byte_at_level(level, zero_point);
      for (const Stage& clamp : clamps)
        byte = std::min(std::max(byte, stored(epilogue, clamp.alpha)), stored(epilogue, clamp.beta));
    }
  }
  return Expected{std::move(bytes)};
}

std::vector<Tap> taps_of(const Geometry& geometry, int64_t output_pixel) {
  const auto& [batch, y, x, z] = geometry;
  const int64_t image = output_pixel / (z.output * y.output * x.output);
  const int64_t front = output_pixel / (y.output * x.output) % z.output * z.stride - z.pad_begin;
  const int64_t top = output_pixel / x.output % y.output * y.stride - y.pad_begin;
  const int64_t left = output_pixel % x.output * x.stride - x.pad_begin;
  std::vector<Tap> taps;
  taps.reserve(geometry.taps());
  for (int64_t index = 0; index < geometry.taps(); ++index) {
    const int64_t plane = front + index / (y.kernel * x.kernel) * z.dilation;
    const int64_t row = top + index / x.kernel % y.kernel * y.dilation;
    const int64_t column = left + index % x.kernel * x.dilation;
    if (plane >= 0 && plane < z.input && row >= 0 && row < y.input && column >= 0 && column < x.input)
      taps.push_back({index, ((image * z.input + plane) * y.input + row) * x.input + column});
    else if (plane < z.input + z.pad_end && row < y.input + y.pad_end && column < x.input + x.pad_end)
      taps.push_back({index});
  }
  return taps;
}

WindowAxis with_output(WindowAxis axis, bool rounds_up) {
  const int64_t room = axis.pad_begin + axis.input + axis.pad_end - axis.extent();
  axis.output = (rounds_up ? ceil_div : floor_div)(room, axis.stride) + 1;
  return axis;
}

}  // namespace qfuse::kernels
