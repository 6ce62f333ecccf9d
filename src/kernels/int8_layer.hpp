#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/byte_map.hpp"
#include "base/memory.hpp"
#include "kernels/epilogue.hpp"

namespace qfuse::kernels {

/// The constants of an INT8 convolution or matrix product.
struct Int8Weights {
  /// [output channel][input channel within the group][z][y][x]
  std::span<const int8_t> values;
  int64_t outputs = 0;
  int64_t inputs_per_group = 0;
  /// The rows of all the window's planes.
  int64_t height = 1;
  int64_t width = 1;
  int64_t groups = 1;
  /// Whether the window's columns are neighbouring pixels.
  bool undilated = true;
  /// The input's zero point, which the sums leave out and the padding is filled with. Without one, each run gives
  /// it as `Buffers::meaning`, with a scale that the sums are multiplied by before their epilogue.
  std::optional<int32_t> zero_point = 0;
  /// What each output channel's values stand above. Empty for zeros.
  std::span<const int8_t> weight_zero_points{};
  /// For the bytes that the epilogue stores.
  ByteMap byte_map{};

  int64_t inputs() const { return inputs_per_group * groups; }
  int64_t depth() const { return inputs_per_group * height * width; }
  int32_t zero_of(int64_t channel) const { return weight_zero_points.empty() ? 0 : weight_zero_points[channel]; }
  /// What a channel's sum starts from, so that the activations need not have their zero point subtracted. Where
  /// each run has its own, this is for a zero point of 1.
  int32_t start_of(int64_t channel) const;
  /// The largest magnitude that any input can give a channel's sum.
  int64_t largest_sum(int64_t channel) const;
};

/// Weights packed for one instruction set, with their epilogue. They serve every input shape.
class Int8Layer {
 public:
  virtual ~Int8Layer() = default;
  virtual std::string kernel_name() const = 0;
  /// The kernel refers to this layer. `input_stride` is the distance between input pixels.
  virtual Kernel plan(const Geometry& geometry, int64_t input_stride, int threads) const = 0;
};

/// Picks the kernel family. The packed weights live in `heap`.
std::unique_ptr<Int8Layer> pack_int8_layer(const Int8Weights& weights, Epilogue epilogue, Isa isa, PageHeap& heap);

}  // namespace qfuse::kernels
