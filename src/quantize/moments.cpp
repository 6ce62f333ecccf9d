#include "quantize/moments.hpp"

#include "base/thread_pool.hpp"
#include "kernels/onednn/gram.hpp"
#include "ops/conv.hpp"

namespace qfuse {
namespace {

constexpr int64_t windows_per_sample = 128;
/// A larger window would need gigabytes. Such a layer's weights are rounded one by one.
constexpr int64_t max_block_size = 1024;

/// Windows and pixels count through the whole batch. -1 in the padding.
int64_t pixel_of(std::span<const WindowAxis> axes, int64_t window, int64_t tap) {
  if (axes.empty()) return window;
  const WindowAxis& last = axes.back();
  const int64_t row = pixel_of(axes.first(axes.size() - 1), window / last.output, tap / last.kernel);
  const int64_t column = last.source(window % last.output, tap % last.kernel);
  return row >= 0 && column >= 0 && column < last.input ? row * last.input + column : -1;
}

}  // namespace

void InputMoments::Block::divide_by(std::span<const float> divisors) {
  std::vector<float> factors(sums.size());
  for (size_t i = 0; i < sums.size(); ++i) sums[i] *= factors[i] = 1 / divisors[i % divisors.size()];
  if (products.empty()) return;
  for (float* product = products.data(); const float row : factors)
    for (const float column : factors) *product++ *= row * column;
}

InputMoments::InputMoments(const Multiplication& layer)
    : convolution_(layer.node->op.is<ops::Conv>() ? layer.node : nullptr),
      inputs_per_group_(layer.weights().shape()[1 - layer.map.output_axis]),
      taps_(element_count(std::span(layer.weights().shape()).subspan(2))) {
  add_blocks(layer.map.groups, usual_block);
}

void InputMoments::add_blocks(int64_t groups, int64_t block_size) {
  const int64_t parts = std::min(inputs_per_group_, ceil_div(inputs_per_group_ * taps_, block_size));
  for (int64_t group = 0; group < groups; ++group)
    for (int64_t part = 0; part < parts; ++part) {
      Block& block = blocks_.emplace_back(group, split_evenly(inputs_per_group_, parts, part));
      const int64_t size = block.channels.size() * taps_;
      block.sums.resize(size);
      if (size <= max_block_size) block.products.resize(size * size);
    }
}

std::vector<int64_t> InputMoments::choose_windows(const Shape& input) {
  std::vector<WindowAxis> axes;
  int64_t windows = element_count(input) / input.back();
  if (convolution_) {
    Shape image = input;
    std::rotate(image.begin() + 1, image.end() - 1, image.end());
    const Shape& weights = convolution_->input(1)->constant.shape();
    axes = convolution_->op.as<ops::Conv>()->window.axes(image, {weights.begin() + 2, weights.end()});
    windows = input[0];
    for (const WindowAxis& axis : axes) windows *= axis.output;
  }

  std::vector<int64_t> pixels;
  for (int64_t index = 0, count = std::min(windows, windows_per_sample); index < count; ++index) {
    const Range stretch = split_evenly(windows, count, index);
    const int64_t window = stretch.begin + static_cast<int64_t>(random_() % stretch.size());
    for (int64_t tap = 0; tap < taps_; ++tap) pixels.push_back(pixel_of(axes, window, tap));
  }
  return pixels;
}

void InputMoments::add(const Tensor& input, int threads) {
  const std::vector<int64_t> pixels = choose_windows(input.shape());
  const int64_t windows = std::ssize(pixels) / taps_;
  if (windows == 0) return;
  const float* values = input.elements<float>().data();
  parallel_for(std::ssize(blocks_), threads, [&](int64_t index) {
    Block& block = blocks_[index];
    const int64_t width = block.channels.size();
    const int64_t size = width * taps_;
    std::vector<float> rows(windows * size);
    for (int64_t i = 0; i < std::ssize(pixels); ++i)
      if (pixels[i] >= 0)
        std::copy_n(values + pixels[i] * input.shape().back() + block.group * inputs_per_group_ + block.channels.begin,
                    width, &rows[i * width]);
    for (int64_t window = 0; window < windows; ++window)
      for (int64_t i = 0; i < size; ++i) block.sums[i] += rows[window * size + i];
    if (!block.products.empty()) kernels::add_gram_matrix(rows.data(), windows, size, block.products.data());
  });
  windows_ += windows;
}

}  // namespace qfuse
