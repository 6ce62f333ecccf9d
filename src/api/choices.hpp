#pragma once

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "quantize/recipe.hpp"

namespace qfuse {

/// The values of an option, by the names that the command line and Python give them.
template <class Value, size_t Count>
struct Choices {
  using Entry = std::pair<std::string_view, Value>;

  std::string_view option;
  std::array<Entry, Count> entries;

  std::string names(std::string_view separator) const { return join(entries, separator, &Entry::first); }

  Value named(std::string_view name) const {
    const auto entry = std::ranges::find(entries, name, &Entry::first);
    require(entry != entries.end(), "the {} '{}' is not one of: {}", option, name, names(", "));
    return entry->second;
  }
};

inline constexpr Choices<DType, 2> precisions{"precision", {{{"f32", DType::f32}, {"bf16", DType::bf16}}}};
inline constexpr Choices<Calibrator, 5> calibrations{"calibration",
                                                     {{{"mse", Calibrator::mse},
                                                       {"minmax", Calibrator::minmax},
                                                       {"entropy", Calibrator::entropy},
                                                       {"percentile", Calibrator::percentile},
                                                       {"none", Calibrator::none}}}};
inline constexpr Choices<Mode, 2> modes{"mode", {{{"smart", Mode::smart}, {"full", Mode::full}}}};
inline constexpr Choices<Granularity, 2> granularities{
    "granularity", {{{"channel", Granularity::channel}, {"tensor", Granularity::tensor}}}};

}  // namespace qfuse
