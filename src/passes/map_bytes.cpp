#include <map>

#include "ops/elementwise.hpp"
#include "ops/quantized.hpp"
#include "passes/bytes.hpp"
#include "passes/meanings.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

// Whatever is computed from one byte has 256 results. The file's own operators work those out as the model loads.
namespace qfuse::passes {
namespace {

using namespace ops;

constexpr size_t longest_chain = 32;

bool bounds(const Node& node) { return node.op.is<Relu, Clip, Min, Max>(); }

bool is_elementwise(const Node& node) {
  return bounds(node) || node.op.is<Add, Sub, Mul, Div, Neg, Erf>() || as_activation(node);
}

bool has_one_use(const Graph& graph, const Value* value) {
  return value->readers.size() == 1 && !graph.is_output(value);
}

template <class Function>
Tensor mapped(const Tensor& floats, const Function& function) {
  const Tensor result = floats.clone();
  for (float& element : result.elements<float>()) element = function(element);
  return result;
}

Tensor real_values(const std::vector<uint8_t>& levels, Quantization meaning) {
  std::vector<float> values(levels.size());
  std::ranges::transform(levels, values.begin(), [&](uint8_t level) { return meaning.dequantize(level); });
  return Tensor::vector(values);
}

/// The elementwise nodes that lead from one quantized value to another, with no other input but constants.
class Chain {
 public:
  Chain(const Graph& graph, const Node& last) : graph_(graph), result_(last.output()->type) { found_ = follow(last); }

  /// Constants for each channel would need a table for each, unless all that they do is bound the bytes.
  bool is_map() const { return found_ && source_ != nullptr && (only_bounds_ || !axis_); }
  Value* source() const { return source_; }
  /// Its first operator that does more than convert.
  const std::string& label() const { return label_; }

  MapBytes evaluate() const {
    std::vector<uint8_t> levels{0, 255};
    if (!only_bounds_) {
      levels.resize(256);
      for (size_t level = 0; level < levels.size(); ++level) levels[level] = static_cast<uint8_t>(level);
    }
    // Each value is a row for each level and a column for each channel, as the real numbers that it stands for.
    std::map<const Value*, Tensor> known{
        {source_, real_values(levels, source_->type.quantization.value()).reshaped({std::ssize(levels), 1})}};
    for (const Node* node : nodes_) known[node->output()] = evaluate(*node, known);

    MapBytes op{label_, {.output = result_.quantization.value()}, axis_.value_or(0)};
    std::vector<uint8_t> results;
    for (const float real : known[nodes_.back()->output()].elements<float>())
      results.push_back(op.map.output.quantize(real));
    if (only_bounds_) {
      op.map.low.assign(results.begin(), results.begin() + std::ssize(results) / 2);
      op.map.high.assign(results.begin() + std::ssize(results) / 2, results.end());
    } else {
      op.map.table = results;
    }
    return op;
  }

 private:
  bool follow(const Node& node) {
    if (std::ranges::count(nodes_, &node) > 0) return true;
    const auto* earlier = node.op.as<MapBytes>();
    if (++visited_ > longest_chain || node.outputs.size() != 1 || node.output()->type.shape != result_.shape ||
        !(earlier || only_converts(node) || (writes_float(node) && is_elementwise(node))) ||
        !std::ranges::all_of(node.inputs, [&](Value* input) { return follow(input); }) ||
        (earlier && earlier->map.is_per_channel() && !runs_along(earlier->channel_axis)))
      return false;
    nodes_.push_back(&node);
    only_bounds_ &= earlier ? earlier->map.table.empty() : only_converts(node) || bounds(node);
    if (label_.empty() && !only_converts(node)) label_ = earlier ? earlier->label : node.op.name();
    return true;
  }

  bool follow(Value* value) {
    if (value == nullptr) return true;
    if (value->constant) return value->constant.size() == 1 || runs_along(axis_of(value->constant, result_.rank()));
    const Node* producer = value->producer;
    if (!value->type.quantization) return producer != nullptr && follow(*producer);
    only_bounds_ &= value->type.quantization == result_.quantization;
    // Bytes that others read are stored anyway, so the chain starts there.
    if (producer != nullptr && producer->op.is<MapBytes>() && has_one_use(graph_, value) &&
        (value->readers[0]->output()->type.quantization || has_one_use(graph_, value->readers[0]->output())))
      return follow(*producer);
    if (source_ == nullptr) source_ = value;
    return source_ == value;
  }

  bool runs_along(std::optional<int64_t> axis) {
    if (!axis_) axis_ = axis;
    return axis && axis == axis_;
  }

  static Tensor evaluate(const Node& node, const std::map<const Value*, Tensor>& known) {
    std::vector<Tensor> in;
    for (const Value* input : node.inputs) {
      const int64_t count = input && input->constant ? input->constant.size() : 0;
      in.push_back(input == nullptr ? Tensor()
                   : count == 0     ? known.at(input)
                                    : input->constant.reshaped(count == 1 ? Shape{} : Shape{count}));
    }
    const std::optional<Quantization>& to = node.output()->type.quantization;
    if (!to) return only_converts(node) ? in[0] : node.op.evaluate(in)[0];
    if (only_converts(node)) return mapped(in[0], [&](float real) { return to->dequantize(to->quantize(real)); });
    const ByteMap& map = op_of<MapBytes>(node).map;
    const Quantization from = node.input(0)->type.quantization.value();
    if (!map.table.empty())
      return mapped(in[0], [&](float real) { return to->dequantize(map.table[from.quantize(real)]); });
    const Tensor raised = Op(Max{}).evaluate(std::array{in[0], real_values(map.low, *to)})[0];
    return Op(Min{}).evaluate(std::array{raised, real_values(map.high, *to)})[0];
  }

  const Graph& graph_;
  Type result_;
  Value* source_ = nullptr;
  /// In an order in which they can run.
  std::vector<const Node*> nodes_;
  size_t visited_ = 0;
  std::string label_;
  std::optional<int64_t> axis_;
  bool only_bounds_ = true;
  bool found_ = false;
};

bool changes_nothing(const ByteMap& map) {
  return map.table.empty() && std::ranges::max(map.high, std::greater()) == 255 && std::ranges::max(map.low) == 0;
}

/// A Pointwise can round and write floats in one step, where a map would need a second.
bool only_leaves_as_floats(const Graph& graph, const Value* bytes) {
  const auto leaves = [](const Node* reader) { return is_dequantize(*reader) && reader->output()->readers.empty(); };
  return !graph.is_output(bytes) && std::ranges::all_of(bytes->readers, leaves);
}

template <bool conversions_too>
Value* to_map(Match& m) {
  const Chain chain(m.graph(), m.root());
  if (!chain.is_map() || (chain.label().empty() && !conversions_too)) return nullptr;
  const MapBytes op = chain.evaluate();
  if (changes_nothing(op.map)) return chain.source();
  return only_leaves_as_floats(m.graph(), m.root().output()) ? nullptr : m.emit(op, {chain.source()});
}

}  // namespace

void map_bytes(Rewriter& rewriter, bool conversions_too) {
  const Rule rule{fusion::pointwise_chain, node(converts_to_bytes), conversions_too ? to_map<true> : to_map<false>};
  rewriter.apply({&rule, 1});
}

}  // namespace qfuse::passes
