#include "ops/grid_sample.hpp"

#include <cmath>
#include <limits>

#include "base/thread_budget.hpp"
#include "ops/checks.hpp"
#include "ops/element_type.hpp"
#include "ops/slices.hpp"

namespace qfuse::ops {
namespace {

/// Points whose taps are worked out together, and then read from one channel after another.
constexpr int64_t block_points = 128;

template <class T>
T cubic_weight(T distance) {
  constexpr T a = -0.75;
  return distance <= 1 ? ((a + 2) * distance - (a + 3)) * distance * distance + 1
                       : ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

template <class T>
class Sampler {
 public:
  struct Tap {
    int64_t pixel;
    T weight;
  };

  Sampler(const GridSample& op, std::span<const int64_t> sizes)
      : sizes_(sizes),
        width_(op.mode == "nearest"  ? 1
               : op.mode == "linear" ? 2
                                     : 4),
        inset_(op.align_corners != 0 ? 0 : 1),
        clamps_(op.padding_mode != "zeros"),
        reflects_(op.padding_mode == "reflection") {}

  /// Appends the pixels that a point reads. Those in a padding of zeros are left out.
  void add_taps(const T* point, std::vector<Tap>& taps) const {
    const size_t first = taps.size();
    taps.push_back({0, 1});
    for (size_t axis = 0; axis < sizes_.size(); ++axis) {
      std::array<Tap, 4> along;
      const size_t count = taps_along(point[sizes_.size() - 1 - axis], sizes_[axis], along);
      const size_t before = taps.size() - first;
      if (count > 1) taps.resize(first + before * count);
      for (size_t i = before; i-- > 0;) {
        const Tap outer = taps[first + i];
        for (size_t j = 0; j < count; ++j)
          taps[first + i * count + j] = {outer.pixel * sizes_[axis] + along[j].pixel, outer.weight * along[j].weight};
      }
      if (count == 0) taps.resize(first);
    }
  }

 private:
  T reflected(T place, T size) const {
    const T low = -inset_ / 2;
    const T range = size - 1 + inset_;
    if (place >= low && place <= low + range) return place;
    return low + std::abs(std::remainder(place - low, 2 * range));
  }

  size_t taps_along(T coordinate, int64_t pixels, std::array<Tap, 4>& taps) const {
    const auto size = static_cast<T>(pixels);
    T place = ((coordinate + 1) * (size - 1 + inset_) - inset_) / 2;
    // Few pixels' centres have exact coordinates, and their rounding must not mix the neighbours in.
    const T centre = std::nearbyint(place);
    if (width_ == 1 || std::abs(place - centre) <= size * std::numeric_limits<T>::epsilon() / 2) place = centre;
    // Further out, every tap reads the same. That also catches NaN.
    if (!reflects_ || !std::isfinite(place)) place = std::fmin(std::fmax(place, T{-3}), size + 2);
    if (reflects_) place = pixels > 1 ? reflected(place, size) : 0;
    const T start = std::floor(place) - (width_ == 4 ? 1 : 0);
    size_t count = 0;
    for (int i = 0; i < width_; ++i) {
      const T position = start + static_cast<T>(i);
      const T distance = std::abs(place - position);
      const auto pixel = static_cast<int64_t>(reflects_ && pixels > 1 ? reflected(position, size) : position);
      if (clamps_ || (pixel >= 0 && pixel < pixels))
        taps[count++] = {std::clamp<int64_t>(pixel, 0, pixels - 1),
                         width_ == 4 ? cubic_weight(distance) : 1 - distance};
    }
    return count;
  }

  std::span<const int64_t> sizes_;
  int width_;
  T inset_;
  bool clamps_;
  bool reflects_;
};

template <class T>
void sample(const GridSample& op, const Tensor& images, const Tensor& grid, const Tensor& output) {
  const std::span<const int64_t> sizes = std::span(images.shape()).subspan(2);
  const Sampler<T> sampler(op, sizes);
  const int64_t channels = images.shape()[1];
  const int64_t pixels = element_count(sizes);
  const int64_t points = element_count(std::span(output.shape()).subspan(2));
  const int64_t blocks = ceil_div(points, block_points);
  share_out(images.shape()[0] * blocks, 4 * block_points * channels, [&](Range share) {
    std::vector<typename Sampler<T>::Tap> taps;
    std::array<size_t, block_points + 1> ends{};
    for (int64_t block = share.begin; block < share.end; ++block) {
      const int64_t image = block / blocks;
      const int64_t first = block % blocks * block_points;
      const int64_t count = std::min(block_points, points - first);
      const T* coordinates = &grid.elements<T>()[(image * points + first) * sizes.size()];
      taps.clear();
      for (int64_t i = 0; i < count; ++i) {
        sampler.add_taps(coordinates + i * sizes.size(), taps);
        ends[i + 1] = taps.size();
      }
      for (int64_t plane = image * channels; plane < (image + 1) * channels; ++plane) {
        const T* from = &images.elements<T>()[plane * pixels];
        T* to = &output.elements<T>()[plane * points + first];
        for (int64_t i = 0; i < count; ++i) {
          T sum = 0;
          for (size_t tap = ends[i]; tap < ends[i + 1]; ++tap) sum += from[taps[tap].pixel] * taps[tap].weight;
          to[i] = sum;
        }
      }
    }
  });
}

}  // namespace

Type GridSample::infer(const Operands& in) const {
  require_one_of("mode", mode, {"linear", "nearest", "cubic"});
  require_one_of("padding_mode", padding_mode, {"zeros", "border", "reflection"});
  const Type& images = numbers(in, 0);
  const Type& grid = floats(in, 1);
  require(images.rank() >= 3 && images.rank() <= 8 && grid.rank() == images.rank() &&
              !never_equal(grid.shape[0], images.shape[0]) && !never_equal(grid.shape.back(), images.rank() - 2),
          "the grid {} does not fit the images {}", grid, images);
  require(std::count(images.shape.begin() + 2, images.shape.end(), 0) == 0, "the image is empty");
  Dims shape(grid.shape.begin(), grid.shape.end() - 1);
  shape.insert(shape.begin() + 1, images.shape[1]);
  return images.with_shape(std::move(shape));
}

void GridSample::evaluate(Tensors in, Tensors out) const {
  if (out[0].size() == 0) return;
  if (in[0].dtype() == DType::f32 && in[1].dtype() == DType::f32) return sample<float>(*this, in[0], in[1], out[0]);
  const Tensor wide(DType::f64, out[0].shape());
  sample<double>(*this, converted(in[0], DType::f64), converted(in[1], DType::f64), wide);
  copy_dense(converted(wide, out[0].dtype()), out[0]);
}

}  // namespace qfuse::ops
