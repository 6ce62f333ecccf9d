#include "passes/token_stream.hpp"

#include <ranges>

#include "ops/internal.hpp"
#include "ops/logic.hpp"
#include "ops/loops.hpp"
#include "ops/matmul.hpp"
#include "ops/shape.hpp"
#include "ops/tokens.hpp"
#include "passes/meanings.hpp"
#include "passes/token_wise.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;

bool is_among(const Dim& size, const Dims& forms) { return std::ranges::count(forms, size) > 0; }

std::vector<bool> find_small_values(const Graph& graph) {
  std::vector<bool> is_small(graph.value_count(), true);
  const auto is_small_input = [&](const Value* input) { return input == nullptr || is_small[input->id]; };
  for (const Node& node : graph.nodes()) {
    const bool is_simple = node.op.can_fold() || node.op.is<Pointwise, Sizes>();
    for (const Value* output : node.outputs)
      is_small[output->id] = node.op.is<ShapeOf>() || (is_simple && std::ranges::all_of(node.inputs, is_small_input));
  }
  return is_small;
}

}  // namespace

bool has_padding_mask(const Node& node) {
  return node.op.is<Attend>() && node.input(Attend::key_bias) && !node.input(Attend::places) &&
         depends_on_data(node.input(Attend::key_bias));
}

TokenStream::TokenStream(const Graph& graph, const Node& attend, bool skip_padding)
    : graph_(graph), skip_padding_(skip_padding), is_small_(find_small_values(graph)) {
  const Type& keys = attend.input(Attend::keys)->type;
  if (keys.rank() != 3 || attend.input(Attend::values)->type.rank() != 3) {
    obstacle = "its keys or values are changed after they are split into heads";
    return;
  }
  if (keys.shape[1] == 1) return;
  note_sizes(keys.shape[0], keys.shape[1]);
  for (const Node& node : graph.nodes()) follow_sizes(node);

  std::string last_obstacle;
  for (const Node& node : graph.nodes() | std::views::reverse) {
    const auto is_token = [&](const Value* output) { return holds(output) && !is_small_[output->id]; };
    if (std::ranges::none_of(node.outputs, is_token)) continue;
    const std::string needy = who_needs_padding(node);
    if (can_pack(node) && (needy.empty() || final_factor(node)))
      packable_.insert(&node);
    else if (last_obstacle.empty())
      last_obstacle = needy.empty() ? formatted("'{}' needs every position", node.name) : needy;
  }

  // What lies in front of the first norm or layer is too cheap to be worth packing each of its inputs.
  const auto is_packed_input = [&](const Value* input) { return is_packed(input); };
  for (const Node& node : graph.nodes()) {
    if (packable_.contains(&node) &&
        (node.op.is<Layer, Normalize, QuantizeRows>() || std::ranges::any_of(node.inputs, is_packed_input))) {
      packed_.insert(&node);
      note_exits(node);
    }
    if (has_padding_mask(node) && holds(node.input(Attend::keys)) && !packs_keys(node) && obstacle.empty())
      obstacle = is_small_[node.input(Attend::key_bias)->id] ? last_obstacle : "a layer computes its mask";
  }
}

bool TokenStream::holds(const Value* value) const {
  const Dims& shape = value->type.shape;
  return value->type.is_ranked_tensor() && shape.size() >= 2 && is_among(shape[0], batches_) &&
         is_among(shape[1], lengths_);
}

bool TokenStream::packs_keys(const Node& node) const {
  return is_masked_attention(node) &&
         (packs(node) || is_packed(node.input(Attend::keys)) || is_packed(node.input(Attend::values)));
}

void TokenStream::note_sizes(const Dim& batch, const Dim& length) {
  if (!is_among(batch, batches_) && (batches_.empty() || !batch.is_constant())) batches_.push_back(batch);
  if (!is_among(length, lengths_) && (lengths_.empty() || !length.is_constant())) lengths_.push_back(length);
}

/// What broadcasts with the stream is taken to have its sizes, unless the file gives them other names.
void TokenStream::follow_sizes(const Node& node) {
  if (has_padding_mask(node) && holds(node.input(Attend::keys))) {
    const Dims& mask = node.input(Attend::key_bias)->type.shape;
    if (mask.size() == 4) note_sizes(mask[0], mask[3]);
  }
  if (!broadcasts(node) || node.output()->type.rank() < 2) return;
  const Dims& shape = node.output()->type.shape;
  const auto fits = [](const Dim& size, const Dims& forms) {
    return size == 1 || is_among(size, forms) ||
           (!size.is_constant() && forms[0] != 1 && !(size.has_formula() && forms[0].has_formula()));
  };
  bool takes_stream = false;
  for (const Value* input : node.inputs) {
    Dims own = input->type.shape;
    takes_stream |= own.size() == shape.size() && holds(input) && !is_small_[input->id];
    own.insert(own.begin(), shape.size() - own.size(), 1);
    if (!fits(own[0], batches_) || !fits(own[1], lengths_)) return;
  }
  if (takes_stream) note_sizes(shape[0], shape[1]);
}

