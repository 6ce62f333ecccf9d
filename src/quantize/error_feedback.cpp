#include "quantize/error_feedback.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

namespace qfuse {
namespace {

/// Inputs are noisier in INT8 than in the float run that was measured, so no correlation is trusted fully.
constexpr double damping = 0.01;
/// Few windows show correlations that aren't there.
constexpr double damping_per_element = 0.25;

/// L of H = L D L', or nothing if H is not positive definite.
std::vector<float> unit_lower_factor(std::vector<double> h, int64_t size) {
  std::vector<float> lower(size * size);
  std::vector<double> column(size);
  for (int64_t j = 0; j < size; ++j) {
    const double pivot = h[j * size + j];
    if (!(pivot > 0 && pivot < std::numeric_limits<double>::infinity())) return {};
    for (int64_t i = j + 1; i < size; ++i) {
      column[i] = h[i * size + j];
      const double factor = column[i] / pivot;
      lower[i * size + j] = static_cast<float>(factor);
      for (int64_t k = j + 1; k <= i; ++k) h[i * size + k] -= factor * column[k];
    }
  }
  return lower;
}

}  // namespace

ErrorFeedback::ErrorFeedback(const InputMoments::Block& block, int64_t windows, bool centred)
    : order_(block.sums.size()) {
  std::iota(order_.begin(), order_.end(), 0);
  if (block.products.empty() || windows < 2 || !all_finite(block.products)) return;
  const int64_t size = std::ssize(order_);
  const auto count = static_cast<double>(windows);
  const auto covariance = [&](int64_t a, int64_t b) {
    return block.products[a * size + b] - (centred ? block.sums[a] * block.sums[b] / count : 0);
  };
  std::ranges::stable_sort(order_, {}, [&](int64_t element) { return covariance(element, element); });

  std::vector<double> h(size * size);
  double trace = 0;
  for (int64_t i = 0; i < size; ++i) {
    for (int64_t j = 0; j <= i; ++j) h[i * size + j] = covariance(order_[i], order_[j]);
    trace += h[i * size + i];
  }
  const double added = trace * (damping / static_cast<double>(size) + damping_per_element / count);
  for (int64_t i = 0; i < size; ++i) h[i * size + i] += added;
  lower_ = unit_lower_factor(std::move(h), size);
}

}  // namespace qfuse
