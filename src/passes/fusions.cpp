#include "passes/fusions.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/text.hpp"

namespace qfuse {

std::span<const FusionInfo> fusions() {
  static constexpr auto all = std::to_array<FusionInfo>({
      {fusion::conv_pad, "Zero padding becomes the convolution's or the pool's own"},
      {fusion::conv_batch_norm, "A batch norm, scale or bias folds into the convolution or matmul before it"},
      {fusion::conv_activation, "An activation joins the convolution or matmul before it"},
      {fusion::conv_add, "A residual add joins the convolution or matmul before it"},
      {fusion::add_in_place, "A layer writes over its addend, if nothing reads that later"},
      {fusion::silu, "x * sigmoid(x) is one activation"},
      {fusion::activation_formula,
       "A softplus, log-sigmoid, mish, GELU, hard swish or square that is spelled out is one activation"},
      {fusion::norm_formula, "A layer, instance, group or RMS norm that is spelled out is one step"},
      {fusion::attention, "Attention is one step, which never stores its scores"},
      {fusion::token_scales, "A matmul or attention whose data has a scale for each token runs in INT8"},
      {fusion::merge_layers, "Matmuls of the same data, such as those for queries, keys and values, are one"},
      {fusion::first_token, "Where only one token is read, the steps before compute only that one"},
      {fusion::real_tokens, "Padding that no output sees is not computed"},
      {fusion::sink_transposes, "Transposes to channels-last move past elementwise operators, and cancel"},
      {fusion::pointwise_chain, "Other activations, arithmetic, quantizes and dequantizes run in one pass"},
      {fusion::fold_requantize, "An INT8 step writes 8 bits itself, not 32-bit sums"},
      {fusion::fold_dequantize, "The last INT8 step writes float itself"},
      {fusion::remove_casts, "A cast to the same type, or one that repeats another, is dropped"},
      {fusion::fold_casts, "In bf16, a step writes that type itself if all its readers take it"},
      {fusion::int8_reshape, "Reshapes, transposes, slices and nearest resizes stay INT8"},
      {fusion::int8_pool, "Pooling stays INT8"},
      {fusion::int8_concat, "A concat stays INT8, with its inputs brought to one scale"},
      {fusion::skip_pixels, "A convolution computes only the pixels that strided 1x1 convolutions read"},
      {fusion::winograd, "A 3x3 convolution takes a quarter of the multiplications, where that is faster"},
      {fusion::reshape_view, "A reshape, transpose or slice moves no bytes unless it must"},
      {fusion::concat_in_place, "Producers write straight into a concat's output"},
  });
  return all;
}

Switches::Switches(const std::vector<std::string>& disabled) {
  for (const std::string& name : disabled) {
    const auto named = [&](const FusionInfo& fusion) { return name == "all" || name == fusion.name; };
    if (std::ranges::none_of(fusions(), named))
      fail("there is no fusion '{}' to disable; the names are all, {}", name, join(fusions(), ", ", &FusionInfo::name));
    for (const FusionInfo& fusion : fusions())
      if (named(fusion)) disabled_.insert(fusion.name);
  }
}

}  // namespace qfuse
