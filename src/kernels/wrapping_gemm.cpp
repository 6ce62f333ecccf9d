#include "kernels/wrapping_gemm.hpp"

#include <cstring>
#include <utility>

#include "kernels/gemm.hpp"
#include "kernels/quad_pairing.hpp"
#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/wrapping_gemm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/dot-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

using Panel = WrappingGemm::Panel;
using Tile = WrappingGemm::Tile;

constexpr int64_t block_quads = wrapping_block / 4;
constexpr int64_t quad_bytes = 2 * lanes * 4;
constexpr int64_t block_bytes = (1 + block_quads) * quad_bytes;

HWY_INLINE I16 load_words(const int8_t* from, int vector) {
  return hn::BitCast(i16, hn::Load(i8, from + vector * lanes * 4));
}

HWY_INLINE I16 pair_sums(I32 x, I16 w) {
  return hn::SatWidenMulPairwiseAdd(i16, hn::BitCast(u8, x), hn::BitCast(i8, w));
}

/// The 16-bit sums of one run.
template <int rows>
class Run {
 public:
  HWY_INLINE Run(I16 first, I16 second) {
    unrolled<2 * rows>([&](int i) QFUSE_INLINE { sums_[i / 2][i % 2] = i % 2 == 0 ? first : second; });
  }

  HWY_INLINE void add_quad(const uint8_t* const* starts, int64_t offset, const int8_t* weights) {
    const I16 w[] = {load_words(weights, 0), load_words(weights, 1)};
    unrolled<rows>([&](int r) QFUSE_INLINE {
      const I32 x = splat_quad(starts[r] + offset);
      // Two multiplications in a row share out better over a core's pipes than alternating ones.
      const I16 products[] = {in_order(pair_sums(x, w[0])), in_order(pair_sums(x, w[1]))};
      unrolled<2>([&](int v) QFUSE_INLINE { sums_[r][v] = in_order(hn::Add(sums_[r][v], products[v])); });
    });
  }

  HWY_INLINE void add_to(int32_t* totals) const {
    unrolled<2 * rows>([&](int i) QFUSE_INLINE {
      const I32 wide = hn::WidenMulPairwiseAdd(i32, sums_[i / 2][i % 2], hn::Set(i16, 1));
      hn::Store(hn::Add(wide, hn::Load(i32, totals + i * lanes)), i32, totals + i * lanes);
    });
  }

 private:
  static HWY_INLINE I16 in_order(I16 words) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    asm volatile("" : "+v"(words.raw));
#endif
    return words;
  }

  I16 sums_[rows][2];
};

template <int rows>
HWY_INLINE void multiply_blocks(const Panel& panel, const Tile& tile, const uint8_t** starts, int64_t blocks_per_run) {
  constexpr int64_t fetches = 3;
  const int8_t* weights = panel.weights;
  const int8_t* const end = weights + panel.blocks * block_bytes;
  const int64_t step = std::min(cache_line, block_bytes / fetches / tile.tiles + 1);
  const int8_t* ahead = end + tile.index * panel.blocks * fetches * step;
  int32_t* const totals = tile.sums;
  while (weights != end) {
    I16 start[] = {load_words(weights, 0), load_words(weights, 1)};
    if (blocks_per_run == 2)
      unrolled<2>([&](int v) QFUSE_INLINE { start[v] = hn::Add(start[v], load_words(weights + block_bytes, v)); });
    Run<rows> run(start[0], start[1]);
    const int8_t* const run_end = weights + blocks_per_run * block_bytes;
    HWY_UNROLL(1) do {
      unrolled<block_quads>([&](int quad) QFUSE_INLINE {
        if (quad % fetches == 0) __builtin_prefetch(std::exchange(ahead, ahead + step), 0, 2);
        run.add_quad(starts, quad * 4, weights + (1 + quad) * quad_bytes);
      });
      weights += block_bytes;
      unrolled<rows>([&](int r) QFUSE_INLINE { starts[r] += wrapping_block; });
    }
    while (weights != run_end);
    run.add_to(totals);
  }
}

/// Runs that are shorter than a block find their own starts.
template <int rows>
HWY_INLINE void multiply_short_runs(const Panel& panel, const Tile& tile, const uint8_t** starts, int64_t quads) {
  const I32 zero_points = hn::BitCast(i32, hn::Set(u8, static_cast<uint8_t>(panel.zero_point)));
  for (int64_t first = 0; first < panel.blocks * block_quads; first += quads) {
    const int8_t* weights = panel.weights + (first + first / block_quads + 1) * quad_bytes;
    I16 start[] = {hn::Zero(i16), hn::Zero(i16)};
    for (int64_t quad = 0; quad < quads; ++quad)
      unrolled<2>([&](int v) QFUSE_INLINE {
        start[v] = hn::Sub(start[v], pair_sums(zero_points, load_words(weights + quad * quad_bytes, v)));
      });
    Run<rows> run(start[0], start[1]);
    HWY_UNROLL(1)
    for (int64_t quad = 0; quad < quads; ++quad) run.add_quad(starts, (first + quad) * 4, weights + quad * quad_bytes);
    run.add_to(tile.sums);
  }
}

