#pragma once

#include "graph/op.hpp"

namespace qfuse::ops {

/// An input and an output under one shape, so that a strided copy leads from the first to the second.
using LayoutPair = std::pair<Layout, Layout>;

/// For an output whose sizes are multiples of the input's: it repeats each axis as a `whole`, or else each element.
LayoutPair repeating(const Layout& input, const Layout& output, bool whole);

/// Inputs: data, and how often to repeat each axis.
struct Tile {
  static constexpr std::string_view name = "Tile";
  Type infer(const Operands& in) const;
  LayoutPair pair(const Layout& input, const Layout& output) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// Spreads channels over blocks of pixels.
struct DepthToSpace {
  static constexpr std::string_view name = "DepthToSpace";
  static constexpr std::string_view required = "blocksize";
  int64_t blocksize = 0;
  /// The place in the block is the slower part of a channel's index, or with "CRD" the faster one.
  std::string mode = "DCR";

  void fields(auto&& visit) {
    visit("blocksize", blocksize);
    visit("mode", mode);
  }
  Type infer(const Operands& in) const;
  LayoutPair pair(const Layout& input, const Layout& output) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// Undoes DepthToSpace in its "DCR" mode.
struct SpaceToDepth {
  static constexpr std::string_view name = "SpaceToDepth";
  static constexpr std::string_view required = "blocksize";
  int64_t blocksize = 0;

  void fields(auto&& visit) { visit("blocksize", blocksize); }
  Type infer(const Operands& in) const;
  LayoutPair pair(const Layout& input, const Layout& output) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// Inputs: data, and for each sequence the number of steps to reverse.
struct ReverseSequence {
  static constexpr std::string_view name = "ReverseSequence";
  int64_t batch_axis = 1;
  int64_t time_axis = 0;

  void fields(auto&& visit) {
    visit("batch_axis", batch_axis);
    visit("time_axis", time_axis);
  }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

}  // namespace qfuse::ops
