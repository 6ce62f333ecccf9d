#include "quantize/calibration.hpp"

namespace qfuse {

Calibration::Calibration(const Graph& graph, std::span<const Multiplication> layers,
                         std::span<const Rounding> roundings, const std::map<const Value*, ScalableValue>& scalable,
                         int threads) {
  CompileOptions options{.threads = threads};
  for (const auto& [value, how] : scalable) histograms_.try_emplace(value, std::ssize(how.producer->map.bias));
  // A convolution and a matrix product that read one value want different axes last.
  std::map<std::pair<const Value*, int64_t>, size_t> exposed;
  const auto watch = [&](const Value* value, int64_t channel_axis) -> Watch& {
    const auto [entry, is_new] = exposed.try_emplace({value, channel_axis}, watches_.size());
    if (is_new) {
      options.exposed.push_back({value->id, channel_axis});
      watches_.push_back({&histograms_[value], {}});
    }
    return watches_[entry->second];
  };
  for (const Multiplication& layer : layers)
    if (layer.is_int8())
      watch(layer.data(), layer.map.channel_axis)
          .moments.push_back(&moments_.try_emplace(layer.node, layer).first->second);
  for (const Rounding& rounding : roundings)
    if (!histograms_.contains(rounding.range)) watch(rounding.range, 1);
  program_ = std::make_unique<Program>(graph, std::move(options));
}

bool Calibration::add(const Sample& sample) {
  // A ReLU or a pool may turn a NaN into a number, but not into one that the model would ever see.
  bool is_finite = true;
  const auto observe = [&](int64_t index, const Tensor& value) {
    is_finite = is_finite && all_finite(value.elements<float>());
    if (!is_finite || value.size() == 0) return;
    watches_[index].histogram->add(value.elements<float>());
    for (InputMoments* moments : watches_[index].moments) moments->add(value, threads());
  };
  program_->run(sample, {.observe = observe});
  samples_ += is_finite ? 1 : 0;
  return is_finite;
}

}  // namespace qfuse
