#pragma once

#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "quantize/histogram.hpp"
#include "quantize/rounding.hpp"

namespace qfuse {

/// An activation whose channels can each have a scale of their own at no cost: the layer that makes it divides each
/// channel by a number, and the layers that read it multiply their weights by the same.
struct ScalableValue {
  const Multiplication* producer = nullptr;
  bool only_depthwise_readers = true;

  /// Empty where the calibration saw too little of each channel.
  std::vector<float> choose_divisors(const Histogram& histogram) const;
};

using ScalableValues = std::map<const Value*, ScalableValue>;

/// A divided value no longer equals the float model's, so it goes by that one's name with this at the end.
inline constexpr std::string_view divided_suffix = "_scaled";

/// What a value was divided by. A file's metadata keeps it, so that the value can still be compared with float.
struct Divisors {
  int64_t axis = 0;
  std::vector<float> values{};

  void store(Graph& graph, const Value& divided) const;
  static std::optional<Divisors> load(const Graph& graph, const Value& divided);
};

/// The values that only INT8 layers read, and that come from one through nothing but ReLUs and pools. There are none
/// where the user chose how scales are found.
ScalableValues find_scalable_values(const Graph& graph, std::span<const Multiplication> layers,
                                    std::span<const Rounding> roundings, const Recipe& recipe);

}  // namespace qfuse
