#pragma once

#include <functional>
#include <vector>

#include "quantize/quantize.hpp"

namespace qfuse {

SampleStream stream_of(std::vector<Sample> samples);

/// Gives the samples of a batch one by one, where every input has the same dynamic first axis. Then the outcome and the
/// memory needed don't depend on how the caller batched them.
SampleStream unbatched(const Graph& graph, SampleStream batches);

/// A third of the samples, and no more than 32.
int64_t held_back_of(int64_t samples);

/// Reads the stream once, passes most samples to `calibrate`, and returns the others,
/// drawn evenly from the whole stream in case it is sorted. The same stream always gives the same draw.
std::vector<Sample> hold_back(const SampleStream& samples, const std::function<void(const Sample&)>& calibrate);

}  // namespace qfuse
