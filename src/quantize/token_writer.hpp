#pragma once

#include <map>

#include "quantize/calibration.hpp"
#include "quantize/smoothing.hpp"
#include "quantize/weights.hpp"

namespace qfuse {

/// Writes the layers and the attention that get a scale for each token. It rounds each layer's weights only once.
class TokenWriter {
 public:
  /// It refers to `calibration`.
  TokenWriter(std::span<const Multiplication> layers, const Calibration& calibration);

  /// Changes a copy of the layers' graph, whose values keep their ids and their meaning.
  void write(Graph& graph, std::span<const Multiplication> layers);

 private:
  const RoundedWeights& weights_of(const Multiplication& layer);

  const Calibration& calibration_;
  /// By the value that is rounded.
  std::map<const Value*, Smoothing> smoothings_;
  std::map<const Node*, RoundedWeights> weights_;
};

}  // namespace qfuse
