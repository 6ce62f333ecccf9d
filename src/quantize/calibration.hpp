#pragma once

#include <map>
#include <memory>
#include <span>

#include "quantize/channel_links.hpp"
#include "quantize/entropy.hpp"
#include "quantize/histogram.hpp"
#include "quantize/moments.hpp"
#include "quantize/streams.hpp"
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
  const std::vector<Sample>& examples() const { return kept_.samples(); }

  /// Null for a value that was not measured.
  const Histogram* histogram_of(const Value* value) const;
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
  /// What one exposed value adds to.
  struct Watch {
    Statistics* statistics = nullptr;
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
  std::map<std::pair<const Node*, size_t>, InputMoments> moments_;
  std::vector<Watch> watches_;
  std::unique_ptr<Program> program_;
  Reservoir kept_;
};

}  // namespace qfuse
