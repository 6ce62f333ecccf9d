#pragma once

#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "quantize/calibration.hpp"

namespace qfuse {

/// A divided value no longer equals the float model's, so it goes by that one's name with this at the end.
inline constexpr std::string_view divided_suffix = "_scaled";

/// What a value was divided by. A file's metadata keeps it, so that the value can still be compared with float.
struct Divisors {
  int64_t axis = 0;
  std::vector<float> values{};

  void store(Graph& graph, const Value& divided) const;
  static std::optional<Divisors> load(const Graph& graph, const Value& divided);
};

/// A number for each channel to be divided by, so that small channels get more of a rounded value's levels, and the
/// range of each rounded value after that.
class ChannelScales {
 public:
  /// It refers to `links`.
  ChannelScales(const ChannelLinks& links, std::span<const Multiplication> layers, std::span<const Rounding> roundings,
                const Calibration& calibration);

  /// In the order of `ChannelLinks::groups_of`. Empty if they are all 1.
  std::vector<float> divisors_of(const Value* value) const;
  /// Absent for a value that was neither measured nor given a range.
  std::optional<RealRange> range_of(const Value* value) const;
  /// What the levels of its widest channel cover, undivided.
  RealRange widest_range_of(const Value* value) const;
  const ChannelLinks& links() const { return links_; }

 private:
  /// Widens the value's groups until they hold these widths, up to a factor that all its channels share.
  void make_room(const Value* value, std::span<const double> widths);

  const ChannelLinks& links_;
  /// By group. Zero until some value asks for one.
  std::vector<float> divisors_;
  std::map<const Value*, RealRange> ranges_;
};

}  // namespace qfuse
