#pragma once

#include <map>
#include <memory>
#include <span>

#include "quantize/channel_scales.hpp"
#include "quantize/moments.hpp"
#include "quantize/quantize.hpp"
#include "quantize/rounding.hpp"
#include "runtime/program.hpp"

namespace qfuse {

/// Runs the float model on one sample after another, and keeps only statistics of the values that will be rounded.
class Calibration {
 public:
  /// The `scalable` values are measured channel by channel.
  Calibration(const Graph& graph, std::span<const Multiplication> layers, std::span<const Rounding> roundings,
              const std::map<const Value*, ScalableValue>& scalable, int threads);

  /// Returns whether the sample counts. It is followed only as far as its values are finite.
  bool add(const Sample& sample);
  int64_t sample_count() const { return samples_; }

  const Histogram& histogram_of(const Value* value) const { return histograms_.at(value); }
  const InputMoments& moments_of(const Multiplication& layer) const { return moments_.at(layer.node); }
  int threads() const { return program_->threads(); }

 private:
  /// What one exposed value adds to.
  struct Watch {
    Histogram* histogram = nullptr;
    std::vector<InputMoments*> moments;
  };

  std::map<const Value*, Histogram> histograms_;
  std::map<const Node*, InputMoments> moments_;
  std::vector<Watch> watches_;
  std::unique_ptr<Program> program_;
  int64_t samples_ = 0;
};

}  // namespace qfuse
