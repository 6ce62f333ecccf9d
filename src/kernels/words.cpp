#include "kernels/words.hpp"

#include <algorithm>

#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/words.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

template <class D>
HWY_INLINE hn::Vec<D> less_zero_point(D pairs, hn::Vec<hn::Repartition<int16_t, D>> words, int32_t zero_point) {
  return hn::BitCast(pairs, hn::Sub(words, hn::Set(hn::Repartition<int16_t, D>(), static_cast<int16_t>(zero_point))));
}

template <class D>
HWY_INLINE hn::Vec<D> load_pairs(D pairs, const uint8_t* from, int32_t zero_point) {
  const hn::Repartition<int16_t, D> words;
  const hn::Rebind<uint8_t, decltype(words)> bytes;
  return less_zero_point(pairs, hn::PromoteTo(words, hn::LoadU(bytes, from)), zero_point);
}

void pack_by_line(const Lines& lines, int64_t pairs, int32_t* to) {
  const auto [data, count, stride, depth, depth_stride, zero_point] = lines;
  for (int64_t line = 0; line < count; ++line, to += pairs) {
    for (int64_t pair = 0; pair * 2 < depth; pair += lanes)
      hn::Store(load_pairs(i32, data + line * stride + pair * 2, zero_point), i32, to + pair);
    if (depth % 2 != 0) to[depth / 2] &= 0xFFFF;
  }
}

void interleave(const Lines& lines, int64_t width, int32_t* to) {
  const auto [data, count, stride, depth, depth_stride, zero_point] = lines;
  for (int64_t first = 0; first < depth; first += 2, to += width)
    for (int64_t line = 0; line < width; line += lanes) {
      const auto load = [&](int64_t index) __attribute__((always_inline)) {
        return hn::PromoteTo(i32, hn::LoadU(u8_per_lane, data + index * depth_stride + line));
      };
      const I32 second = first + 1 < depth ? load(first + 1) : hn::Set(i32, zero_point);
      const I16 words = hn::BitCast(i16, hn::Or(load(first), hn::ShiftLeft<16>(second)));
      hn::Store(less_zero_point(i32, words, zero_point), i32, to + line);
    }
}

/// Four pairs of four lines at a time.
void transpose(const Lines& lines, int64_t width, int32_t* to) {
  const auto [data, count, stride, depth, depth_stride, zero_point] = lines;
  const hn::FixedTag<int32_t, 4> four;
  for (int64_t line = 0; line < width; line += 4)
    for (int64_t pair = 0; pair * 2 < depth; pair += 4) {
      const auto load = [&](int64_t index) __attribute__((always_inline)) {
        return load_pairs(four, data + std::min(line + index, count - 1) * stride + pair * 2, zero_point);
      };
      const auto store = [&](int64_t index, auto even, auto odd) __attribute__((always_inline)) {
        hn::Store(hn::InterleaveLower(four, even, odd), four, to + (pair + index) * width + line);
        hn::Store(hn::InterleaveUpper(four, even, odd), four, to + (pair + index + 1) * width + line);
      };
      const hn::Vec<decltype(four)> in[] = {load(0), load(1), load(2), load(3)};
      store(0, hn::InterleaveLower(four, in[0], in[2]), hn::InterleaveLower(four, in[1], in[3]));
      store(2, hn::InterleaveUpper(four, in[0], in[2]), hn::InterleaveUpper(four, in[1], in[3]));
    }
}

void pack_by_pair(const Lines& lines, int64_t width, int32_t* to) {
  (lines.stride == 1 ? interleave : transpose)(lines, width, to);
}

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels {

WordPacker word_packer(Isa isa) { return {QFUSE_FOR_ISA(isa, pack_by_line), QFUSE_FOR_ISA(isa, pack_by_pair)}; }

}  // namespace qfuse::kernels
#endif
