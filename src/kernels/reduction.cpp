#include "kernels/reduction.hpp"

#include "base/matrix_copy.hpp"
#include "base/thread_pool.hpp"
#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduction.cpp"
#include <hwy/foreach_target.h>

#include "kernels/folds-inl.hpp"

#ifndef QFUSE_KERNELS_REDUCTION_PASS
#define QFUSE_KERNELS_REDUCTION_PASS
namespace qfuse::kernels {
namespace {

constexpr int64_t elements_per_thread = 16 << 10;
constexpr int64_t shortest_row = 16;
/// The lines that one item works on side by side.
constexpr int64_t block = 256;

/// Short dense lines are transposed, so that each has a lane.
template <class Job>
bool has_short_rows(const Job& job) {
  return job.width == 1 && job.length < shortest_row;
}

template <class Job>
int64_t items_of(const Job& job) {
  return has_short_rows(job) ? ceil_div(job.planes, block) : job.planes * ceil_div(job.width, block);
}

/// The lines of one item, as the columns of a matrix.
struct Item {
  Matrix<const float> lines;
  int64_t count;
  /// The index of the first line among all.
  int64_t first;

  template <class Job>
  static Item of(const Job& job, const float* from, int64_t index, float* tile) {
    if (has_short_rows(job)) {
      const int64_t count = std::min(block, job.planes - index * block);
      copy_matrix({from + index * block * job.length, 1, job.length}, {tile, block}, job.length, count, sizeof(float));
      return {{tile, block}, count, index * block};
    }
    const int64_t across = ceil_div(job.width, block);
    const int64_t plane = across == 1 ? index : index / across;
    const int64_t column = (index - plane * across) * block;
    return {{from + plane * job.length * job.width + column, job.width},
            std::min(block, job.width - column),
            plane * job.width + column};
  }
};

/// Long lines are cut into parts, for the threads and for accuracy. The cut depends on neither threads nor batch.
int64_t parts_of(const Reduction& reduction) {
  const int64_t elements = reduction.length * std::min(reduction.width, block);
  return std::clamp<int64_t>(elements / (elements_per_thread / 2), 1, 64);
}

}  // namespace
}  // namespace qfuse::kernels
#endif

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

using namespace activations;
using Fold = Reduction::Fold;

/// Where many elements are equal, the roundings of a longer sum all go one way.
constexpr int64_t longest_piece = 1024;

struct Product {
  static constexpr float neutral = 1;
  template <class V>
  HWY_INLINE V operator()(V a, V b) const {
    return hn::Mul(a, b);
  }
};

template <bool largest>
struct Extreme {
  static constexpr float neutral = largest ? -infinity : infinity;
  template <class V>
  HWY_INLINE V operator()(V a, V b) const {
    return unless_nan(a, largest ? hn::Max(a, b) : hn::Min(a, b));
  }
};

/// A few rows at a time, so that the cache keeps their lines for the next vector of columns.
template <class Join, class Map>
HWY_INLINE void fold_columns(const Item& item, Range rows, const float* centers, float* to, const Join& join,
                             const Map& map) {
  const int64_t band = std::max<int64_t>(16, 4096 / item.count / 4 * 4);
  const F32 neutral = all(Join::neutral);
  for (int64_t top = rows.begin; top < rows.end; top += band) {
    const int64_t bottom = std::min(top + band, rows.end);
    fill_row(to, item.count, [&](int64_t column, int64_t left) {
      const F32 center = centers ? load_up_to(f32, centers + column, left) : all(0);
      const auto at = [&](int64_t row) { return map(load_up_to(f32, item.lines.at(row, column), left), center); };
      F32 partial[4] = {neutral, neutral, neutral, neutral};
      int64_t row = top;
      for (; row + 4 <= bottom; row += 4)
        for (int64_t i = 0; i < 4; ++i) partial[i] = join(partial[i], at(row + i));
      for (; row < bottom; ++row) partial[0] = join(partial[0], at(row));
      const F32 result = join(join(partial[0], partial[1]), join(partial[2], partial[3]));
      return top == rows.begin ? result : join(load_up_to(f32, to + column, left), result);
    });
  }
}

/// The results are [parts, planes, width], and a task is a part of an item.
void reduce(const Reduction& job, int64_t parts, const float* from, const float* all_centers, float* results,
            Range tasks) {
  const auto fold_with = [&](const auto& join, const auto& map) {
    HWY_ALIGN float tile[shortest_row * block];
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const int64_t part = parts == 1 ? 0 : task % parts;
      const Range rows = parts == 1 ? Range{0, job.length} : split_evenly(job.length, parts, part, shortest_row);
      const Item item = Item::of(job, from, parts == 1 ? task : task / parts, tile);
      const float* centers = all_centers ? all_centers + item.first : nullptr;
      float* to = results + part * job.planes * job.width + item.first;
      if (item.lines.row == 1) {
        const F32 center = all(centers ? *centers : 0);
        const auto piece_at = [&](int64_t start) {
          const Elements row{item.lines.data + start};
          return all(fold_row(std::min(longest_piece, rows.end - start), join,
                              [&](auto... place) { return map(row(place...), center); }));
        };
        F32 total = piece_at(rows.begin);
        for (int64_t start = rows.begin + longest_piece; start < rows.end; start += longest_piece)
          total = join(total, piece_at(start));
        *to = hn::GetLane(total);
      } else {
        fold_columns(item, rows, centers, to, join, map);
      }
      if (job.divisor == 1 && !job.root) continue;
      fill_row(to, item.count, [&](auto... place) {
        const F32 quotient = hn::Div(Elements{to}(place...), all(job.divisor));
        return job.root ? hn::Sqrt(quotient) : quotient;
      });
    }
  };
  const auto itself = [](F32 x, F32 /*center*/) { return x; };
  // clang-format off
  switch (job.fold) {
    case Fold::sum: return fold_with(Sum{}, itself);
    case Fold::sum_of_sizes: return fold_with(Sum{}, [](F32 x, F32 /*center*/) { return hn::Abs(x); });
    case Fold::sum_of_squares: return fold_with(Sum{}, [](F32 x, F32 center) {
      return hn::Mul(hn::Sub(x, center), hn::Sub(x, center));
    });
    case Fold::product: return fold_with(Product{}, itself);
    case Fold::maximum: return fold_with(Extreme<true>{}, itself);
    case Fold::minimum: return fold_with(Extreme<false>{}, itself);
  }
  // clang-format on
}

