#pragma once

#include "quantize/quantize.hpp"

namespace qfuse {

/// Tells the padding at the end of a sequence from its tokens. It goes by a mask: an input that reaches the scores of
/// attention without passing a layer or a table, and that holds ones and then zeros.
class Padding {
 public:
  /// It refers to the graph.
  explicit Padding(const Graph& graph);

  /// The sample without its padding, if the model takes that.
  Sample trimmed(Sample sample) const;
  /// A value of the run on that sample, without the padded positions.
  Tensor real_part(const Tensor& value, const Sample& sample) const;

 private:
  struct Lengths {
    int64_t real = 0;
    int64_t padded = 0;
  };

  /// Absent for a sample without padding, and for one of several sequences.
  std::optional<Lengths> lengths_of(const Sample& sample) const;

  const Graph& graph_;
  /// Indices of inputs.
  std::vector<size_t> masks_;
};

}  // namespace qfuse
