#pragma once

#include <map>
#include <memory>
#include <span>

#include "quantize/channel_links.hpp"
#include "quantize/entropy.hpp"
#include "quantize/histogram.hpp"
#include "quantize/moments.hpp"
#include "quantize/padding.hpp"
#include "quantize/streams.hpp"
#include "quantize/token_statistics.hpp"
#include "runtime/program.hpp"

namespace qfuse {

/// Runs the float model on one sample after another, and keeps statistics of the values that will be rounded.
class Calibration {
 public:
  /// Values that `links` has an axis for are measured channel by channel. It refers to all of its arguments.
  Calibration(const Graph& graph, std::span<const Multiplication> layers, std::span<const Rounding> roundings,
              const ChannelLinks& links, const Recipe& recipe, int threads);

  /// A sample is followed only as far as its values are finite, and counts if they all are.
  void add(const Sample& sample);
  int64_t sample_count() const { return kept_.offered(); }
  /// A few of those that counted.
  const std::vector<Sample>& examples() const { return kept_.items(); }

  /// Null for a value that was not measured.
  const Histogram* histogram_of(const Value* value) const;
  /// The same for one that gets a scale for each token.
  const TokenStatistics* tokens_of(const Value* value) const;
  /// The recipe's own range for the value, or else what its calibrator finds once each channel is divided.
  RealRange range_of(const Value* value, std::span<const float> divisors, std::span<const double> importance) const;
  /// Of what the weights at this input multiply. Null if that was not measured.
  const InputMoments* moments_of(const Multiplication& layer, size_t weights = 1) const;
  int threads() const { return threads_; }

 private:
  struct Statistics {
    Histogram histogram;
    EvenHistogram magnitudes{};
  };
  struct Tokens {
    TokenStatistics statistics;
    /// Shared by all the layers that read the value.
    InputMoments moments;
  };
  /// What one exposed value adds to.
  struct Watch {
    Statistics* statistics = nullptr;
    TokenStatistics* tokens = nullptr;
    std::vector<InputMoments*> moments;
  };

  void start();

  const Graph& graph_;
  std::span<const Multiplication> layers_;
  std::span<const Rounding> roundings_;
  const ChannelLinks& links_;
  const Recipe& recipe_;
  int threads_;
  std::map<const Value*, Statistics> statistics_;
  std::map<const Value*, Tokens> tokens_;
  std::map<std::pair<const Node*, size_t>, InputMoments> moments_;
  Padding padding_;
  std::vector<Watch> watches_;
  std::unique_ptr<Program> program_;
  Reservoir<Sample> kept_{most_held_back};
};

}  // namespace qfuse
