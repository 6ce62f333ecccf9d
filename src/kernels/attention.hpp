#pragma once

#include <array>
#include <functional>

#include "base/attending.hpp"
#include "base/cpu.hpp"

namespace qfuse::kernels {

/// Attention on floats, a few queries at a time. A query's result depends only on the keys that count for it.
struct Attention {
  /// In elements, along [batch, head, token, feature] or [batch, head, query, key]. Features are dense.
  using Strides = std::array<int64_t, 4>;

  Attending attending{};
  int64_t batch = 1;
  /// Of one sequence, with its padding.
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;
  Strides query_strides{};
  Strides key_strides{};
  Strides value_strides{};
  Strides output_strides{};
  Strides key_bias_strides{};
  Strides pair_bias_strides{};
  /// How many places there are, if the keys and the values are packed.
  int64_t packed_tokens = 0;
  bool packs_queries = false;

  struct Operands {
    const float* queries = nullptr;
    const float* keys = nullptr;
    const float* values = nullptr;
    /// These three may be null. A place is `sequence * keys + position`, and they rise.
    const float* key_bias = nullptr;
    const float* pair_bias = nullptr;
    const int64_t* places = nullptr;
    float* output = nullptr;
  };
};

using AttentionKernel = std::function<void(const Attention::Operands&)>;

/// A rounding must be symmetric, within 127 levels.
AttentionKernel plan_attention(const Attention& attention, int64_t multiply_adds, Isa isa, int threads);

}  // namespace qfuse::kernels
