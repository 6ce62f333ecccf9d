#pragma once

#include <functional>
#include <vector>

#include "quantize/quantize.hpp"
#include "quantize/reservoir.hpp"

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

/// Such a sample is a placeholder, and says nothing about the data.
bool is_all_zeros(const Sample& sample);

SampleStream stream_of(std::vector<Sample> samples);

/// Whether the model takes inputs of these shapes, as far as types tell.
bool takes(const Graph& graph, const Sample& sample);

/// Gives the samples of a batch one by one, where every input has the same dynamic first axis, and without their
/// padding. Then the outcome and the memory needed don't depend on how the caller batched them. It refers to the graph.
SampleStream unbatched(const Graph& graph, SampleStream batches);

/// A third of the samples, up to `most_held_back`.
int64_t held_back_of(int64_t samples);

/// Reads the stream once, passes most samples to `calibrate`, and returns the others.
std::vector<Sample> hold_back(const SampleStream& samples, const std::function<void(const Sample&)>& calibrate);

}  // namespace qfuse
