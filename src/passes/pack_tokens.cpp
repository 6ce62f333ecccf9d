#include <map>
#include <ranges>

#include "base/float16.hpp"
#include "graph/copying.hpp"
#include "ops/internal.hpp"
#include "ops/logic.hpp"
#include "ops/packing.hpp"
#include "ops/reduce.hpp"
#include "ops/shape.hpp"
#include "ops/tokens.hpp"
#include "passes/token_stream.hpp"
#include "passes/token_wise.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;

/// A graph with the same inputs that computes one value. With `infers_sizes`, it computes nothing just for its shape.
Graph graph_of(const Graph& graph, const Value* result, bool infers_sizes) {
  const auto is_inferred = [&](const Node& node) { return infers_sizes && node.op.is<ShapeOf>(); };
  std::set<const Value*> needed{result};
  std::vector<const Node*> nodes;
  for (const Node& node : graph.nodes() | std::views::reverse) {
    if (std::ranges::none_of(node.outputs, [&](const Value* output) { return needed.contains(output); })) continue;
    nodes.push_back(&node);
    if (!is_inferred(node)) needed.insert(node.inputs.begin(), node.inputs.end());
  }
  Graph part;
  std::map<const Value*, Value*> twins;
  for (const Value* input : graph.inputs()) twins[input] = part.add_input(input->name, input->type);
  for (const Node* node : nodes | std::views::reverse) {
    Op op = node->op;
    std::vector<Value*> inputs;
    if (is_inferred(*node)) {
      op = InferredSizes{std::make_shared<const Graph>(graph_of(graph, node->output(), false))};
      inputs = part.inputs();
    } else {
      for (const Value* input : node->inputs)
        inputs.push_back(input && input->constant ? add_constant_like(part, *input) : twins[input]);
    }
    for (size_t i = 0; Value* twin : add_node_like(part, *node, op, inputs).outputs) {
      static_cast<Fact&>(*twin) = *node->outputs[i];
      twins[node->outputs[i++]] = twin;
    }
  }
  part.add_output(result->name, twins.at(result));
  return part;
}

/// Whether MarkTokens can read the node's input instead, which then is zero at no more places.
bool keeps_zeros(const Node& node) {
  if (!node.op.is<Expand, Cast>()) return false;
  const Type& source = node.input(0)->type;
  return source.rank() == node.output()->type.rank() && !is_16_bit_float(source.dtype);
}

/// The graph that makes the grid.
Graph prelude_of(Graph& graph, const TokenStream& stream, const Node& attend) {
  const auto add = [&](Op op, std::vector<Value*> inputs) {
    return graph.add_node(std::move(op), std::move(inputs), attend.name).output();
  };
  std::vector<Value*> inputs{nullptr};
  for (const Node& node : graph.nodes())
    if (stream.packs_keys(node) && std::ranges::count(inputs, node.input(Attend::key_bias)) == 0)
      inputs.push_back(node.input(Attend::key_bias));
  const MarkTokens mark{std::ssize(inputs) - 1, stream.positions};
  inputs[0] = add(ShapeOf{0, 2}, {attend.input(Attend::keys)});
  for (auto [weight, form] : stream.weights) {
    using enum TokenStream::Weight::Form;
    if (form == negated) weight = add(Not{}, {weight});
    if (form == transposed) weight = add(Transpose{Shape{0, 2, 1}}, {weight});
    while (weight->producer && keeps_zeros(*weight->producer)) weight = weight->producer->input(0);
    inputs.push_back(weight);
  }
  Value* grid = add(mark, inputs);
  grid->producer->fusions.emplace_back(fusion::real_tokens);
  Graph prelude = graph_of(graph, grid, true);
  graph.remove_unused();
  return prelude;
}

/// Rebuilds the nodes of a stream for packed tokens.
class Packing {
 public:
  Packing(Rewriter& rewriter, const TokenStream& stream, const Dims& sizes)
      : rewriter_(rewriter), graph_(rewriter.graph()), stream_(stream) {
    places_ = graph_.add_input("places", {DType::i64, {Dim(Symbol{std::ssize(graph_.inputs()), 0, "tokens"})}});
    grid_ = graph_.add_input("grid", {DType::boolean, {sizes[0], sizes[1]}});
  }

  void run() {
    std::vector<Value*> results;
    for (const Node& node : graph_.nodes()) {
      if (stream_.packs(node) || stream_.packs_keys(node)) {
        const Node& twin = node.op.is<Attend>() ? attend(node) : token_wise(node);
        carried_on_.push_back(&node);
        if (!stream_.packs(node)) {
          replacements_.emplace_back(node.output(), twin.output());
          continue;
        }
        for (size_t i = 0; Value* result : node.outputs) {
          packed_[{result, result->type.rank()}] = twin.outputs[i++];
          results.push_back(result);
        }
      } else if (Value* shortcut = without_spreading(node)) {
        replacements_.emplace_back(node.output(), shortcut);
      }
    }
    for (const auto& [old, replacement] : replacements_) {
      replacement->type.shape = old->type.shape;
      rewriter_.replace(old, replacement, carried_on_);
    }
    // From the back, so that the only readers that a value has left are those outside.
    for (Value* result : results | std::views::reverse)
      if (!result->readers.empty() || graph_.is_output(result)) spread(result);
  }

 private:
  Value* add(Op op, std::vector<Value*> inputs, const Node& before) {
    Node& node = graph_.add_node(std::move(op), std::move(inputs), before.name, &before);
    node.fusions.emplace_back(fusion::real_tokens);
    return node.output();
  }

