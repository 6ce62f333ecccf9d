#pragma once

#include "kernels/epilogue.hpp"
#include "kernels/scaled_rows.hpp"

namespace qfuse::kernels {

/// Gives sets of dense floats a mean of 0 and a variance of 1, and then runs an epilogue that has no slopes. The addend
/// and the output lie as the input does.
struct Norm {
  float epsilon = 0;
  /// If not, the mean is taken to be 0.
  bool centers = true;
  Epilogue epilogue{};
};

/// Each row is a set, and the epilogue's channels are the columns.
Kernel plan_row_norm(const Norm& norm, int64_t rows, int64_t length, Isa isa, int threads);

/// The same for an epilogue without stages. It also quantizes each row while that is in the first cache, and stores the
/// floats only if it is given a place. It refers to the quantizer.
std::function<void(const float* input, std::byte* bytes, float* floats)> plan_quantizing_norm(
    const Norm& norm, const RowQuantizer& quantize, int64_t rows, Isa isa, int threads);

/// Images whose sets are groups of neighbouring channels.
struct GroupedImages {
  int64_t batch = 1;
  int64_t channels = 1;
  int64_t pixels = 1;
  int64_t groups = 1;
  bool channels_last = true;

  int64_t scratch_bytes() const;
};

Kernel plan_group_norm(const Norm& norm, const GroupedImages& images, Isa isa, int threads);

}  // namespace qfuse::kernels
