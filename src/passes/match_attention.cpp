#include <cmath>
#include <numeric>

#include "ops/checks.hpp"
#include "ops/logic.hpp"
#include "ops/matmul.hpp"
#include "ops/reduce.hpp"
#include "ops/shape.hpp"
#include "passes/attention.hpp"
#include "passes/attention_operands.hpp"
#include "passes/meanings.hpp"
#include "passes/score_bias.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;
using Role = AttentionOperand::Role;

Dims leading(const Dims& shape) { return {shape.begin(), shape.end() - 2}; }

/// The first value on the path that something else needs.
const Value* needed_elsewhere(const Graph& graph, const AttentionPath& path, const Node& mixing) {
  for (const auto& [values, end] : {std::pair(&path.before, path.softmax), std::pair(&path.after, &mixing)})
    for (size_t i = 0; i < values->size(); ++i) {
      const Value* value = (*values)[i];
      const Node* next = i + 1 < values->size() ? (*values)[i + 1]->producer : end;
      const auto is_inside = [&](const Node* reader) {
        if (reader == next) return std::ranges::count(next->inputs, value) == 1;
        if (reader->op.is<ShapeOf>()) return true;
        return reader->op.is<IsNaN>() && next->op.is<Where>() && values == &path.after &&
               reader->output()->readers == std::vector{next->output()->producer} && !graph.is_output(reader->output());
      };
      if (graph.is_output(value) || !std::ranges::all_of(value->readers, is_inside)) return value;
    }
  return nullptr;
}

/// The scores' shape at each value of the path. Unlike its type, it stays the same where a mask is added, whose sizes
/// may have other formulas. Empty if a step broadcasts the scores or mixes their rows.
std::vector<Dims> shapes_along(const std::vector<const Value*>& values, Dims shape) {
  std::vector<Dims> shapes;
  for (const Value* value : values) {
    const Dims& next = value->type.shape;
    if (value->producer->op.reshapes()) {
      if (next.size() < 2 || next.back() != shape.back()) return {};
      if (next.rbegin()[1] != shape.rbegin()[1] && product(next) != product(shape)) return {};
      shape = next;
    }
    const auto keeps = [](const Dim& size, const Dim& after) { return size != 1 || after == 1; };
    if (!std::ranges::equal(shape, next, keeps)) return {};
    shapes.push_back(shape);
  }
  return shapes;
}

/// How many of a product's matrices, one after another, share one of this operand's.
std::optional<Dim> sharers(const Value* operand, const Dims& product_shape) {
  const Dims whole = leading(product_shape);
  Dims own = leading(operand->type.shape);
  own.insert(own.begin(), whole.size() - own.size(), 1);
  size_t end = own.size();
  while (end > 0 && own[end - 1] == 1) --end;
  for (size_t axis = 0; axis < end; ++axis)
    if (own[axis] == 1 && whole[axis] != 1) return std::nullopt;
  return product(std::span(whole).subspan(end));
}

/// The shape of a product. Sizes that are not shown to be equal are the first operand's, and a plan checks them.
Dims product_shape(const Dims& first, const Value* second) {
  Dims shape = first;
  const Dims& other = second->type.shape;
  if (other.size() > shape.size()) shape.insert(shape.begin(), other.size() - shape.size(), 1);
  for (size_t i = 2; i < other.size(); ++i)
    if (shape.rbegin()[i] == 1) shape.rbegin()[i] = other.rbegin()[i];
  shape.back() = other.back();
  return shape;
}

/// One attention, on its way to becoming Attend. Nothing is emitted until all of it is understood.
class Recognition {
 public:
  Recognition(Match& m, AttentionPath path) : m_(m), path_(std::move(path)) {}

