#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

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
};

/// A batch of channels-last images under a moving window. A matrix's rows are images of one pixel.
struct Geometry {
  int64_t batch = 1;
  WindowAxis y{};
  WindowAxis x{};

  int64_t output_pixels() const { return batch * y.output * x.output; }
};

/// A kernel that is ready for one geometry and one set of strides. Several threads may run it at once.
using Kernel = std::function<void(const Buffers&)>;

}  // namespace qfuse::kernels
