#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/dtype.hpp"

namespace qfuse {

/// One elementwise step of an epilogue: what a kernel does to its sums before it stores them.
struct Stage {
  enum class Kind : uint8_t {
    // These six take the addend, a second tensor, as their right side. An epilogue has at most one of them.
    add,
    subtract,
    multiply,
    minimum,
    maximum,
    divide,
    affine,      // alpha * x + beta.
    round,       // To the levels of a byte with scale alpha and zero point beta: a Q/DQ pair.
    clamp,       // To [alpha, beta].
    leaky_relu,  // alpha * x below zero.
    prelu,       // The channel's slope times x below zero.
    slope,       // The same on both sides of zero.
    sigmoid,
    tanh,
    silu,
    hard_sigmoid,  // alpha * x + beta, clamped to [0, 1].
    hard_swish,    // x times that.
    softplus,
    log_sigmoid,
    mish,
    gelu,
    gelu_tanh,
    elu,  // alpha * (exp(x) - 1) below zero, and beta * x above.
    abs,
    sqrt,
    exp,
    log,
    power,  // To the finite exponent alpha.
  };

  Kind kind = Kind::clamp;
  float alpha = 0;
  float beta = 0;

  bool operator==(const Stage&) const = default;
  bool takes_addend() const { return kind <= Kind::divide; }
  bool takes_slopes() const { return kind == Kind::prelu || kind == Kind::slope; }
};

/// What every kernel does with its results, in float: y = fma(x, scale[c], bias[c]), then the stages, then the store.
/// The store as uint8 is round(y / output.scale) + output.zero_point, halves to even and saturated. The store as
/// bfloat16 rounds halves to even too. The store as int32 skips all of this and keeps the sums.
struct Epilogue {
  /// One for each channel, or both empty.
  std::vector<float> scale{};
  std::vector<float> bias{};
  std::vector<Stage> stages{};
  /// The addend is uint8 if this is set, else of the type `float_addend`.
  std::optional<Quantization> addend{};
  DType dtype = DType::f32;
  Quantization output{};
  /// For each stage that takes slopes, in their order, one for each channel.
  std::vector<std::vector<float>> slopes{};
  /// f32 or bf16.
  DType float_addend = DType::f32;

  bool has_addend() const { return std::ranges::any_of(stages, &Stage::takes_addend); }
  bool only_stores() const { return scale.empty() && stages.empty(); }
  /// How many channels it has constants for, or 0 if it treats all alike.
  int64_t channels() const { return std::ssize(slopes.empty() ? scale : slopes[0]); }
};

}  // namespace qfuse
