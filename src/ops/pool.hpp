#pragma once

#include "graph/op.hpp"
#include "ops/window.hpp"

namespace qfuse::ops {

/// Without the second output, the indices, which is all that `storage_order` is about.
struct MaxPool {
  static constexpr std::string_view name = "MaxPool";
  Window window{};
  int64_t ceil_mode = 0;
  int64_t storage_order = 0;

  void fields(auto&& visit) {
    window.fields(visit);
    visit("ceil_mode", ceil_mode);
    visit("storage_order", storage_order);
  }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// With that output: where each maximum first occurs, counted over the whole input.
struct MaxPoolWithIndices {
  static constexpr std::string_view name = MaxPool::name;
  MaxPool pool{};

  void fields(auto&& visit) { pool.fields(visit); }
  std::vector<Type> infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct AveragePool {
  static constexpr std::string_view name = "AveragePool";
  Window window{};
  int64_t ceil_mode = 0;
  int64_t count_include_pad = 0;

  void fields(auto&& visit) {
    window.fields(visit);
    visit("ceil_mode", ceil_mode);
    visit("count_include_pad", count_include_pad);
  }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// The p-norm of each window.
struct LpPool {
  static constexpr std::string_view name = "LpPool";
  Window window{};
  int64_t ceil_mode = 0;
  int64_t p = 2;

  void fields(auto&& visit) {
    window.fields(visit);
    visit("ceil_mode", ceil_mode);
    visit("p", p);
  }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct GlobalAveragePool {
  static constexpr std::string_view name = "GlobalAveragePool";
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct GlobalMaxPool {
  static constexpr std::string_view name = "GlobalMaxPool";
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

}  // namespace qfuse::ops
