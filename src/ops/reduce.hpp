#pragma once

#include "graph/op.hpp"

namespace qfuse::ops {

/// Inputs: data, and optionally axes. Each reduction is defined in reduce.cpp by what it does with one group.
template <class Kind>
struct Reduce {
  static constexpr std::string_view name = Kind::name;
  int64_t keepdims = 1;
  int64_t noop_with_empty_axes = 0;

  void fields(auto&& visit) {
    visit("keepdims", keepdims);
    visit("noop_with_empty_axes", noop_with_empty_axes);
  }
  std::vector<int64_t> axes(const Operands& in) const;
  Type infer(const Operands& in) const;
  std::optional<Dims> contents(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

namespace reduction {
struct Mean {
  static constexpr std::string_view name = "ReduceMean";
};
struct Sum {
  static constexpr std::string_view name = "ReduceSum";
};
struct Max {
  static constexpr std::string_view name = "ReduceMax";
};
struct Min {
  static constexpr std::string_view name = "ReduceMin";
};
struct Prod {
  static constexpr std::string_view name = "ReduceProd";
};
struct L1 {
  static constexpr std::string_view name = "ReduceL1";
};
struct L2 {
  static constexpr std::string_view name = "ReduceL2";
};
struct SumSquare {
  static constexpr std::string_view name = "ReduceSumSquare";
};
}  // namespace reduction

using ReduceMean = Reduce<reduction::Mean>;
using ReduceSum = Reduce<reduction::Sum>;
using ReduceMax = Reduce<reduction::Max>;
using ReduceMin = Reduce<reduction::Min>;
using ReduceProd = Reduce<reduction::Prod>;
using ReduceL1 = Reduce<reduction::L1>;
using ReduceL2 = Reduce<reduction::L2>;
using ReduceSumSquare = Reduce<reduction::SumSquare>;

}  // namespace qfuse::ops
