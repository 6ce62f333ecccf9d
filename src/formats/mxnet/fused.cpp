#include <algorithm>
#include <utility>

#include "formats/mxnet/quantized_value.hpp"
#include "formats/mxnet/translations.hpp"

namespace qfuse::mxnet {
namespace {

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

bool is_add(const SymbolNode& node) { return is_among(node.op, {"elemwise_add", "_npi_add"}); }

bool is_never_negative(const SymbolNode& node) {
  Attributes attributes(node.attributes);
  if (node.op == "Activation")
    return is_among(attributes.get<std::string>("act_type"), {"relu", "sigmoid", "softrelu"});
  if (node.op == "clip") return attributes.get<float>("a_min") >= 0;
  return is_among(node.op.substr(node.op.rfind('_') + 1), {"relu", "square", "sqrt", "exp", "abs", "absolute"});
}

/// The operators of a fused convolution or fully connected layer, each of which reads the one before.
std::vector<SymbolNode> chain_of(Builder& b, std::string_view first) {
  require(b.node().subgraphs.size() == 1, "it has {} subgraphs instead of one", b.node().subgraphs.size());
  const std::vector<SymbolNode>& nodes = b.node().subgraphs[0].nodes;
  std::vector<SymbolNode> chain;
  for (const SymbolNode& node : nodes) {
    if (node.is_variable()) continue;
    const auto is_inner = [&](const Entry& entry) { return !nodes[entry.node].is_variable(); };
    require(std::ranges::count_if(node.inputs, is_inner) == (chain.empty() ? 0 : 1) &&
                (chain.empty() || is_add(node) || is_inner(node.inputs[0])),
            "its subgraph is not a chain at {}", node);
    chain.push_back(node);
  }
  require(!chain.empty() && chain[0].op == first && chain[0].inputs.size() >= 2, "its subgraph does not start with {}",
          first);
  // MXNet 2 leaves a sum that follows a fully connected layer's activation out of the subgraph.
  if (b.flag("with_sum") && std::ranges::none_of(chain, is_add))
    chain.push_back({"elemwise_add", b.node().name, {}, std::vector<Entry>(2), {}});
  b.ignore({"with_bn", "with_act", "with_relu", "with_eltwise", "with_postsum_act", "with_postsum_relu"});
  return chain;
}

/// The inner variables' names can't be trusted, so the operators take the node's inputs in turn. Bounds come last.
Values layer(Builder& b, std::string_view op) {
  const std::vector<SymbolNode> chain = chain_of(b, op);
  const OutputSettings settings(b);
  const bool quantized = b.flag("quantized");
  const bool adds_own_input = b.flag("dedup_sum");
  const bool is_fully_connected = op == "FullyConnected";
  const bool has_int8_weights = !b.flag("channel_wise_quantize") && is_fully_connected;

  size_t bounds = 1;
  for (const SymbolNode& node : chain) bounds += is_add(node) && adds_own_input ? 0 : node.inputs.size() - 1;
  size_t next = 0;
  const auto take = [&](bool has_bounds) {
    return quantized && has_bounds ? QuantizedValue::read(b, next++, std::exchange(bounds, bounds + 2)).real
                                   : b.input(next++);
  };

  Value* x = take(true);
  Value* y = x;
  for (const SymbolNode& node : chain) {
    Values inputs{y};
    if (is_add(node)) inputs.push_back(adds_own_input ? x : take(!is_fully_connected || !settings.is_float()));
    while (inputs.size() < node.inputs.size()) inputs.push_back(take(has_int8_weights && &node == chain.data()));
    y = b.translate(node, std::move(inputs)).at(0);
  }
  require(b.inputs().size() == bounds, "it has {} inputs instead of {}", b.inputs().size(), bounds);
  return quantized ? settings.finish(y, is_never_negative(chain.back())) : Values{y};
}

/// A node without weights, which may be quantized. `product` takes the real numbers of its inputs.
template <class Product>
auto multiplying(Product product) {
  return [product](Builder& b) {
    const OutputSettings settings(b);
    if (!b.flag("quantized")) return Values{product(b, b.inputs())};
    return settings.finish(product(b, real_inputs(b, (b.inputs().size() + 2) / 3)));
  };
}

auto multiplying_as(const char* op) {
  return multiplying([op](Builder& b, const Values& inputs) { return b.translate(op, inputs, b.take_unread()); });
}

/// One of `parts` equal parts of the last axis of x[batch, time, width], as [batch, time, head, depth].
Value* split_heads(Builder& b, Value* x, int64_t part, int64_t parts) {
  b.expect_rank(x, 3);
  const Dims& shape = x->type.shape;
  const int64_t heads = b.get<int64_t>("heads");
  const int64_t width = shape[2].value() / parts;
  require(heads > 0 && width % heads == 0 && shape[2] == width * parts, "{} does not split into {} times {} heads",
          x->type, parts, heads);
  return b.reshape(b.slice(x, 2, part * width, (part + 1) * width), {shape[0], shape[1], heads, width / heads});
}

Value* queries_times_keys(Builder& b, const Values& inputs) {
  require(inputs.size() == 1 || inputs.size() == 2, "it has {} inputs", inputs.size());
  const bool packed = inputs.size() == 1;
  Value* queries = b.transpose(split_heads(b, inputs.front(), 0, packed ? 3 : 1), {0, 2, 1, 3});
  Value* keys = b.transpose(split_heads(b, inputs.back(), packed ? 1 : 0, packed ? 3 : 1), {0, 2, 3, 1});
  return b.emit("MatMul", {queries, keys});
}

Value* attention_times_values(Builder& b, const Values& inputs) {
  require(inputs.size() == 2, "it has {} inputs", inputs.size());
  b.expect_rank(inputs[0], 4);
  Value* values = b.transpose(split_heads(b, inputs[1], 2, 3), {0, 2, 1, 3});
  b.expect(inputs[0]->type.shape[3], values->type.shape[2], "the number of keys");
  Value* y = b.transpose(b.emit("MatMul", {inputs[0], values}), {0, 2, 1, 3});
  const Dims& shape = y->type.shape;
  return b.reshape(y, {shape[0], shape[1], shape[2] * shape[3]});
}

Value* batch_norm_relu(Builder& b) { return b.emit("Relu", {b.translate("BatchNorm", b.inputs(), b.take_unread())}); }

Value* power_times_scalar(Builder& b) {
  const auto apply = [&](const char* op, Value* x, std::string_view scalar, std::string_view is_int) {
    return b.translate(op, {x},
                       {{"scalar", b.get<std::string>(scalar, "1")}, {"is_int", b.get<std::string>(is_int, "True")}});
  };
  Value* power = apply("_npi_power_scalar", b.input(), "exponent", "exp_is_int");
  return apply("_npi_multiply_scalar", power, "multiplier", "mul_is_int");
}

}  // namespace

Translations fused_translations() {
  return {
      {"_sg_mkldnn_conv _sg_onednn_conv", [](Builder& b) { return layer(b, "Convolution"); }},
      {"_sg_mkldnn_fully_connected _sg_onednn_fully_connected", [](Builder& b) { return layer(b, "FullyConnected"); }},
      // MXNet 2 takes these two names for its own operators, which differ. Only 1.x writes them.
      {"_sg_mkldnn_selfatt_qk", multiplying_as("_contrib_interleaved_matmul_selfatt_qk")},
      {"_sg_mkldnn_selfatt_valatt", multiplying_as("_contrib_interleaved_matmul_selfatt_valatt")},
      {"_sg_onednn_selfatt_qk _sg_onednn_selfatt_qk_split", multiplying(queries_times_keys)},
      {"_sg_onednn_selfatt_valatt", multiplying(attention_times_values)},
      {"_sg_onednn_batch_dot", multiplying_as("batch_dot")},
      {"_sg_onednn_batch_norm", single(batch_norm_relu)},
      {"_sg_pow_mul_scalar", single(power_times_scalar)},
  };
}

}  // namespace qfuse::mxnet
