#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "base/arithmetic.hpp"
#include "base/dtype.hpp"

namespace qfuse::kernels {

/// Pixels by channels. A double holds any byte, int32 or float exactly.
struct Matrix {
  DType dtype = DType::f32;
  int64_t rows = 0;
  int64_t channels = 0;
  std::vector<double> values = std::vector<double>(rows * channels);

  double& at(int64_t row, int64_t channel) { return values[row * channels + channel]; }
  double at(int64_t row, int64_t channel) const { return values[row * channels + channel]; }
};

/// A matrix as a channel range of a wider tensor, between two pages that fault. It ends `slack` bytes before the
/// second.
class GuardedRows {
 public:
  GuardedRows(DType dtype, int64_t rows, int64_t channels, int64_t gap, int64_t slack)
      : dtype_(dtype), rows_(rows), channels_(channels), stride_(channels + gap) {
    const int64_t bytes = (rows * stride_ - gap) * size_of(dtype) + slack;
    open_bytes_ = round_up(bytes, page_);
    void* pages = mmap(nullptr, open_bytes_ + 2 * page_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(pages != MAP_FAILED, "cannot map {} bytes", bytes);
    open_ = static_cast<std::byte*>(pages) + page_;
    require(mprotect(open_, open_bytes_, PROT_READ | PROT_WRITE) == 0, "cannot open {} bytes", bytes);
    data_ = open_ + open_bytes_ - bytes;
    clear();
  }
  GuardedRows(const GuardedRows&) = delete;
  GuardedRows& operator=(const GuardedRows&) = delete;
  ~GuardedRows() { munmap(open_ - page_, open_bytes_ + 2 * page_); }

  std::byte* data() const { return data_; }
  int64_t stride() const { return stride_; }
  std::vector<std::byte> snapshot() const { return {open_, open_ + open_bytes_}; }

  void clear() { std::fill_n(open_, open_bytes_, filler); }

  void write(const Matrix& matrix) {
    for_each([&]<class T>(T& element, int64_t index) { element = static_cast<T>(matrix.values[index]); });
  }

  Matrix read() const {
    Matrix matrix{dtype_, rows_, channels_};
    for_each([&](auto element, int64_t index) { matrix.values[index] = static_cast<double>(element); });
    return matrix;
  }

  /// Whether the bytes around the rows are as `clear` left them.
  bool surroundings_untouched() const {
    const int64_t size = size_of(dtype_);
    const std::byte* from = open_;
    for (int64_t row = 0; row < rows_; ++row) {
      const std::byte* start = data_ + row * stride_ * size;
      if (!is_filler(from, start)) return false;
      from = start + channels_ * size;
    }
    return is_filler(from, open_ + open_bytes_);
  }

 private:
  /// A huge float, so that reading it by mistake shows even in a maximum.
  static constexpr std::byte filler{0x7D};

  static bool is_filler(const std::byte* begin, const std::byte* end) {
    return std::count(begin, end, filler) == end - begin;
  }

  template <class Visit>
  void for_each(const Visit& visit) const {
    with_type(dtype_, [&]<class T>(T) {
      for (int64_t row = 0; row < rows_; ++row)
        for (int64_t channel = 0; channel < channels_; ++channel)
          visit(reinterpret_cast<T*>(data_)[row * stride_ + channel], row * channels_ + channel);
    });
  }

  int64_t page_ = sysconf(_SC_PAGESIZE);
  DType dtype_;
  int64_t rows_;
  int64_t channels_;
  int64_t stride_;
  int64_t open_bytes_ = 0;
  std::byte* open_ = nullptr;
  std::byte* data_ = nullptr;
};

}  // namespace qfuse::kernels
