#pragma once

#include <cstdint>
#include <vector>

namespace qfuse::kernels {

/// One panel's weights: for each quad, four weights of each channel, and which four activations they multiply.
struct QuadList {
  int64_t channels = 0;
  /// [quad][channel][4]
  std::vector<int8_t> weights{};
  std::vector<int32_t> sources{};
};

/// A 16-bit sum of products with unsigned bytes cannot overflow if its positive weights add up to no more than this,
/// and its negative ones too: 255 * 128 < 2^15.
inline constexpr int max_weight_sum = 128;

/// Rewrites a panel for PairedDot, which sums two neighbouring weights of one quad and the same two of the next in
/// 16 bits. The result has the same products, and every such sum stays within `max_weight_sum`.
///
/// A quad that is too heavy on its own is split in two. Then each quad is matched with one that it fits with, or else
/// with zeros. So any weights are exact, and those that leave some headroom, as our quantizer's do, cost nothing more.
QuadList pair_quads(const QuadList& quads);

}  // namespace qfuse::kernels
