#include "kernels/row_ending.hpp"

#include "kernels/targets.hpp"
#include "kernels/usual_stages.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/row_ending.cpp"
#include <hwy/foreach_target.h>

#include "kernels/activations-inl.hpp"
#include "kernels/tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

using namespace activations;
using Kind = Stage::Kind;

/// Vectors that go through each operation side by side, since one alone would wait for its own results.
constexpr int together = 4;

/// Either GELU is relu(x) - a * tail(a), for a = |x|. The polynomial is the tail's eighth root up to 5.5, fitted so
/// that the result is off by 2e-6 at most, which is far below what rounding the data costs.
template <Kind kind>
HWY_INLINE void short_gelu(F32 (&x)[together]) {
  static constexpr std::array exact{-0.00019095558F, 0.0019401472F, -0.0011111307F,
                                    -0.031715195F,   -0.091496691F, 0.91700515F};
  static constexpr std::array by_tanh{3.6251885e-05F, -0.00046148311F, 0.0024234306F, -0.0013535064F,
                                      -0.031617788F,  -0.091505153F,   0.91700517F};
  constexpr auto polynomial = kind == Kind::gelu ? std::span<const float>(exact) : by_tanh;
  F32 a[together];
  F32 tail[together];
  unrolled<together>([&](int r) QFUSE_INLINE {
    a[r] = size_up_to(5.5F, x[r]);
    tail[r] = all(polynomial[0]);
  });
  unrolled<(polynomial.size() - 1) * together>([&](int i) QFUSE_INLINE {
    tail[i % together] = pinned(hn::MulAdd(tail[i % together], a[i % together], all(polynomial[1 + i / together])));
  });
  unrolled<3 * together>(
      [&](int i) QFUSE_INLINE { tail[i % together] = pinned(hn::Mul(tail[i % together], tail[i % together])); });
  unrolled<together>([&](int r) QFUSE_INLINE { x[r] = hn::NegMulAdd(a[r], tail[r], relu(x[r])); });
}

/// `Kind::affine` stands for no activation.
Tail tail_of(const Epilogue& epilogue, Kind activation) {
  return Tail(std::span(epilogue.stages).subspan(activation == Kind::affine ? 0 : 1));
}

template <Kind kind>
HWY_INLINE void activate_together(F32 (&y)[together], Stage stage) {
  if constexpr (kind == Kind::gelu || kind == Kind::gelu_tanh) short_gelu<kind>(y);
  unrolled<together>([&](int i) QFUSE_INLINE {
    if constexpr (kind == Kind::clamp) y[i] = clamp(y[i], all(stage.alpha), all(stage.beta));
    if constexpr (kind == Kind::silu) y[i] = silu(y[i]);
    if constexpr (kind == Kind::hard_swish) y[i] = hn::Mul(y[i], hard_sigmoid(y[i], all(stage.alpha), all(stage.beta)));
  });
}

