#pragma once

#include <string>
#include <vector>

#include "runtime/program.hpp"

namespace qfuse {

/// A value that reaches an output unchanged, or the logits of one that holds scores.
struct Probe {
  enum class Kind : uint8_t { plain, softmax, sigmoid, maybe_classes };
  /// What kind of model it belongs to, which sets its limits.
  enum class Task : uint8_t {
    any,
    /// It has scores for each place, and nothing else.
    mask,
    /// It has scores for each place, and other numbers beside them.
    detection,
    /// It makes an image of an image.
    picture,
    /// It has attention, and is none of the above.
    tokens,
  };

  std::string name;
  Kind kind = Kind::plain;
  /// With the axis of its classes last.
  Exposed value{};
  Task task = Task::any;
  /// Whether it is one row of features for each sample.
  bool is_row = false;
};

/// One for each output, or for each part of an output that is a concat or a choice among values. `copy` is `graph`, or
/// was made from it; the probes are its values.
std::vector<Probe> find_probes(const Graph& graph, const Graph& copy);

}  // namespace qfuse
