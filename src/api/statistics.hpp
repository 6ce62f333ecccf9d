#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "quantize/quantile.hpp"

namespace qfuse {

/// The range, mean and deviation of the finite numbers that it is given.
class Spread {
 public:
  void add(double number) {
    if (!std::isfinite(number)) return;
    if (count_++ == 0) origin_ = number;
    min_ = std::min(min_, number);
    max_ = std::max(max_, number);
    sum_ += number - origin_;
    squares_ += (number - origin_) * (number - origin_);
  }

  int64_t count() const { return count_; }
  double min() const { return min_; }
  double max() const { return max_; }
  double mean() const { return origin_ + sum_ / count_; }
  double deviation() const { return std::sqrt(std::max(0.0, (squares_ - sum_ * sum_ / count_) / count_)); }
  double root_mean_square() const { return std::hypot(mean(), deviation()); }

 private:
  int64_t count_ = 0;
  double min_ = std::numeric_limits<double>::infinity();
  double max_ = -std::numeric_limits<double>::infinity();
  /// Sums are taken around the first number, so that a large mean does not swallow a small deviation.
  double origin_ = 0;
  double sum_ = 0;
  double squares_ = 0;
};

/// Keeps a few items from a stream of any length, evenly spaced in case it is sorted.
template <class Item>
class EvenDraw {
 public:
  /// `most` is even. Knowing the stream's length saves making items that would be dropped later.
  explicit EvenDraw(int64_t most, int64_t length = 0)
      : most_(most), stride_(std::max<int64_t>(1, (length + most - 1) / most)) {}

  /// Calls `make` only if the stream's next item is kept.
  void offer(const auto& make) {
    if (offered_++ % stride_ != 0) return;
    if (std::ssize(items_) == most_) {
      for (int64_t i = 1; i < most_ / 2; ++i) items_[i] = std::move(items_[2 * i]);
      items_.resize(most_ / 2);
      stride_ *= 2;
    }
    items_.push_back(make());
  }

  std::span<const Item> items() const { return items_; }

 private:
  int64_t most_;
  int64_t stride_;
  int64_t offered_ = 0;
  std::vector<Item> items_;
};

}  // namespace qfuse