  /// A list of numbers and of the grid's sizes, for which `size_of` gives the formulas.
  Value* add_sizes(Dims formulas, const Node& before) {
    const Type type{DType::i64, {std::ssize(formulas)}};
    return add(Sizes{type, std::move(formulas)}, graph_.inputs(), before);
  }
  Dim size_of(int64_t axis) const { return Dim(Symbol{std::ssize(graph_.inputs()) - 1, axis, {}}); }

  Value* packed(Value* value, int64_t rank, const Node& reader) {
    Value*& twin = packed_[{value, rank}];
    if (twin) return twin;
    const Node* cast = value->producer;
    if (cast && cast->op.is<Cast>() && cast->input(0)->producer && cast->input(0)->producer->op.is<Expand>()) {
      // A mask is spread over the features and then cast. The other way round, nothing large is written.
      const Node& expand = *cast->input(0)->producer;
      Value* numbers = add_node_like(graph_, *cast, cast->op, {expand.input(0)}, &reader).output();
      value = add_node_like(graph_, expand, expand.op, inputs_with(expand, numbers), &reader).output();
    }
    return twin = add(PackTokens{rank}, {value, places_, grid_}, reader);
  }

  const Node& token_wise(const Node& node) {
    std::vector<Value*> inputs = node.inputs;
    for (size_t input = 0; input < inputs.size(); ++input)
      if (const std::optional<int64_t> axis = token_axis(node, input)) {
        const Dims& shape = inputs[input]->type.shape;
        if (shape[0] != 1 || shape[*axis] != 1)
          inputs[input] = packed(inputs[input], std::ssize(shape) + 1 - *axis, node);
      }
    return add_token_twin(graph_, node, inputs, fusion::real_tokens);
  }

  const Node& attend(const Node& node) {
    Attend op = op_of<Attend>(node);
    op.packs_queries = stream_.packs(node);
    std::vector<Value*> inputs = node.inputs;
    inputs.resize(Attend::places);
    inputs.push_back(places_);
    for (size_t input = op.packs_queries ? Attend::queries : Attend::keys; input <= Attend::values; ++input)
      inputs[input] = packed(inputs[input], 3, node);
    // The kernel takes the grid's sizes from the bias.
    Value*& bias = biases_[inputs[Attend::key_bias]];
    if (bias == nullptr)
      bias = add(Expand{}, {inputs[Attend::key_bias], add_sizes({size_of(0), 1, 1, size_of(1)}, node)}, node);
    inputs[Attend::key_bias] = bias;
    Node& twin = add_node_like(graph_, node, op, inputs, &node);
    twin.fusions.emplace_back(fusion::real_tokens);
    return twin;
  }

  /// What a reader outside the stream gives, if it can do without the spread value.
  Value* without_spreading(const Node& node) {
    Value* value = node.input(0);
    if (const auto* shape = node.op.as<ShapeOf>(); shape && stream_.is_packed(value)) {
      Fact whole{value->type};
      whole.type.shape[0] = size_of(0);
      whole.type.shape[1] = size_of(1);
      return add_sizes(shape->contents(Operands({&whole})).value(), node);
    }
    const auto* sum = node.op.as<ReduceSum>();
    if (!sum || !stream_.is_zero_elsewhere(value) || !is_constant_or_absent(node.input(1)) ||
        sum->axes(node.operands()) != std::vector<int64_t>{1})
      return nullptr;
    return add(SumTokens{sum->keepdims != 0}, {packed(value, value->type.rank(), node), places_, grid_}, node);
  }

  /// The old node stands behind its twin, and in front of all readers.
  void spread(Value* result) {
    Value* whole = add(SpreadTokens{}, {packed_.at({result, result->type.rank()}), places_, grid_}, *result->producer);
    whole->type.shape = result->type.shape;
    rewriter_.replace(result, whole, carried_on_);
  }

  Rewriter& rewriter_;
  Graph& graph_;
  const TokenStream& stream_;
  Value* places_;
  Value* grid_;
  /// By the value and the rank that it broadcasts to.
  std::map<std::pair<const Value*, int64_t>, Value*> packed_;
  std::map<const Value*, Value*> biases_;
  std::vector<std::pair<Value*, Value*>> replacements_;
  std::vector<const Node*> carried_on_;
};

}  // namespace

Optimized pack_tokens(Rewriter& rewriter, bool skip_padding) {
  Graph& graph = rewriter.graph();
  Optimized packed;
  std::set<const Value*> tried;
  const auto is_new = [&](const Node& node) { return has_padding_mask(node) && !tried.contains(node.output()); };
  for (;;) {
    const auto attend = std::ranges::find_if(graph.nodes(), is_new);
    if (attend == graph.nodes().end()) break;
    const TokenStream stream(graph, *attend, skip_padding);
    tried.insert(attend->output());
    bool saves_work = false;
    bool has_mask = false;
    for (const Node& node : graph.nodes()) {
      if (has_padding_mask(node) && stream.holds(node.input(Attend::keys))) tried.insert(node.output());
      saves_work |= stream.packs(node) && node.op.is<Layer>();
      has_mask |= stream.packs_keys(node);
    }
    const auto has_same_reason = [&](const Declined& earlier) { return earlier.reason == stream.obstacle; };
    if (!stream.obstacle.empty() && std::ranges::none_of(packed.declined, has_same_reason))
      packed.declined.push_back({std::string(fusion::real_tokens), attend->name, stream.obstacle});
    if (!saves_work || !has_mask) continue;
    packed.preludes.push_back(prelude_of(graph, stream, *attend));
    Packing(rewriter, stream, Dims(attend->input(Attend::keys)->type.shape)).run();
    graph.remove_unused();
  }
  return packed;
}

}  // namespace qfuse::passes
