#include "quantize/calibration.hpp"

#include <cmath>

namespace qfuse {

Calibration::Calibration(const Graph& graph, std::span<const Multiplication> layers,
                         std::span<const Rounding> roundings, int threads) {
  CompileOptions options{.threads = threads};
  const auto watch = [&](const Value* value, int64_t channel_axis) {
    if (watched_.try_emplace({value->id, channel_axis}, watched_.size()).second)
      options.exposed.push_back({value->id, channel_axis});
  };
  for (const Multiplication& layer : layers)
    if (layer.is_int8()) watch(layer.data(), layer.map.channel_axis);
  for (const Rounding& rounding : roundings) {
    const auto first = watched_.lower_bound({rounding.value->id, 0});
    if (first == watched_.end() || first->first.first != rounding.value->id) watch(rounding.value, 1);
  }
  statistics_.resize(watched_.size());
  program_ = std::make_unique<Program>(graph, std::move(options));
}

void Calibration::Statistics::add(const Tensor& channels_last) {
  const std::span<const float> values = channels_last.elements<float>();
  if (values.empty()) return;
  histogram.add(values);
  std::vector<double> added(channels_last.shape().back());
  for (size_t row = 0; row < values.size(); row += added.size())
    for (size_t channel = 0; channel < added.size(); ++channel) added[channel] += values[row + channel];
  if (!std::ranges::all_of(added, [](double sum) { return std::isfinite(sum); })) return;
  sums.resize(std::max(sums.size(), added.size()));
  std::ranges::transform(added, sums, sums.begin(), std::plus{});
  rows += std::ssize(values) / std::ssize(added);
}

void Calibration::add(const Sample& sample) {
  program_->run(sample, {.observe = [&](int64_t index, const Tensor& value) { statistics_[index].add(value); }});
  ++samples_;
}

Quantization Calibration::quantization_of(const Value* value) const {
  return statistics_[watched_.lower_bound({value->id, 0})->second].histogram.best_quantization();
}

std::vector<double> Calibration::mean_input(const Multiplication& layer) const {
  const Statistics& statistics = statistics_[watched_.at({layer.data()->id, layer.map.channel_axis})];
  std::vector<double> means = statistics.sums;
  for (double& mean : means) mean /= static_cast<double>(statistics.rows);
  return means;
}

}  // namespace qfuse
