#pragma once

#include <span>
#include <vector>

#include "quantize/histogram.hpp"
#include "quantize/layers.hpp"

namespace qfuse {

/// Predicts the noise that one rounded activation causes in the layers that read it. Finer levels for a small channel
/// mean smaller weights for it, and those lose more when they are rounded in turn.
class ChannelNoise {
 public:
  /// `readers` are the layers whose input channels are the histogram's. `has_others` says that it is also read as it
  /// is.
  ChannelNoise(const Histogram& histogram, std::span<const Multiplication* const> readers, bool has_others);

  /// How much a squared error in each channel counts.
  const std::vector<double>& importance() const { return importance_; }
  /// The width of each channel's range that gives the least noise. They are all the same where little can be gained.
  std::vector<double> best_widths() const;

 private:
  /// One output channel's weights for one input channel.
  struct Window {
    int64_t channel = 0;
    double taps = 0;
    double largest = 0;
    double squares = 0;
  };
  struct Filter {
    /// How many filters it stands for, over the size of its layer's weights.
    double share = 0;
    std::vector<Window> windows{};
  };

  void add_reader(const Multiplication& layer);
  /// The narrowest that each channel can take, with zero at the same level in all.
  std::vector<double> least_widths() const;
  double noise_of(std::span<const double> widths) const;

  std::vector<ChannelSummary> channels_;
  std::vector<double> importance_;
  /// A few of those that read several channels.
  std::vector<Filter> filters_;
};

}  // namespace qfuse
