#include "quantize/calibration.hpp"

#include "base/thread_pool.hpp"

namespace qfuse {

Calibration::Calibration(const Graph& graph, std::span<const Multiplication> layers,
                         std::span<const Rounding> roundings, const ScalableValues& scalable, const Recipe& recipe,
                         int threads)
    : graph_(graph),
      layers_(layers),
      roundings_(roundings),
      scalable_(scalable),
      recipe_(recipe),
      threads_(threads == 0 ? available_threads() : threads) {}

/// Waits for the first sample, since there may be none.
void Calibration::start() {
  CompileOptions options{.threads = threads_};
  for (const auto& [value, how] : scalable_)
    statistics_.try_emplace(value, Histogram(std::ssize(how.producer->map.bias)));
  const int precision = recipe_.calibration == Calibrator::percentile ? Histogram::fine : Histogram::coarse;
  // A convolution and a matrix product that read one value want different axes last.
  std::map<std::pair<const Value*, int64_t>, size_t> exposed;
  const auto watch = [&](const Value* value, int64_t channel_axis) -> Watch& {
    const auto [entry, is_new] = exposed.try_emplace({value, channel_axis}, watches_.size());
    if (is_new) {
      options.exposed.push_back({value->id, channel_axis});
      watches_.push_back({&statistics_.try_emplace(value, Histogram(1, precision)).first->second, {}});
    }
    return watches_[entry->second];
  };
  for (const Multiplication& layer : layers_)
    if (layer.is_int8_layer())
      watch(layer.data(), layer.map.channel_axis)
          .moments.push_back(&moments_.try_emplace(layer.node, layer).first->second);
  for (const Rounding& rounding : roundings_)
    if (rounding.range && !statistics_.contains(rounding.range)) watch(rounding.range, 1);
  program_ = std::make_unique<Program>(graph_, std::move(options));
}

bool Calibration::add(const Sample& sample) {
  if (!program_) start();
  // A ReLU or a pool may turn a NaN into a number, but not into one that the model would ever see.
  bool is_finite = true;
  const auto observe = [&](int64_t index, const Tensor& value) {
    is_finite = is_finite && all_finite(value.elements<float>());
    if (!is_finite || value.size() == 0) return;
    const Watch& watch = watches_[index];
    watch.statistics->histogram.add(value.elements<float>());
    if (recipe_.calibration == Calibrator::entropy) watch.statistics->magnitudes.add(value.elements<float>());
    for (InputMoments* moments : watch.moments) moments->add(value, threads_);
  };
  program_->run(sample, {.observe = observe});
  samples_ += is_finite ? 1 : 0;
  return is_finite;
}

RealRange Calibration::range_of(const Value* value, std::span<const float> divisors) const {
  if (const auto given = recipe_.ranges.find(value->name); given != recipe_.ranges.end()) return given->second;
  const auto& [histogram, magnitudes] = statistics_.at(value);
  const RealRange whole = histogram.whole_range();
  switch (recipe_.calibration) {
    case Calibrator::mse:
      return histogram.least_error_range(divisors);
    case Calibrator::percentile:
      return histogram.percentile_range(recipe_.percentile);
    case Calibrator::entropy: {
      const float limit = magnitudes.least_divergent_limit(whole.min < 0 && whole.max > 0 ? 128 : 256);
      return {std::max(whole.min, -limit), std::min(whole.max, limit)};
    }
    default:
      return whole;
  }
}

const InputMoments* Calibration::moments_of(const Multiplication& layer) const {
  return samples_ > 0 ? &moments_.at(layer.node) : nullptr;
}

}  // namespace qfuse