  Value* run() && {
    if (const Value* needed = needed_elsewhere(m_.graph(), path_, m_.root()))
      return m_.decline("'{}' {}", needed->name, m_.graph().is_output(needed) ? "is an output" : "has another reader");
    std::vector<AttentionOperand> operands = find_operands();
    if (operands[0].is_dequantized() && operands[1].is_dequantized())
      return m_.decline("its queries and keys are INT8 with one scale each, which the product takes as they are");
    attending_.scale = operands[0].scale() * operands[1].scale();

    const Dims scores = product_shape(path_.scores->input(0)->type.shape, path_.scores->input(1));
    before_ = shapes_along(path_.before, scores);
    if (!before_.empty()) after_ = shapes_along(path_.after, before_.back());
    if (after_.empty()) return m_.decline("its scores are broadcast, or reshaped across their rows");
    const Dims result = product_shape(after_.back(), m_.root().input(1));
    const ScoreGrid grid(grid_shape(operands[0]));
    const auto& [batch, heads, queries] = std::tie(grid.shape()[0], grid.shape()[1], grid.shape()[2]);
    attending_.heads = heads.value();
    const std::optional<Sharing> keys = sharing(path_.scores->input(1), scores, grid.shape());
    const std::optional<Sharing> values = sharing(m_.root().input(1), result, grid.shape());
    if (!keys || !values || keys->heads != values->heads || leading(result) != leading(after_.back()) ||
        !broadcasts_by_batch(path_.scores->input(0), scores))
      return m_.decline("its queries, keys and values broadcast in a way that is not sharing heads");

    ScoreBias bias(grid);
    if (const Node* stranger = read_steps(grid, bias))
      return m_.decline("'{}' neither scales its scores nor masks them as a bias would", stranger->name);
    if (!std::isnormal(attending_.scale)) return m_.decline("its scale is {}", attending_.scale);

    const int64_t repeats =
        std::gcd(operands[1].repeats(keys->batch, keys->heads), operands[2].repeats(values->batch, values->heads));
    attending_.key_heads = keys->heads / repeats;
    const bool shares_queries = path_.scores->input(0)->type.shape != with_last(scores, path_.scores->input(0));
    operands[0].unstack(queries);
    Value* query = operands[0].emit(m_, shares_queries ? 1 : batch, attending_.heads, 1);
    if (shares_queries) {
      Dims all = query->type.shape;
      all[0] = batch;
      query = emit_expand(m_, query, all);
    }
    Value* key = operands[1].emit(m_, keys->batch, keys->heads, repeats);
    Value* value = operands[2].emit(m_, values->batch, values->heads, repeats);
    const ScoreBias::Biases biases = std::move(bias).emit(m_, attending_);
    Value* joined = m_.emit(*path_.softmax, Attend{attending_}, {query, key, value, biases.key, biases.pair});
    merge_names(joined->producer->origins, path_.scores->origins);
    merge_names(joined->producer->origins, m_.root().origins);
    merge_names(joined->producer->fusions, {std::string(fusion::attention)});

    // `shorten_views` then cancels these against the file's own.
    Value* apart =
        m_.emit(Transpose{Shape{0, 2, 1, 3}}, {emit_reshape(m_, joined, {batch, queries, heads, result.back()})});
    apart = emit_reshape(m_, apart, result);
    apart->type = m_.root().output()->type;
    return apart;
  }

 private:
  /// The batch and the heads of the keys or the values.
  struct Sharing {
    Dim batch;
    int64_t heads;
  };

  static Dims with_last(Dims shape, const Value* operand) {
    shape.back() = operand->type.shape.back();
    return shape;
  }

  /// Queries may only be the same for the whole batch.
  bool broadcasts_by_batch(const Value* queries, const Dims& scores) const {
    if (queries->type.shape == with_last(scores, queries)) return true;
    return scores.size() == 4 && scores == before_.back() && scores[1] == attending_.heads &&
           product(leading(queries->type.shape)) == scores[1] && queries->type.rank() > 2 &&
           queries->type.shape.rbegin()[2] == scores[1];
  }

