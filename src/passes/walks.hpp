#pragma once

#include <optional>
#include <vector>

#include "graph/rewrite.hpp"

// What a chain of views does, for all sizes at once.
namespace qfuse::passes {

/// The elements of a dense tensor in the order in which a view of it lists them. It has no shape, so a reshape leaves
/// it as it is, even one that no strides describe.
struct Walk {
  struct Run {
    Dim count;
    Dim stride;
    bool operator==(const Run&) const = default;
  };
  using Runs = std::vector<Run>;

  /// Nested loops, outermost first. None has a count of 1, or only continues the next.
  Runs runs;
  Dim offset{};

  bool operator==(const Walk&) const = default;
  static Walk dense(const Dims& shape);
  static Walk of(const std::vector<Runs>& axes, Dim offset = 0);

  /// The loops that make up each axis of this shape.
  std::optional<std::vector<Runs>> by_axis(const Dims& shape) const;
  /// Goes on from the first input of a view or a Split to that output of it.
  std::optional<Walk> into(const Value* output) const;
};

/// Whether it is a view or a Split.
bool picks_elements(const Node& node);

/// As a list, with -1 for a size that has no formula and is no axis of an earlier value.
Value* emit_sizes(Match& m, const Dims& sizes);
// These three give the value itself if it has the shape already.
Value* emit_reshape(Match& m, Value* value, const Dims& shape);
Value* emit_expand(Match& m, Value* value, const Dims& shape);
Value* emit_slice(Match& m, Value* value, int64_t axis, int64_t start, int64_t count);

/// As `emit`, unless a node before the root computes just that. For ONNX's operators.
Value* emit_once(Match& m, const Node& from, const Op& op, const std::vector<Value*>& inputs);

}  // namespace qfuse::passes
