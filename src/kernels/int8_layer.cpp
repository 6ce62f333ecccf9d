#include "kernels/int8_layer.hpp"

#include <numeric>

#include "kernels/depthwise.hpp"
#include "kernels/direct_conv.hpp"

namespace qfuse::kernels {

int32_t Int8Weights::start_of(int64_t channel) const {
  if (zero_point == 0) return 0;
  const std::span<const int8_t> own = values.subspan(channel * depth(), depth());
  return -zero_point * std::accumulate(own.begin(), own.end(), 0);
}

std::unique_ptr<Int8Layer> pack_int8_layer(const Int8Weights& weights, Epilogue epilogue, Isa isa, PageHeap& heap) {
  const bool depthwise = weights.groups > 1 && weights.inputs_per_group == 1 && weights.outputs == weights.groups;
  return (depthwise ? pack_depthwise : pack_direct_conv)(weights, std::move(epilogue), isa, heap);
}

}  // namespace qfuse::kernels
