#include "formats/samples/preprocess.hpp"

#include <algorithm>
#include <cmath>

#include "base/strided.hpp"
#include "ops/resize.hpp"

namespace qfuse {
namespace {

using Fit = ImageSettings::Fit;

constexpr int64_t imagenet_crop = 224;
constexpr int64_t imagenet_resize = 256;
constexpr std::array imagenet_mean{0.485F, 0.456F, 0.406F};
constexpr std::array imagenet_deviation{0.229F, 0.224F, 0.225F};

int64_t rounded_ratio(int64_t dividend, int64_t divisor) { return (2 * dividend + divisor) / (2 * divisor); }

/// ITU-R 601 luma, with Pillow's rounding.
Tensor to_grey(const Tensor& rgb) {
  Tensor grey(DType::u8, {rgb.shape()[0], rgb.shape()[1], 1});
  const uint8_t* pixel = rgb.elements<uint8_t>().data();
  for (uint8_t& level : grey.elements<uint8_t>()) {
    level = (19595 * pixel[0] + 38470 * pixel[1] + 7471 * pixel[2] + 32768) >> 16;
    pixel += 3;
  }
  return grey;
}

/// The middle `size` of `whole` positions. Halves round to even, as in torchvision.
Range middle(int64_t whole, int64_t size) {
  const int64_t begin = std::lrint(static_cast<double>(whole - size) / 2);
  return {begin, begin + size};
}

/// The middle `kept` pixels of an image that is scaled to `scaled` as Pillow's bilinear filter does.
Tensor resize_and_crop(const Tensor& image, ImageSize scaled, ImageSize kept) {
  const ImageSize original{image.shape()[0], image.shape()[1]};
  const Range rows = middle(scaled.height, kept.height);
  const Range columns = middle(scaled.width, kept.width);
  if (scaled == original)
    return gather_elements(
        image,
        Layout::dense(image.shape()).sliced(0, rows.begin, rows.size()).sliced(1, columns.begin, columns.size()));
  const ops::Resize resize{.antialias = 1, .exclude_outside = 1, .mode = "linear"};
  // Rows first: that pass sees the most pixels, and runs on whole vectors.
  const Tensor strip = resize.resample(image, 0, resize.taps({original.height, scaled.height}, rows));
  return resize.resample(strip, 1, resize.taps({original.width, scaled.width}, columns));
}

uint8_t to_level(uint8_t level) { return level; }
uint8_t to_level(float level) { return static_cast<uint8_t>(static_cast<int>(2 * level + 1) / 2); }

}  // namespace

Preprocessor::Preprocessor(ImageSettings settings, Type input)
    : settings_(std::move(settings)), input_(std::move(input)) {
  find_layout();
  complete_geometry();
  tabulate_levels();
  if (const std::optional<ImageSize> size = fixed_size()) require_accepted(*size);
}

void Preprocessor::find_layout() {
  require(input_.rank() == 3 || input_.rank() == 4, "the model takes {}, which is not an image", input_);
  const std::span<const Dim> axes = std::span(input_.shape).last(3);
  const auto counts_channels = [](const Dim& size) { return size == 1 || size == 3; };
  channels_last_ = counts_channels(axes[2]);
  require(channels_last_ != counts_channels(axes[0]),
          "the model takes {}, which does not show where an image's 1 or 3 channels go; pass .npy files", input_);
  channels_ = axes[channels_last_ ? 2 : 0].value();
  height_ = axes[channels_last_ ? 0 : 1];
  width_ = axes[channels_last_ ? 1 : 2];
}

void Preprocessor::complete_geometry() {
  std::optional<ImageSize> model_size;
  if (height_.is_constant() && width_.is_constant()) model_size = {height_.value(), width_.value()};
  if (settings_.fit == Fit::letterbox) {
    if (!settings_.size) settings_.size = model_size;
    require(settings_.size.has_value(), "the model takes images of any size, so --letterbox needs one");
  } else if (settings_.imagenet && settings_.fit != Fit::stretch) {
    if (!settings_.crop) settings_.crop = model_size.value_or(ImageSize{imagenet_crop, imagenet_crop});
    const auto enlarged = [](int64_t side) { return rounded_ratio(side * imagenet_resize, imagenet_crop); };
    if (!settings_.size) settings_.size = {enlarged(settings_.crop->height), enlarged(settings_.crop->width)};
    settings_.fit = Fit::cover;
  }
}

void Preprocessor::tabulate_levels() {
  std::vector<float> mean = settings_.mean;
  std::vector<float> deviation = settings_.deviation;
  float range = settings_.pixel_range.value_or(1);
  if (input_.dtype == DType::u8) {
    require(mean.empty() && deviation.empty(), "the model takes raw uint8 pixels, so --mean and --std do not apply");
    range = 255;
  } else {
    require(input_.dtype == DType::f32, "images become float32 or uint8, but the model takes {}", input_);
    const auto complete = [&](std::vector<float>& values, const std::array<float, 3>& preset) {
      if (!settings_.imagenet || !values.empty()) return;
      for (const float value : preset) values.push_back(value * range);
      if (settings_.bgr) std::ranges::reverse(values);
    };
    complete(mean, imagenet_mean);
    complete(deviation, imagenet_deviation);
  }
  require(std::ssize(mean) <= channels_ && std::ssize(deviation) <= channels_,
          "the model takes one channel, so --mean and --std need one number each");

  values_.resize(channels_);
  for (size_t channel = 0; channel < values_.size(); ++channel) {
    const float centre = mean.empty() ? 0 : mean[channel % mean.size()];
    const float spread = deviation.empty() ? 1 : deviation[channel % deviation.size()];
    for (int level = 0; level < 256; ++level)
      values_[channel][level] = (static_cast<float>(level) / (255 / range) - centre) / spread;
  }
}

void Preprocessor::require_accepted(ImageSize size) const {
  require(!never_equal(height_, size.height) && !never_equal(width_, size.width),
          "the model takes images of {}x{}, not {}; fit them with --resize, --crop or --letterbox", height_, width_,
          size);
}

std::optional<ImageSize> Preprocessor::fixed_size() const {
  if (settings_.crop) return settings_.crop;
  return settings_.fit == Fit::cover ? std::nullopt : settings_.size;
}

Shape Preprocessor::shape_for(ImageSize size) const {
  Shape shape = channels_last_ ? Shape{size.height, size.width, channels_} : Shape{channels_, size.height, size.width};
  if (input_.rank() == 4) shape.insert(shape.begin(), 1);
  return shape;
}

std::optional<Shape> Preprocessor::shape() const {
  const std::optional<ImageSize> size = fixed_size();
  return size ? std::optional(shape_for(*size)) : std::nullopt;
}

ImageSize Preprocessor::scaled_size(ImageSize original) const {
  if (settings_.fit == Fit::as_is) return original;
  const auto [height, width] = *settings_.size;
  if (settings_.fit == Fit::stretch) return {height, width};
  const bool wider = original.width * height > original.height * width;
  if (settings_.fit == Fit::cover)  // Rounds down, as torchvision does.
    return wider ? ImageSize{height, original.width * height / original.height}
                 : ImageSize{original.height * width / original.width, width};
  return wider ? ImageSize{std::max<int64_t>(1, rounded_ratio(original.height * width, original.width)), width}
               : ImageSize{height, std::max<int64_t>(1, rounded_ratio(original.width * height, original.height))};
}

/// Writes the values of `pixels` into the middle of `result`, and bars around them.
template <class T, class Level>
void Preprocessor::place(const Tensor& pixels, const Tensor& result, ImageSize size) const {
  const ImageSize inner{pixels.shape()[0], pixels.shape()[1]};
  const int64_t area = size.height * size.width;
  const int64_t step = channels_last_ ? channels_ : 1;
  const int64_t corner = (size.height - inner.height) / 2 * size.width + (size.width - inner.width) / 2;
  for (int64_t channel = 0; channel < channels_; ++channel) {
    const std::array<float, 256>& values = values_[channel];
    const Level* source = pixels.elements<Level>().data() + (settings_.bgr ? channels_ - 1 - channel : channel);
    T* plane = result.elements<T>().data() + (channels_last_ ? channel : channel * area);
    if (inner != size)
      for (int64_t i = 0; i < area; ++i) plane[i * step] = static_cast<T>(values[settings_.fill]);
    for (int64_t y = 0; y < inner.height; ++y) {
      T* row = plane + (corner + y * size.width) * step;
      for (int64_t x = 0; x < inner.width; ++x, source += channels_)
        row[x * step] = static_cast<T>(values[to_level(*source)]);
    }
  }
}

Tensor Preprocessor::operator()(const Tensor& image) const {
  const ImageSize scaled = scaled_size({image.shape()[0], image.shape()[1]});
  const ImageSize kept = settings_.crop.value_or(scaled);
  require(kept.height <= scaled.height && kept.width <= scaled.width,
          "at {} it is too small to crop to {}; enlarge it with --resize", scaled, kept);
  const ImageSize size = fixed_size().value_or(kept);
  require_accepted(size);

  const Tensor pixels = resize_and_crop(channels_ == 1 ? to_grey(image) : image, scaled, kept);
  Tensor result(input_.dtype, shape_for(size));
  const auto place_as = [&]<class T>(T) {
    pixels.dtype() == DType::u8 ? place<T, uint8_t>(pixels, result, size) : place<T, float>(pixels, result, size);
  };
  input_.dtype == DType::u8 ? place_as(uint8_t{}) : place_as(float{});
  return result;
}

}  // namespace qfuse
