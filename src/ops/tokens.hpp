#pragma once

#include <vector>

#include "base/attending.hpp"
#include "graph/op.hpp"

// The operators that passes make of a transformer's blocks.

namespace qfuse::ops {

/// Gives the floats that bytes with a scale for each line along `axis` stand for.
struct RoundRows {
  static constexpr std::string_view name = "RoundRows";
  /// Not negative.
  int64_t axis = 0;
  RowRounding rounding{};

  Type infer(const Operands& in) const { return in[0]; }
  void evaluate(Tensors in, Tensors out) const;
};

/// Gives those bytes themselves, for the last axis, in rows of `scaled_row_bytes`. Only a Layer can read such a row.
struct QuantizeRows {
  static constexpr std::string_view name = "Quantize";
  RowRounding rounding{};
  /// What each channel is multiplied by and moved by first, or both empty.
  std::vector<float> scale{};
  std::vector<float> bias{};

  Type infer(const Operands& in) const;
};

/// Attention in float32. Queries, keys and values are each [batch, tokens, heads * size] or [batch, heads, tokens,
/// size], and the result is [batch, queries, heads * size of a value]. The other inputs are optional.
struct Attend {
  static constexpr std::string_view name = "Attention";
  enum Input : uint8_t {
    queries,
    keys,
    values,
    /// Broadcasts to [batch, 1, 1, keys]. A key that `Attending::keeps` does not keep is never read.
    key_bias,
    /// Broadcasts to [batch, heads, queries, keys].
    pair_bias,
    /// For packed tokens: int64 [tokens], in rising order, each `sequence * length + position`. They include all keys
    /// that are kept. The key bias is then [batch, 1, 1, length], and the keys and values are [1, tokens, heads *
    /// size].
    places,
  };
  Attending attending{};
  /// Whether the queries and the result are packed too.
  bool packs_queries = false;

  Type infer(const Operands& in) const;
  Dim multiply_adds(const Operands& in, const Type& output) const;
};

}  // namespace qfuse::ops
