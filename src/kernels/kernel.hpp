#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "base/dtype.hpp"
#include "base/window_axis.hpp"

namespace qfuse::kernels {

/// Pixels whose channels are dense. The stride counts elements.
template <class T>
struct Rows {
  T* data = nullptr;
  int64_t stride = 0;
};

/// What a kernel reads and writes in one run. Byte inputs are followed by `read_slack` readable bytes.
struct Buffers {
  Rows<const std::byte> input{};
  Rows<std::byte> output{};
  Rows<const std::byte> addend{};
  /// For a kernel that asked for working memory.
  std::byte* scratch = nullptr;
  /// What the input's bytes stand for, to a kernel that learns it only as it runs.
  Quantization meaning{};
};

/// A batch of channels-last images under a moving window. A matrix's rows are images of one pixel.
struct Geometry {
  int64_t batch = 1;
  WindowAxis y{};
  WindowAxis x{};
  /// The outermost axis of a volume.
  WindowAxis z{};

  int64_t input_pixels() const { return batch * z.input * y.input * x.input; }
  int64_t output_rows() const { return batch * z.output * y.output; }
  int64_t output_pixels() const { return output_rows() * x.output; }
  int64_t taps() const { return z.kernel * y.kernel * x.kernel; }
};

/// A kernel that is ready for one geometry and one set of strides. Several threads may run it at once.
using Kernel = std::function<void(const Buffers&)>;

}  // namespace qfuse::kernels
