#pragma once

#include <optional>

#include "api/model.hpp"
#include "formats/samples/sample_reader.hpp"
#include "quantize/quantize.hpp"

namespace qfuse {

/// The quantizer's report, and what the result gains on this machine. None of it goes into the model's file.
struct QuantizeReport : Report {
  int64_t float_bytes = 0;
  int64_t int8_bytes = 0;
  /// The median time of one run on one of the samples, if there were any.
  std::optional<double> float_ms{};
  std::optional<double> int8_ms{};

  std::optional<double> speedup() const {
    return float_ms && int8_ms ? std::optional(*float_ms / *int8_ms) : std::nullopt;
  }
};

struct QuantizeJob : QuantizeOptions {
  /// Takes the place of `metric`, and gets models that are ready to run: the float one, then each INT8 candidate.
  std::function<double(const Model&)> model_metric{};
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
