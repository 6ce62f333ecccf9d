#pragma once

#include <memory>
#include <span>
#include <string>

#include "kernels/float_gemm.hpp"

namespace qfuse::kernels {

/// The sizes of a float convolution or matrix product that no input changes.
struct FilterShape {
  int64_t outputs = 0;
  int64_t inputs_per_group = 0;
  int64_t groups = 1;
  /// The rows of all the window's planes.
  int64_t height = 1;
  int64_t width = 1;
  /// Whether the window's columns are neighbouring pixels.
  bool undilated = true;

  FilterShape(int64_t outputs, int64_t inputs_per_group, int64_t groups, const Geometry& geometry)
      : outputs(outputs),
        inputs_per_group(inputs_per_group),
        groups(groups),
        height(geometry.z.kernel * geometry.y.kernel),
        width(geometry.x.kernel),
        undilated(geometry.x.dilation == 1) {}

  int64_t inputs() const { return inputs_per_group * groups; }
  int64_t taps() const { return height * width; }
  int64_t depth() const { return inputs_per_group * taps(); }
};

struct FloatWeights {
  FilterShape shape;
  /// [output channel][input channel within the group][z][y][x]
  std::span<const float> values;
  /// Its scale is folded into the weights, and its bias starts the sums.
  const Epilogue& epilogue;

  float at(int64_t output, int64_t input, int64_t tap) const {
    const float value = values[(output * shape.inputs_per_group + input) * shape.taps() + tap];
    return epilogue.scale.empty() ? value : value * epilogue.scale[output];
  }
  float bias(int64_t output) const { return epilogue.bias.empty() ? 0 : epilogue.bias[output]; }
};

/// The ways to compute a layer, each with its own packing.
enum class FloatForm : uint8_t {
  direct,
  /// The same sums in the same order, from panels that suit one or two pixels.
  few_pixels,
  /// For so few output channels that vectors run along the window instead.
  narrow,
  depthwise,
  /// For 3×3 windows, in tiles of 2×2 or 4×4 pixels.
  winograd_2,
  winograd_4,
};

/// The one that should be fastest. The batch has no say in how results are rounded.
FloatForm choose_float_form(const FilterShape& shape, const Geometry& geometry, Isa isa, bool may_use_winograd);

/// Whether the layer is as fast on dense channels-first images, which spares their reorder.
bool reads_planes(const FilterShape& shape, const Geometry& geometry, FloatForm form);

/// Weights packed in one form for one instruction set, with their epilogue. They serve every input shape.
class FloatLayer {
 public:
  /// As an input's stride: it is dense and channels-first.
  static constexpr int64_t planes = -1;

  virtual ~FloatLayer() = default;
  virtual std::string kernel_name() const = 0;
  /// The kernel refers to this layer. `input_stride` is the distance between input pixels. The output may be the
  /// addend.
  virtual Kernel plan(const Geometry& geometry, int64_t input_stride, int threads) const = 0;
};

/// The packed weights live in `heap`.
std::unique_ptr<FloatLayer> pack_float_layer(const FloatWeights& weights, FloatForm form, Isa isa, PageHeap& heap);

}  // namespace qfuse::kernels
