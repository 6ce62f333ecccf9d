#include "quantize/rounding_means.hpp"

#include <cmath>

namespace qfuse {
namespace {

constexpr int64_t rows_per_sample = 512;

struct ChannelSums {
  std::vector<double> sums;
  std::vector<double> squares;
  double samples = 0;

  void add(const Tensor& value, Quantization quantization, float offset) {
    if (value.size() == 0) return;
    const int64_t channels = value.shape().back();
    const int64_t rows = value.size() / channels;
    std::vector<float> errors(channels);
    float count = 0;
    for (int64_t row = 0; row < rows; row += (rows / rows_per_sample) | 1, ++count)
      for (size_t channel = 0; const float number : value.elements<float>().subspan(row * channels, channels))
        errors[channel++] += quantization.dequantize(quantization.quantize(number + offset)) - number;
    sums.resize(channels);
    squares.resize(channels);
    for (int64_t channel = 0; channel < channels; ++channel) {
      const double mean = errors[channel] / count;
      sums[channel] += mean;
      squares[channel] += mean * mean;
    }
    ++samples;
  }

  /// Each shrinks toward zero as far as chance could explain it.
  std::vector<float> means() const {
    std::vector<float> means;
    for (size_t channel = 0; channel < sums.size(); ++channel) {
      const double square = sums[channel] * sums[channel];
      means.push_back(square > squares[channel]
                          ? static_cast<float>((square - squares[channel]) / sums[channel] / (samples - 1))
                          : 0);
    }
    return means;
  }
};

}  // namespace

std::vector<std::vector<float>> mean_rounding_errors(const Graph& graph, std::span<const RoundedValue> values,
                                                     std::span<const Sample> samples, int threads) {
  std::vector<ChannelSums> sums(values.size());
  if (samples.size() > 1 && !values.empty()) {
    CompileOptions options{.threads = threads};
    for (const RoundedValue& value : values) options.exposed.push_back(value.value);
    const Program program(graph, std::move(options));
    for (const Sample& sample : samples)
      program.run(sample, {.observe = [&](int64_t index, const Tensor& value) {
                    sums[index].add(value, values[index].quantization, values[index].offset);
                  }});
  }
  std::vector<std::vector<float>> means(values.size());
  std::ranges::transform(sums, means.begin(), &ChannelSums::means);
  return means;
}

}  // namespace qfuse
