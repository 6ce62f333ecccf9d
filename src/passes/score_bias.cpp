#include "passes/score_bias.hpp"

#include <cmath>
#include <limits>
#include <utility>

#include "base/float16.hpp"
#include "ops/element_type.hpp"
#include "ops/indexing.hpp"
#include "ops/logic.hpp"
#include "ops/movement.hpp"
#include "ops/series.hpp"
#include "passes/vocabulary.hpp"
#include "passes/walks.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;
using Spread = ScoreGrid::Spread;
using Truth = ScoreGrid::Truth;

constexpr float minus_infinity = -std::numeric_limits<float>::infinity();
constexpr int max_depth = 12;

bool hides(std::optional<float> sentinel) { return sentinel && *sentinel <= -1e4F; }
/// Whether adding a score to it changes nothing.
bool absorbs(float sentinel) { return sentinel <= -1e20F; }

/// Whether it is picked from a table of numbers that are too small to be a mask, as a bias for positions is.
bool is_mild(const Value* value, float factor) {
  while (value->producer && (picks_elements(*value->producer) || value->producer->op.is<Gather, GatherND>()))
    value = value->producer->input(0);
  return value->constant && std::ranges::all_of(value->constant.elements<float>(),
                                                [&](float bias) { return std::abs(bias * factor) < 1000; });
}

Value* number(Match& m, auto element) { return m.constant(Tensor::scalar(element)); }

Value* emit_sum(Match& m, Value* a, Value* b) { return a && b ? emit_once(m, m.root(), Add{}, {a, b}) : a ? a : b; }

/// [1, 1, queries, keys]
Value* emit_triangle(Match& m, const Dim& queries, const Dim& keys) {
  const auto count = [&](const Dim& start, const Dims& shape) {
    const auto scalar = [&](const Dim& size) { return emit_reshape(m, emit_sizes(m, {size}), {}); };
    Value* end = scalar(keys);
    Value* first = start == 0 ? number(m, int64_t{0}) : emit_once(m, m.root(), Sub{}, {end, scalar(queries)});
    return emit_reshape(m, emit_once(m, m.root(), RangeOf{}, {first, end, number(m, int64_t{1})}), shape);
  };
  return emit_once(m, m.root(), LessOrEqual{}, {count(0, {1, 1, 1, keys}), count(keys - queries, {1, 1, queries, 1})});
}

}  // namespace

bool ScoreBias::multiply(float factor) {
  for (Mask& mask : masks_) mask.sentinel *= factor;
  for (Addend& addend : addends_) addend.factor *= factor;
  replaced_by_ *= factor;
  // A sentinel that stands in for another must go on hiding.
  return !replaced_ || hides(replaced_by_);
}

bool ScoreBias::add(const Spread& term, float factor) {
  if (grid_.uniform(term) == 0) return true;
  // Where all of a query's keys are replaced, what is added to them decides, unless they absorb it.
  if (replaced_ && !absorbs(replaced_by_)) return false;
  replaced_.reset();
  split(term, factor, 0);
  return true;
}

bool ScoreBias::replace(const Spread& condition, bool shows, float sentinel) {
  if (!hides(sentinel)) return false;
  if (!replaced_ || replaced_by_ != sentinel) {
    masks_.push_back({absorbs(sentinel) ? sentinel : std::numeric_limits<float>::lowest()});
    if (sentinel == minus_infinity ? replaced_ && !absorbs(replaced_by_) : !is_alone(masks_.back())) return false;
  }
  require(masks_.back(), condition, shows);
  replaced_ = {condition, shows};
  replaced_by_ = sentinel;
  return true;
}

bool ScoreBias::zero_replaced(const Value* condition, bool shows) {
  if (!replaced_ || replaced_->spread.value != condition || replaced_->nonzero != shows || !is_alone(masks_.back()))
    return false;
  Mask own{};
  require(own, replaced_->spread, shows);
  if (own.shown.size() != masks_.back().shown.size() || own.causal != masks_.back().causal) return false;
  masks_.back().sentinel = minus_infinity;
  return true;
}

