#pragma once

#include <functional>
#include <random>
#include <vector>

#include "quantize/quantize.hpp"

namespace qfuse {

inline constexpr int64_t most_held_back = 32;

/// One stage's way through its samples.
struct Tally {
  std::string_view stage;
  std::optional<int64_t> total;
  Progress progress;
  int64_t seen = 0;

  /// Does the work for one sample, and reports the progress. An empty sample that the model refuses is passed over.
  void count(const Sample& sample, const std::function<void()>& work);
};

/// Keeps up to `most_held_back` samples, drawn evenly from all that it is offered in case they are sorted. The same
/// samples always give the same draw.
class Reservoir {
 public:
  /// Returns the sample that it has no room for, if any.
  std::optional<Sample> offer(Sample sample);
  /// In random order.
  const std::vector<Sample>& samples() const { return samples_; }
  int64_t offered() const { return offered_; }

 private:
  std::vector<Sample> samples_;
  int64_t offered_ = 0;
  /// The generator's own output is the same in every library; its distributions are not.
  std::mt19937_64 random_;  // NOLINT(cert-msc32-c,cert-msc51-cpp): the draw must repeat.
};

/// Such a sample is a placeholder, and says nothing about the data.
bool is_all_zeros(const Sample& sample);

SampleStream stream_of(std::vector<Sample> samples);

/// Gives the samples of a batch one by one, where every input has the same dynamic first axis. Then the outcome and the
/// memory needed don't depend on how the caller batched them. It refers to the graph.
SampleStream unbatched(const Graph& graph, SampleStream batches);

/// A third of the samples, up to `most_held_back`.
int64_t held_back_of(int64_t samples);

/// Reads the stream once, passes most samples to `calibrate`, and returns the others.
std::vector<Sample> hold_back(const SampleStream& samples, const std::function<void(const Sample&)>& calibrate);

}  // namespace qfuse
