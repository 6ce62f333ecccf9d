#include "quantize/calibration.hpp"

#include "base/thread_pool.hpp"

namespace qfuse {
namespace {

/// Levels past a clamp's bounds would be wasted, and where no channel has any, rounding does the clamp's work.
RealRange within_clamp(RealRange range, const Value& value, std::span<const float> divisors) {
  const std::optional<Stage> clamp = value.producer ? as_activation(*value.producer) : std::nullopt;
  if (!clamp || clamp->kind != Stage::Kind::clamp) return range;
  const float widest = divisors.empty() ? 1 : std::ranges::max(divisors);
  return {std::max(range.min, std::min(clamp->alpha, 0.0F) / widest),
          std::min(range.max, std::max(clamp->beta, 0.0F) / widest)};
}

}  // namespace

Calibration::Calibration(const Graph& graph, std::span<const Multiplication> layers,
                         std::span<const Rounding> roundings, const ChannelLinks& links, const Recipe& recipe,
                         int threads)
    : graph_(graph),
      layers_(layers),
      roundings_(roundings),
      links_(links),
      recipe_(recipe),
      threads_(threads == 0 ? available_threads() : threads),
      padding_(graph) {}

/// Waits for the first sample, since there may be none.
void Calibration::start() {
  CompileOptions options{.threads = threads_};
  // A convolution and a matrix product that read one value want different axes last.
  std::map<std::pair<const Value*, int64_t>, size_t> exposed;
  const auto watch = [&](const Value* value, int64_t channel_axis) -> Watch& {
    const auto [entry, is_new] = exposed.try_emplace({value, channel_axis}, watches_.size());
    if (is_new) {
      options.exposed.push_back({value->id, channel_axis});
      watches_.emplace_back();
    }
    return watches_[entry->second];
  };
  const int precision = recipe_.calibration == Calibrator::percentile ? Histogram::fine : Histogram::coarse;
  const auto measure = [&](const Value* value, int64_t usual_axis) {
    if (statistics_.contains(value)) return;
    const std::optional<int64_t> axis = links_.axis_of(value);
    Histogram histogram(axis ? value->type.shape[*axis].value() : 1, precision);
    watch(value, axis.value_or(usual_axis)).statistics =
        &statistics_.try_emplace(value, std::move(histogram)).first->second;
  };
  for (const Multiplication& layer : layers_) {
    const auto add_moments = [&](size_t weights, const Value* value, int64_t axis, const auto& shape) {
      watch(value, axis).moments.push_back(&moments_.try_emplace({layer.node, weights}, shape).first->second);
    };
    if (layer.is_int8_layer()) {
      add_moments(1, layer.data(), layer.map.channel_axis, layer);
      measure(layer.data(), layer.map.channel_axis);
    } else if (layer.is_int8_of(Multiplication::Kind::token_layer) && !tokens_.contains(layer.data())) {
      const int64_t channels = layer.weights().size() / std::ssize(layer.map.bias);
      Tokens& tokens = tokens_
                           .emplace(layer.data(),
                                    Tokens{TokenStatistics(channels), InputMoments(channels, InputMoments::wide_block)})
                           .first->second;
      Watch& watched = watch(layer.data(), layer.map.channel_axis);
      watched.tokens = &tokens.statistics;
      watched.moments.push_back(&tokens.moments);
    } else if (layer.is_int8_of(Multiplication::Kind::recurrent) && layer.weights().shape()[0] == 1) {
      // With one direction, the recurrent weights multiply the layer's own output.
      add_moments(1, layer.data(), -1, layer.weights().shape().back());
      add_moments(2, layer.node->output(), -1, layer.node->input(2)->constant.shape().back());
    }
  }
  for (const Rounding& rounding : roundings_)
    if (rounding.range) measure(rounding.range, 1);
  program_ = std::make_unique<Program>(graph_, std::move(options));
}

void Calibration::add(const Sample& sample) {
  if (!program_) start();
  // A ReLU or a pool may turn a NaN into a number, but not into one that the model would ever see.
  bool is_finite = true;
  const auto observe = [&](int64_t index, const Tensor& padded) {
    const Watch& watch = watches_[index];
    const Tensor value = padding_.real_part(padded, sample);
    is_finite = is_finite && all_finite(value.elements<float>());
    if (!is_finite || value.size() == 0) return;
    if (watch.tokens) watch.tokens->add(value.elements<float>());
    for (InputMoments* moments : watch.moments) moments->add(value, threads_);
    if (watch.statistics == nullptr) return;
    watch.statistics->histogram.add(value.elements<float>());
    if (recipe_.calibration == Calibrator::entropy) watch.statistics->magnitudes.add(value.elements<float>());
  };
  program_->run(sample, {.observe = observe});
  if (is_finite) kept_.offer(sample);
}

const Histogram* Calibration::histogram_of(const Value* value) const {
  const auto entry = statistics_.find(value);
  return entry == statistics_.end() ? nullptr : &entry->second.histogram;
}

const TokenStatistics* Calibration::tokens_of(const Value* value) const {
  const auto entry = tokens_.find(value);
  return entry == tokens_.end() ? nullptr : &entry->second.statistics;
}

RealRange Calibration::range_of(const Value* value, std::span<const float> divisors,
                                std::span<const double> importance) const {
  if (const auto given = recipe_.ranges.find(value->name); given != recipe_.ranges.end()) return given->second;
  const auto& [histogram, magnitudes] = statistics_.at(value);
  const RealRange whole = histogram.whole_range();
  switch (recipe_.calibration) {
    case Calibrator::mse:
      return within_clamp(histogram.least_error_range(divisors, importance), *value, divisors);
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

const InputMoments* Calibration::moments_of(const Multiplication& layer, size_t weights) const {
  if (layer.kind == Multiplication::Kind::token_layer)
    return tokens_.contains(layer.data()) ? &tokens_.at(layer.data()).moments : nullptr;
  const auto entry = moments_.find({layer.node, weights});
  return entry == moments_.end() ? nullptr : &entry->second;
}

}  // namespace qfuse
