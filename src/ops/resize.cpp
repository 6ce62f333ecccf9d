#include "ops/resize.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "base/thread_budget.hpp"
#include "ops/checks.hpp"
#include "ops/slices.hpp"

namespace qfuse::ops {
namespace {

constexpr int64_t region_input = 1;
constexpr int64_t scales_input = 2;
constexpr int64_t sizes_input = 3;

bool crops(const Resize& op) { return op.coordinate_transformation_mode == "tf_crop_and_resize"; }

/// Exporters pass an empty tensor for an input that they leave out.
bool is_filled(const Operands& in, int64_t index) { return in.has(index) && product(in[index].shape) != 0; }
bool is_filled(Tensors in, int64_t index) { return is_given(in, index) && in[index].size() > 0; }

std::vector<int64_t> resized_axes(const Resize& op, int64_t rank) {
  std::vector<int64_t> axes = op.axes.value_or(row_major(rank));
  for (int64_t& axis : axes) axis = normalize_axis(axis, rank);
  for (const int64_t axis : axes) require(std::ranges::count(axes, axis) == 1, "axis {} is given twice", axis);
  return axes;
}

int64_t to_size(float size) {
  require(size < 0x1p62F, "a size of {} is too large", size);
  return static_cast<int64_t>(size);
}

Dim scaled_size(const Dim& size, float scale) {
  require(scale > 0, "scales must be positive, not {}", scale);
  if (scale == 1) return size;
  if (size.is_constant()) return to_size(static_cast<float>(size.value()) * scale);
  // ONNX multiplies in float, which an integer formula matches only where the product is exact.
  constexpr int64_t denominator = 256;
  const float numerator = scale * denominator;
  return numerator == std::floor(numerator) ? floor_div(size * to_size(numerator), denominator) : Dim::unknown();
}

/// The one scale of all resized axes, under a policy that keeps the aspect ratio.
float common_scale(const Resize& op, const Shape& input, const std::vector<int64_t>& axes, const Shape& sizes) {
  std::vector<float> scales(axes.size());
  for (size_t i = 0; i < axes.size(); ++i)
    scales[i] = static_cast<float>(sizes[i]) / static_cast<float>(input[axes[i]]);
  return op.keep_aspect_ratio_policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales);
}

Dims output_sizes(const Resize& op, const Operands& in, const std::vector<int64_t>& axes) {
  const Dims& input = in[0].shape;
  Dims sizes(axes.size());
  std::ranges::generate(sizes, Dim::unknown);
  if (is_filled(in, scales_input)) {
    if (const Tensor& constant = in.deciding(scales_input)) {
      const std::span<const float> scales = constant.elements<float>();
      for (size_t i = 0; i < axes.size(); ++i) sizes[i] = scaled_size(input[axes[i]], scales[i]);
    }
    return sizes;
  }
  Dims wanted = in.sizes(sizes_input);
  if (op.keep_aspect_ratio_policy == "stretch") return wanted;
  if (all_constant(wanted) && all_constant(input)) {
    const float scale = common_scale(op, to_shape(input), axes, to_shape(wanted));
    for (size_t i = 0; i < axes.size(); ++i)
      sizes[i] = to_size(std::round(scale * static_cast<float>(input[axes[i]].value())));
  }
  return sizes;
}

/// Where an output position lies in the input. In float, because other engines break ties that way.
float source_position(std::string_view mode, const ResizeAxis& axis, int64_t position) {
  const auto x = static_cast<float>(position);
  const auto input = static_cast<float>(axis.input);
  const auto output = static_cast<float>(axis.output);
  if (mode == "asymmetric") return x / axis.scale;
  if (mode == "tf_half_pixel_for_nn") return (x + 0.5F) / axis.scale;
  if (mode == "align_corners") return axis.output == 1 ? 0 : x * (input - 1) / (output - 1);
  if (mode == "tf_crop_and_resize") {
    if (axis.output == 1) return (axis.start + axis.end) * (input - 1) / 2;
    return axis.start * (input - 1) + x * (axis.end - axis.start) * (input - 1) / (output - 1);
  }
  if (mode == "pytorch_half_pixel" && axis.output == 1) return 0;
  const float shift = mode == "half_pixel_symmetric" ? input / 2 * (1 - output / (axis.scale * input)) : 0;
  return shift + (x + 0.5F) / axis.scale - 0.5F;
}

float round_position(std::string_view mode, float position) {
  if (mode == "floor") return std::floor(position);
  if (mode == "ceil") return std::ceil(position);
  return mode == "round_prefer_floor" ? std::ceil(position - 0.5F) : std::floor(position + 0.5F);
}

/// Keys' cubic, for a distance below 2.
double cubic_weight(double distance, double a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return a * (((distance - 5) * distance + 8) * distance - 4);
}

ResizeTaps interpolating_taps(const Resize& op, const ResizeAxis& axis, double centre) {
  const bool cubic = op.mode == "cubic";
  const double stretch = op.antialias != 0 && axis.scale < 1 ? 1.0 / axis.scale : 1.0;
  const double reach = (cubic ? 2 : 1) * stretch;
  const auto inside = [&](int64_t index) { return std::clamp<int64_t>(index, 0, axis.input - 1); };
  const Range support{static_cast<int64_t>(std::floor(centre - reach)) + 1,
                      static_cast<int64_t>(std::ceil(centre + reach))};

  ResizeTaps taps{inside(support.begin)};
  taps.weights.resize(inside(support.end - 1) - taps.first + 1);
  for (int64_t index = support.begin; index < support.end; ++index) {
    if (op.exclude_outside != 0 && inside(index) != index) continue;
    const double distance = std::abs(static_cast<double>(index) - centre) / stretch;
    taps.weights[inside(index) - taps.first] +=
        static_cast<float>(cubic ? cubic_weight(distance, op.cubic_coeff_a) : 1 - distance);
  }
  const float total = std::accumulate(taps.weights.begin(), taps.weights.end(), 0.0F);
  if (total == 0) return {taps.first, {1}};
  for (float& weight : taps.weights) weight /= total;
  return taps;
}

/// Sums rows of `width` elements.
template <class T>
void sum_rows(const T* rows, int64_t width, std::span<const float> weights, float* sum) {
  constexpr int64_t narrowest_for_vectors = 8;
  if (width < narrowest_for_vectors) {
    for (int64_t i = 0; i < width; ++i) {
      float total = 0;
      for (size_t tap = 0; tap < weights.size(); ++tap) total += weights[tap] * rows[tap * width + i];
      sum[i] = total;
    }
    return;
  }
  std::fill_n(sum, width, 0.0F);
  for (const float weight : weights) {
    for (int64_t i = 0; i < width; ++i) sum[i] += weight * rows[i];
    rows += width;
  }
}

template <class Work>
void with_element_type(DType dtype, const Work& work) {
  if (dtype == DType::u8) return work(uint8_t{});
  if (dtype == DType::i8) return work(int8_t{});
  work(float{});
}

void sum_along(const Tensor& input, int64_t axis, std::span<const ResizeTaps> taps, float outside,
               const Tensor& output) {
  const Lines lines(input.shape(), axis);
  const int64_t width = lines.width;
  const int64_t count = std::ssize(taps);
  share_out(lines.planes * count, width, [&](Range rows) {
    with_element_type(input.dtype(), [&]<class T>(T) {
      const T* plane = input.elements<T>().data() + rows.begin / count * lines.length * width;
      float* row = output.elements<float>().data() + rows.begin * width;
      for (int64_t left = rows.size(), index = rows.begin % count; left > 0; --left, row += width) {
        if (taps[index].weights.empty())
          std::fill_n(row, width, outside);
        else
          sum_rows(plane + taps[index].first * width, width, taps[index].weights, row);
        if (++index < count) continue;
        index = 0;
        plane += lines.length * width;
      }
    });
  });
}

void pick_along(const Tensor& input, int64_t axis, std::span<const ResizeTaps> taps, const Tensor& output) {
  std::vector<int64_t> picks(taps.size());
  std::ranges::transform(taps, picks.begin(), &ResizeTaps::first);
  const Lines lines(input.shape(), axis);
  gather_slices(input, lines.planes, lines.width, picks, output);
}

template <class T>
T saturate(float value) {
  if constexpr (std::is_same_v<T, float>) return value;
  using Limits = std::numeric_limits<T>;
  return static_cast<T>(std::fmin(std::fmax(std::nearbyint(value), Limits::min()), Limits::max()));
}

}  // namespace

