#include "kernels/requantizer.hpp"

#include <cmath>

namespace qfuse::kernels {

std::optional<Requantizer> Requantizer::fold(const Epilogue& epilogue, std::span<const int64_t> channel_of_lane,
                                             PageHeap& heap) {
  if (epilogue.dtype != DType::u8) return std::nullopt;
  const Quantization output = epilogue.output;
  Requantizer folded{.zero_point = static_cast<int16_t>(output.zero_point)};
  float addend_offset = 0;

  std::span<const Stage> stages = epilogue.stages;
  if (!stages.empty() && stages[0].kind == Stage::Kind::add && epilogue.addend) {
    folded.has_addend = true;
    folded.addend_scale = epilogue.addend->scale / output.scale;
    addend_offset = epilogue.addend->dequantize(0);
    stages = stages.subspan(1);
  }
  if (!stages.empty() && stages[0].kind == Stage::Kind::clamp) {
    folded.low = output.quantize(stages[0].alpha);
    folded.high = output.quantize(stages[0].beta);
    stages = stages.subspan(1);
  }
  if (!stages.empty()) return std::nullopt;

  std::vector<float> scale(channel_of_lane.size());
  std::vector<float> bias(channel_of_lane.size());
  for (size_t lane = 0; lane < channel_of_lane.size(); ++lane) {
    const int64_t channel = channel_of_lane[lane];
    if (channel >= std::ssize(epilogue.scale)) continue;
    scale[lane] = epilogue.scale[channel] / output.scale;
    bias[lane] = (epilogue.bias[channel] + addend_offset) / output.scale;
    const float largest = std::abs(scale[lane]) * 0x1p31F + std::abs(bias[lane]) + 255 * folded.addend_scale;
    if (!(largest < 0x1p30F)) return std::nullopt;
  }
  folded.scale = heap.copy(scale).data();
  folded.bias = heap.copy(bias).data();
  return folded;
}

}  // namespace qfuse::kernels
