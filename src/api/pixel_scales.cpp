#include "api/pixel_scales.hpp"

#include <cmath>

namespace qfuse {
namespace {

/// The narrowest first. Those without options are only ever mistakes.
constexpr PixelScale scales[] = {
    {"pixels from 0 to 1, divided by 255 once more", "", 0, 1.0 / 255},
    {"pixels from 0 to 1 with a mean and std that are meant for 0 to 255", "", -2.15, -1.75},
    {"pixels from 0 to 1", "--pixel-range 1, without --mean and --std", 0, 1, 0.45, 0.26},
    {"pixels from -1 to 1", "--mean 0.5 --std 0.5", -1, 1, -0.1, 0.52},
    {"pixels less their mean and divided by their std", "--mean and --std, or --preprocess imagenet", -2.5, 2.8, 0,
     1.15},
    {"pixels from 0 to 255", "--pixel-range 255, without --mean and --std", 0, 255, 115, 66},
    {"pixels from 0 to 255 less their mean", "--pixel-range 255 with --mean", -128, 152, 0, 66},
    {"pixels from 0 to 255 with a mean and std that are meant for 0 to 1", "", -3, 1140},
};

}  // namespace

double PixelScale::distance_to(double other_mean, double other_deviation) const {
  if (options.empty()) return INFINITY;
  return std::abs(std::log(other_deviation / deviation)) + std::abs(other_mean - mean) / deviation;
}

const PixelScale* scale_with_range(double min, double max) {
  for (const PixelScale& scale : scales) {
    const double width = scale.max - scale.min;
    const double overshoot = 0.05 * width;  // Of a resize.
    if (min >= scale.min - overshoot && max <= scale.max + overshoot && max - min >= 0.4 * width) return &scale;
  }
  return nullptr;
}

const PixelScale* scale_with_moments(double mean, double deviation) {
  const PixelScale* nearest = nullptr;
  double least = 0.8;
  for (const PixelScale& scale : scales) {
    const double distance = scale.distance_to(mean, deviation);
    if (distance >= least) continue;
    nearest = &scale;
    least = distance;
  }
  return nearest;
}

}  // namespace qfuse
