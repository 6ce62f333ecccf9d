#pragma once

#include "api/model.hpp"
#include "api/report.hpp"
#include "base/progress.hpp"

namespace qfuse {

/// Fills in the times of both models on one sample: of a whole run, and of each of the report's layers.
void measure_speed(const Model& original, const Model& int8, Tensors sample, const Progress& progress,
                   QuantizeReport& report);

}  // namespace qfuse