template <int rows>
HWY_NOINLINE void multiply_rows(const Panel& panel, const Tile& tile) {
  if constexpr (rows > 1)
    if (tile.row_count < rows) return multiply_rows<rows - 1>(panel, tile);
  const uint8_t* starts[rows];
  unrolled<rows>([&](int r) QFUSE_INLINE { starts[r] = tile.rows.data + r * tile.rows.stride; });
  unrolled<2 * rows>([&](int i) QFUSE_INLINE { hn::Store(hn::Zero(i32), i32, tile.sums + i * lanes); });
  const auto fits = [](int64_t a, int64_t b) { return a * b < int64_t{1} << 30; };
  if (fits(tile.norms.single, panel.norms.single))
    multiply_blocks<rows>(panel, tile, starts, fits(tile.norms.twice, panel.norms.twice) ? 2 : 1);
  else
    multiply_short_runs<rows>(panel, tile, starts,
                              fits(tile.norms.single, panel.half_block_norm) ? block_quads / 2 : 1);
}

void multiply(const Panel& panel, const Tile& tile) {
  if (lanes >= 8) multiply_rows<WrappingGemm::tile_rows>(panel, tile);
}

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels {
namespace {

bool pairs_fit(std::span<const int8_t> weights) {
  int heaviest = 0;
  for (size_t i = 0; i < weights.size(); i += 2) heaviest = std::max(heaviest, std::abs(weights[i] + weights[i + 1]));
  return heaviest <= max_weight_sum;
}

/// `to` is the channel's lane of the panel.
void lay_out(std::span<const int8_t> weights, int32_t zero_point, int64_t quad_bytes, int8_t* to) {
  for (const int8_t* from = weights.data(); from != weights.data() + weights.size();) {
    int8_t* start = to;
    int32_t halves[2] = {};
    for (int64_t quad = 0; quad < wrapping_block / 4; ++quad, from += 4) {
      std::memcpy(to += quad_bytes, from, 4);
      halves[0] += from[0] + from[1];
      halves[1] += from[2] + from[3];
    }
    const int16_t starts[] = {static_cast<int16_t>(-zero_point * halves[0]),
                              static_cast<int16_t>(-zero_point * halves[1])};
    std::memcpy(start, starts, sizeof starts);
    to += quad_bytes;
  }
}

}  // namespace

bool WrappingGemm::serves(Isa isa) { return gemm_kernel(isa).pairs_quads; }

std::optional<WrappingGemm> WrappingGemm::pack(const Int8Weights& weights, Isa isa, PageHeap& heap) {
  if (!serves(isa) || !weights.weight_zero_points.empty()) return std::nullopt;
  std::vector<int8_t> padded(round_up(weights.depth(), 2 * wrapping_block));
  const auto weights_of = [&](int64_t channel) {
    std::ranges::copy(weights.values.subspan(channel * weights.depth(), weights.depth()), padded.begin());
    return std::span<const int8_t>(padded);
  };
  for (int64_t channel = 0; channel < weights.outputs; ++channel)
    if (!pairs_fit(weights_of(channel))) return std::nullopt;

  WrappingGemm packed;
  const int64_t width = packed.width_ = 2 * gemm_kernel(isa).lanes;
  packed.multiply_ = QFUSE_FOR_ISA(isa, multiply);
  const int64_t blocks = std::ssize(padded) / wrapping_block;
  for (int64_t first = 0; first < weights.outputs; first += width) {
    int8_t* to = heap.take<int8_t>(blocks * (4 + wrapping_block) * width).data();
    Panel& panel = packed.panels_.emplace_back(to, blocks, weights.zero_point.value());
    for (int64_t lane = 0; lane < std::min(width, weights.outputs - first); ++lane) {
      const std::span<const int8_t> own = weights_of(first + lane);
      lay_out(own, panel.zero_point, width * 4, to + lane * 4);
      panel.norms.cover({largest_squared_norm(own), largest_squared_norm(own, 2 * wrapping_block)});
      panel.half_block_norm = std::max(panel.half_block_norm, largest_squared_norm(own, wrapping_block / 2));
    }
  }
  return packed;
}

}  // namespace qfuse::kernels
#endif
