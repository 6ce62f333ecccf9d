#include "quantize/token_statistics.hpp"

#include <algorithm>
#include <cmath>

namespace qfuse {
namespace {

constexpr int64_t kept_tokens = 256;

}  // namespace

TokenStatistics::TokenStatistics(int64_t channels) : magnitudes_(channels), tokens_(kept_tokens) {
  sums_.fill(std::vector<double>(channels));
}

void TokenStatistics::add(std::span<const float> values) {
  const size_t width = magnitudes_.size();
  std::vector<float> lowest(width);
  std::vector<float> highest(width);
  for (; !values.empty(); values = values.subspan(width)) {
    for (size_t channel = 0; channel < width; ++channel) {
      lowest[channel] = std::min(lowest[channel], values[channel]);
      highest[channel] = std::max(highest[channel], values[channel]);
    }
    for (size_t channel = 0; channel < width; ++channel) {
      const double value = values[channel];
      const double square = value * value;
      sums_[0][channel] += value;
      sums_[1][channel] += square;
      sums_[2][channel] += square * value;
      sums_[3][channel] += square * square;
    }
    tokens_.offer({values.data(), values.data() + width});
  }
  for (size_t channel = 0; channel < width; ++channel) {
    magnitudes_[channel] = std::max({magnitudes_[channel], highest[channel], -lowest[channel]});
    range_ = {std::min(range_.min, lowest[channel]), std::max(range_.max, highest[channel])};
  }
}

double TokenStatistics::moment(size_t power, size_t channel) const {
  return sums_.at(power - 1)[channel] / static_cast<double>(std::max<int64_t>(tokens_.offered(), 1));
}

std::vector<double> TokenStatistics::means() const {
  std::vector<double> means(magnitudes_.size());
  for (size_t channel = 0; channel < means.size(); ++channel) means[channel] = moment(1, channel);
  return means;
}

std::vector<double> TokenStatistics::spreads(std::span<const double> centres) const {
  std::vector<double> spreads;
  for (size_t channel = 0; const double c : centres) {
    spreads.push_back(std::sqrt(std::max(moment(2, channel) - c * (2 * moment(1, channel) - c), 0.0)));
    ++channel;
  }
  return spreads;
}

std::vector<double> TokenStatistics::reaches(std::span<const double> centres) const {
  std::vector<double> reaches;
  for (size_t channel = 0; const double c : centres) {
    const auto m = [&](size_t power) { return moment(power, channel); };
    reaches.push_back(std::pow(std::max(m(4) - c * (4 * m(3) - c * (6 * m(2) - c * (4 * m(1) - c))), 0.0), 0.25));
    ++channel;
  }
  return reaches;
}

}  // namespace qfuse
