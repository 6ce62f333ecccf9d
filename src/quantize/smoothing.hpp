#pragma once

#include "base/row_rounding.hpp"
#include "quantize/layers.hpp"
#include "quantize/token_statistics.hpp"

namespace qfuse {

/// How a value with a scale for each token is rounded: as (x - centre) / divisor, with a centre and a divisor for each
/// channel. The layers that read it take the divisors into their weights (SmoothQuant; Xiao et al. 2022), and the
/// centres into their bias.
struct Smoothing {
  RowRounding rounding{};
  /// Either may be empty, for no change.
  std::vector<float> divisors{};
  std::vector<float> centres{};
};

/// Of a few candidates, the one that leaves the least noise in the readers' results, from the rounding of the tokens
/// and of the weights together.
Smoothing choose_smoothing(const TokenStatistics& statistics, std::span<const Multiplication* const> readers);

}  // namespace qfuse
