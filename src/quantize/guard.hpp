#pragma once

#include "quantize/deviation.hpp"
#include "quantize/kept_samples.hpp"
#include "quantize/padding.hpp"
#include "quantize/rounding.hpp"

namespace qfuse {

/// Compares INT8 graphs with the float graph that they were made from, without labels.
class Guard {
 public:
  /// `roundings` are those of the reference. It refers to `reference` and `options`.
  Guard(const Graph& reference, std::span<const Rounding> roundings, SampleStream samples,
        const QuantizeOptions& options);

  /// One for each probe, or none if there are no samples. Refuses where that would vouch for something that was never
  /// compared. At an infinite tolerance it can be called only once.
  std::vector<Deviation> measure(const Graph& quantized);
  /// Those of the probes that hold numbers.
  std::vector<OutputError> errors(std::span<const Deviation> deviations) const;

  const std::vector<Probe>& probes() const { return probes_; }
  int64_t seen_count() const { return seen_; }
  /// A sample that is all zeros proves nothing and doesn't count. Neither does one that brings the INT8 layers no
  /// numbers, or some that are not finite.
  int64_t sample_count() const { return counted_; }
  /// The first of those that count.
  const std::vector<Sample>& examples() const { return examples_; }

 private:
  /// The probes' values, if the sample counts.
  using Expected = std::optional<std::vector<Tensor>>;

  Expected run_reference(const Sample& sample) const;
  /// The same, for the sample at this place in the stream. It runs only once while there is room to remember.
  Expected expected_of(const Sample& sample, int64_t place);

  const Graph& reference_;
  const QuantizeOptions& options_;
  std::vector<Probe> probes_;
  std::vector<Exposed> exposed_;
  std::optional<Program> program_;
  Padding padding_;
  KeptSamples samples_;
  std::map<int64_t, Expected> remembered_;
  int64_t remembered_bytes_ = 0;
  std::vector<Sample> examples_;
  int64_t seen_ = 0;
  int64_t counted_ = 0;
};

}  // namespace qfuse
