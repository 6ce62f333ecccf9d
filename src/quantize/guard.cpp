#include "quantize/guard.hpp"

#include <cmath>

#include "quantize/streams.hpp"

namespace qfuse {
namespace {

constexpr int64_t most_remembered_bytes = 128 << 20;

std::vector<Exposed> values_of(const std::vector<Probe>& probes) {
  std::vector<Exposed> values(probes.size());
  std::ranges::transform(probes, values.begin(), &Probe::value);
  return values;
}

}  // namespace

Guard::Guard(const Graph& reference, std::span<const Rounding> roundings, SampleStream samples,
             const QuantizeOptions& options)
    : reference_(reference),
      options_(options),
      probes_(find_probes(reference, reference)),
      exposed_(values_of(probes_)),
      padding_(reference),
      samples_(std::move(samples), std::isfinite(options.tolerance)) {
  for (const Rounding& rounding : roundings) exposed_.push_back({rounding.value->id, 1});
}

Guard::Expected Guard::run_reference(const Sample& sample) const {
  std::vector<Tensor> expected(probes_.size());
  bool reaches_layers = exposed_.size() == probes_.size();
  bool is_roundable = true;
  const auto observe = [&](int64_t index, const Tensor& padded) {
    const Tensor value = padding_.real_part(padded, sample);
    if (index < std::ssize(expected)) {
      expected[index] = value.clone();
    } else {
      reaches_layers = reaches_layers || value.size() > 0;
      is_roundable = is_roundable && all_finite(value.elements<float>());
    }
  };
  program_.value().run(sample, {.observe = observe});
  if (!reaches_layers || !is_roundable || is_all_zeros(sample)) return std::nullopt;
  return expected;
}

Guard::Expected Guard::expected_of(const Sample& sample, int64_t place) {
  if (const auto entry = remembered_.find(place); entry != remembered_.end()) return entry->second;
  Expected expected = run_reference(sample);
  for (const Tensor& value : expected.value_or(std::vector<Tensor>())) remembered_bytes_ += value.byte_size();
  if (place < most_held_back && remembered_bytes_ <= most_remembered_bytes) remembered_[place] = expected;
  return expected;
}

std::vector<Deviation> Guard::measure(const Graph& quantized) {
  const SampleStream samples = samples_.replay();
  std::optional<Sample> sample = samples.next();
  if (!sample) return {};
  if (!program_) program_.emplace(reference_, CompileOptions{.threads = options_.threads, .exposed = exposed_});
  const Program candidate(quantized,
                          {.threads = options_.threads, .exposed = values_of(find_probes(reference_, quantized))});
  std::vector<Deviation> deviations(probes_.begin(), probes_.end());

  examples_.clear();
  counted_ = 0;
  Tally tally{"checking", samples.count, options_.progress};
  for (; sample; sample = samples.next())
    tally.count(*sample, [&] {
      const Expected expected = expected_of(*sample, tally.seen);
      if (!expected) return;
      candidate.run(*sample, {.observe = [&](int64_t index, const Tensor& value) {
        deviations[index].add((*expected)[index], padding_.real_part(value, *sample));
      }});
      if (std::ssize(examples_) < most_held_back) examples_.push_back(*sample);
      ++counted_;
    });
  seen_ = tally.seen;
  require(counted_ > 0,
          "the result cannot be checked: every sample for that is empty or all zeros, or brings NaN or an infinity to "
          "an INT8 layer");
  if (std::isinf(options_.tolerance)) return deviations;
  for (size_t index = 0; const Deviation& deviation : deviations)
    require(deviation.was_always_empty() || deviation.noise().compared() > 0,
            "'{}' cannot be checked: the float model gives it no finite number on any sample", probes_[index++].name);
  require(!errors(deviations).empty(), "the result cannot be checked: no output holds numbers that the model computes");
  return deviations;
}

std::vector<OutputError> Guard::errors(std::span<const Deviation> deviations) const {
  std::vector<OutputError> errors;
  for (size_t index = 0; index < deviations.size(); ++index)
    if (deviations[index].noise().compared() > 0)
      errors.push_back(deviations[index].error(probes_[index].name, options_.tolerance));
  return errors;
}

}  // namespace qfuse
