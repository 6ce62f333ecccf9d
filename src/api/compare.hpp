#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "api/model.hpp"
#include "quantize/noise.hpp"

namespace qfuse {

struct OutputDifference {
  std::string name;
  double snr_db = 0;
  double max_difference = 0;
};

/// An inner value that both models have.
struct LayerDifference {
  std::string value;
  /// The node that makes it in the first model.
  std::string node;
  /// The convolution or product that it comes from, if no other compared value lies between them. Else `node`.
  std::string layer{};
  double snr_db = 0;
  /// The worst of the compared values that it is made from.
  double before_db = 0;
};

/// How far a second model is from a first.
struct Comparison {
  std::vector<OutputDifference> outputs{};
  /// For classifiers: the share of samples with the same top class.
  std::optional<double> top1_agreement{};
  /// In the order in which they are computed.
  std::vector<LayerDifference> layers{};
  /// The first of `layers` that differs by more than float's own rounding.
  std::optional<LayerDifference> first_difference{};
  /// The few at which the error grows by the largest factor, and lasts. The largest first.
  std::vector<LayerDifference> jumps{};
  /// The first at which it grows by far more than rounding to INT8 usually adds.
  std::optional<LayerDifference> first_jump{};
};

/// Gathers a Comparison, batch by batch.
class Comparer {
 public:
  /// Refuses models whose inputs and outputs do not pair up.
  Comparer(const Model& first, const Model& second);

  void add_outputs(Tensors first, Tensors second, int64_t samples);
  /// Runs both models once more, with their inner values exposed.
  void add_layers(Tensors inputs);
  Comparison result() const;

 private:
  Model first_;
  Model second_;
  Comparison comparison_;
  /// For each output of the first model, the second's.
  std::vector<size_t> partners_;
  std::vector<SignalToNoise> output_noise_;
  std::vector<SignalToNoise> layer_noise_;
  /// The first model's value for each layer.
  std::vector<const Value*> values_;
  /// For each layer, what its channels were divided by in either model.
  std::vector<std::pair<std::vector<float>, std::vector<float>>> divisors_;
  std::unique_ptr<Program> first_exposed_;
  std::unique_ptr<Program> second_exposed_;
  int64_t classified_ = 0;
  int64_t agreed_ = 0;
};

}  // namespace qfuse
