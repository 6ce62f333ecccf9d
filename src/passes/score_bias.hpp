#pragma once

#include "base/attending.hpp"
#include "passes/score_grid.hpp"

namespace qfuse::passes {

/// Gathers what a file does to attention's scores, and gives it the cheapest form that means the same, also for a
/// query that sees no key.
class ScoreBias {
 public:
  using Spread = ScoreGrid::Spread;

  explicit ScoreBias(const ScoreGrid& grid) : grid_(grid) {}

  // These follow the file's order. Those that return false have met what no bias can express.

  bool multiply(float factor);
  bool add(const Spread& term, float factor);
  /// Puts a very low number in the place of the scores, except where `condition` is as `shows`.
  bool replace(const Spread& condition, bool shows, float sentinel);
  /// Zeroes the probabilities where the same condition has just replaced the scores.
  bool zero_replaced(const Value* condition, bool shows);

  struct Biases {
    Value* key = nullptr;
    Value* pair = nullptr;
  };
  /// Sets `causal`, and `blind` where that takes it.
  Biases emit(Match& m, Attending& attending) &&;

 private:
  struct Condition {
    Spread spread;
    bool nonzero;
  };
  /// Adds the sentinel wherever not all conditions hold.
  struct Mask {
    float sentinel;
    std::vector<Condition> shown{};
    /// One more of them.
    bool causal = false;
  };
  struct Addend {
    Spread spread;
    float factor;
  };

  void require(Mask& mask, const Spread& condition, bool nonzero, int depth = 0) const;
  void split(const Spread& term, float factor, int depth);
  bool split_choice(const Spread& term, float factor);
  bool is_for_keys(const Spread& spread) const;
  bool is_alone(const Mask& mask) const;
  Value* emit_mask(Match& m, float sentinel, std::span<const Condition> shown, bool causal) const;

  const ScoreGrid& grid_;
  std::vector<Mask> masks_;
  std::vector<Addend> addends_;
  /// Set while the last mask is one that replaced the scores.
  std::optional<Condition> replaced_;
  float replaced_by_ = 0;
};

}  // namespace qfuse::passes
