#include "kernels/map_bytes.hpp"

#include "base/memory.hpp"
#include "base/thread_pool.hpp"
#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/map_bytes.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t width = hn::MaxLanes(u8);

struct Bytes {
  Rows<const uint8_t> input;
  Rows<uint8_t> output;
  int64_t rows;
  int64_t columns;

  /// Makes one long row of rows that have no gaps between them.
  Bytes joined() const {
    return input.stride == columns && output.stride == columns ? Bytes{input, output, 1, rows * columns} : *this;
  }

  template <class Function>
  HWY_INLINE void map(const Function& function) const {
    for (int64_t row = 0; row < rows; ++row) {
      const uint8_t* from = input.data + row * input.stride;
      uint8_t* to = output.data + row * output.stride;
      int64_t column = 0;
      for (; column + width <= columns; column += width)
        hn::StoreU(function(hn::LoadU(u8, from + column), column, width), u8, to + column);
      if (const int64_t left = columns - column; left > 0)
        hn::StoreN(function(hn::LoadN(u8, from + column, left), column, left), u8, to + column, left);
    }
  }
};

void look_up(const uint8_t* table, const Bytes bytes) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // A shuffle looks up 16 entries by an index's low bits, or gives zero for a negative one. So an index that falls by
  // 16 in each round collects the changes from one part of the table to the next, up to its own part.
  U8 changes[16];
  for (int64_t part = 0; part < 16; ++part) {
    changes[part] = hn::LoadDup128(u8, table + part * 16);
    if (part % 8 != 0) changes[part] = hn::Xor(changes[part], hn::LoadDup128(u8, table + part * 16 - 16));
  }
  bytes.map([&](U8 levels, int64_t, int64_t) __attribute__((always_inline)) {
    U8 index = hn::And(levels, hn::Set(u8, 127));
    U8 lower = hn::Zero(u8);
    U8 upper = hn::Zero(u8);
    HWY_UNROLL(8) for (int part = 0; part < 8; ++part) {
      lower = hn::Xor(lower, hn::TableLookupBytesOr0(changes[part], index));
      upper = hn::Xor(upper, hn::TableLookupBytesOr0(changes[part + 8], index));
      index = hn::Sub(index, hn::Set(u8, 16));
    }
    return hn::BitCast(u8,
                       hn::IfNegativeThenElse(hn::BitCast(i8, levels), hn::BitCast(i8, upper), hn::BitCast(i8, lower)));
  });
#else
  for (int64_t row = 0; row < bytes.rows; ++row) {
    const uint8_t* from = bytes.input.data + row * bytes.input.stride;
    std::transform(from, from + bytes.columns, bytes.output.data + row * bytes.output.stride,
                   [=](uint8_t level) { return table[level]; });
  }
#endif
}

void map_block(const ByteMap& map, Rows<const std::byte> input, Rows<std::byte> output, Range rows, Range channels) {
  const Bytes bytes{
      {reinterpret_cast<const uint8_t*>(input.data) + rows.begin * input.stride + channels.begin, input.stride},
      {reinterpret_cast<uint8_t*>(output.data) + rows.begin * output.stride + channels.begin, output.stride},
      rows.size(),
      channels.size()};
  if (!map.table.empty()) return look_up(map.table.data(), bytes.joined());
  if (!map.is_per_channel())
    return bytes.joined().map([low = hn::Set(u8, map.low[0]), high = hn::Set(u8, map.high[0])](
                                  U8 levels, int64_t, int64_t) { return hn::Min(hn::Max(levels, low), high); });
  bytes.map(
      [low = &map.low[channels.begin], high = &map.high[channels.begin]](U8 levels, int64_t column, int64_t left) {
        return hn::Min(hn::Max(levels, load_up_to(u8, low + column, left)), load_up_to(u8, high + column, left));
      });
}

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels {
namespace {

constexpr int64_t bytes_per_thread = 16 << 10;

}  // namespace

ByteMapper::ByteMapper(ByteMap map, Isa isa) : map_(std::move(map)), run_(QFUSE_FOR_ISA(isa, map_block)) {}

Kernel plan_byte_map(const ByteMap& map, int64_t rows, int64_t channels, Isa isa, int thread_limit) {
  const int threads = threads_for(rows * channels, bytes_per_thread, thread_limit);
  return [=, run = ByteMapper(map, isa)](const Buffers& buffers) {
    if (rows >= tasks_for(threads))
      parallel_ranges(rows, threads, [&](Range some) { run(buffers.input, buffers.output, some, {0, channels}); });
    else
      parallel_ranges(
          channels, threads, [&](Range some) { run(buffers.input, buffers.output, {0, rows}, some); }, cache_line);
  };
}

}  // namespace qfuse::kernels
#endif