Type Resize::infer(const Operands& in) const {
  require_one_of("mode", mode, {"nearest", "linear", "cubic"});
  require_one_of("nearest_mode", nearest_mode, {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  require_one_of("keep_aspect_ratio_policy", keep_aspect_ratio_policy, {"stretch", "not_larger", "not_smaller"});
  require_one_of("coordinate_transformation_mode", coordinate_transformation_mode,
                 {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                  "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  const Type& x = in[0];
  require(x.dtype == DType::f32 || is_8_bit_integer(x.dtype), "it takes float32, int8 or uint8, not {}", x.dtype);
  require(is_filled(in, scales_input) != is_filled(in, sizes_input), "it takes either scales or sizes");

  const std::vector<int64_t> resized = resized_axes(*this, x.rank());
  const Type& target = in[is_filled(in, scales_input) ? scales_input : sizes_input];
  require(target.rank() == 1 && !never_equal(target.shape[0], std::ssize(resized)),
          "it needs {} scales or sizes, not {}", resized.size(), target);
  if (crops(*this) && is_filled(in, region_input))
    require(in[region_input].shape == Dims{2 * std::ssize(resized)}, "its region needs {} numbers, not {}",
            2 * resized.size(), in[region_input]);

  Dims shape = x.shape;
  const Dims sizes = output_sizes(*this, in, resized);
  for (size_t i = 0; i < resized.size(); ++i) {
    require(shape[resized[i]] != 0 || !never_equal(sizes[i], 0), "it cannot enlarge the empty {}", x);
    shape[resized[i]] = sizes[i];
  }
  return x.with_shape(std::move(shape));
}

std::vector<std::pair<int64_t, ResizeAxis>> Resize::changed_axes(const Shape& input, const Shape& output,
                                                                 Tensors in) const {
  const std::vector<int64_t> resized = resized_axes(*this, std::ssize(input));
  std::vector<std::pair<int64_t, ResizeAxis>> changed;
  for (size_t i = 0; i < resized.size(); ++i) {
    ResizeAxis axis{input[resized[i]], output[resized[i]]};
    if (is_filled(in, scales_input))
      axis.scale = in[scales_input].elements<float>()[i];
    else if (keep_aspect_ratio_policy != "stretch")
      axis.scale = common_scale(*this, input, resized, in[sizes_input].to_vector<int64_t>());
    if (crops(*this) && is_filled(in, region_input)) {
      const std::vector<float> region = in[region_input].to_vector<float>();
      axis.start = region[i];
      axis.end = region[resized.size() + i];
    }
    if (axis.scale != 1 || axis.input != axis.output || axis.start != 0 || axis.end != 1)
      changed.emplace_back(resized[i], axis);
  }
  return changed;
}

void Resize::evaluate(Tensors in, Tensors out) const {
  if (out[0].size() == 0) return;
  std::vector<std::pair<int64_t, ResizeAxis>> passes = changed_axes(in[0].shape(), out[0].shape(), in);
  if (passes.empty()) return copy_dense(in[0], out[0]);
  // The innermost axis has the slowest loop, so it runs on the smaller of the two images.
  std::ranges::sort(passes, {}, &decltype(passes)::value_type::first);
  if (out[0].size() > in[0].size()) std::ranges::reverse(passes);

  const bool only_picks = mode == "nearest" && !crops(*this);
  const DType dtype = only_picks ? in[0].dtype() : DType::f32;
  Tensor result = in[0];
  for (const auto& [index, axis] : passes) {
    Shape shape = result.shape();
    shape[index] = axis.output;
    const bool is_last = index == passes.back().first && dtype == out[0].dtype();
    const Tensor from = std::exchange(result, is_last ? out[0] : Tensor(dtype, shape));
    const std::vector<ResizeTaps> all = taps(axis, {0, axis.output});
    only_picks ? pick_along(from, index, all, result) : sum_along(from, index, all, extrapolation_value, result);
  }
  if (dtype == out[0].dtype()) return;
  with_element_type(out[0].dtype(), [&]<class T>(T) {
    std::ranges::transform(result.elements<float>(), out[0].elements<T>().begin(), saturate<T>);
  });
}

std::vector<ResizeTaps> Resize::taps(const ResizeAxis& axis, Range positions) const {
  const auto last = static_cast<float>(axis.input - 1);
  std::vector<ResizeTaps> all(positions.size());
  for (int64_t i = 0; i < positions.size(); ++i) {
    const float centre = source_position(coordinate_transformation_mode, axis, positions.begin + i);
    if (crops(*this) && !(centre >= 0 && centre <= last)) continue;
    if (mode == "nearest")
      all[i] = {std::clamp<int64_t>(to_size(round_position(nearest_mode, centre)), 0, axis.input - 1), {1}};
    else
      all[i] = interpolating_taps(*this, axis, centre);
  }
  return all;
}

Tensor Resize::resample(const Tensor& input, int64_t axis, std::span<const ResizeTaps> taps) const {
  Shape shape = input.shape();
  shape[axis] = std::ssize(taps);
  Tensor output(DType::f32, std::move(shape));
  sum_along(input, axis, taps, extrapolation_value, output);
  return output;
}

}  // namespace qfuse::ops
