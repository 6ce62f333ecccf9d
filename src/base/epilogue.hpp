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
    add,         // The addend, a second tensor of the output's shape. At most once in an epilogue.
    affine,      // alpha * x + beta.
    round,       // To the levels of a byte with scale alpha and zero point beta: a Q/DQ pair.
    clamp,       // To [alpha, beta].
    leaky_relu,  // alpha * x below zero.
    sigmoid,
    tanh,
    silu,
    hard_sigmoid,  // alpha * x + beta, clamped to [0, 1].
    hard_swish,    // x times that.
  };

  Kind kind = Kind::clamp;
  float alpha = 0;
  float beta = 0;

  bool operator==(const Stage&) const = default;
};

/// What every kernel does with its results, in float: y = fma(x, scale[c], bias[c]), then the stages, then the store.
/// The store as uint8 is round(y / output.scale) + output.zero_point, halves to even and saturated. The store as int32
/// skips all of this and keeps the sums.
struct Epilogue {
  /// One for each channel, or both empty.
  std::vector<float> scale{};
  std::vector<float> bias{};
  std::vector<Stage> stages{};
  /// The addend is uint8 if this is set, else float.
  std::optional<Quantization> addend{};
  DType dtype = DType::f32;
  Quantization output{};

  bool has_addend() const { return std::ranges::find(stages, Stage::Kind::add, &Stage::kind) != stages.end(); }
  bool only_stores() const { return scale.empty() && stages.empty(); }
};

}  // namespace qfuse
