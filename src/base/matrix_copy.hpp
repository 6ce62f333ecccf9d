#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/arithmetic.hpp"

namespace qfuse {

/// The first element of a matrix, and how many elements apart its rows and its columns are.
template <class T>
struct Matrix {
  T* data = nullptr;
  int64_t row = 0;
  int64_t column = 1;

  T* at(int64_t r, int64_t c) const { return data + r * row + c * column; }
};

/// The inner loop of all strided movement. It has vector forms for rows, repeats, every other element and transposes.
void copy_matrix(Matrix<const void> from, Matrix<void> to, int64_t rows, int64_t columns, int64_t element_size);

/// Sees `from` as planes of `length` slices of `bytes`. `to` has the slices at `picks` of each plane in turn, and this
/// fills `some` of them.
void pick_slices(const std::byte* from, int64_t length, int64_t bytes, std::span<const int64_t> picks, std::byte* to,
                 Range some);

}  // namespace qfuse
