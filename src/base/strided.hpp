#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <span>

#include "base/arithmetic.hpp"
#include "base/layout.hpp"

namespace qfuse {

/// A loop over N layouts of one shape, in the memory order of the first. Axes that run on in all of them are merged.
template <size_t N>
class StridedLoop {
 public:
  using Offsets = std::array<int64_t, N>;
  struct Axis {
    int64_t size = 1;
    Offsets strides{};
  };

  explicit StridedLoop(const std::array<Layout, N>& layouts) {
    for (size_t i = 0; i < N; ++i) start_[i] = layouts[i].offset;
    for (const int64_t index : layouts[0].order()) {
      Axis axis{layouts[0].shape[index]};
      if (axis.size == 1) continue;
      bool runs_on = !axes_.empty();
      for (size_t i = 0; i < N; ++i) {
        axis.strides[i] = layouts[i].strides[index];
        runs_on = runs_on && axes_.back().strides[i] == axis.strides[i] * axis.size;
      }
      if (runs_on) {
        axis.size *= axes_.back().size;
        axes_.pop_back();
      }
      axes_.push_back(axis);
    }
  }

  std::span<const Axis> axes() const { return axes_; }

  /// Leaves an axis to the caller's own inner loop. One that isn't there comes back with size 1.
  Axis take_axis(int64_t index) {
    if (index < 0 || index >= std::ssize(axes_)) return {};
    const Axis axis = axes_[index];
    axes_.erase(axes_.begin() + index);
    return axis;
  }
  Axis take_innermost() { return take_axis(std::ssize(axes_) - 1); }

  int64_t size() const {
    int64_t count = 1;
    for (const Axis& axis : axes_) count *= axis.size;
    return count;
  }

  /// Calls `visit(offsets)` for each position in `range`.
  template <class Visit>
  void for_each(Range range, const Visit& visit) const {
    const Axis inner = axes_.empty() ? Axis{} : axes_.back();
    for (int64_t position = range.begin; position < range.end;) {
      Offsets offsets = offsets_at(position);
      const int64_t end = std::min(range.end, round_up(position + 1, inner.size));
      for (; position < end; ++position) {
        visit(offsets);
        for (size_t i = 0; i < N; ++i) offsets[i] += inner.strides[i];
      }
    }
  }
  template <class Visit>
  void for_each(const Visit& visit) const {
    for_each({0, size()}, visit);
  }

  Offsets offsets_at(int64_t position) const {
    Offsets offsets = start_;
    for (auto axis = axes_.rbegin(); axis != axes_.rend(); position /= axis->size, ++axis)
      for (size_t i = 0; i < N; ++i) offsets[i] += position % axis->size * axis->strides[i];
    return offsets;
  }

 private:
  std::vector<Axis> axes_;
  Offsets start_{};
};

/// Copies elements between two layouts of one shape, on up to `threads` threads. Made once, run many times.
class StridedCopy {
 public:
  /// The least that pays for a thread.
  static constexpr int64_t bytes_per_thread = 32 << 10;

  StridedCopy(const Layout& from, const Layout& to, int64_t element_size, int threads = 1);
  /// The pointers are the starts of the buffers: the layouts' offsets are added here.
  void operator()(const std::byte* from, std::byte* to) const;
  int threads() const { return threads_; }

 private:
  template <class T>
  void copy_blocks(const T* from, T* to, Range blocks) const;

  StridedLoop<2> planes_;  // Operand 0 is the destination.
  StridedLoop<2>::Axis columns_;
  StridedLoop<2>::Axis rows_;
  int64_t element_size_;
  int64_t block_rows_ = 1;
  int64_t block_columns_ = 1;
  int64_t blocks_ = 0;
  int threads_ = 1;
};

/// Calls `work(T{})` with the unsigned integer of `size` bytes, as which elements of that size are moved.
template <class Work>
void with_element_size(int64_t size, const Work& work) {
  size == 1 ? work(uint8_t{}) : size == 2 ? work(uint16_t{}) : size == 4 ? work(uint32_t{}) : work(uint64_t{});
}

/// Calls `work(copy)`, where `copy(to, from)` moves `bytes`. For a short row that is two moves, and no call.
template <class Work>
void with_row_copier(int64_t bytes, const Work& work) {
  const auto in_two_moves = [&]<int64_t Move>() {
    work([last = bytes - Move](void* to, const void* from) {
      std::memcpy(to, from, Move);
      std::memcpy(static_cast<std::byte*>(to) + last, static_cast<const std::byte*>(from) + last, Move);
    });
  };
  if (bytes < 1 || bytes > 64) return work([bytes](void* to, const void* from) { std::memcpy(to, from, bytes); });
  if (bytes > 32) return in_two_moves.template operator()<32>();
  if (bytes >= 16) return in_two_moves.template operator()<16>();
  if (bytes >= 8) return in_two_moves.template operator()<8>();
  if (bytes > 4) return in_two_moves.template operator()<4>();
  if (bytes == 4) return work([](void* to, const void* from) { std::memcpy(to, from, 4); });
  bytes >= 2 ? in_two_moves.template operator()<2>() : in_two_moves.template operator()<1>();
}

/// The strides count bytes.
void copy_rows(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride, int64_t rows,
               int64_t bytes);

/// Copies the elements that `from` picks out of `source` to where `to` puts them in `destination`, on the threads of
/// the caller's budget.
void copy_elements(const Tensor& source, const Layout& from, const Tensor& destination, const Layout& to);

/// A dense tensor of the elements that `from` picks out of `source`.
Tensor gather_elements(const Tensor& source, const Layout& from);

}  // namespace qfuse
