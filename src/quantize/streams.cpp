#include "quantize/streams.hpp"

#include "base/arithmetic.hpp"
#include "graph/copying.hpp"
#include "graph/time_axis.hpp"
#include "quantize/padding.hpp"

namespace qfuse {
namespace {

Sample entry_of(const Sample& batch, int64_t row) {
  Sample sample;
  for (const Tensor& input : batch) sample.push_back(input.rows(row, row + 1).clone());
  return sample;
}

/// A dynamic first axis need not be a batch, and then the model may refuse a size of one.
bool takes_one_entry(const Graph& graph, const Sample& batch) {
  const auto fits = [&](const Tensor& input) { return input.rank() > 0 && input.shape()[0] == batch[0].shape()[0]; };
  return std::ranges::all_of(batch, fits) && takes(graph, entry_of(batch, 0));
}

SampleStream entries_of(const Graph& graph, SampleStream batches) {
  const auto has_batch = [&](const Value* input) {
    return input->type.shape.size() > 1 && input->type.shape[0].symbol() && !is_time_first(graph, *input) &&
           input->type.shape[0] == graph.inputs()[0]->type.shape[0];
  };
  if (graph.inputs().empty() || !std::ranges::all_of(graph.inputs(), has_batch)) return batches;
  return {
      [next = std::move(batches.next), batch = Sample(), rows = Range(), &graph]() mutable -> std::optional<Sample> {
        if (rows.size() == 0) {
          std::optional<Sample> fresh = next();
          if (!fresh) return std::nullopt;
          batch = *std::move(fresh);
          rows = {0, batch[0].rank() > 1 ? batch[0].shape()[0] : 0};

          // A sample that doesn't fit the model goes on as it is, to be refused with its own shape.
          if (rows.end <= 1 || !takes_one_entry(graph, batch)) {
            rows = {};
            return batch;
          }
        }
        return entry_of(batch, rows.begin++);
      },
      batches.count};
}

}  // namespace

void Tally::count(const Sample& sample, const std::function<void()>& work) {
  try {
    in_context([&] { return formatted("{} a sample", stage); }, work);
  } catch (const Error&) {
    if (std::ranges::count(sample, 0, &Tensor::size) == 0) throw;
  }
  // A stream counts batches, which may turn out to hold several samples.
  if (++seen > total) total.reset();
  if (progress) progress(stage, seen, total);
}

bool is_all_zeros(const Sample& sample) {
  return std::ranges::all_of(sample, [](const Tensor& tensor) {
    return std::all_of(tensor.data(), tensor.data() + tensor.byte_size(),
                       [](std::byte byte) { return byte == std::byte{}; });
  });
}

SampleStream stream_of(std::vector<Sample> samples) {
  const int64_t count = std::ssize(samples);
  return {[samples = std::move(samples), next = size_t{0}]() mutable {
            return next < samples.size() ? std::optional(samples[next++]) : std::nullopt;
          },
          count};
}

bool takes(const Graph& graph, const Sample& sample) {
  if (!std::ranges::equal(sample, graph.inputs(), {}, &Tensor::rank,
                          [](const Value* input) { return input->type.rank(); }))
    return false;
  std::vector<Fact> inputs;
  for (const Tensor& input : sample) inputs.push_back({type_of(input)});
  try {
    infer_outputs(graph, inputs);
    return true;
  } catch (const Error&) {
    return false;
  }
}

SampleStream unbatched(const Graph& graph, SampleStream batches) {
  SampleStream samples = entries_of(graph, std::move(batches));
  samples.next = [next = std::move(samples.next), padding = Padding(graph)] {
    std::optional<Sample> sample = next();
    return sample ? padding.trimmed(*std::move(sample)) : sample;
  };
  return samples;
}

int64_t held_back_of(int64_t samples) { return std::min(most_held_back, (samples + 1) / 3); }

std::vector<Sample> hold_back(const SampleStream& samples, const std::function<void(const Sample&)>& calibrate) {
  Reservoir<Sample> reservoir(most_held_back);
  while (std::optional<Sample> sample = samples.next())
    if (const std::optional<Sample> spare = reservoir.offer(*std::move(sample))) calibrate(*spare);
  std::vector<Sample> held = reservoir.items();
  for (const int64_t kept = held_back_of(reservoir.offered()); std::ssize(held) > kept; held.pop_back())
    calibrate(held.back());
  return held;
}

}  // namespace qfuse