/// Takes the condition apart, as far as it is a conjunction.
void ScoreBias::require(Mask& mask, const Spread& condition, bool nonzero, int depth) const {
  const Spread spread = grid_.source(condition);
  const Truth truth = grid_.truth(spread, nonzero);
  mask.causal |= truth == Truth::causal;
  if (truth != Truth::unknown) return;
  const auto follow = [&](size_t input, bool as) { require(mask, spread.input(input), as, depth + 1); };
  const auto number_at = [&](size_t input) { return grid_.uniform(spread.input(input)); };
  if (const Node* node = depth < max_depth ? spread.node() : nullptr) {
    const Op& op = node->op;
    const auto is_boolean = [](const Value* value) { return value->type.dtype == DType::boolean; };
    if (op.is<Not>()) return follow(0, !nonzero);
    if (op.is<Cast>() && (is_boolean(node->input(0)) || is_boolean(node->output())) &&
        !is_16_bit_float(node->input(0)->type.dtype))
      return follow(0, nonzero);
    if (op.is<Equal>() && number_at(1) == 0) return follow(0, !nonzero);
    if (nonzero ? op.is<And>() : op.is<Or>()) return follow(0, nonzero), follow(1, nonzero);
    if (op.is<Where>() && nonzero)
      for (const size_t side : {1, 2})
        if (number_at(3 - side) == 0) return follow(0, side == 1), follow(side, true);
    if (op.is<Where>() && number_at(1) && number_at(2) && (number_at(1) == 0) != (number_at(2) == 0))
      return follow(0, (number_at(1) != 0) == nonzero);
  }
  mask.shown.push_back({spread, nonzero});
}

bool ScoreBias::is_for_keys(const Spread& spread) const {
  return (grid_.extent(spread) & (ScoreGrid::heads | ScoreGrid::queries)) == 0;
}

/// Whether nothing else can hide a key.
bool ScoreBias::is_alone(const Mask& mask) const {
  return std::ranges::all_of(masks_, [&](const Mask& other) { return &other == &mask; }) &&
         std::ranges::all_of(addends_, [](const Addend& one) { return is_mild(one.spread.value, one.factor); });
}

/// Where(a, Where(b, rest, sentinel), sentinel), with either side for the sentinel.
bool ScoreBias::split_choice(const Spread& term, float factor) {
  std::optional<Mask> mask;
  Spread rest = term;
  for (; rest.node() && rest.node()->op.is<Where>();) {
    const size_t side = hides(grid_.uniform(rest.input(1))) ? 1 : 2;
    const std::optional<float> sentinel = grid_.uniform(rest.input(side));
    if (!hides(sentinel) || (mask && mask->sentinel != *sentinel * factor)) break;
    if (!mask) mask = Mask{*sentinel * factor};
    require(*mask, rest.input(0), side == 2);
    rest = grid_.source(rest.input(3 - side));
  }
  // A constant may be the triangle itself.
  if (const Tensor& table = rest.value->constant; table && !rest.through && table.size() > 0) {
    const float sentinel = std::ranges::min(table.elements<float>());
    const auto is_either = [&](float bias) { return bias == 0 || bias == sentinel; };
    if (hides(sentinel) && (!mask || mask->sentinel == sentinel * factor) &&
        std::ranges::all_of(table.elements<float>(), is_either) && grid_.truth(rest, false) == Truth::causal) {
      masks_.push_back({sentinel * factor, mask ? mask->shown : std::vector<Condition>(), true});
      return true;
    }
  }
  if (!mask) return false;
  if (grid_.uniform(rest) != 0) {
    if (!absorbs(mask->sentinel) || !is_mild(rest.value, factor)) return false;
    addends_.push_back({rest, factor});
  }
  masks_.push_back(*std::move(mask));
  return true;
}

