#include "kernels/softmax.hpp"

#include <array>
#include <limits>
#include <numeric>

#include "base/memory.hpp"
#include "base/thread_pool.hpp"
#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/softmax.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

/// The lanes of the widest target. All targets add in groups of this many, so that their sums round alike.
constexpr int64_t group = 16;

/// For x <= 0. Results that would be subnormal, and so slow, are zero.
HWY_INLINE F32 exponential(F32 x) {
  const F32 lowest = hn::Set(f32, -87);
  return hn::IfThenElse(hn::IsNaN(x), x, hn::IfThenZeroElse(hn::Lt(x, lowest), hn::Exp(f32, hn::Max(x, lowest))));
}

/// Works in place on `count` vectors that are `stride` apart.
struct Column {
  float* first;
  int64_t count;
  int64_t stride;
  bool logarithm;

  HWY_INLINE F32 largest() const {
    F32 result = hn::Set(f32, -infinity);
    for (int64_t i = 0; i < count; ++i) result = hn::Max(result, hn::Load(f32, first + i * stride));
    return result;
  }
  /// Returns the sum of the exponentials.
  HWY_INLINE F32 exponentiate(F32 largest) const {
    F32 sum = hn::Zero(f32);
    for (int64_t i = 0; i < count; ++i) {
      const F32 x = hn::Sub(hn::Load(f32, first + i * stride), largest);
      const F32 power = exponential(x);
      hn::Store(logarithm ? x : power, f32, first + i * stride);
      sum = hn::Add(sum, power);
    }
    return sum;
  }
  HWY_INLINE void normalize(F32 sum) const {
    const F32 by = logarithm ? hn::IfThenElse(hn::IsNaN(sum), sum, hn::Log(f32, sum)) : hn::Div(hn::Set(f32, 1), sum);
    for (int64_t i = 0; i < count; ++i) {
      const F32 x = hn::Load(f32, first + i * stride);
      hn::Store(logarithm ? hn::Sub(x, by) : hn::Mul(x, by), f32, first + i * stride);
    }
  }
};

/// Long dense lines, one at a time.
void softmax_along_rows(const Softmax& softmax, const float* from, float* to, Range rows) {
  const int64_t length = softmax.length;
  const int64_t padded = round_up(length, group);
  auto* row = reinterpret_cast<float*>(thread_scratch(padded * int64_t{sizeof(float)}));
  const Column whole{row, padded / lanes, lanes, softmax.logarithm};
  for (int64_t index = rows.begin; index < rows.end; ++index) {
    std::fill(std::copy_n(from + index * length, length, row), row + padded, -infinity);
    const F32 largest = hn::MaxOfLanes(f32, whole.largest());
    std::array<float, group> sums{};
    for (int64_t lane = 0; lane < group; lane += lanes)
      hn::StoreU(Column{row + lane, padded / group, group, softmax.logarithm}.exponentiate(largest), f32, &sums[lane]);
    whole.normalize(hn::Set(f32, std::accumulate(sums.begin(), sums.end(), 0.0F)));
    std::copy_n(row, length, to + index * length);
  }
}

/// Short or strided lines, one to a lane.
void softmax_across_lines(const Softmax& softmax, const float* from, float* to, Range lines) {
  const int64_t length = softmax.length;
  const int64_t width = softmax.width;
  auto* tile = reinterpret_cast<float*>(thread_scratch(length * lanes * int64_t{sizeof(float)}));
  const Column column{tile, length, lanes, softmax.logarithm};
  for (int64_t line = lines.begin; line < lines.end; line += lanes) {
    // Spare lanes repeat the last line.
    const auto start_of = [&](int64_t lane) {
      const int64_t index = std::min(line + lane, lines.end - 1);
      return width == 1 ? index * length : index / width * length * width + index % width;
    };
    std::array<int64_t, lanes> starts{start_of(0)};
    const bool side_by_side = line + lanes <= lines.end && start_of(lanes - 1) == starts[0] + lanes - 1;
    for (int64_t lane = 1; !side_by_side && lane < lanes; ++lane) starts[lane] = start_of(lane);
    for (int64_t i = 0; i < length; ++i) {
      if (side_by_side)
        hn::Store(hn::LoadU(f32, from + starts[0] + i * width), f32, tile + i * lanes);
      else
        for (int64_t lane = 0; lane < lanes; ++lane) tile[i * lanes + lane] = from[starts[lane] + i * width];
    }
    column.normalize(column.exponentiate(column.largest()));
    for (int64_t i = 0; i < length; ++i) {
      if (side_by_side)
        hn::StoreU(hn::Load(f32, tile + i * lanes), f32, to + starts[0] + i * width);
      else
        for (int64_t lane = 0; lane < lanes; ++lane) to[starts[lane] + i * width] = tile[i * lanes + lane];
    }
  }
}

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels {

Kernel plan_softmax(const Softmax& softmax, Isa isa, int thread_limit) {
  constexpr int64_t elements_per_thread = 4 << 10;
  constexpr int64_t shortest_row = 48;
  constexpr int64_t floats_per_line = cache_line / sizeof(float);
  const int64_t lines = softmax.planes * softmax.width;
  const int threads = threads_for(lines * softmax.length, elements_per_thread, thread_limit);
  const bool along_rows = softmax.width == 1 && softmax.length >= shortest_row;
  const auto run = along_rows ? QFUSE_FOR_ISA(isa, softmax_along_rows) : QFUSE_FOR_ISA(isa, softmax_across_lines);
  return [=](const Buffers& buffers) {
    const auto* from = reinterpret_cast<const float*>(buffers.input.data);
    auto* to = reinterpret_cast<float*>(buffers.output.data);
    parallel_ranges(
        lines, threads, [&](Range some) { run(softmax, from, to, some); }, along_rows ? 1 : floats_per_line);
  };
}

}  // namespace qfuse::kernels
#endif