  std::vector<AttentionOperand> find_operands() {
    const auto all = [&](bool through_rounding) {
      return std::vector<AttentionOperand>{{path_.scores->input(0), Role::queries, through_rounding},
                                           {path_.scores->input(1), Role::transposed_keys, through_rounding},
                                           {m_.root().input(1), Role::values, through_rounding}};
    };
    std::vector<AttentionOperand> operands = all(true);
    const std::optional<RowRounding> rounding = operands[0].rounding();
    if (!rounding || rounding != operands[1].rounding() || rounding != operands[2].rounding() ||
        rounding->zero_point != 128 || rounding->above != rounding->below || rounding->above > 127)
      return all(false);
    attending_.rounding = rounding;
    return operands;
  }

  /// Any split of the leading axes is right. The file's own keeps the operands and the masks simple.
  Dims grid_shape(const AttentionOperand& queries) const {
    const Dims& shape = before_.back();
    const Dim matrices = product(leading(before_[0].rbegin()[1] == shape.rbegin()[1] ? before_[0] : shape));
    std::vector<Dim> candidates;
    for (const Dims& stage : {shape, before_.front()})
      if (stage.size() > 3) candidates.push_back(stage.rbegin()[2]);
    if (shape.size() > 2 && shape.size() < 4) {
      for (const Dims& stage : before_)
        if (stage.size() == 4) candidates.push_back(stage[1]);
      candidates.emplace_back(queries.heads_in_source().value_or(1));
    }
    const auto heads = std::ranges::find_if(candidates, [&](const Dim& count) {
      return count.is_constant() && count.value() > 0 && floor_div(matrices, count) * count == matrices;
    });
    const Dim count = heads == candidates.end() ? 1 : *heads;
    return {floor_div(matrices, count), count, shape.rbegin()[1], shape.back()};
  }

  static std::optional<Sharing> sharing(const Value* operand, const Dims& result, const Dims& grid) {
    const Dims own = leading(operand->type.shape);
    const int64_t heads = grid[1].value();
    const bool has_grid_rows = result.rbegin()[1] == grid[2];
    // Sizes of the same axis may have other formulas here.
    if (has_grid_rows && result.size() == 4 && result[1] == heads && own.size() == 2 &&
        (own[1] == heads || own[1] == 1))
      return Sharing{own[0], own[1].value()};
    const std::optional<Dim> count = sharers(operand, result);
    if (!count || grid[2] == 0) return std::nullopt;
    if (product(own) == 1) return Sharing{1, 1};
    // The queries of heads that share their keys may be stacked in one matrix.
    const Dim group = floor_div(*count * result.rbegin()[1], grid[2]);
    if (!group.is_constant() || group.value() < 1 || heads % group.value() != 0 ||
        group * grid[2] != *count * result.rbegin()[1])
      return std::nullopt;
    const int64_t key_heads = heads / group.value();
    const Dim batch = floor_div(product(own), key_heads);
    return batch * key_heads == product(own) ? std::optional(Sharing{batch, key_heads}) : std::nullopt;
  }

  /// For Where(blind, 0, x), where `blind` tells the rows of a bias that are all minus infinity: that bias.
  static Value* blinding_bias(const Node& choice) {
    const Node* test = choice.op.is<Where>() ? made_by<IsInf>(choice.input(0)) : nullptr;
    const Node* highest = test ? made_by<ReduceMax>(test->input(0)) : nullptr;
    if (!highest || scalar_of(choice.input(1)) != 0 || op_of<IsInf>(*test).detect_positive != 0 ||
        op_of<IsInf>(*test).detect_negative == 0 || !is_constant_or_absent(highest->input(1)))
      return nullptr;
    const auto& reduce = op_of<ReduceMax>(*highest);
    const std::vector<int64_t> last{highest->input(0)->type.rank() - 1};
    return reduce.keepdims != 0 && reduce.axes(highest->operands()) == last ? highest->input(0) : nullptr;
  }

