#include "quantize/streams.hpp"

#include "base/arithmetic.hpp"
#include "graph/copying.hpp"
#include "graph/time_axis.hpp"

namespace qfuse {
namespace {

/// A dynamic first axis need not be a batch, and then the model may refuse a size of one.
bool takes_one_entry(const Graph& graph, const Sample& batch) {
  if (batch.size() != graph.inputs().size()) return false;
  std::vector<Fact> entries;
  for (const Tensor& input : batch) {
    if (input.rank() != graph.inputs()[entries.size()]->type.rank() || input.shape()[0] != batch[0].shape()[0])
      return false;
    entries.emplace_back(type_of(input)).type.shape[0] = 1;
  }
  try {
    infer_outputs(graph, entries);
    return true;
  } catch (const Error&) {
    return false;
  }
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

std::optional<Sample> Reservoir::offer(Sample sample) {
  const uint64_t slot = random_() % ++offered_;
  if (std::ssize(samples_) < most_held_back) {
    samples_.push_back(std::move(sample));
    std::swap(samples_.back(), samples_[slot]);
    return std::nullopt;
  }
  if (slot < samples_.size()) std::swap(samples_[slot], sample);
  return sample;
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

SampleStream unbatched(const Graph& graph, SampleStream batches) {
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
        Sample sample;
        for (const Tensor& input : batch) sample.push_back(input.rows(rows.begin, rows.begin + 1).clone());
        ++rows.begin;
        return sample;
      },
      batches.count};
}

int64_t held_back_of(int64_t samples) { return std::min(most_held_back, (samples + 1) / 3); }

std::vector<Sample> hold_back(const SampleStream& samples, const std::function<void(const Sample&)>& calibrate) {
  Reservoir reservoir;
  while (std::optional<Sample> sample = samples.next())
    if (const std::optional<Sample> spare = reservoir.offer(*std::move(sample))) calibrate(*spare);
  std::vector<Sample> held = reservoir.samples();
  for (const int64_t kept = held_back_of(reservoir.offered()); std::ssize(held) > kept; held.pop_back())
    calibrate(held.back());
  return held;
}

}  // namespace qfuse
