#pragma once

#include "api/model.hpp"
#include "api/report.hpp"
#include "formats/samples/sample_reader.hpp"
#include "quantize/quantize.hpp"

namespace qfuse {

struct QuantizeJob : QuantizeOptions {
  /// Takes the place of `metric`, and gets models that are ready to run: the float one, then each INT8 candidate.
  std::function<double(const Model&)> model_metric{};
  /// Signs of wrong preprocessing become warnings, as they do at an infinite tolerance.
  bool trusts_data = false;
  /// For samples on disk, as in EvalOptions.
  std::filesystem::path labels{};
  std::filesystem::path class_names{};
};

struct QuantizedModel {
  Model model;
  QuantizeReport report;
};

/// The result runs with the options of `model`, whose threads also do the work. A sample may lack the batch axis.
QuantizedModel quantize(const Model& model, SampleStream samples, QuantizeJob job = {});

/// The same for samples on disk. The result stores the image options of `calibration`, or else keeps those of `model`.
/// They apply to `validation` too. Either may have no paths.
QuantizedModel quantize(const Model& model, const DataSet& calibration,
                        const std::vector<std::filesystem::path>& validation, QuantizeJob job = {});

}  // namespace qfuse
