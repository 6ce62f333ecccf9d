#pragma once

#include <vector>

#include "base/window_axis.hpp"

namespace qfuse::ops {

/// Lists what a window reads at each output position, for the plain evaluation of convolution and pooling. Positions
/// and indices are row-major within one channel.
class WindowWalk {
 public:
  struct Tap {
    int64_t input;
    int64_t kernel;
  };

  explicit WindowWalk(std::vector<WindowAxis> axes);

  int64_t input_size() const { return product_of(&WindowAxis::input); }
  int64_t kernel_size() const { return product_of(&WindowAxis::kernel); }
  int64_t output_size() const { return product_of(&WindowAxis::output); }

  void move_to(int64_t position);
  /// The taps that fall inside the input.
  const std::vector<Tap>& taps() const { return taps_; }
  /// How many fall inside the input or its padding.
  double padded_tap_count() const { return padded_tap_count_; }

 private:
  int64_t product_of(int64_t WindowAxis::* field) const;

  std::vector<WindowAxis> axes_;  // Always three.
  std::vector<Tap> taps_;
  double padded_tap_count_ = 0;
};

}  // namespace qfuse::ops
