#include "quantize/clipping.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace qfuse {
namespace {

constexpr int candidates = 96;
constexpr double shrink_per_candidate = 0.96;
/// Clipping errors share a sign and come in patches, so they add up in the next layer where rounding errors cancel.
constexpr double clipping_penalty = 1.5;

using Ends = std::array<double, 2>;

/// The magnitudes on one side of zero, with running sums from the largest down.
class Side {
 public:
  Side(const std::vector<Mass>& masses, double sign) {
    for (const auto& [value, weight] : masses)
      if (value * sign > 0) sums_.push_back({value * sign, weight, weight * value * sign, weight * value * value});
    std::ranges::stable_sort(sums_, std::greater{}, &Sums::magnitude);
    for (size_t i = 1; i < sums_.size(); ++i) {
      sums_[i].weights += sums_[i - 1].weights;
      sums_[i].values += sums_[i - 1].values;
      sums_[i].squares += sums_[i - 1].squares;
    }
  }

  double error(double limit, double step) const {
    const Sums clipped = above(limit);
    // What is smaller than the usual rounding error becomes zero, and loses no more than itself.
    const Sums rounded = above(step / std::sqrt(12));
    return clipping_penalty * (clipped.squares - 2 * limit * clipped.values + limit * limit * clipped.weights) +
           rounded.weights * step * step / 12 + above(0).squares - rounded.squares;
  }

 private:
  struct Sums {
    double magnitude = 0;
    double weights = 0;
    double values = 0;
    double squares = 0;
  };

  Sums above(double limit) const {
    const auto end = std::ranges::lower_bound(sums_, limit, std::greater{}, &Sums::magnitude);
    return end == sums_.begin() ? Sums{} : end[-1];
  }

  std::vector<Sums> sums_;
};

}  // namespace

RealRange least_error_range(const std::vector<Mass>& masses, RealRange whole) {
  const Side below(masses, -1);
  const Side above(masses, 1);
  const auto error_of = [&](const Ends& ends) {
    const double step = (ends[1] - ends[0]) / 255;
    return below.error(-ends[0], step) + above.error(ends[1], step);
  };
  Ends best{whole.min, whole.max};
  double least = error_of(best);
  // One end at a time.
  for (const int side : {1, 0, 1}) {
    Ends trial = best;
    trial[side] = side == 0 ? whole.min : whole.max;
    for (int candidate = 0; candidate < candidates && trial[side] != 0;
         ++candidate, trial[side] *= shrink_per_candidate)
      if (const double error = error_of(trial); error < least) {
        least = error;
        best = trial;
      }
  }
  return {static_cast<float>(best[0]), static_cast<float>(best[1])};
}

}  // namespace qfuse
