#pragma once

#include <atomic>

#include "graph/op.hpp"

namespace qfuse::ops {

/// Each evaluation draws new numbers. With a seed, every load of the model gives the same series of draws.
struct Random {
  static constexpr bool is_random = true;
  std::optional<int64_t> dtype{};
  std::optional<float> seed{};
  std::shared_ptr<std::atomic<uint32_t>> draws = std::make_shared<std::atomic<uint32_t>>();

  void fields(auto&& visit) {
    visit("dtype", dtype);
    visit("seed", seed);
  }
  /// The floats of that shape, of the type `dtype` or else `otherwise`.
  Type float_type(Dims shape, DType otherwise) const;
};

struct RandomNormalLike : Random {
  static constexpr std::string_view name = "RandomNormalLike";
  float mean = 0;
  float scale = 1;

  void fields(auto&& visit) {
    Random::fields(visit);
    visit("mean", mean);
    visit("scale", scale);
  }
  Type infer(const Operands& in) const { return float_type(in[0].shape, in[0].dtype); }
  void evaluate(Tensors in, Tensors out) const;
};

struct RandomUniformLike : Random {
  static constexpr std::string_view name = "RandomUniformLike";
  float low = 0;
  float high = 1;

  void fields(auto&& visit) {
    Random::fields(visit);
    visit("low", low);
    visit("high", high);
  }
  Type infer(const Operands& in) const { return float_type(in[0].shape, in[0].dtype); }
  void evaluate(Tensors in, Tensors out) const;
};

/// Draws classes for each row of logits.
struct Multinomial : Random {
  static constexpr std::string_view name = "Multinomial";
  int64_t sample_size = 1;

  void fields(auto&& visit) {
    Random::fields(visit);
    visit("sample_size", sample_size);
  }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

}  // namespace qfuse::ops
