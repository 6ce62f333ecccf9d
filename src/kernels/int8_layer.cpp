#include "kernels/int8_layer.hpp"

#include <numeric>

#include "kernels/depthwise.hpp"
#include "kernels/direct_conv.hpp"

namespace qfuse::kernels {

int32_t Int8Weights::start_of(int64_t channel) const {
  if (zero_point == 0) return 0;
  const std::span<const int8_t> own = values.subspan(channel * depth(), depth());
  return -zero_point.value_or(1) *
         std::accumulate(own.begin(), own.end(), static_cast<int32_t>(-zero_of(channel) * depth()));
}

int64_t Int8Weights::largest_sum(int64_t channel) const {
  int32_t positive = 0;
  int32_t negative = 0;
  for (const int32_t zero = zero_of(channel); const int8_t value : values.subspan(channel * depth(), depth())) {
    positive += std::max(value - zero, 0);
    negative -= std::min(value - zero, 0);
  }
  const int64_t above = 255 - zero_point.value_or(0);
  const int64_t below = zero_point.value_or(255);
  return std::max(above * positive + below * negative, above * negative + below * positive);
}

std::unique_ptr<Int8Layer> pack_int8_layer(const Int8Weights& weights, Epilogue epilogue, Isa isa, PageHeap& heap) {
  const bool depthwise = weights.groups > 1 && weights.inputs_per_group == 1 && weights.outputs == weights.groups;
  return (depthwise ? pack_depthwise : pack_direct_conv)(weights, std::move(epilogue), isa, heap);
}

}  // namespace qfuse::kernels
