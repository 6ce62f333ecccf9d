#include "kernels/activated_bytes.hpp"

#include <span>
#include <utility>

#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/activated_bytes.cpp"
#include <hwy/foreach_target.h>

#include "kernels/activations-inl.hpp"
#include "kernels/tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

using namespace activations;
using Kind = Stage::Kind;

/// The stages behind the activation. Each may be missing.
struct Tail {
  const Stage* affine;
  const Stage* slope;
  const Stage* add;
  const Stage* clamp;
  bool is_all;

  explicit Tail(std::span<const Stage> stages) {
    const auto take = [&](Kind kind) {
      return !stages.empty() && stages[0].kind == kind ? std::exchange(stages, stages.subspan(1)).data() : nullptr;
    };
    stages = stages.subspan(1);
    affine = take(Kind::affine);
    slope = take(Kind::slope);
    add = take(Kind::add);
    clamp = take(Kind::clamp);
    is_all = stages.empty();
  }
};

template <Kind kind>
HWY_INLINE F32 activated(F32 x, F32 alpha, F32 beta) {
  if constexpr (kind == Kind::clamp) return clamp(x, alpha, beta);
  if constexpr (kind == Kind::prelu || kind == Kind::leaky_relu) return leaky_relu(x, alpha);
  if constexpr (kind == Kind::hard_swish) return hn::Mul(x, hard_sigmoid(x, alpha, beta));
  if constexpr (kind == Kind::silu) return silu(x);
  if constexpr (kind == Kind::gelu) return gelu(x);
}

/// Two vectors of channels at a time, whose constants stay in registers from row to row.
template <Kind kind>
void finish(const Epilogue& epilogue, const Block& block, const Buffers& buffers) {
  const hn::Half<hn::ScalableTag<uint8_t>> half;
  const Tail tail(epilogue.stages);
  const Stage first = epilogue.stages[0];
  const Stage affine = tail.affine ? *tail.affine : Stage{};
  const Stage bounds = tail.clamp ? *tail.clamp : Stage{Kind::clamp, -infinity, infinity};
  const Quantization output = epilogue.output;
  const Quantization addend = epilogue.addend.value_or(Quantization{});
  const auto low = hn::Set(half, output.quantize(bounds.alpha));
  const auto high = hn::Set(half, output.quantize(bounds.beta));
  const I16 zero_point = hn::Set(i16, static_cast<int16_t>(output.zero_point));
  const Range rows = block.rows;
  const std::array strides{block.stride, buffers.addend.stride, buffers.output.stride};

  for (int64_t channel = block.channels.begin; channel < block.channels.end; channel += 2 * lanes) {
    const int64_t left = block.channels.end - channel;
    F32 scale[2], bias[2], alpha[2], slope[2];  // NOLINT(readability-isolate-declaration)
    unrolled<2>([&](int v) QFUSE_INLINE {
      const auto load = [&](const std::vector<float>& constants) QFUSE_INLINE {
        return left > v * lanes ? load_up_to(f32, &constants[channel + v * lanes], left - v * lanes) : all(0);
      };
      scale[v] = load(epilogue.scale);
      bias[v] = load(epilogue.bias);
      alpha[v] = kind == Kind::prelu ? load(epilogue.slopes[0]) : all(first.alpha);
      slope[v] = tail.slope ? load(epilogue.slopes.back()) : all(1);
    });
    const int32_t* sums = static_cast<const int32_t*>(block.data) + (channel - block.channels.begin);
    const auto* added = reinterpret_cast<const uint8_t*>(buffers.addend.data) + rows.begin * strides[1] + channel;
    auto* to = reinterpret_cast<uint8_t*>(buffers.output.data) + rows.begin * strides[2] + channel;
    for (int64_t row = 0; row < rows.size(); ++row, sums += strides[0], added += strides[1], to += strides[2]) {
      F32 y[2];
      const auto each = [&](const auto& function)
                            QFUSE_INLINE { unrolled<2>([&](int v) QFUSE_INLINE { y[v] = function(v); }); };
      each([&](int v) QFUSE_INLINE {
        const F32 x = multiply_add(load_as_floats(sums + v * lanes, lanes), scale[v], bias[v]);
        return activated<kind>(x, alpha[v], all(first.beta));
      });
      if (tail.affine)
        each([&](int v) QFUSE_INLINE { return multiply_add(y[v], all(affine.alpha), all(affine.beta)); });
      each([&](int v) QFUSE_INLINE { return hn::Mul(y[v], slope[v]); });
      if (tail.add)
        each([&](int v) QFUSE_INLINE { return hn::Add(y[v], real(load_as_floats(added + v * lanes, lanes), addend)); });
      // Levels too low for 32 bits convert to the lowest integer anyway.
      each([&](int v) QFUSE_INLINE { return hn::Min(all(256), hn::Div(y[v], all(output.scale))); });
      const I16 words = hn::OrderedDemote2To(i16, round_in_range(y[0]), round_in_range(y[1]));
      const auto bytes = hn::DemoteTo(half, hn::SaturatedAdd(words, zero_point));
      store_up_to(hn::Min(hn::Max(bytes, low), high), half, to, left);
    }
  }
}

FinishBlock choose(const Epilogue& epilogue) {
  if (epilogue.dtype != DType::u8 || epilogue.scale.empty() || epilogue.stages.empty()) return nullptr;
  if (const Tail tail(epilogue.stages); !tail.is_all || (tail.add && !epilogue.addend)) return nullptr;
  // clang-format off
  switch (epilogue.stages[0].kind) {
    case Kind::clamp: return finish<Kind::clamp>;
    case Kind::leaky_relu: return finish<Kind::leaky_relu>;
    case Kind::prelu: return finish<Kind::prelu>;
    case Kind::hard_swish: return finish<Kind::hard_swish>;
    case Kind::silu: return finish<Kind::silu>;
    case Kind::gelu: return finish<Kind::gelu>;
    default: return nullptr;
  }
  // clang-format on
}

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels {

FinishBlock activated_bytes_for(const Epilogue& epilogue, Isa isa) { return QFUSE_FOR_ISA(isa, choose)(epilogue); }

}  // namespace qfuse::kernels
#endif
