#pragma once

#include "api/data_report.hpp"
#include "api/first_layers.hpp"

namespace qfuse {

/// What a few samples say about the scale of one input.
struct ScaleFinding {
  std::optional<Doubt> doubt{};
  /// The samples are so much too large that no later ones could make up for it.
  bool is_final = false;
  std::optional<double> expected_mean{};
  std::optional<double> expected_deviation{};
};

/// Compares what the samples bring to a model's first layers with what those were trained on.
ScaleFinding check_scale(const FirstLayers& layers, const Port& port, size_t input, std::span<const Sample> samples);

}  // namespace qfuse