  /// Returns the first node that it does not understand.
  const Node* read_steps(const ScoreGrid& grid, ScoreBias& bias) {
    // ONNX's operator drops the bias of a blind query, and then zeroes its probabilities.
    const Value* blinding = nullptr;
    for (const Value* value : path_.after)
      if (const Value* found = blinding_bias(*value->producer)) blinding = found;
    int other_terms = 0;
    bool adds_blinding = false;

    for (size_t i = 1; i < path_.before.size(); ++i) {
      const Node& node = *path_.before[i]->producer;
      const size_t own = std::ranges::find(node.inputs, path_.before[i - 1]) - node.inputs.begin();
      const auto spread = [&](Value* value) { return grid.spread(value, before_[i]); };
      bool understood = node.op.reshapes();
      if (const std::optional<float> factor = positive_factor(node, node.input(own))) {
        attending_.scale *= *factor;
        understood = bias.multiply(*factor);
      } else if (node.op.is<Add, Sub>()) {
        Value* term = node.input(1 - own);
        if (blinding && term->producer && blinding_bias(*term->producer) == blinding &&
            term->producer->input(2) == blinding)
          term = term->producer->input(2);
        const bool is_blinding = term == blinding && node.op.is<Add>();
        adds_blinding |= is_blinding;
        other_terms += !is_blinding;
        understood = bias.add(spread(term), node.op.is<Add>() ? 1 : -1);
      } else if (node.op.is<Where>()) {
        ++other_terms;
        const std::optional<float> sentinel = grid.uniform(spread(node.input(3 - own)));
        understood = sentinel && bias.replace(spread(node.input(0)), own == 1, *sentinel);
      }
      if (!understood) return &node;
    }

    for (size_t i = 1; i < path_.after.size(); ++i) {
      const Node& node = *path_.after[i]->producer;
      if (node.op.reshapes() || positive_factor(node, path_.after[i - 1]) == 1) continue;
      const bool shows = node.input(1) == path_.after[i - 1];
      if (!node.op.is<Where>() || grid.uniform(grid.spread(node.input(shows ? 2 : 1), after_[i])) != 0) return &node;
      const Node* test = made_by<IsNaN>(node.input(0));
      const bool zeroes_blind = blinding_bias(node) ? blinding_bias(node) == blinding && adds_blinding &&
                                                          other_terms == 0 && after_[i] == before_.back()
                                : test ? !shows && test->input(0) == path_.after[i - 1]
                                       : after_[i] == before_.back() && bias.zero_replaced(node.input(0), shows);
      if (!zeroes_blind) return &node;
      attending_.blind = Attending::Blind::zeros;
    }
    return nullptr;
  }

  Match& m_;
  AttentionPath path_;
  std::vector<Dims> before_;
  std::vector<Dims> after_;
  Attending attending_;
};

Value* to_attend(Match& m) {
  std::optional<AttentionPath> path = attention_path(m.root());
  if (!path || !depends_on_data(path->scores->output())) return nullptr;
  return Recognition(m, *std::move(path)).run();
}

/// Views of attention's result that leave its elements in their order are one reshape, or none.
Value* shorten_views(Match& m) {
  std::vector<const Value*> chain;
  Value* source = m.root().output();
  for (; source->producer && source->producer->op.is_view(); source = source->producer->input(0))
    chain.insert(chain.begin(), source);
  const Dims& shape = m.root().output()->type.shape;
  if (!made_by<Attend>(source) || (chain.size() == 1 && source->type.shape != shape)) return nullptr;
  std::optional<Walk> walk = Walk::dense(source->type.shape);
  for (const Value* value : chain)
    if (walk) walk = walk->into(value);
  if (walk != Walk::dense(source->type.shape)) return nullptr;
  if (source->type.shape == shape) return source;
  return std::ranges::all_of(shape, &Dim::has_formula) ? emit_reshape(m, source, shape) : nullptr;
}

}  // namespace

void match_attention(Rewriter& rewriter) {
  static const Rule rules[] = {
      {fusion::attention, op<MatMul>(), to_attend},
      {{}, node(is_view), shorten_views},
  };
  rewriter.apply(rules);
}

}  // namespace qfuse::passes
