#pragma once

#include <functional>

#include "graph/op.hpp"

namespace qfuse::ops {

struct Concat {
  static constexpr std::string_view name = "Concat";
  static constexpr std::string_view required = "axis";
  int64_t axis = 0;

  void fields(auto&& visit) { visit("axis", axis); }
  Type infer(const Operands& in) const;
  std::optional<Dims> contents(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// Inputs: data, and indices along `axis`.
struct Gather {
  static constexpr std::string_view name = "Gather";
  int64_t axis = 0;

  void fields(auto&& visit) { visit("axis", axis); }
  Type infer(const Operands& in) const;
  std::optional<Dims> contents(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// Inputs: data, and the sizes of the parts unless `num_outputs` is given.
struct Split {
  static constexpr std::string_view name = "Split";
  int64_t axis = 0;
  std::optional<int64_t> num_outputs{};

  void fields(auto&& visit) {
    visit("axis", axis);
    visit("num_outputs", num_outputs);
  }
  std::vector<Type> infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// Inputs: data, pads (all beginnings, then all ends; negative ones crop), and optionally a value and axes.
struct Pad {
  static constexpr std::string_view name = "Pad";
  std::string mode = "constant";

  void fields(auto&& visit) { visit("mode", mode); }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// A Pad's output as boxes, each of which is a strided view of the input or holds the value.
class PadBoxes {
 public:
  /// `in` are the operator's inputs, of which it reads the pads and the axes.
  PadBoxes(const Pad& pad, const Shape& input, Tensors in);

  /// At least the number of boxes.
  double count() const;
  using Visit = std::function<void(const std::optional<Layout>& from, const Layout& to)>;
  /// The output may end early along any axis.
  void for_each(const Layout& input, const Layout& output, const Visit& visit, int64_t axis = 0) const;

 private:
  /// Neighbouring positions along one axis of the output.
  struct Stretch {
    int64_t count;
    /// The first one's place in the input. Absent for the value.
    std::optional<int64_t> from{};
    int64_t step = 1;
  };

  std::vector<std::vector<Stretch>> axes_;
};

}  // namespace qfuse::ops
