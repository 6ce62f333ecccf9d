#pragma once

#include "ops/tokens.hpp"
#include "passes/walks.hpp"

namespace qfuse::passes {

/// The queries, keys or values of attention, followed back through views, scales and a rounding.
class AttentionOperand {
 public:
  enum class Role : uint8_t { queries, transposed_keys, values };

  /// It stops behind a rounding, unless `through_rounding`.
  AttentionOperand(Value* operand, Role role, bool through_rounding);

  /// The product of the scalars on the way.
  float scale() const { return scale_; }
  /// Set if it has passed one that rounds each head's part of each token.
  const std::optional<RowRounding>& rounding() const { return rounding_; }
  /// Whether it is bytes under one scale, which the products can take as they are.
  bool is_dequantized() const;

  /// How many heads its source has in a row, where its leading axes hold both batch and heads.
  std::optional<int64_t> heads_in_source() const;
  /// Its matrices may hold the tokens of several heads, one below the other.
  void unstack(const Dim& tokens) { tokens_ = tokens; }
  /// How many neighbours among its `heads` are the same.
  int64_t repeats(const Dim& batch, int64_t heads) const;
  /// Gives it a form that Attend takes, with one of each `repeats` heads.
  Value* emit(Match& m, const Dim& batch, int64_t heads, int64_t repeats) const;

 private:
  /// The walk through `chain_[start]` that gives [..., tokens, size].
  std::optional<Walk> walk_from(size_t start) const;
  std::optional<std::vector<Walk::Runs>> axes_from(size_t start, const Dim& batch, int64_t heads,
                                                   int64_t repeats) const;
  Value* emit_operand(Match& m) const;

  Role role_;
  /// From the source to the operand. The nodes in between are views, or leave each element in its place.
  std::vector<Value*> chain_;
  /// The place in it of the last value before the first scale or rounding.
  size_t last_plain_ = 0;
  Dim tokens_;
  Dim size_;
  float scale_ = 1;
  std::optional<RowRounding> rounding_;
};

/// For a Mul or a Div of this value by a positive constant: the factor.
std::optional<float> positive_factor(const Node& node, const Value* value);

}  // namespace qfuse::passes
