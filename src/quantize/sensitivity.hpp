#pragma once

#include "quantize/cost.hpp"
#include "quantize/deviation.hpp"
#include "quantize/qdq.hpp"

namespace qfuse {

/// What rounding one layer alone does to each probe. It is empty for a layer that stays float.
using Sensitivity = std::vector<Deviation>;

/// One for each of the selection's layers, on as many of the samples as a few seconds allow.
std::vector<Sensitivity> measure_layers(const Graph& prepared, const Selection& selection,
                                        std::span<const Rounding> roundings, QdqWriter& writer,
                                        std::span<const Sample> samples, const QuantizeOptions& options);

}  // namespace qfuse
