#pragma once

#include "kernels/epilogue.hpp"

namespace qfuse::kernels {

/// The epilogue of sums that have a scale for each row. A usual activation and a `Tail` take one pass to
/// floats.
class RowEnding {
 public:
  struct Job {
    const Epilogue& epilogue;
    const Buffers& buffers;
    Range rows;
    Range channels;
    /// Their rows are whole vectors.
    Rows<int32_t> sums;
    /// A stride of 0 gives all rows the same.
    Rows<const float> row_scales;
  };

  struct Passes {
    void (*of_rows)(const Job&) = nullptr;
    FinishBlock of_block = nullptr;
  };

  RowEnding(Epilogue epilogue, Isa isa);

  /// It may overwrite the sums.
  void finish(const Buffers& buffers, Range rows, Range channels, Rows<int32_t> sums, const float* row_scales) const {
    own_({epilogue_, buffers, rows, channels, sums, {row_scales, 1}});
    if (general_) general_(epilogue_, {sums.data, DType::f32, sums.stride, {}, rows, channels}, buffers);
  }

 private:
  Epilogue epilogue_;
  void (*own_)(const Job&);
  /// Set if that only scales the rows.
  FinishBlock general_ = nullptr;
};

/// The same single pass for a block of sums under one scale, whose rows are whole vectors. Null for other epilogues.
FinishBlock activated_floats_for(const Epilogue& epilogue, Isa isa);

}  // namespace qfuse::kernels
