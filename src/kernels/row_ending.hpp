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
