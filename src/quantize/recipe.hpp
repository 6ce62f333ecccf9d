#pragma once

#include <limits>
#include <string>
#include <vector>

#include "base/real_range.hpp"

namespace qfuse {

/// How an activation's range is found.
enum class Calibrator : uint8_t {
  /// The least squared error of rounding and clipping together.
  mse,
  minmax,
  /// The least divergence between the values' distribution and the rounded one.
  entropy,
  percentile,
  /// Anew in each run. All samples then go to the check, and there may be none.
  none,
};

/// Which of the operators that don't multiply run in INT8.
enum class Mode : uint8_t {
  /// Those between two INT8 layers, where it saves time.
  smart,
  /// All that can.
  full,
};

/// What has a scale of its own.
enum class Granularity : uint8_t { channel, tensor };

/// Weights leave a few levels unused, so that CPUs without VNNI multiply them faster.
struct Headroom {
  /// With fewer weights than this, little of a layer's time goes to multiplying.
  static constexpr int64_t small_layer = 1 << 14;

  /// With a scale for each token, the kernels add a block of products in 16 bits if the norm of the token's levels
  /// times that of the weights' is below 2^15. This is the token's part.
  static constexpr float token_norm = 238;

  /// A layer with fewer uses all levels.
  int64_t fewest_weights = 0;
  /// Above this root mean square, quads begin to find no partner in `pair_quads`. It leaves the weights 38 dB, more
  /// than activations get, and it binds only on channels without outliers, which lose the least to rounding.
  float typical_level = 24;
  /// The largest norm of the levels that one 16-bit sum of `WrappingGemm` takes.
  float block_norm = std::numeric_limits<float>::infinity();

  /// The norm leaves room for what error feedback adds.
  static Headroom for_tokens() { return {.typical_level = INT8_MAX, .block_norm = 134.5F}; }

  bool operator==(const Headroom&) const = default;
};

/// The user's choices about what is rounded, and how.
struct Recipe {
  Calibrator calibration = Calibrator::mse;
  /// The share of the values, in percent, that `Calibrator::percentile` keeps on either side.
  double percentile = 99.999;
  /// These replace calibrated ones. A name that is no value of the model is an error.
  NamedRanges ranges{};
  Mode mode = Mode::smart;
  Granularity granularity = Granularity::channel;
  Headroom headroom{};
  /// Also rounds each layer's result, without which ONNX Runtime does not pick its INT8 kernels.
  bool portable = false;
  /// Node names or shell-style patterns. One that matches nothing is an error.
  std::vector<std::string> keep_float{};
  /// Operators, such as "Conv". One that matches nothing is an error.
  std::vector<std::string> keep_float_ops{};

  /// Whether a transformer's activations get a scale for each token, and large tables are rounded. Each of the other
  /// choices asks for one range for each value.
  bool scales_tokens() const {
    return calibration == Calibrator::mse && mode == Mode::smart && granularity == Granularity::channel && !portable;
  }
};

}  // namespace qfuse