/// The largest element so far in each lane, and its place. A NaN stays if it comes first, and is passed over later.
struct Leaders {
  F32 best;
  I32 place;

  HWY_INLINE void offer(F32 x, int64_t index, bool last) {
    const auto wins = last ? hn::Ge(x, best) : hn::Gt(x, best);
    best = hn::IfThenElse(wins, x, best);
    place = hn::IfThenElse(hn::RebindMask(i32, wins), hn::Set(i32, static_cast<int32_t>(index)), place);
  }
};

/// Each lane's place is that of the vector in which it found its leader.
HWY_INLINE int64_t rank_row(const Ranking& job, const float* row, F32 sign) {
  const auto at = [&](int64_t start) { return hn::Mul(hn::LoadU(f32, row + start), sign); };
  const F32 first = hn::Mul(all(row[0]), sign);
  Leaders leaders{first, hn::Neg(hn::Iota(i32, 0))};
  for (int64_t start = 0; start + lanes < job.length; start += lanes) leaders.offer(at(start), start, job.last);
  leaders.offer(at(job.length - lanes), job.length - lanes, job.last);
  if (std::isnan(row[0])) return 0;
  const I32 places = hn::Add(leaders.place, hn::Iota(i32, 0));
  const auto ties = hn::RebindMask(i32, hn::Eq(leaders.best, hn::MaxOfLanes(f32, leaders.best)));
  return job.last ? hn::ReduceMax(i32, hn::IfThenElseZero(ties, places))
                  : hn::ReduceMin(i32, hn::IfThenElse(ties, places, hn::Set(i32, INT32_MAX)));
}

void rank(const Ranking& job, const float* from, int64_t* to, Range items) {
  const F32 sign = all(job.smallest ? -1 : 1);
  HWY_ALIGN float tile[shortest_row * block];
  for (int64_t index = items.begin; index < items.end; ++index) {
    const Item item = Item::of(job, from, index, tile);
    if (item.lines.row == 1) {
      to[item.first] = rank_row(job, item.lines.data, sign);
      continue;
    }
    for (int64_t column = 0; column < item.count; column += lanes) {
      const int64_t left = std::min(lanes, item.count - column);
      const auto at = [&](int64_t row) { return hn::Mul(load_up_to(f32, item.lines.at(row, column), left), sign); };
      Leaders leaders{at(0), hn::Zero(i32)};
      for (int64_t row = 1; row < job.length; ++row) leaders.offer(at(row), row, job.last);
      HWY_ALIGN int32_t places[lanes];
      hn::Store(leaders.place, i32, places);
      std::copy_n(places, left, to + item.first + column);
    }
  }
}

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels {

int64_t Reduction::scratch_bytes() const {
  return parts_of(*this) == 1 ? 0 : parts_of(*this) * planes * width * int64_t{sizeof(float)};
}

Kernel plan_reduction(const Reduction& whole, Isa isa, int thread_limit) {
  using Fold = Reduction::Fold;
  const int64_t parts = parts_of(whole);
  const int64_t lines = whole.planes * whole.width;
  const int threads = threads_for(lines * whole.length, elements_per_thread, thread_limit);
  const Reduction first = parts == 1 ? whole : Reduction{whole.planes, whole.length, whole.width, whole.fold};
  const Reduction second{
      1, parts, lines, whole.fold == Fold::sum_of_squares ? Fold::sum : whole.fold, whole.divisor, whole.root};
  return [=, reduce = QFUSE_FOR_ISA(isa, reduce)](const Buffers& buffers) {
    const auto* from = reinterpret_cast<const float*>(buffers.input.data);
    const auto* centers = reinterpret_cast<const float*>(buffers.addend.data);
    auto* to = reinterpret_cast<float*>(buffers.output.data);
    auto* partials = parts == 1 ? to : reinterpret_cast<float*>(buffers.scratch);
    parallel_ranges(items_of(first) * parts, threads,
                    [&](Range tasks) { reduce(first, parts, from, centers, partials, tasks); });
    if (parts > 1) reduce(second, 1, partials, nullptr, to, {0, items_of(second)});
  };
}

Kernel plan_ranking(const Ranking& ranking, Isa isa, int thread_limit) {
  const int threads = threads_for(ranking.planes * ranking.length * ranking.width, elements_per_thread, thread_limit);
  return [=, rank = QFUSE_FOR_ISA(isa, rank)](const Buffers& buffers) {
    parallel_ranges(items_of(ranking), threads, [&](Range items) {
      rank(ranking, reinterpret_cast<const float*>(buffers.input.data), reinterpret_cast<int64_t*>(buffers.output.data),
           items);
    });
  };
}

}  // namespace qfuse::kernels
#endif
