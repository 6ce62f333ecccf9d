#pragma once

#include "graph/op.hpp"

// Operators that run graphs, which is the runtime's job: they have no plain evaluation. After the inputs that ONNX
// gives them come the outer values that their graphs use, which are the last inputs of those graphs too.
namespace qfuse::ops {

/// Input 0 is the condition.
struct If {
  static constexpr std::string_view name = "If";
  static constexpr bool takes_any_type = true;
  Subgraph then_branch{};
  Subgraph else_branch{};

  void fields(auto&& visit) {
    visit("then_branch", then_branch);
    visit("else_branch", else_branch);
  }
  std::vector<Type> infer(const Operands& in) const;
};

/// Refuses anything but one boolean.
std::optional<bool> known_condition(const Fact& condition);
/// The branch that `op` takes, if it is an If and its condition is known.
const Graph* known_branch(const Op& op, const Operands& in);

/// Inputs: optionally the most trips, optionally the first condition, and the values that are carried along. The body
/// takes the trip's number, the condition and those values, and gives the next condition, the next values, and further
/// outputs that are stacked.
struct Loop {
  static constexpr std::string_view name = "Loop";
  static constexpr bool takes_any_type = true;
  static constexpr int64_t first_carried = 2;
  Subgraph body{};

  void fields(auto&& visit) { visit("body", body); }
  std::vector<Type> infer(const Operands& in) const;
};

/// Inputs: the values that are carried along, then those that are scanned. The body takes the first kind and one slice
/// of each of the second, and gives the next values, and further outputs that are stacked.
struct Scan {
  static constexpr std::string_view name = "Scan";
  static constexpr bool takes_any_type = true;
  Subgraph body{};
  int64_t num_scan_inputs = 0;
  using List = std::optional<std::vector<int64_t>>;
  List scan_input_axes{};
  List scan_input_directions{};
  List scan_output_axes{};
  List scan_output_directions{};

  void fields(auto&& visit) {
    visit("body", body);
    visit("num_scan_inputs", num_scan_inputs);
    visit("scan_input_axes", scan_input_axes);
    visit("scan_input_directions", scan_input_directions);
    visit("scan_output_axes", scan_output_axes);
    visit("scan_output_directions", scan_output_directions);
  }
  std::vector<Type> infer(const Operands& in) const;
  int64_t carried() const;
  /// An entry of one of the lists, which default to zeros.
  static int64_t entry(const List& list, int64_t index);
};

/// The branches of an If, or the body of a Loop or a Scan.
std::vector<const Graph*> graphs_of(const Op& op);
/// What holds for the inputs of those graphs, on every trip.
std::vector<Fact> inner_inputs(const Op& op, const Operands& in);

/// The type of one slice along an axis, without that axis.
Type slice_type(Type whole, int64_t axis);

}  // namespace qfuse::ops
