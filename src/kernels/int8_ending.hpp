#pragma once

#include "kernels/map_bytes.hpp"
#include "kernels/requantizer.hpp"

namespace qfuse::kernels {

/// How an INT8 layer's sums start and what becomes of them: in the registers if the epilogue folds, else from a buffer.
class Int8Ending {
 public:
  /// What a kernel's lanes hold and can do.
  struct Lanes {
    /// What each sum starts from. A folded epilogue may move these.
    std::span<int32_t> start;
    /// Empty if they hold the channels in order.
    std::vector<int64_t> channels{};
    bool can_add = true;
  };

  Int8Ending(const Int8Weights& weights, Epilogue epilogue, Lanes lanes, Isa isa, PageHeap& heap);

  /// Absent if the sums go through a buffer.
  const std::optional<Requantizer>& requantizer() const { return requantizer_; }
  bool has_zero_point() const { return zero_point_.has_value(); }
  int32_t zero_point(const Buffers& buffers) const { return zero_point_.value_or(buffers.meaning.zero_point); }

  /// Where the sums of these lanes start. If each run has its own zero point, they are made in `room`.
  const int32_t* start(const Buffers& buffers, Range lanes, int32_t* room) const {
    if (zero_point_) return &start_[lanes.begin];
    std::ranges::transform(start_.subspan(lanes.begin, lanes.size()), room,
                           [zero = buffers.meaning.zero_point](int32_t start) { return start * zero; });
    return room;
  }

  Sink sink(const Buffers& buffers, int64_t pixel, Range channels, Rows<int32_t> sums) const {
    Sink sink = Sink::at(requantizer_, buffers, pixel, channels);
    sink.sums = sums;
    return sink;
  }

  /// Does what is left once a kernel has filled that sink.
  void finish(const Buffers& buffers, Range pixels, Range channels, Rows<int32_t> sums) const {
    if (!requantizer_)
      finish_(epilogue_,
              {sums.data, DType::i32, sums.stride, {zero_point_ ? 1 : buffers.meaning.scale}, pixels, channels},
              buffers);
  }
  void map(const Buffers& buffers, Range pixels, Range channels) const {
    map_.in_place(buffers.output, pixels, channels);
  }

 private:
  Epilogue epilogue_;
  FinishBlock finish_;
  ByteMapper map_;
  std::optional<int32_t> zero_point_;
  std::span<const int32_t> start_;
  std::optional<Requantizer> requantizer_;
};

}  // namespace qfuse::kernels
