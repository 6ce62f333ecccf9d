#pragma once

#include "kernels/epilogue.hpp"

namespace qfuse::kernels {

/// The epilogue of sums that have a scale for each row. A transformer's usual one, a GELU, a ReLU or an add of
/// floats, takes one pass.
class RowEnding {
 public:
  struct Job {
    const Epilogue& epilogue;
    const Buffers& buffers;
    Range rows;
    Range channels;
    /// Their rows are whole vectors.
    Rows<int32_t> sums;
    const float* row_scales;
  };

  RowEnding(Epilogue epilogue, Isa isa);

  /// A tile's rows lie too far apart for the CPU to foresee them.
  void prefetch(const Buffers& buffers, Range rows, Range channels) const {
    if (general_) return;
    const auto fetch = [&](auto floats) {
      for (int64_t row = rows.begin; floats.data && row < rows.end; ++row)
        __builtin_prefetch(floats.data + (row * floats.stride + channels.begin) * 4, 1);
    };
    fetch(buffers.output);
    if (buffers.addend.data != buffers.output.data) fetch(buffers.addend);
  }

  /// It may overwrite the sums.
  void finish(const Buffers& buffers, Range rows, Range channels, Rows<int32_t> sums, const float* row_scales) const {
    own_({epilogue_, buffers, rows, channels, sums, row_scales});
    if (general_) general_(epilogue_, {sums.data, DType::f32, sums.stride, {}, rows, channels}, buffers);
  }

 private:
  Epilogue epilogue_;
  void (*own_)(const Job&);
  /// Set if that only scales the rows.
  FinishBlock general_ = nullptr;
};

}  // namespace qfuse::kernels
