#pragma once

#include <span>

#include "api/html.hpp"
#include "api/report.hpp"

// The page's drawings. They place everything by percentages, so that they fit any width while text keeps its size.
namespace qfuse {

/// "0.42%", "130%": a layer's error, which spans many powers of ten.
std::string error_share(double error);

/// Each layer's error against its time, both by powers of ten. The layers in `numbered` are labelled with their place
/// in it. Empty if no layer has both.
Html layer_chart(const QuantizeReport& report, std::span<const size_t> numbered);

/// A bar filled to `share`, in the colour of the style `kind`.
Html bar(double share, std::string_view kind);

/// The part of a value's range that its levels cover.
Html range_bar(RealRange seen, RealRange kept);

}  // namespace qfuse
