#include "kernels/row_ending.hpp"

#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/row_ending.cpp"
#include <hwy/foreach_target.h>

#include "kernels/activations-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

using namespace activations;
using Kind = Stage::Kind;

/// Either GELU is relu(x) - a * tail(a), for a = |x|. The polynomial is the tail's eighth root up to 5.5, fitted so
/// that the result is off by 2e-6 at most, which is far below what rounding the data costs.
template <Kind kind>
HWY_INLINE F32 short_gelu(F32 x) {
  const F32 a = size_up_to(5.5F, x);
  const auto polynomial = [&](float first, auto... others) __attribute__((always_inline)) {
    F32 sum = all(first);
    ((sum = hn::MulAdd(sum, a, all(others))), ...);
    return sum;
  };
  F32 tail = kind == Kind::gelu
                 ? polynomial(-0.00019095558F, 0.0019401472F, -0.0011111307F, -0.031715195F, -0.091496691F, 0.91700515F)
                 : polynomial(3.6251885e-05F, -0.00046148311F, 0.0024234306F, -0.0013535064F, -0.031617788F,
                              -0.091505153F, 0.91700517F);
  for (int round = 0; round < 3; ++round) tail = hn::Mul(tail, tail);
  return hn::NegMulAdd(a, tail, relu(x));
}

/// `Kind::affine` stands for no activation.
template <Kind kind, bool adds>
void finish(const RowEnding::Job& job) {
  const auto [epilogue, buffers, rows, channels, sums, row_scales] = job;
  const Rows<float> output{reinterpret_cast<float*>(buffers.output.data), buffers.output.stride};
  const Rows<const float> addend{reinterpret_cast<const float*>(buffers.addend.data), buffers.addend.stride};
  const Stage stage = kind == Kind::clamp ? epilogue.stages[0] : Stage{};
  const auto column = [&](int64_t channel, int64_t left) __attribute__((always_inline)) {
    const F32 scale = load_up_to(f32, &epilogue.scale[channel], left);
    const F32 bias = load_up_to(f32, &epilogue.bias[channel], left);
    const int32_t* sum = sums.data + (channel - channels.begin);
    HWY_UNROLL(1) for (int64_t row = rows.begin; row < rows.end; ++row, sum += sums.stride) {
      F32 y = multiply_add(hn::Mul(load_as_floats(sum, lanes), all(row_scales[row - rows.begin])), scale, bias);
      if constexpr (kind == Kind::clamp) y = clamp(y, all(stage.alpha), all(stage.beta));
      if constexpr (kind == Kind::gelu || kind == Kind::gelu_tanh) y = short_gelu<kind>(y);
      if constexpr (adds) y = hn::Add(y, load_up_to(f32, addend.data + row * addend.stride + channel, left));
      store_up_to(y, f32, output.data + row * output.stride + channel, left);
    }
  };
  int64_t channel = channels.begin;
  for (; channel + lanes <= channels.end; channel += lanes) column(channel, lanes);
  if (channel < channels.end) column(channel, channels.end - channel);
}

void scale_rows(const RowEnding::Job& job) {
  for (int64_t row = 0; row < job.rows.size(); ++row)
    for (int64_t column = 0; column < job.channels.size(); column += lanes) {
      int32_t* sum = job.sums.data + row * job.sums.stride + column;
      hn::Store(hn::BitCast(i32, hn::Mul(load_as_floats(sum, lanes), all(job.row_scales[row]))), i32, sum);
    }
}

auto choose(const Epilogue& epilogue) -> void (*)(const RowEnding::Job&) {
  const std::vector<Stage>& stages = epilogue.stages;
  if (epilogue.dtype != DType::f32 || stages.size() > 1) return nullptr;
  if (stages.empty()) return finish<Kind::affine, false>;
  // clang-format off
  switch (stages[0].kind) {
    case Kind::add: return epilogue.addend || epilogue.float_addend != DType::f32 ? nullptr : finish<Kind::affine, true>;
    case Kind::clamp: return finish<Kind::clamp, false>;
    case Kind::gelu: return finish<Kind::gelu, false>;
    case Kind::gelu_tanh: return finish<Kind::gelu_tanh, false>;
    default: return nullptr;
  }
  // clang-format on
}

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels {

RowEnding::RowEnding(Epilogue epilogue, Isa isa)
    : epilogue_(std::move(epilogue)), own_(QFUSE_FOR_ISA(isa, choose)(epilogue_)) {
  if (own_) return;
  own_ = QFUSE_FOR_ISA(isa, scale_rows);
  general_ = finish_block_for(isa);
}

}  // namespace qfuse::kernels
#endif
