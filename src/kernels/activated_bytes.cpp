#include "kernels/activated_bytes.hpp"

#include <span>

#include "kernels/targets.hpp"
#include "kernels/usual_stages.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/activated_bytes.cpp"
#include <hwy/foreach_target.h>

#include "kernels/activations-inl.hpp"
#include "kernels/byte_store-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

using namespace activations;
using Kind = Stage::Kind;

/// Rows of up to four vectors, on their way from the activation to the tail. In one loop, the two would wait for each
/// other.
constexpr int64_t strip_rows = 48;
template <int count>
using Strip = F32[strip_rows][count];

/// Some vectors of a list with an entry for each channel.
template <int count>
struct Constants {
  F32 vectors[count];

  HWY_INLINE Constants(const std::vector<float>* list, Range channels, float otherwise = 0) {
    unrolled<count>([&](int v) QFUSE_INLINE {
      const int64_t left = channels.size() - v * lanes;
      vectors[v] = list && left > 0 ? load_up_to(f32, &(*list)[channels.end - left], left) : all(otherwise);
    });
  }
  HWY_INLINE F32 operator[](int v) const { return vectors[v]; }
};

/// With a shorter exponential, which only far in the tail is less accurate, where bytes are zero anyway. The
/// polynomial is 2^r on |r| <= 1/2, to a relative error of 1e-7.
HWY_INLINE F32 silu_for_bytes(F32 x) {
  const F32 shifter = all(0x1.8p23F + 127);
  const F32 slope = all(-std::numbers::log2e_v<float>);
  x = hn::Max(all(-largest_exponent), x);
  const F32 bounded = hn::Min(all(largest_exponent), x);
  const F32 shifted = hn::MulAdd(bounded, slope, shifter);
  const F32 r = hn::MulAdd(bounded, slope, hn::Sub(shifter, shifted));
  const F32 square = hn::Mul(r, r);
  const auto line = [&](float a, float b) QFUSE_INLINE { return hn::MulAdd(r, all(a), all(b)); };
  const F32 high = hn::MulAdd(line(0.0013264735F, 0.009671518F), square, line(0.05550734F, 0.24022242F));
  const F32 power = hn::BitCast(f32, hn::ShiftLeft<23>(hn::BitCast(i32, shifted)));
  return hn::Div(x, hn::MulAdd(hn::MulAdd(high, square, line(0.693147F, 1)), power, all(1)));
}

/// `Kind::affine` stands for any activation without a loop of its own.
template <Kind kind, int count>
void activate_sums(const Epilogue& epilogue, Rows<const int32_t> sums, int64_t rows, Range channels,
                   Strip<count>& strip) {
  const Stage stage = epilogue.stages[0];
  const Constants<count> scale(&epilogue.scale, channels);
  const Constants<count> bias(&epilogue.bias, channels);
  const Constants<count> alpha(kind == Kind::prelu ? epilogue.slopes.data() : nullptr, channels, stage.alpha);
  for (int64_t row = 0; row < rows; ++row, sums.data += sums.stride)
    unrolled<count>([&](int v) QFUSE_INLINE {
      F32 x = multiply_add(load_as_floats(sums.data + v * lanes, lanes), scale[v], bias[v]);
      if constexpr (kind == Kind::clamp) x = clamp(x, alpha[v], all(stage.beta));
      if constexpr (kind == Kind::prelu || kind == Kind::leaky_relu) x = leaky_relu(x, alpha[v]);
      if constexpr (kind == Kind::hard_swish) x = hn::Mul(x, hard_sigmoid(x, alpha[v], all(stage.beta)));
      if constexpr (kind == Kind::silu) x = HWY_NATIVE_FMA ? silu_for_bytes(x) : silu(x);
      strip[row][v] = x;
    });
  auto* floats = reinterpret_cast<float*>(strip);
  if constexpr (kind == Kind::affine) activate(stage, floats, floats, rows * count * lanes);
}

template <int count>
HWY_NOINLINE void store(const Epilogue& epilogue, const Tail tail, const Strip<count>& strip, Range rows,
                        Range channels, const Buffers& buffers) {
  const Stage affine = tail.affine ? *tail.affine : Stage{};
  const Constants<count> slope(tail.slope ? &epilogue.slopes.back() : nullptr, channels, 1);
  const Quantization output = epilogue.output;
  const Quantization addend = epilogue.addend.value_or(Quantization{});
  const ByteStore store_bytes(output, tail.clamp ? output.quantize(tail.clamp->alpha) : 0,
                              tail.clamp ? output.quantize(tail.clamp->beta) : 255);
  const auto [addends, addend_stride] = buffers.addend;
  const auto [bytes, stride] = buffers.output;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    F32 y[count];
    unrolled<count>([&](int v) QFUSE_INLINE { y[v] = strip[row - rows.begin][v]; });
    if (tail.affine)
      unrolled<count>([&](int v) QFUSE_INLINE { y[v] = multiply_add(y[v], all(affine.alpha), all(affine.beta)); });
    unrolled<count>([&](int v) QFUSE_INLINE { y[v] = hn::Mul(y[v], slope[v]); });
    if (tail.add)
      unrolled<count>(
          [&, added = reinterpret_cast<const uint8_t*>(addends) + row * addend_stride + channels.begin](int v)
              QFUSE_INLINE { y[v] = hn::Add(y[v], real(load_as_floats(added + v * lanes, lanes), addend)); });
    store_bytes(y, reinterpret_cast<uint8_t*>(bytes) + row * stride + channels.begin, channels.size());
  }
}

template <Kind kind>
void finish(const Epilogue& epilogue, const Block& block, const Buffers& buffers) {
  const Tail tail(std::span(epilogue.stages).subspan(1));
  for (int64_t top = block.rows.begin; top < block.rows.end; top += strip_rows) {
    const Range rows{top, std::min(top + strip_rows, block.rows.end)};
    const int32_t* sums = static_cast<const int32_t*>(block.data) + (top - block.rows.begin) * block.stride;
    Range channels{block.channels.begin, block.channels.begin};
    const auto take = [&]<int count> {
      channels = {channels.end, std::min(channels.end + count * lanes, block.channels.end)};
      Strip<count> strip;
      activate_sums<kind, count>(epilogue, {sums + channels.begin - block.channels.begin, block.stride}, rows.size(),
                                 channels, strip);
      store<count>(epilogue, tail, strip, rows, channels, buffers);
    };
    // Only AVX-512 has the registers for four.
    if constexpr (lanes == 16)
      while (block.channels.end - channels.end > 2 * lanes) take.template operator()<4>();
    while (block.channels.end - channels.end > lanes) take.template operator()<2>();
    if (channels.end < block.channels.end) take.template operator()<1>();
  }
}

FinishBlock choose(const Epilogue& epilogue) {
  if (epilogue.dtype != DType::u8 || epilogue.scale.empty() || epilogue.stages.empty() ||
      !ByteStore::suits(epilogue.output))
    return nullptr;
  if (const Tail tail(std::span(epilogue.stages).subspan(1)); !tail.is_all || (tail.add && !epilogue.addend))
    return nullptr;
  const Stage first = epilogue.stages[0];
  // clang-format off
  switch (first.kind) {
    case Kind::clamp: return finish<Kind::clamp>;
    case Kind::leaky_relu: return finish<Kind::leaky_relu>;
    case Kind::prelu: return finish<Kind::prelu>;
    case Kind::hard_swish: return finish<Kind::hard_swish>;
    case Kind::silu: return finish<Kind::silu>;
    default: return first.takes_addend() || first.takes_slopes() ? nullptr : finish<Kind::affine>;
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
