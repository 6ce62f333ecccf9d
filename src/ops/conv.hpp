#pragma once

#include "graph/op.hpp"
#include "ops/window.hpp"

namespace qfuse::ops {

/// Inputs: image [batch, channels, spatial...], weights [filters, channels / group, kernel...], optional bias.
struct Conv {
  static constexpr std::string_view name = "Conv";
  Window window{};
  int64_t group = 1;

  void fields(auto&& visit) {
    window.fields(visit);
    visit("group", group);
  }
  Type infer(const Operands& in) const;
  Dim multiply_adds(const Operands& in, const Type& output) const;
  void evaluate(Tensors in, Tensors out) const;
};

}  // namespace qfuse::ops