void ScoreBias::split(const Spread& given, float factor, int depth) {
  const Spread term = grid_.source(given);
  if (grid_.uniform(term) == 0 || (factor > 0 && split_choice(term, factor))) return;
  if (term.node() && term.node()->op.is<Add>() && depth < max_depth / 2 && !is_for_keys(term)) {
    split(term.input(0), factor, depth + 1);
    split(term.input(1), factor, depth + 1);
  } else {
    addends_.push_back({term, factor});
  }
}

Value* ScoreBias::emit_mask(Match& m, float sentinel, std::span<const Condition> shown, bool causal) const {
  Value* bias = nullptr;
  const auto hide = [&](Value* condition, bool shows) {
    Value* kept = bias ? bias : number(m, 0.0F);
    Value* hidden = number(m, sentinel);
    if (condition->type.dtype != DType::boolean)
      condition = emit_once(m, m.root(), Cast{.to = onnx_code(DType::boolean)}, {condition});
    bias = emit_once(m, m.root(), Where{}, {condition, shows ? kept : hidden, shows ? hidden : kept});
  };
  if (causal) hide(emit_triangle(m, grid_.shape()[2], grid_.shape()[3]), true);
  for (const Condition& condition : shown) hide(grid_.emit(m, condition.spread), condition.nonzero);
  return bias;
}

ScoreBias::Biases ScoreBias::emit(Match& m, Attending& attending) && {
  std::erase_if(masks_, [](const Mask& mask) { return mask.shown.empty() && !mask.causal; });
  for (Mask& mask : masks_) {
    if (mask.causal && hides(mask.sentinel) && mask.sentinel != minus_infinity && is_alone(mask)) {
      const bool none_is_blind = mask.shown.empty() && (grid_.shape()[3] - grid_.shape()[2]).never_negative();
      if (!none_is_blind && !absorbs(mask.sentinel)) continue;
      // All of a blind query's scores are the sentinel.
      if (!none_is_blind) attending.blind = Attending::Blind::mean_of_values;
      mask.sentinel = minus_infinity;
    }
    if (mask.sentinel == minus_infinity) attending.causal |= std::exchange(mask.causal, false);
  }

  Biases biases;
  // A key with a finite mask counts for a query to which something else hides all the others.
  Value* finite_key_bias = nullptr;
  bool hides_pairs = attending.causal;
  for (Mask& mask : masks_) {
    const auto others = std::ranges::stable_partition(
        mask.shown, [&](const Condition& condition) { return is_for_keys(condition.spread); });
    const bool is_for_pairs = mask.causal || !others.empty();
    hides_pairs |= is_for_pairs;
    if (mask.sentinel == minus_infinity) {
      biases.key = emit_sum(m, biases.key, emit_mask(m, mask.sentinel, {mask.shown.begin(), others.begin()}, false));
      biases.pair = emit_sum(m, biases.pair, emit_mask(m, mask.sentinel, others, false));
    } else {
      Value*& sum = is_for_pairs ? biases.pair : finite_key_bias;
      sum = emit_sum(m, sum, emit_mask(m, mask.sentinel, mask.shown, mask.causal));
    }
  }
  for (const auto& [spread, factor] : addends_) {
    Value* term = grid_.emit(m, spread);
    if (factor != 1) term = emit_once(m, m.root(), Mul{}, {term, number(m, factor)});
    const bool is_for_pairs = !is_for_keys(spread);
    hides_pairs |= is_for_pairs && !is_mild(spread.value, factor);
    Value*& sum = is_for_pairs ? biases.pair : finite_key_bias;
    sum = emit_sum(m, sum, term);
  }
  Value*& sum = hides_pairs ? biases.pair : biases.key;
  sum = emit_sum(m, sum, finite_key_bias);
  for (Value** bias : {&biases.key, &biases.pair})
    if (*bias && (*bias)->type.rank() == 0) *bias = emit_reshape(m, *bias, Dims(4, 1));
  return biases;
}

}  // namespace qfuse::passes
