#include "ops/map_elements.hpp"

#include "base/thread_budget.hpp"

namespace qfuse::ops {
namespace {

/// Fits the first cache, and is a multiple of most short rows.
constexpr int64_t run_length = 960;

/// One input, as one thread reads it.
class RunReader {
 public:
  void open(const Tensor& input, const Tensor& output) {
    data_ = input.data();
    element_size_ = size_of(input.dtype());
    if (input.size() == output.size()) return;
    rows_.emplace(std::array{Layout::dense(output.shape()), Layout::dense(input.shape()).broadcast_to(output.shape())});
    columns_ = rows_->take_innermost();
    const bool repeats = !rows_->axes().empty() && rows_->axes()[0].strides[1] == 0;
    period_ = input.size() == 1 ? 1 : repeats ? rows_->axes()[0].strides[0] : output.size();
  }

  /// The elements at these positions of the output. No run is longer than the one before.
  const void* read(Range run) {
    if (!rows_) return data_ + run.begin * element_size_;
    if (const int64_t phase = run.begin % period_; std::exchange(phase_, phase) != phase)
      with_element_size(element_size_, [&]<class T>(T) { spell_out(run, reinterpret_cast<T*>(buffer_.data())); });
    return buffer_.data();
  }

 private:
  template <class T>
  void spell_out(Range run, T* to) const {
    const T* from = reinterpret_cast<const T*>(data_);
    const int64_t width = columns_.size;
    const bool runs_on = columns_.strides[1] != 0;
    int64_t column = run.begin % width;
    int64_t left = run.size();
    rows_->for_each({run.begin / width, ceil_div(run.end, width)}, [&](const StridedLoop<2>::Offsets& row) {
      const int64_t count = std::min(width - column, left);
      if (runs_on)
        std::copy_n(from + row[1] + column, count, to);
      else if (count <= short_row)
        std::fill_n(to, short_row, T{from[row[1]]});
      else
        std::fill_n(to, count, T{from[row[1]]});
      to += count;
      left -= count;
      column = 0;
    });
  }

  /// Filled whole, without a loop. The next row overwrites the excess.
  static constexpr int64_t short_row = 8;

  const std::byte* data_ = nullptr;
  int64_t element_size_ = 0;
  std::optional<StridedLoop<2>> rows_;  // Absent for an input that doesn't broadcast.
  StridedLoop<2>::Axis columns_;
  int64_t period_ = 1;
  int64_t phase_ = -1;  // Where in its period the buffer starts.
  alignas(64) std::array<std::byte, (run_length + short_row) * sizeof(uint64_t)> buffer_;
};

}  // namespace

void detail::map_runs(const Tensor& output, std::initializer_list<const Tensor*> inputs, MapRun run,
                      const void* function) {
  const int64_t element_size = size_of(output.dtype());
  const auto map_share = [&](Range share) {
    std::array<RunReader, 3> readers;
    for (size_t i = 0; const Tensor* input : inputs) readers.at(i++).open(*input, output);
    for (int64_t begin = share.begin; begin < share.end; begin += run_length) {
      const Range positions{begin, std::min(begin + run_length, share.end)};
      std::array<const void*, 3> elements{};
      for (size_t i = 0; i < inputs.size(); ++i) elements[i] = readers[i].read(positions);
      run(function, output.data() + begin * element_size, elements.data(), positions.size());
    }
  };
  share_out(output.size(), 1, map_share, run_length);
}

Tensor along_axis(const Tensor& list, const Tensor& whole, int64_t axis) {
  if (list.size() == 1) return list.reshaped({});
  Shape shape(whole.rank() - normalize_axis(axis, whole.rank()), 1);
  shape[0] = list.size();
  return list.reshaped(std::move(shape));
}

}  // namespace qfuse::ops
