#pragma once

#include <random>
#include <vector>

#include "base/arithmetic.hpp"
#include "quantize/layers.hpp"

namespace qfuse {

/// The means and the products of what a layer's weights multiply, from a few windows of each sample. Products are kept
/// only within blocks of neighbouring channels, so that time and memory grow linearly with the layer.
class InputMoments {
 public:
  /// Its elements are all the taps of some channels of one group, tap by tap.
  struct Block {
    int64_t group = 0;
    /// Within the group.
    Range channels;
    std::vector<double> sums{};
    std::vector<float> products{};

    /// As if each of its channels had been divided by a number.
    void divide_by(std::span<const float> divisors);
  };

  /// A block has about this many elements.
  static constexpr int64_t usual_block = 288;
  /// A token's channels are alike in pairs that may lie anywhere.
  static constexpr int64_t wide_block = 768;

  explicit InputMoments(const Multiplication& layer);
  /// For a product with rows of this many numbers.
  explicit InputMoments(int64_t inputs, int64_t block_size = usual_block) : inputs_per_group_(inputs) {
    add_blocks(1, block_size);
  }

  /// The layer's input, with its channels last.
  void add(const Tensor& input, int threads);

  /// In the order of the groups.
  const std::vector<Block>& blocks() const { return blocks_; }
  int64_t window_count() const { return windows_; }

 private:
  /// For each chosen window and each tap, the pixel that it reads, or -1 in the padding.
  std::vector<int64_t> choose_windows(const Shape& input);

  void add_blocks(int64_t groups, int64_t block_size);

  /// Null for a product.
  const Node* convolution_ = nullptr;
  int64_t inputs_per_group_;
  int64_t taps_ = 1;
  std::vector<Block> blocks_;
  int64_t windows_ = 0;
  std::mt19937_64 random_;  // NOLINT(cert-msc32-c,cert-msc51-cpp): the choice must repeat.
};

}  // namespace qfuse
