#include "base/strided.hpp"

#include <cstdlib>
#include <cstring>

#include "base/thread_budget.hpp"

namespace qfuse {
namespace {

constexpr int64_t transposed_block = 32;  // The lines that a block reads and writes stay in the first cache.
constexpr int64_t block_elements = 8192;

}  // namespace

void copy_rows(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride, int64_t rows,
               int64_t bytes) {
  with_row_copier(bytes, [=](const auto copy) {
    for (int64_t row = 0; row < rows; ++row) copy(to + row * to_stride, from + row * from_stride);
  });
}

StridedCopy::StridedCopy(const Layout& from, const Layout& to, int64_t element_size, int threads)
    : planes_({to, from}), columns_(planes_.take_innermost()), element_size_(element_size) {
  if (to.size() == 0) return;
  const auto axes = planes_.axes();
  const bool transposes = std::abs(columns_.strides[1]) > 1;
  const auto read_stride = [](const auto& axis) { return std::abs(axis.strides[1]); };
  rows_ = transposes ? planes_.take_axis(std::ranges::min_element(axes, {}, read_stride) - axes.begin())
                     : planes_.take_innermost();
  block_columns_ =
      std::min(columns_.size, transposes && rows_.size >= transposed_block ? transposed_block : block_elements);
  block_rows_ = std::min(rows_.size, block_elements / block_columns_);
  blocks_ = planes_.size() * ceil_div(rows_.size, block_rows_) * ceil_div(columns_.size, block_columns_);
  threads_ = threads_for(to.size() * (transposes ? 8 : element_size), bytes_per_thread, threads);
}

template <class T>
void StridedCopy::copy_blocks(const T* from, T* to, Range blocks) const {
  const int64_t across = ceil_div(columns_.size, block_columns_);
  const int64_t per_plane = ceil_div(rows_.size, block_rows_) * across;
  const auto [to_row, from_row] = rows_.strides;
  const auto [to_column, from_column] = columns_.strides;
  for (int64_t block = blocks.begin; block < blocks.end; ++block) {
    const auto [to_plane, from_plane] = planes_.offsets_at(block / per_plane);
    const int64_t row = block % per_plane / across * block_rows_;
    const int64_t column = block % across * block_columns_;
    const int64_t rows = std::min(block_rows_, rows_.size - row);
    const int64_t columns = std::min(block_columns_, columns_.size - column);
    const T* source = from + from_plane + row * from_row + column * from_column;
    T* target = to + to_plane + row * to_row + column * to_column;
    if (from_column == 1 && to_column == 1) {
      copy_rows(reinterpret_cast<const std::byte*>(source), from_row * element_size_,
                reinterpret_cast<std::byte*>(target), to_row * element_size_, rows, columns * element_size_);
    } else if (from_column == 0 && to_column == 1 && columns >= 8) {
      for (int64_t r = 0; r < rows; ++r) std::fill_n(target + r * to_row, columns, T{source[r * from_row]});
    } else if (columns < 8) {
      for (int64_t c = 0; c < columns; ++c)
        for (int64_t r = 0; r < rows; ++r) target[r * to_row + c * to_column] = source[r * from_row + c * from_column];
    } else {
      for (int64_t r = 0; r < rows; ++r)
        for (int64_t c = 0; c < columns; ++c)
          target[r * to_row + c * to_column] = source[r * from_row + c * from_column];
    }
  }
}

void StridedCopy::operator()(const std::byte* from, std::byte* to) const {
  with_element_size(element_size_, [&]<class T>(T) {
    parallel_ranges(blocks_, threads_, [&](Range blocks) {
      copy_blocks(reinterpret_cast<const T*>(from), reinterpret_cast<T*>(to), blocks);
    });
  });
}

void copy_elements(const Tensor& source, const Layout& from, const Tensor& destination, const Layout& to) {
  StridedCopy(from, to, size_of(source.dtype()), ThreadBudget::threads())(source.data(), destination.data());
}

Tensor gather_elements(const Tensor& source, const Layout& from) {
  Tensor result(source.dtype(), from.shape);
  copy_elements(source, from, result, Layout::dense(from.shape));
  return result;
}

}  // namespace qfuse
