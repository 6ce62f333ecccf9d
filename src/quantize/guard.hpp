#pragma once

#include <memory>

#include "quantize/noise.hpp"
#include "quantize/quantize.hpp"
#include "quantize/rounding.hpp"
#include "runtime/program.hpp"

namespace qfuse {

/// Compares an INT8 graph with the float graph that it was copied from, without labels.
class Guard {
 public:
  /// `roundings` are those of the reference.
  Guard(const Graph& reference, const Graph& quantized, std::span<const Rounding> roundings, int threads);

  /// Returns whether the sample counts. One that is all zeros proves nothing, and neither does one that brings the INT8
  /// layers no numbers, or some that are not finite.
  bool add(const Sample& sample);
  int64_t sample_count() const { return samples_; }
  /// One for each output, or for each part of an output that is a concat. `tolerance` scales the accepted error.
  /// Refuses where that would vouch for something that was never compared.
  std::vector<OutputError> errors(double tolerance) const;

 private:
  /// A value that reaches an output unchanged, or the logits of one that holds scores.
  struct Probe {
    enum class Kind : uint8_t { plain, softmax, sigmoid, maybe_classes };

    std::string name;
    Kind kind = Kind::plain;
    SignalToNoise noise{};
    double weighted_shift = 0;
    double weight = 0;
    double top_scores = 0;
    int64_t rows = 0;
    int64_t agreeing_rows = 0;
    int64_t classes = 0;
    bool was_always_empty = true;

    void add(const Tensor& reference, const Tensor& result);
    bool has_scores() const;
  };

  /// What the two programs show, probe by probe.
  struct Watched {
    std::vector<Exposed> reference;
    std::vector<Exposed> quantized;
  };

  /// `twin` is the quantized graph's counterpart of `value`, as its reader sees it.
  void add_probes(const Value* value, const Value* twin, const std::string& name, const Graph& quantized,
                  Watched& watched);

  bool rounds_activations_;
  std::vector<Probe> probes_;
  std::unique_ptr<Program> reference_;
  std::unique_ptr<Program> quantized_;
  int64_t samples_ = 0;
};

/// Says which limit the error is past, if any.
std::optional<std::string> excess_of(const OutputError& error);

}  // namespace qfuse
