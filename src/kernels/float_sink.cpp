#include "kernels/float_sink.hpp"

#include <limits>

namespace qfuse::kernels {
namespace {

using Activation = RegisterStages::Activation;

Activation activation_of(const Stage& stage) {
  if (stage == Stage{Stage::Kind::clamp, 0, std::numeric_limits<float>::infinity()}) return Activation::relu;
  if (stage.kind == Stage::Kind::clamp) return Activation::clamp;
  if (stage.kind == Stage::Kind::leaky_relu) return Activation::leaky_relu;
  if (stage.kind == Stage::Kind::hard_swish) return Activation::hard_swish;
  return stage.kind == Stage::Kind::silu ? Activation::silu : Activation::none;
}

std::optional<RegisterStages> for_registers(const Epilogue& epilogue) {
  if (epilogue.dtype != DType::f32 || epilogue.addend || epilogue.float_addend != DType::f32) return std::nullopt;
  RegisterStages result;
  for (const Stage& stage : epilogue.stages) {
    const bool activated = result.activation != Activation::none;
    if (stage.kind == Stage::Kind::add)
      result.add = activated ? RegisterStages::Add::last : RegisterStages::Add::first;
    else if (activated || activation_of(stage) == Activation::none)
      return std::nullopt;
    else
      result = {result.add, activation_of(stage), stage.alpha, stage.beta};
  }
  return result;
}

}  // namespace

FloatEpilogue::FloatEpilogue(Epilogue epilogue, Isa isa)
    : epilogue_(std::move(epilogue)), finish_(finish_block_for(isa)), in_registers_(for_registers(epilogue_)) {
  epilogue_.scale = epilogue_.bias = {};
}

void FloatEpilogue::finish(const Buffers& buffers, Range pixels, Range channels, Rows<float> sums) const {
  const int64_t width = channels.size();
  const bool dense = sums.stride == width && buffers.output.stride == width &&
                     (buffers.addend.data == nullptr || buffers.addend.stride == width);
  // As one long row, a few channels still fill the vectors.
  if (dense && epilogue_.channels() == 0) {
    channels = {pixels.begin * width, pixels.end * width};
    pixels = {0, 1};
  }
  finish_(epilogue_, {sums.data, DType::f32, sums.stride, {}, pixels, channels}, buffers);
}

}  // namespace qfuse::kernels
