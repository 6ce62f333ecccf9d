#pragma once

#include <string_view>

namespace qfuse {

/// One of the usual ways to turn pixels into numbers.
struct PixelScale {
  std::string_view name;
  /// The image options that give it.
  std::string_view options;
  double min = 0;
  double max = 0;
  /// Of everyday photos.
  double mean = 0;
  double deviation = 0;

  /// How unlike photos on this scale are images with these moments: 0 for the same, and 1 for plainly another scale.
  double distance_to(double other_mean, double other_deviation) const;
};

/// The scale that images with this range are on, or null.
const PixelScale* scale_with_range(double min, double max);
/// The scale on which photos have about this mean and deviation, or null.
const PixelScale* scale_with_moments(double mean, double deviation);

}  // namespace qfuse
