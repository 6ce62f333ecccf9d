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

  HWY_INLINE void add_quad(Rows<const uint8_t> levels, const int8_t* weights) {
    const I16 w[] = {load_words(weights, 0), load_words(weights, 1)};
    unrolled<rows>([&](int r) QFUSE_INLINE {
      const I32 x = splat_quad(levels.data + r * levels.stride);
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

/// One block in shorter runs, which find their own starts.
template <int rows, int quads>
HWY_NOINLINE void multiply_short_runs(Rows<const uint8_t> levels, const int8_t* weights, int32_t zero_point,
                                      int32_t* totals) {
  const I32 zero_points = hn::BitCast(i32, hn::Set(u8, static_cast<uint8_t>(zero_point)));
  HWY_UNROLL(1) for (int64_t first = 0; first < block_quads; first += quads) {
    const auto quad_at = [&](int quad) QFUSE_INLINE { return weights + (1 + first + quad) * quad_bytes; };
    const auto start = [&](int v) QFUSE_INLINE {
      I16 sum = hn::Zero(i16);
      unrolled<quads>([&](int quad)
                          QFUSE_INLINE { sum = hn::Sub(sum, pair_sums(zero_points, load_words(quad_at(quad), v))); });
      return sum;
    };
    Run<rows> run(start(0), start(1));
    asm volatile("" ::: "memory");  // Or the weights stay in registers that the sums need.
    unrolled<quads>(
        [&](int quad) QFUSE_INLINE { run.add_quad({levels.data + (first + quad) * 4, levels.stride}, quad_at(quad)); });
    run.add_to(totals);
  }
}

/// The next panel arrives a little at a time while this one is multiplied.
struct Fetcher {
  static constexpr int per_block = 3;
  const int8_t* next;
  int64_t step;

  HWY_INLINE void operator()() { __builtin_prefetch(std::exchange(next, next + step), 0, 2); }
};

template <int rows>
HWY_INLINE void multiply_tile(const Panel& panel, Rows<const uint8_t> levels, const RunNorms* norms, int32_t* totals,
                              Fetcher& fetch) {
  const RunNorms* const end = norms + panel.blocks;
  const int8_t* weights = panel.weights;
  const auto advance = [&](int64_t blocks) QFUSE_INLINE {
    weights += blocks * block_bytes;
    levels.data += blocks * wrapping_block;
    norms += blocks;
  };
  const auto multiply_run = [&]<int blocks>() QFUSE_INLINE {
    const auto start = [&](int v) QFUSE_INLINE {
      return blocks == 1 ? load_words(weights, v)
                         : hn::Add(load_words(weights, v), load_words(weights + block_bytes, v));
    };
    Run<rows> run(start(0), start(1));
    unrolled<blocks * block_quads>([&](int quad) QFUSE_INLINE {
      if (quad % block_quads % Fetcher::per_block == 0) fetch();
      run.add_quad({levels.data + quad * 4, levels.stride}, weights + (1 + quad + quad / block_quads) * quad_bytes);
    });
    run.add_to(totals);
    advance(blocks);
  };
  unrolled<2 * rows>([&](int i) QFUSE_INLINE { hn::Store(hn::Zero(i32), i32, totals + i * lanes); });
  while (norms != end) {
    if (norms->twice <= panel.limits[3]) {
      multiply_run.template operator()<2>();
    } else if (HWY_LIKELY(norms->single <= panel.limits[2])) {
      multiply_run.template operator()<1>();
    } else {
      const auto in_parts = norms->single <= panel.limits[1]   ? multiply_short_runs<rows, 4>
                            : norms->single <= panel.limits[0] ? multiply_short_runs<rows, 2>
                                                               : multiply_short_runs<rows, 1>;
      in_parts(levels, weights, panel.zero_point, totals);
      advance(1);
    }
  }
}

void multiply(const Panel& given, const WrappingGemm::Product& product) {
  if (lanes < 8) return;
  const Panel panel = given;  // Copies, which stores cannot alias.
  auto [levels, count, norms, totals] = product;
  const int64_t tiles = ceil_div(count, WrappingGemm::tile_rows);
  Fetcher fetch{panel.weights + panel.blocks * block_bytes,
                std::min(cache_line, block_bytes / Fetcher::per_block / tiles + 1)};
  for_each_tile<WrappingGemm::tile_rows>(count, tiles, [&]<int rows>(int64_t row) QFUSE_INLINE {
    multiply_tile<rows>(panel, {levels.data + row * levels.stride, levels.stride},
                        std::exchange(norms, norms + panel.blocks), totals + row * 2 * lanes, fetch);
  });
}

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels {
namespace {

constexpr int32_t largest_squared_sum = INT16_MAX * INT16_MAX;

bool pairs_fit(std::span<const int8_t> weights) {
  int heaviest = 0;
  for (size_t i = 0; i < weights.size(); i += 2) heaviest = std::max(heaviest, std::abs(weights[i] + weights[i + 1]));
  return heaviest <= max_weight_sum;
}

/// As `largest_squared_norm` for runs of 2, 4, 8 and 16 quads, which each add up two of the ones before.
std::array<int32_t, 4> largest_squared_norms(std::span<const int8_t> weights, std::vector<int32_t>& halves) {
  halves.resize(weights.size() / 2);
  int32_t* sums = halves.data();
  const int8_t* from = weights.data();
  int64_t count = std::ssize(halves);
  for (int64_t i = 0; i < count; ++i) sums[i] = from[2 * i] * from[2 * i] + from[2 * i + 1] * from[2 * i + 1];
  std::array<int32_t, 4> norms{};
  for (int32_t& norm : norms) {
    count /= 2;
    for (int64_t i = 0; i < count; i += 2) {
      const int32_t first = sums[2 * i] + sums[2 * i + 2];
      sums[i + 1] = sums[2 * i + 1] + sums[2 * i + 3];
      sums[i] = first;
    }
    norm = std::ranges::max(std::span(sums, count));
  }
  return norms;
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

void WrappingGemm::cover_norms(Rows<const uint8_t> norms, int64_t row_count, RunNorms* largest) const {
  const int64_t blocks = panels_[0].blocks;
  std::fill_n(largest, norm_count(row_count), RunNorms{});
  // As `for_each_tile` cuts them: the taller tiles first.
  for (int64_t tiles = ceil_div(row_count, tile_rows); tiles > 0; --tiles, largest += blocks)
    for (int64_t height = ceil_div(row_count, tiles); height > 0; --height, --row_count, norms.data += norms.stride)
      std::transform(
          largest, largest + blocks, reinterpret_cast<const RunNorms*>(norms.data), largest,
          [](RunNorms a, RunNorms b) { return RunNorms{std::max(a.single, b.single), std::max(a.twice, b.twice)}; });
}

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
  std::vector<int32_t> halves;
  const int64_t width = packed.width_ = 2 * gemm_kernel(isa).lanes;
  packed.multiply_ = QFUSE_FOR_ISA(isa, multiply);
  const int64_t blocks = std::ssize(padded) / wrapping_block;
  for (int64_t first = 0; first < weights.outputs; first += width) {
    int8_t* to = heap.take<int8_t>(blocks * (4 + wrapping_block) * width).data();
    Panel& panel = packed.panels_.emplace_back(to, blocks, weights.zero_point.value());
    panel.limits.fill(RunNorms::never - 1);
    for (int64_t lane = 0; lane < std::min(width, weights.outputs - first); ++lane) {
      const std::span<const int8_t> own = weights_of(first + lane);
      lay_out(own, panel.zero_point, width * 4, to + lane * 4);
      for (size_t length = 0; const int32_t norm : largest_squared_norms(own, halves)) {
        int32_t& limit = panel.limits[length++];
        limit = std::min(limit, (largest_squared_sum >> RunNorms::unit_bits) / std::max(norm, 1));
      }
    }
  }
  return packed;
}

}  // namespace qfuse::kernels
#endif
