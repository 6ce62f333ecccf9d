#pragma once

#include <map>
#include <memory>
#include <span>

#include "quantize/channel_scales.hpp"
#include "quantize/entropy.hpp"
#include "quantize/moments.hpp"
#include "quantize/quantize.hpp"
#include "quantize/rounding.hpp"
#include "runtime/program.hpp"

namespace qfuse {

/// Runs the float model on one sample after another, and keeps only statistics of the values that will be rounded.
class Calibration {
 public:
  /// The `scalable` values are measured channel by channel. It refers to all of its arguments.
  Calibration(const Graph& graph, std::span<const Multiplication> layers, std::span<const Rounding> roundings,
              const ScalableValues& scalable, const Recipe& recipe, int threads);

  /// Returns whether the sample counts. It is followed only as far as its values are finite.
  bool add(const Sample& sample);
  int64_t sample_count() const { return samples_; }

  const Histogram& histogram_of(const Value* value) const { return statistics_.at(value).histogram; }
  /// The recipe's own range for the value, or else what its calibrator finds once each channel is divided.
  RealRange range_of(const Value* value, std::span<const float> divisors = {}) const;
  /// Null before the first sample.
  const InputMoments* moments_of(const Multiplication& layer) const;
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
  const ScalableValues& scalable_;
  const Recipe& recipe_;
  int threads_;
  std::map<const Value*, Statistics> statistics_;
  std::map<const Node*, InputMoments> moments_;
  std::vector<Watch> watches_;
  std::unique_ptr<Program> program_;
  int64_t samples_ = 0;
};

}  // namespace qfuse
