#include "passes/attention_operands.hpp"

#include <cmath>

#include "ops/elementwise.hpp"
#include "ops/quantization.hpp"
#include "ops/shape.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;
using Runs = Walk::Runs;

constexpr size_t longest_chain = 32;

bool has_stride(const Runs& axis, const Dim& stride) {
  return axis.empty() || (axis.size() == 1 && axis[0].stride == stride);
}

/// From [batch, tokens, width] or [tokens, batch, width], if the heads lie side by side in its rows. Else null.
Value* emit_rows(Match& m, Value* source, const std::vector<Runs>& axes, const Dim& offset, const Dims& shape) {
  const auto& [batch, heads, tokens, size] = std::tie(shape[0], shape[1], shape[2], shape[3]);
  const Dim rows = batch * tokens;
  const Dim width = rows == 0 ? 0 : floor_div(product(source->type.shape), rows);
  if (!all_constant({width, size, offset}) || width * rows != product(source->type.shape) ||
      (offset + heads * size).value() > width.value() || !has_stride(axes[1], size) || !has_stride(axes[3], 1))
    return nullptr;
  const auto cut = [&](const Dims& whole) {
    return emit_slice(m, emit_reshape(m, source, whole), 2, offset.value(), (heads * size).value());
  };
  if (has_stride(axes[0], tokens * width) && has_stride(axes[2], width)) return cut({batch, tokens, width});
  if (has_stride(axes[0], width) && has_stride(axes[2], batch * width))
    return m.emit(Transpose{Shape{1, 0, 2}}, {cut({tokens, batch, width})});
  return nullptr;
}

}  // namespace

std::optional<float> positive_factor(const Node& node, const Value* value) {
  const bool is_first = node.input(0) == value;
  if (!node.op.is<Mul>() && !(node.op.is<Div>() && is_first)) return std::nullopt;
  const std::optional<float> scalar = scalar_of(node.input(is_first ? 1 : 0));
  if (!scalar || node.output()->type.rank() != value->type.rank()) return std::nullopt;
  const float factor = node.op.is<Div>() ? 1 / *scalar : *scalar;
  return factor > 0 && std::isnormal(factor) ? std::optional(factor) : std::nullopt;
}

AttentionOperand::AttentionOperand(Value* operand, Role role, bool through_rounding)
    : role_(role),
      chain_{operand},
      tokens_(operand->type.shape.rbegin()[role == Role::transposed_keys ? 0 : 1]),
      size_(operand->type.shape.rbegin()[role == Role::transposed_keys ? 1 : 0]) {
  while (const Node* node = chain_.size() < longest_chain ? chain_[0]->producer : nullptr) {
    if (node->inputs.empty()) break;
    Value* input = node->input(node->op.is<Mul>() && node->input(0)->constant ? 1 : 0);
    const std::optional<float> factor = role == Role::values ? std::nullopt : positive_factor(*node, input);
    const auto* rounds = through_rounding && !rounding_ ? node->op.as<RoundRows>() : nullptr;
    if (rounds) {
      const std::span<const Dim> shape = chain_[0]->type.shape;
      const std::optional<Walk> walk = walk_from(0);
      const Dim others = size_ == 0 ? 0 : floor_div(product(operand->type.shape), size_);
      const auto axes = walk ? walk->by_axis({others, size_}) : std::nullopt;
      if (!axes || shape[rounds->axis] != size_ || !has_stride((*axes)[1], product(shape.subspan(rounds->axis + 1))))
        break;
      rounding_ = rounds->rounding;
    } else if (!factor && !picks_elements(*node)) {
      break;
    }
    scale_ *= factor.value_or(1);
    chain_.insert(chain_.begin(), input);
    last_plain_ = rounds || factor ? 0 : last_plain_ + 1;
  }
}

bool AttentionOperand::is_dequantized() const {
  return last_plain_ + 1 == chain_.size() && chain_[0]->producer && chain_[0]->producer->op.is<DequantizeLinear>();
}

