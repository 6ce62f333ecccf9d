#pragma once

#include <memory>
#include <span>
#include <vector>

#include "api/model.hpp"
#include "api/statistics.hpp"
#include "quantize/quantize.hpp"

namespace qfuse {

/// The start of a model, as far as it tells what one of its inputs was trained on.
class FirstLayers {
 public:
  /// A value that is measured: what a batch norm reads or, failing that, what the first convolution writes.
  struct Tap {
    const Node* node = nullptr;
    /// The batch norm's running statistics.
    std::vector<double> means{};
    std::vector<double> deviations{};
  };
  /// Turns each element x of the input into x * gain + shift.
  struct Rescaling {
    double gain = 1;
    double shift = 0;
  };
  /// For each tap, each channel.
  using Measurement = std::vector<std::vector<Spread>>;

  FirstLayers(const Model& model, size_t input);

  /// The first batch norm, and behind one with few channels the next ones. May be empty.
  const std::vector<Tap>& taps() const { return taps_; }
  bool has_batch_norm() const { return !taps_.empty() && !taps_[0].means.empty(); }
  /// Samples that the model refuses are skipped.
  Measurement measure(std::span<const Sample> samples, Rescaling rescaling) const;

 private:
  Model model_;
  size_t input_;
  std::vector<Tap> taps_;
  std::unique_ptr<Program> program_;
};

}  // namespace qfuse
