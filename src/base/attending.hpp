#pragma once

#include <cstdint>
#include <optional>

#include "base/row_rounding.hpp"

namespace qfuse {

/// softmax(queries * keys * scale + biases) * values, for each head.
struct Attending {
  /// What a query gets whose scores are all minus infinity.
  enum class Blind : uint8_t { nans, zeros, mean_of_values };

  int64_t heads = 1;
  /// Divides `heads`. Neighbouring heads share their keys and values.
  int64_t key_heads = 1;
  float scale = 1;
  /// Whether query i of q gives minus infinity to the keys behind i + k - q, of k.
  bool causal = false;
  Blind blind = Blind::nans;
  /// Of each head's part of each query, key and value. With it, the products are those of integers.
  std::optional<RowRounding> rounding{};

  /// Whether a key counts, given its bias and the highest of its sequence. The mildest mask in use is -10,000.
  static bool keeps(float bias, float highest) { return !(highest - bias > 9000); }
};

}  // namespace qfuse