std::optional<Walk> AttentionOperand::walk_from(size_t start) const {
  std::optional<Walk> walk = Walk::dense(chain_[start]->type.shape);
  for (const Value* value : std::span(chain_).subspan(start + 1))
    if (walk && picks_elements(*value->producer)) walk = walk->into(value);
  if (!walk || role_ != Role::transposed_keys) return walk;
  const std::span<const Dim> shape = chain_.back()->type.shape;
  const auto axes = walk->by_axis({product(shape.first(shape.size() - 2)), size_, tokens_});
  return axes ? std::optional(Walk::of({(*axes)[0], (*axes)[2], (*axes)[1]}, walk->offset)) : std::nullopt;
}

std::optional<int64_t> AttentionOperand::heads_in_source() const {
  const std::span<const Dim> shape = chain_.back()->type.shape;
  const std::optional<Walk> walk = walk_from(0);
  const auto axes = walk ? walk->by_axis({product(shape.first(shape.size() - 2)), tokens_, size_}) : std::nullopt;
  if (!axes || (*axes)[0].empty() || chain_[0]->type.rank() == 0) return std::nullopt;
  const auto& [count, stride] = (*axes)[0].back();
  const Dim& width = chain_[0]->type.shape.back();
  if (!all_constant({stride, width}) || stride == 0 || stride.value() > width.value()) return std::nullopt;
  const int64_t most = width.value() / stride.value();
  return count.is_constant() ? std::min(count.value(), most) : most;
}

/// The loops of [batch, heads, tokens, size], without the repeats.
std::optional<std::vector<Runs>> AttentionOperand::axes_from(size_t start, const Dim& batch, int64_t heads,
                                                             int64_t repeats) const {
  const std::optional<Walk> walk = walk_from(start);
  auto axes = walk ? walk->by_axis({batch, heads / repeats, repeats, tokens_, size_}) : std::nullopt;
  if (!axes || !has_stride((*axes)[2], 0)) return std::nullopt;
  axes->erase(axes->begin() + 2);
  return axes;
}

int64_t AttentionOperand::repeats(const Dim& batch, int64_t heads) const {
  const auto axes = axes_from(0, batch, heads, 1);
  if (!axes || (*axes)[1].empty()) return 1;
  const auto& [count, stride] = (*axes)[1].back();
  return stride == 0 && count.is_constant() ? count.value() : 1;
}

/// As [..., tokens, size], without the scales and the rounding.
Value* AttentionOperand::emit_operand(Match& m) const {
  Value* result = chain_[last_plain_];
  for (const Value* value : std::span(chain_).subspan(last_plain_ + 1)) {
    const Node& node = *value->producer;
    if (!picks_elements(node)) continue;
    result = m.emit(node, node.op, inputs_with(node, result))
                 ->producer->outputs[std::ranges::find(node.outputs, value) - node.outputs.begin()];
    result->type = value->type;
  }
  if (role_ != Role::transposed_keys) return result;
  AxisOrder swapped = row_major(result->type.rank());
  std::swap(swapped.back(), swapped.rbegin()[1]);
  return m.emit(Transpose{swapped}, {result});
}

Value* AttentionOperand::emit(Match& m, const Dim& batch, int64_t heads, int64_t repeats) const {
  const Dims shape{batch, heads / repeats, tokens_, size_};
  for (size_t start = 0; start <= last_plain_; ++start) {
    const auto axes = axes_from(start, batch, heads, repeats);
    if (!axes) continue;
    const Dim offset = walk_from(start).value().offset;
    // A view further down is not dense, so that joining its heads would copy it.
    const bool is_first = start == 0 || !walk_from(start - 1);
    if (Value* rows = is_first ? emit_rows(m, chain_[start], *axes, offset, shape) : nullptr) return rows;
    if (Walk::of(*axes, offset) == Walk::dense(chain_[start]->type.shape)) return emit_reshape(m, chain_[start], shape);
  }
  Value* all = emit_operand(m);
  if (repeats == 1) return emit_reshape(m, all, shape);
  all = emit_reshape(m, all, {batch, heads / repeats, repeats, tokens_, size_});
  return emit_reshape(m, emit_slice(m, all, 2, 0, 1), shape);
}

}  // namespace qfuse::passes
