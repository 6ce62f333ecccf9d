#pragma once

#include <map>
#include <memory>
#include <span>

#include "quantize/histogram.hpp"
#include "quantize/quantize.hpp"
#include "quantize/rounding.hpp"
#include "runtime/program.hpp"

namespace qfuse {

/// Runs the float model on one sample after another, and keeps only statistics of the values that will be rounded.
class Calibration {
 public:
  Calibration(const Graph& graph, std::span<const Multiplication> layers, std::span<const Rounding> roundings,
              int threads);

  void add(const Sample& sample);
  int64_t sample_count() const { return samples_; }

  Quantization quantization_of(const Value* value) const;
  /// The mean of each channel that a layer reads.
  std::vector<double> mean_input(const Multiplication& layer) const;

 private:
  struct Statistics {
    Histogram histogram;
    std::vector<double> sums;
    int64_t rows = 0;

    void add(const Tensor& channels_last);
  };

  /// By value and channel axis, the index of its statistics.
  std::map<std::pair<int64_t, int64_t>, size_t> watched_;
  std::vector<Statistics> statistics_;
  std::unique_ptr<Program> program_;
  int64_t samples_ = 0;
};

}  // namespace qfuse
