#pragma once

#include <vector>

#include "base/cpu.hpp"
#include "base/row_rounding.hpp"
#include "kernels/kernel.hpp"
#include "kernels/wrapping_gemm.hpp"

namespace qfuse::kernels {

/// Where the parts of a row that has a scale of its own lie, in bytes from its start.
struct ScaledRow {
  int64_t length;
  /// Its levels, padded with the zero point.
  int64_t padded = round_up(length, cache_line);
  /// RunNorms for each block of them, less their zero point. Only on CPUs that have a `WrappingGemm`.
  int64_t norms = padded;
  /// A float.
  int64_t scale = norms + padded / wrapping_block * int64_t{sizeof(RunNorms)};
};

/// Turns rows of floats into rows of `scaled_row_bytes`. A row that has a NaN gets that for its scale.
class RowQuantizer {
 public:
  struct Settings {
    int64_t length = 0;
    RowRounding rounding{};
    /// What each column is multiplied by and moved by first, or both empty.
    std::vector<float> scale{};
    std::vector<float> bias{};
  };

  static constexpr int64_t elements_per_thread = 6 << 10;
  static constexpr int64_t elements_per_task = 24 << 10;

  RowQuantizer(Settings settings, Isa isa);

  /// `from` is the first of `rows`, and `to` the first row of all.
  void operator()(Rows<const float> from, Range rows, std::byte* to) const {
    quantize_(settings_, from, rows.size(), reinterpret_cast<uint8_t*>(to) + rows.begin * scaled_row_bytes(length()));
  }
  int64_t length() const { return settings_.length; }

 private:
  Settings settings_;
  void (*quantize_)(const Settings&, Rows<const float>, int64_t, uint8_t*);
};

/// The kernel refers to the quantizer.
Kernel plan_quantize_rows(const RowQuantizer& quantize, int64_t rows, int threads);

}  // namespace qfuse::kernels