/// Some vectors of channels of all the rows. The prefetches are for the next panel: rows lie too far apart for the CPU
/// to foresee them.
template <Kind kind, int vectors>
HWY_INLINE void finish_columns(const RowEnding::Job& job, int64_t channel, int64_t last_lanes) {
  constexpr int height = together / vectors;
  const auto [epilogue, buffers, rows, channels, sums, row_scales] = job;
  const auto [output_stride, addend_stride] = std::pair(buffers.output.stride, buffers.addend.stride);
  float* const output = reinterpret_cast<float*>(buffers.output.data) + rows.begin * output_stride + channel;
  const auto* const addend = reinterpret_cast<const float*>(buffers.addend.data);
  const Stage activation = kind == Kind::affine ? Stage{} : epilogue.stages[0];
  const Tail tail = tail_of(epilogue, kind);
  const Stage bounds = tail.clamp ? *tail.clamp : Stage{};
  const auto constants = [&](const float* list, int v)
                             QFUSE_INLINE { return load_up_to(f32, list + channel + v * lanes, last_lanes); };
  const float* const slopes = tail.slope ? epilogue.slopes[0].data() : nullptr;
  F32 scales[vectors];
  F32 biases[vectors];
  unrolled<vectors>([&](int v) QFUSE_INLINE {
    scales[v] = constants(epilogue.scale.data(), v);
    biases[v] = constants(epilogue.bias.data(), v);
  });
  HWY_UNROLL(1) for (int64_t top = 0; top < rows.size(); top += height) {
    // A row past the last repeats the first, and is not stored.
    const auto exists = [&](int i) QFUSE_INLINE { return i < vectors || top + i / vectors < rows.size(); };
    F32 y[together];
    const auto for_each = [&](const auto& visit) QFUSE_INLINE {
      unrolled<together>([&](int i) QFUSE_INLINE { visit(i, top + (exists(i) ? i / vectors : 0), i % vectors); });
    };
    for_each([&](int i, int64_t row, int v) QFUSE_INLINE {
      const F32 sum = load_as_floats(sums.data + row * sums.stride + (channel - channels.begin) + v * lanes, lanes);
      y[i] = multiply_add(hn::Mul(sum, all(row_scales.data[row * row_scales.stride])), scales[v], biases[v]);
    });
    activate_together<kind>(y, activation);
    if (slopes) for_each([&](int i, int64_t, int v) QFUSE_INLINE { y[i] = hn::Mul(y[i], constants(slopes, v)); });
    if (tail.add)
      for_each([&](int i, int64_t row, int v) QFUSE_INLINE {
        const float* from = addend + (rows.begin + row) * addend_stride + channel + v * lanes;
        y[i] = hn::Add(y[i], load_up_to(f32, from, last_lanes));
        __builtin_prefetch(from + channels.size(), 0, 2);
      });
    if (tail.clamp)
      for_each([&](int i, auto...) QFUSE_INLINE { y[i] = clamp(y[i], all(bounds.alpha), all(bounds.beta)); });
    for_each([&](int i, int64_t row, int v) QFUSE_INLINE {
      if (!exists(i)) return;
      float* to = output + row * output_stride + v * lanes;
      store_up_to(y[i], f32, to, last_lanes);
      __builtin_prefetch(to + channels.size(), 1, 2);
    });
  }
}

template <Kind kind>
void finish(const RowEnding::Job& job) {
  constexpr int vectors = lanes == 16 ? 4 : 2;
  auto [channel, end] = job.channels;
  for (; channel + vectors * lanes <= end; channel += vectors * lanes)
    finish_columns<kind, vectors>(job, channel, lanes);
  for (; channel < end; channel += lanes) finish_columns<kind, 1>(job, channel, end - channel);
}

void scale_rows(const RowEnding::Job& job) {
  for (int64_t row = 0; row < job.rows.size(); ++row)
    for (int64_t column = 0; column < job.channels.size(); column += lanes) {
      int32_t* sum = job.sums.data + row * job.sums.stride + column;
      hn::Store(hn::BitCast(i32, hn::Mul(load_as_floats(sum, lanes), all(job.row_scales.data[row]))), i32, sum);
    }
}

template <Kind kind>
void finish_block(const Epilogue& epilogue, const Block& block, const Buffers& buffers) {
  auto* sums = const_cast<int32_t*>(static_cast<const int32_t*>(block.data));
  finish<kind>({epilogue, buffers, block.rows, block.channels, {sums, block.stride}, {&block.meaning.scale, 0}});
}

template <Kind kind>
constexpr RowEnding::Passes both{finish<kind>, finish_block<kind>};

RowEnding::Passes choose(const Epilogue& epilogue) {
  const auto fits = [&](Kind activation) {
    const Tail tail = tail_of(epilogue, activation);
    return tail.is_all && !tail.affine && (!tail.add || (!epilogue.addend && epilogue.float_addend == DType::f32));
  };
  if (epilogue.dtype != DType::f32 || epilogue.scale.empty()) return {};
  if (fits(Kind::affine)) return both<Kind::affine>;
  const Kind activation = epilogue.stages[0].kind;
  if (!fits(activation)) return {};
  // clang-format off
  switch (activation) {
    case Kind::clamp: return both<Kind::clamp>;
    case Kind::silu: return both<Kind::silu>;
    case Kind::hard_swish: return both<Kind::hard_swish>;
    case Kind::gelu: return {finish<Kind::gelu>};
    case Kind::gelu_tanh: return {finish<Kind::gelu_tanh>};
    default: return {};
  }
  // clang-format on
}

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels {

RowEnding::RowEnding(Epilogue epilogue, Isa isa)
    : epilogue_(std::move(epilogue)), own_(QFUSE_FOR_ISA(isa, choose)(epilogue_).of_rows) {
  if (own_) return;
  own_ = QFUSE_FOR_ISA(isa, scale_rows);
  general_ = finish_block_for(isa);
}

FinishBlock activated_floats_for(const Epilogue& epilogue, Isa isa) {
  return QFUSE_FOR_ISA(isa, choose)(epilogue).of_block;
}

}  // namespace qfuse::kernels
#endif
