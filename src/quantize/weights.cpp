#include "quantize/weights.hpp"

#include <cmath>

#include "base/strided.hpp"
#include "kernels/quad_pairing.hpp"

namespace qfuse {
namespace {

constexpr float max_level = 127;
// Two roundings add less than one level between them.
constexpr float max_pair = kernels::max_weight_sum - 0.1F;
// Above this root mean square, too few quads find a partner in `pair_quads`. It leaves the weights 38 dB, more than
// activations get, and it binds only on channels without outliers, which lose the least to rounding.
const float max_typical_level = getenv("RMS") ? atof(getenv("RMS")) : 24;
// Other engines keep the bias in 32 bits, in units of the two scales' product.
constexpr float max_bias_level = 0x1p30F;
constexpr float min_scale = 1e-18F;

/// CPUs without VNNI add the products of neighbouring weights in 16 bits. Weights that leave room for that run faster
/// on our kernels there, and give right answers on engines that let the sum saturate.
float scale_with_headroom(std::span<const float> weights, int64_t inputs) {
  // With an odd number of inputs, which weights are neighbours depends on the engine.
  const size_t step = inputs % 2 == 0 ? 2 : 1;
  float heaviest_pair = 0;
  for (size_t i = 0; i + 1 < weights.size(); i += step)
    heaviest_pair = std::max(heaviest_pair, std::abs(weights[i] + weights[i + 1]));
  double squares = 0;
  for (const float weight : weights) squares += double{weight} * weight;
  const auto typical = static_cast<float>(std::sqrt(squares / static_cast<double>(weights.size())));
  if (getenv("FULL")) return 0;
  return std::max(heaviest_pair / max_pair, typical / max_typical_level);
}

}  // namespace

RoundedWeights round_weights(const Multiplication& layer, float input_scale, std::span<const double> mean_input) {
  const Tensor& original = layer.node->input(1)->constant;
  const LinearMap& map = layer.map;
  // As kernels read them: each output channel's weights together, with the input channels innermost.
  const AxisOrder order = map.output_axis == 0 ? channels_last(original.rank()) : AxisOrder{1, 0};
  const Layout as_read = Layout::dense(original.shape()).transposed(order);
  const Tensor weights = gather_elements(original, as_read);
  const Tensor levels(DType::i8, weights.shape());
  const int64_t outputs = weights.shape().front();
  const int64_t inputs = weights.shape().back();
  const int64_t depth = weights.size() / outputs;
  const bool depthwise = inputs == 1 && map.groups == outputs && outputs > 1;

  RoundedWeights rounded{Tensor(DType::i8, original.shape()), std::vector<float>(outputs), map.bias};
  for (int64_t channel = 0; channel < outputs; ++channel) {
    const std::span<const float> own = weights.elements<float>().subspan(channel * depth, depth);
    const std::span<int8_t> own_levels = levels.elements<int8_t>().subspan(channel * depth, depth);
    const auto [lowest, highest] = std::ranges::minmax(own);
    const float scale =
        std::max({std::max(-lowest, highest) / max_level, depthwise ? 0 : scale_with_headroom(own, inputs),
                  std::abs(map.bias[channel]) / max_bias_level / input_scale, min_scale});
    const int64_t first_input = channel / (outputs / map.groups) * inputs;
    double lost = 0;
    for (int64_t tap = 0; tap < depth; tap += inputs)
      for (int64_t input = 0; input < inputs; ++input) {
        const float level = std::nearbyint(own[tap + input] / scale);
        own_levels[tap + input] = static_cast<int8_t>(level);
        if (!mean_input.empty()) lost += (own[tap + input] - level * scale) * mean_input[first_input + input];
      }
    rounded.scales[channel] = scale;
    rounded.bias[channel] += static_cast<float>(lost);
  }
  copy_elements(levels, Layout::dense(levels.shape()), rounded.levels, as_read);
  return rounded;
}

}  // namespace qfuse
