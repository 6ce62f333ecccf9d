#include "base/matrix_copy.hpp"

#include <hwy/highway.h>

#include <algorithm>
#include <cstdlib>

#include "base/memory.hpp"
#include "base/strided.hpp"

// The caches limit movement, so the 16-byte vectors that every CPU has will do.
HWY_BEFORE_NAMESPACE();
namespace qfuse {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
struct Copy {
  static constexpr hn::Full128<T> d{};
  static constexpr int64_t lanes = 16 / sizeof(T);
  using V = hn::Vec<hn::Full128<T>>;

  Matrix<const T> from;
  Matrix<T> to;
  int64_t rows;
  int64_t columns;

  /// Calls `visit(start)` for vectors that cover `size` elements. The last may overlap the one before it.
  template <class Visit>
  static HWY_INLINE void cover(int64_t size, const Visit& visit) {
    for (int64_t start = 0; start < size; start += lanes) visit(std::min(start, size - lanes));
  }

  /// Each round of interleaving rotates the bits of an element's index by one.
  HWY_INLINE void transpose_tile(int64_t r, int64_t c) const {
    V tile[lanes];
    for (int64_t i = 0; i < lanes; ++i) tile[i] = hn::LoadU(d, from.data + r + (c + i) * from.column);
    HWY_UNROLL(4)
    for (int64_t round = 1; round < lanes; round *= 2) {
      V next[lanes];
      for (int64_t i = 0; i < lanes / 2; ++i) {
        next[2 * i] = hn::InterleaveLower(d, tile[i], tile[i + lanes / 2]);
        next[2 * i + 1] = hn::InterleaveUpper(d, tile[i], tile[i + lanes / 2]);
      }
      for (int64_t i = 0; i < lanes; ++i) tile[i] = next[i];
    }
    for (int64_t i = 0; i < lanes; ++i) hn::StoreU(tile[i], d, to.data + (r + i) * to.row + c);
  }

  /// Cache lines that are far apart may evict each other, so the side that has those finishes each at once.
  HWY_INLINE void transpose() const {
    constexpr int64_t line = cache_line / sizeof(T);
    const int64_t band = std::abs(from.column) > std::abs(to.row) ? line : lanes;
    for (int64_t top = 0; top < rows; top += band)
      cover(columns, [&](int64_t c) {
        for (int64_t r = top; r < std::min(top + band, rows); r += lanes) transpose_tile(std::min(r, rows - lanes), c);
      });
  }

  HWY_INLINE void interleave() const {
    cover(rows, [&](int64_t r) {
      const auto plane = [&](int64_t c) { return hn::LoadU(d, from.data + r + c * from.column); };
      if (columns == 2)
        hn::StoreInterleaved2(plane(0), plane(1), d, to.data + 2 * r);
      else
        hn::StoreInterleaved3(plane(0), plane(1), plane(2), d, to.data + 3 * r);
    });
  }

  HWY_INLINE void take_every_other() const {
    for (int64_t r = 0; r < rows; ++r)
      cover(columns, [&](int64_t c) {
        const T* first = from.data + r * from.row + 2 * c;
        // The second load starts one early, so that it ends with the last element that is wanted.
        const V second = hn::ShiftRightLanes<1>(d, hn::LoadU(d, first + lanes - 1));
        hn::StoreU(hn::ConcatEven(d, second, hn::LoadU(d, first)), d, to.data + r * to.row + c);
      });
  }

  HWY_INLINE void repeat() const {
    for (int64_t r = 0; r < rows; ++r) {
      const V element = hn::Set(d, *from.at(r, 0));
      T* const row = to.at(r, 0);
      for (int64_t c = 0; c + lanes < columns; c += lanes) hn::StoreU(element, d, row + c);
      hn::StoreU(element, d, row + columns - lanes);
    }
  }

  HWY_INLINE void one_by_one() const {
    for (int64_t r = 0; r < rows; ++r) {
      HWY_UNROLL(4)
      for (int64_t c = 0; c < columns; ++c) *to.at(r, c) = *from.at(r, c);
    }
  }

  Copy sideways() const { return {{from.data, from.column, from.row}, {to.data, to.column, to.row}, columns, rows}; }

  /// It takes a copy, so that no store can change the fields.
  static void run(const Copy copy) {
    const auto [from, to, rows, columns] = copy;
    if (to.column == 1) {
      constexpr int64_t size = sizeof(T);
      if (from.column == 1)
        return copy_rows(reinterpret_cast<const std::byte*>(from.data), from.row * size,
                         reinterpret_cast<std::byte*>(to.data), to.row * size, rows, columns * size);
      if (columns >= lanes && from.column == 0) return copy.repeat();
      if (columns >= lanes && from.column == 2) return copy.take_every_other();
      if (from.row == 1 && rows >= lanes) {
        if (columns >= lanes) return copy.transpose();
        // Three planes of narrower elements would need byte shuffles, which the baseline lacks.
        if (to.row == columns && (columns == 2 || (columns == 3 && size == 4))) return copy.interleave();
      }
    }
    (columns < std::min<int64_t>(rows, 8) ? copy.sideways() : copy).one_by_one();
  }
};

}  // namespace
}  // namespace qfuse
HWY_AFTER_NAMESPACE();

namespace qfuse {

void copy_matrix(Matrix<const void> from, Matrix<void> to, int64_t rows, int64_t columns, int64_t element_size) {
  with_element_size(element_size, [&]<class T>(T) {
    const Copy<T> copy{{static_cast<const T*>(from.data), from.row, from.column},
                       {static_cast<T*>(to.data), to.row, to.column},
                       rows,
                       columns};
    Copy<T>::run(columns == 1 ? copy.sideways() : copy);
  });
}

void pick_slices(const std::byte* from, int64_t length, int64_t bytes, std::span<const int64_t> picks, std::byte* to,
                 Range some) {
  const int64_t count = std::ssize(picks);
  with_row_copier(bytes, [=](const auto& copy) {
    const std::byte* plane = from + some.begin / count * length * bytes;
    std::byte* next = to + some.begin * bytes;
    for (int64_t left = some.size(), pick = some.begin % count; left > 0; --left, next += bytes) {
      copy(next, plane + picks[pick] * bytes);
      if (++pick < count) continue;
      pick = 0;
      plane += length * bytes;
    }
  });
}

}  // namespace qfuse
