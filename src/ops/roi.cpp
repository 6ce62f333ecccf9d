#include "ops/roi.hpp"

#include <cmath>
#include <limits>

#include "base/thread_budget.hpp"
#include "ops/checks.hpp"

namespace qfuse::ops {
namespace {

// Far more than a region inside an image needs, and few enough to finish.
constexpr int64_t most_samples_along_a_region = 1 << 14;

Type pooled_regions(const Operands& in, int64_t region_size, int64_t height, int64_t width) {
  const Type& images = of_dtype(in, 0, DType::f32);
  const Type& regions = of_dtype(in, 1, DType::f32);
  require(images.rank() == 4, "the input must have batch, channels, height and width, but is {}", images);
  require(images.shape[2] != 0 && images.shape[3] != 0, "the image is empty");
  require(regions.rank() == 2 && !never_equal(regions.shape[1], region_size),
          "the regions must be rows of {} numbers, but are {}", region_size, regions);
  require(height > 0 && width > 0, "the output cannot be {} by {}", height, width);
  return images.with_shape({regions.shape[0], images.shape[1], height, width});
}

/// Sets each element of a region's output to `pool(channel, row, column)`.
template <class Pool>
void pool_region(const Tensor& images, double image, const Tensor& output, int64_t region, const Pool& pool) {
  const Shape& shape = images.shape();
  require(image >= 0 && image < static_cast<double>(shape[0]), "a region lies in image {}, but there are {}", image,
          shape[0]);
  const float* channel = images.elements<float>().data() + static_cast<int64_t>(image) * (images.size() / shape[0]);
  float* result = output.elements<float>().data() + region * (output.size() / output.shape()[0]);
  for (int64_t index = 0; index < shape[1]; ++index, channel += shape[2] * shape[3])
    for (int64_t row = 0; row < output.shape()[2]; ++row)
      for (int64_t column = 0; column < output.shape()[3]; ++column) *result++ = pool(channel, row, column);
}

/// A position between two pixels of one axis. Outside the image, its weights are zero.
struct Sample {
  int64_t low = 0;
  int64_t high = 0;
  float low_weight = 0;
  float high_weight = 0;
};

/// The samples of each bin along one axis of a region.
std::vector<std::vector<Sample>> samples_along(const RoiAlign& op, float from, float to, int64_t bins, int64_t size) {
  const bool half_pixel = op.coordinate_transformation_mode == "half_pixel";
  const float shift = half_pixel ? 0.5F : 0;
  const float start = from * op.spatial_scale - shift;
  const float length = to * op.spatial_scale - shift - start;
  const float bin_size = (half_pixel ? length : std::max(length, 1.0F)) / static_cast<float>(bins);
  const float count =
      op.sampling_ratio > 0 ? static_cast<float>(op.sampling_ratio) : std::max(std::ceil(bin_size), 0.0F);
  require(count <= 1 || count * static_cast<float>(bins) <= most_samples_along_a_region,
          "a region from {} to {} needs too many samples", from, to);
  std::vector<std::vector<Sample>> samples(bins, std::vector<Sample>(static_cast<size_t>(count)));
  for (int64_t bin = 0; bin < bins; ++bin) {
    for (int64_t i = 0; Sample& sample : samples[bin]) {
      float at = start + static_cast<float>(bin) * bin_size + (static_cast<float>(i++) + 0.5F) * bin_size / count;
      if (!(at >= -1 && at <= static_cast<float>(size))) continue;
      at = std::clamp(at, 0.0F, static_cast<float>(size - 1));
      const int64_t low = std::min(static_cast<int64_t>(at), size - 1);
      const float fraction = at - static_cast<float>(low);
      sample = {low, std::min(low + 1, size - 1), 1 - fraction, fraction};
    }
  }
  return samples;
}

/// The pixels of each bin along one axis of a region.
std::vector<Range> bins_along(float from, float to, int64_t bins, int64_t size) {
  const float start = std::round(from);
  const float bin_size = std::max(std::round(to) - start + 1, 1.0F) / static_cast<float>(bins);
  const auto pixel = [&](float offset) {
    return static_cast<int64_t>(std::fmin(std::fmax(double{start} + offset, 0), static_cast<double>(size)));
  };
  std::vector<Range> ranges(bins);
  for (int64_t bin = 0; bin < bins; ++bin)
    ranges[bin] = {pixel(std::floor(static_cast<float>(bin) * bin_size)),
                   pixel(std::ceil(static_cast<float>(bin + 1) * bin_size))};
  return ranges;
}

}  // namespace

Type RoiAlign::infer(const Operands& in) const {
  require_one_of("mode", mode, {"avg", "max"});
  require_one_of("coordinate_transformation_mode", coordinate_transformation_mode, {"half_pixel", "output_half_pixel"});
  require(sampling_ratio >= 0, "sampling_ratio cannot be {}", sampling_ratio);
  Type type = pooled_regions(in, 4, output_height, output_width);
  require_shape(integers(in, 2), {type.shape[0]}, "the list of images");
  return type;
}

void RoiAlign::evaluate(Tensors in, Tensors out) const {
  if (out[0].size() == 0) return;
  const std::vector<double> images = in[2].to_vector<double>();
  const int64_t width = in[0].shape()[3];
  const bool averages = mode == "avg";
  share_out(std::ssize(images), 16 * out[0].size() / std::ssize(images), [&](Range regions) {
    for (int64_t region = regions.begin; region < regions.end; ++region) {
      const float* box = &in[1].elements<float>()[4 * region];
      const auto rows = samples_along(*this, box[1], box[3], output_height, in[0].shape()[2]);
      const auto columns = samples_along(*this, box[0], box[2], output_width, width);
      const auto count = static_cast<float>(rows[0].size() * columns[0].size());
      pool_region(in[0], images[region], out[0], region, [&](const float* channel, int64_t row, int64_t column) {
        float result = averages ? 0 : std::numeric_limits<float>::lowest();
        for (const Sample& y : rows[row]) {
          for (const Sample& x : columns[column]) {
            const float a = y.low_weight * x.low_weight * channel[y.low * width + x.low];
            const float b = y.low_weight * x.high_weight * channel[y.low * width + x.high];
            const float c = y.high_weight * x.low_weight * channel[y.high * width + x.low];
            const float d = y.high_weight * x.high_weight * channel[y.high * width + x.high];
            // ONNX's maximum is over the weighted pixels, not over the samples.
            result = averages ? result + (a + b + c + d) : std::max({result, a, b, c, d});
          }
        }
        return count == 0 ? 0 : averages ? result / count : result;
      });
    }
  });
}

Type MaxRoiPool::infer(const Operands& in) const {
  require(pooled_shape.size() == 2, "pooled_shape must have 2 elements, not {}", pooled_shape.size());
  return pooled_regions(in, 5, pooled_shape[0], pooled_shape[1]);
}

void MaxRoiPool::evaluate(Tensors in, Tensors out) const {
  if (out[0].size() == 0) return;
  const int64_t count = out[0].shape()[0];
  const int64_t width = in[0].shape()[3];
  share_out(count, 4 * out[0].size() / count, [&](Range regions) {
    for (int64_t region = regions.begin; region < regions.end; ++region) {
      const float* box = &in[1].elements<float>()[5 * region];
      const auto rows = bins_along(box[2] * spatial_scale, box[4] * spatial_scale, pooled_shape[0], in[0].shape()[2]);
      const auto columns = bins_along(box[1] * spatial_scale, box[3] * spatial_scale, pooled_shape[1], width);
      pool_region(in[0], box[0], out[0], region, [&](const float* channel, int64_t row, int64_t column) {
        if (rows[row].size() <= 0 || columns[column].size() <= 0) return 0.0F;
        float largest = std::numeric_limits<float>::lowest();
        for (int64_t y = rows[row].begin; y < rows[row].end; ++y)
          for (int64_t x = columns[column].begin; x < columns[column].end; ++x)
            largest = std::max(largest, channel[y * width + x]);
        return largest;
      });
    }
  });
}

}  // namespace qfuse::ops