bool TokenStream::is_masked_attention(const Node& node) const {
  if (!has_padding_mask(node) || !is_small_[node.input(Attend::key_bias)->id]) return false;
  // A query in front of all real tokens would average the padding too, and an exit might read it.
  if (op_of<Attend>(node).attending.blind == Attending::Blind::mean_of_values && !skip_padding_) return false;
  const auto is_token = [&](const Value* value) { return value->type.rank() == 3 && holds(value); };
  return is_token(node.input(Attend::keys)) && is_token(node.input(Attend::values)) &&
         is_among(node.output()->type.shape[0], batches_);
}

bool TokenStream::is_weight(const Value* value, int64_t rank, int64_t axis) const {
  return is_small_[value->id] && value->type.rank() == rank && value->type.shape[axis] != 1 && depends_on_data(value);
}

/// The weight that the node multiplies by at its very end, if any.
Value* TokenStream::final_factor(const Node& node) const {
  const auto* pointwise = node.op.as<Pointwise>();
  if ((!pointwise && !node.op.is<Normalize>()) || !writes_float(node)) return nullptr;
  const Epilogue& epilogue = pointwise ? pointwise->epilogue : op_of<Normalize>(node).epilogue;
  if (epilogue.stages.empty() || epilogue.stages.back().kind != Stage::Kind::multiply) return nullptr;
  const auto is_factor = [&](const Value* value) {
    return value->type.dtype == DType::f32 && is_weight(value, node.output()->type.rank());
  };
  if (is_factor(node.input(1))) return node.input(1);
  const bool commutes = pointwise && epilogue.stages.size() == 1 && epilogue.scale.empty();
  return commutes && is_factor(node.input(0)) ? node.input(0) : nullptr;
}

std::optional<TokenStream::Weight> TokenStream::exit_weight(const Node& reader, const Value* value) const {
  if (!reader.op.is<Where, MatMul>() || std::ranges::count(reader.inputs, value) > 1) return std::nullopt;
  const int64_t rank = value->type.rank();
  if (reader.op.is<Where>() && holds(reader.output()) && reader.output()->type.rank() == rank &&
      is_weight(reader.input(0), rank))
    return Weight{reader.input(0), reader.input(1) == value ? Weight::Form::plain : Weight::Form::negated};
  if (reader.op.is<MatMul>() && rank == 3 && is_weight(reader.input(0), rank, 2) &&
      is_among(reader.output()->type.shape[0], batches_))
    return Weight{reader.input(0), Weight::Form::transposed};
  return std::nullopt;
}

bool TokenStream::can_pack(const Node& node) const {
  const auto is_token = [&](const Value* output) {
    return holds(output) && all_constant({output->type.shape.begin() + 2, output->type.shape.end()});
  };
  if (!is_token_wise(node) || !std::ranges::all_of(node.outputs, is_token)) return false;
  return !node.op.is<Attend>() || (is_masked_attention(node) && node.input(Attend::queries)->type.rank() == 3);
}

bool TokenStream::needs_padding(const Node& reader, const Value* value) const {
  if (reader.op.is<ShapeOf>() || picked_position(reader)) return false;
  const bool is_packable = packable_.contains(&reader);
  if (!is_packable && exit_weight(reader, value)) return false;
  for (size_t input = 0; input < reader.inputs.size(); ++input) {
    if (reader.input(input) != value) continue;
    const bool is_key = (input == Attend::keys || input == Attend::values) && is_masked_attention(reader);
    const bool is_own = is_packable && token_axis(reader, input) == 1 && !(reader.op.is<Attend>() && input > 0);
    if (!is_key && !is_own) return true;
  }
  return false;
}

std::string TokenStream::who_needs_padding(const Node& node) const {
  for (const Value* value : node.outputs) {
    const auto output = std::ranges::find(graph_.outputs(), value, &Graph::Output::value);
    if (output != graph_.outputs().end() && !skip_padding_)
      return formatted("the output '{}' holds every position", output->name);
    for (const Node* reader : value->readers)
      if (needs_padding(*reader, value)) return formatted("'{}' needs every position", reader->name);
  }
  return {};
}

void TokenStream::note_exits(const Node& node) {
  if (!who_needs_padding(node).empty()) {
    Value* factor = final_factor(node);
    zero_elsewhere_.insert(node.output());
    // Only an Expand to the stream's sizes shows that a weight is not broadcast any further.
    const Value* source = factor;
    while (source->producer && source->producer->op.is<Cast>()) source = source->producer->input(0);
    if (source->producer && source->producer->op.is<Expand>()) {
      const Dims sizes = source->producer->operands().sizes(1);
      if (sizes.size() == source->type.shape.size() && is_among(sizes[0], batches_) && is_among(sizes[1], lengths_))
        zero_elsewhere_.insert(factor);
    }
    weights.push_back({factor});
    return;
  }
  for (const Value* value : node.outputs)
    for (const Node* reader : value->readers) {
      if (packable_.contains(reader)) continue;
      if (const std::optional<int64_t> position = picked_position(*reader)) positions.push_back(*position);
      if (const std::optional<Weight> weight = exit_weight(*reader, value)) weights.push_back(*weight);
    }
}

}  // namespace qfuse::passes
