#include "base/strided.hpp"

#include <cstdlib>
#include <cstring>

#include "base/matrix_copy.hpp"
#include "base/thread_budget.hpp"

namespace qfuse {
namespace {

constexpr int64_t transposed_block = 32;  // The lines that a block reads and writes stay in the first cache.
constexpr int64_t block_elements = 8192;
constexpr int64_t few_rows = 8;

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
  const auto read_stride = [](const auto& axis) {
    return axis.strides[1] == 0 ? INT64_MAX : std::abs(axis.strides[1]);
  };
  const auto nearest = std::ranges::min_element(axes, {}, read_stride);
  const bool transposes = nearest != axes.end() && read_stride(*nearest) < std::abs(columns_.strides[1]);
  int64_t row_axis = std::ssize(axes) - 1;
  if (transposes)
    row_axis = nearest - axes.begin();
  else if (row_axis > 0 && axes[row_axis].size < std::min(few_rows, axes[row_axis - 1].size))
    --row_axis;
  rows_ = planes_.take_axis(row_axis);
  const int64_t whole_rows = !transposes ? 1 : rows_.size < transposed_block ? rows_.size : block_elements;
  block_columns_ = std::min(columns_.size, round_up(ceil_div(block_elements, whole_rows), transposed_block));
  block_rows_ =
      std::min(rows_.size, round_up(ceil_div(block_elements, block_columns_), transposes ? transposed_block : 1));
  blocks_ = planes_.size() * ceil_div(rows_.size, block_rows_) * ceil_div(columns_.size, block_columns_);
  threads_ = threads_for(to.size() * (std::abs(columns_.strides[1]) > 1 ? 8 : element_size), bytes_per_thread, threads);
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
    copy_matrix({source, from_row, from_column}, {target, to_row, to_column}, rows, columns, sizeof(T));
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
