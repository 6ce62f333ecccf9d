#include "ops/ranking.hpp"

#include <bit>
#include <cmath>
#include <limits>

#include "base/thread_budget.hpp"
#include "ops/checks.hpp"
#include "ops/map_elements.hpp"
#include "ops/slices.hpp"

namespace qfuse::ops {
namespace {

template <class Beats>
void find_extremes(const ArgExtreme& op, const Tensor& data, const Tensor& output, const Beats& beats) {
  const Lines lines(data.shape(), op.axis);
  const std::span<int64_t> places = output.elements<int64_t>();
  const bool backward = op.select_last_index != 0;
  const int64_t step = backward ? -lines.width : lines.width;
  with_number_type(data.dtype(), [&]<class T>(T) {
    const T* elements = data.elements<T>().data() + (backward ? (lines.length - 1) * lines.width : 0);
    share_out(lines.count(), lines.length, [&](Range share) {
      for (int64_t line = share.begin; line < share.end; ++line) {
        const T* first = elements + lines.start(line);
        T best = *first;
        int64_t place = 0;
        for (int64_t i = 1; i < lines.length; ++i) {
          // Arithmetic, because a branch here is as good as random.
          place += (i - place) & -int64_t{beats(first[i * step], best)};
          best = beats(first[i * step], best) ? first[i * step] : best;
        }
        places[line] = backward ? lines.length - 1 - place : place;
      }
    });
  });
}

/// A key that orders as the element does, so that one sort serves all types.
template <class T>
uint64_t key_of(T x) {
  constexpr uint64_t sign = uint64_t{1} << 63U;
  if constexpr (std::is_floating_point_v<T>) {
    const auto bits = std::bit_cast<uint64_t>(double{x} + 0.0);  // The sum turns -0 into 0.
    return std::isnan(x) ? std::numeric_limits<uint64_t>::max() : bits ^ (sign | (0 - (bits >> 63U)));
  } else {
    return std::is_signed_v<T> ? static_cast<uint64_t>(int64_t{0} + x) ^ sign : static_cast<uint64_t>(x);
  }
}

/// Keeps the entries with the smallest keys of those that it is offered, and of equal keys the first.
class Shortlist {
 public:
  struct Entry {
    uint64_t key;
    int64_t index;
  };

  explicit Shortlist(int64_t length) : length_(length) {}

  void offer(uint64_t key, int64_t index) {
    if (to_beat() >= 0 && key >= worst_.key) return;
    entries_.push_back({key, index});
    if (std::ssize(entries_) >= 2 * length_ + 32) trim();
  }

  /// The index of an entry that any further one must beat, or -1 while there is room.
  int64_t to_beat() const { return worst_.index; }

  /// Calls `visit(index)` for the entries in order, and starts afresh.
  template <class Visit>
  void finish(const Visit& visit) {
    trim();
    sort();
    for (const Entry& entry : entries_) visit(entry.index);
    entries_.clear();
    worst_.index = -1;
  }

 private:
  static constexpr auto precedes = [](const Entry& a, const Entry& b) {
    return a.key != b.key ? a.key < b.key : a.index < b.index;
  };

  void trim() {
    if (std::ssize(entries_) <= length_) return;
    std::nth_element(entries_.begin(), entries_.begin() + length_ - 1, entries_.end(), precedes);
    entries_.resize(length_);
    worst_ = entries_.back();
  }
  void sort() { std::sort(entries_.begin(), entries_.end(), precedes); }

  int64_t length_;
  std::vector<Entry> entries_;
  Entry worst_{0, -1};
};

/// The first index from `i` on whose element is not surely worse than `bound` or equal to it, or else `length`.
template <class T>
int64_t next_candidate(const T* first, int64_t stride, int64_t i, int64_t length, T bound, bool largest) {
  if (largest)
    while (i < length && first[i * stride] <= bound) ++i;
  else
    while (i < length && first[i * stride] >= bound) ++i;
  return i;
}

}  // namespace

Type ArgExtreme::infer(const Operands& in) const {
  Dims shape = numbers(in, 0).shape;
  const auto along = shape.begin() + normalize_axis(axis, in[0].rank());
  require(*along != 0, "axis {} of {} is empty", axis, in[0]);
  *along = 1;
  if (keepdims == 0) shape.erase(along);
  return {DType::i64, std::move(shape)};
}

void ArgMax::evaluate(Tensors in, Tensors out) const { find_extremes(*this, in[0], out[0], std::greater{}); }

void ArgMin::evaluate(Tensors in, Tensors out) const { find_extremes(*this, in[0], out[0], std::less{}); }

std::vector<Type> TopK::infer(const Operands& in) const {
  require_one_element(integers(in, 1), "k");
  Type values = numbers(in, 0);
  const Dim k = in.sizes(1).at(0);
  const Dim size = std::exchange(values.shape[normalize_axis(axis, values.rank())], k);
  require(!all_constant({k, size}) || k.value() <= size.value(), "it cannot take {} of {} elements", k, size);
  return {values, {DType::i64, values.shape}};
}

void TopK::evaluate(Tensors in, Tensors out) const {
  if (out[0].size() == 0) return;
  const Lines from(in[0].shape(), axis);
  const Lines to(out[0].shape(), axis);
  const std::span<int64_t> indices = out[1].elements<int64_t>();
  const uint64_t flip = largest != 0 ? std::numeric_limits<uint64_t>::max() : 0;
  share_out(from.count(), from.length, [&](Range share) {
    Shortlist best(to.length);
    with_number_type(in[0].dtype(), [&]<class T>(T) {
      const std::span<T> values = out[0].elements<T>();
      for (int64_t line = share.begin; line < share.end; ++line) {
        const T* first = &in[0].elements<T>()[from.start(line)];
        for (int64_t i = 0; i < from.length; ++i) {
          if (best.to_beat() >= 0)
            i = next_candidate(first, from.width, i, from.length, first[best.to_beat() * from.width], largest != 0);
          if (i < from.length) best.offer(key_of(first[i * from.width]) ^ flip, i);
        }
        int64_t at = to.start(line);
        best.finish([&](int64_t index) {
          values[at] = first[index * from.width];
          indices[at] = index;
          at += to.width;
        });
      }
    });
  });
}

}  // namespace qfuse::ops
