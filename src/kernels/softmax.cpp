#include "kernels/softmax.hpp"

#include <array>

#include "base/memory.hpp"
#include "base/thread_pool.hpp"
#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/softmax.cpp"
#include <hwy/foreach_target.h>

#include "kernels/folds-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

using namespace activations;

/// The logarithm of a sum of exponentials is log1p of the sum less one, which keeps its digits where one element has
/// nearly all the weight. So the largest elements are counted apart from the others.
HWY_INLINE F32 count_largest(F32 x) { return hn::IfThenElseZero(hn::Eq(x, all(0)), all(1)); }
HWY_INLINE F32 exponential_of_others(F32 x) { return hn::IfThenZeroElse(hn::Eq(x, all(0)), exponential(x)); }
HWY_INLINE F32 log_of_sum(F32 count, F32 others) {
  return unless_nan(others, hn::Log1p(f32, hn::Add(hn::Sub(count, all(1)), others)));
}

/// Works in place on `count` vectors, with a line in each lane.
HWY_INLINE void softmax_of_lanes(float* first, int64_t count, bool logarithm) {
  const auto update = [&](const auto& function) {
    for (float* x = first; x < first + count * lanes; x += lanes) hn::Store(function(hn::Load(f32, x)), f32, x);
  };
  F32 largest = all(-infinity);
  for (int64_t i = 0; i < count; ++i) largest = hn::Max(largest, hn::Load(f32, first + i * lanes));
  F32 sum = all(0);
  if (!logarithm) {
    update([&](F32 x) {
      x = exponential(hn::Sub(x, largest));
      sum = hn::Add(sum, x);
      return x;
    });
    return update([factor = hn::Div(all(1), sum)](F32 x) { return hn::Mul(x, factor); });
  }
  F32 ties = all(0);
  update([&](F32 x) {
    x = hn::Sub(x, largest);
    ties = hn::Add(ties, count_largest(x));
    sum = hn::Add(sum, exponential_of_others(x));
    return x;
  });
  update([shift = log_of_sum(ties, sum)](F32 x) { return hn::Sub(x, shift); });
}

/// Long dense lines, one at a time.
void softmax_along_rows(const Softmax& softmax, const float* from, float* to, Range rows) {
  const int64_t length = softmax.length;
  for (int64_t index = rows.begin; index < rows.end; ++index) {
    const float* x = from + index * length;
    float* y = to + index * length;
    const auto shifted = [x, largest = all(fold_row(length, Largest{}, Elements{x}))](auto... place) {
      return hn::Sub(Elements{x}(place...), largest);
    };
    const auto sum_of = [&](const auto& at) { return all(fold_row(length, Sum{}, at)); };
    if (softmax.logarithm) {
      const F32 shift = log_of_sum(sum_of([&](auto... place) { return count_largest(shifted(place...)); }),
                                   sum_of([&](auto... place) { return exponential_of_others(shifted(place...)); }));
      fill_row(y, length, [&](auto... place) { return hn::Sub(shifted(place...), shift); });
      continue;
    }
    const F32 sum = sum_of([=](int64_t i, int64_t left) {
      const F32 power = exponential(shifted(i, left));
      store_up_to(power, f32, y + i, left);
      return power;
    });
    fill_row(y, length,
             [y, factor = hn::Div(all(1), sum)](auto... place) { return hn::Mul(Elements{y}(place...), factor); });
  }
}

/// Short or strided lines, one to a lane.
void softmax_across_lines(const Softmax& softmax, const float* from, float* to, Range lines) {
  const int64_t length = softmax.length;
  const int64_t width = softmax.width;
  auto* tile = reinterpret_cast<float*>(thread_scratch(length * lanes * int64_t{sizeof(float)}));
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
    softmax_of_lanes(tile, length, softmax.logarithm);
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
  constexpr int64_t shortest_row = 16;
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
