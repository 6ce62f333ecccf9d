#include "quantize/portable.hpp"

#include <cmath>

#include "ops/conv.hpp"
#include "ops/elementwise.hpp"
#include "ops/quantization.hpp"
#include "quantize/editing.hpp"

namespace qfuse {
namespace {

bool is_clamp(const Node* node) {
  const std::optional<Stage> activation = as_activation(*node);
  return activation && activation->kind == Stage::Kind::clamp;
}

}  // namespace

const Value* kernel_result_of(const Node& layer) {
  const std::vector<Node*>& readers = layer.output()->readers;
  return readers.size() == 1 && is_clamp(readers[0]) ? readers[0]->output() : layer.output();
}

void separate_activations(Graph& graph) {
  const auto is_curve = [](const Node* reader) {
    return as_affine(*reader) ||
           (as_activation(*reader) && !is_clamp(reader) && !reader->op.is<ops::LeakyRelu, ops::PRelu>());
  };
  for (const Node& node : graph.nodes()) {
    if (!node.op.is<ops::Conv>() || !as_linear_map(node)) continue;
    Value* result = node.output();
    if (graph.is_output(result) || std::ranges::none_of(result->readers, is_curve)) continue;
    Shape shape(result->type.rank() - 1, 1);
    shape[0] = result->type.shape[1].value();
    insert_arithmetic(graph, ops::Mul{}, result, Tensor::of(shape, std::vector(shape[0], 1.0F)),
                      result->name + "_restored");
  }
}

void store_integer_bias(Graph& graph, Node& layer, std::span<const float> bias, float data_scale,
                        std::span<const float> weight_scales) {
  std::vector<float> units;
  std::vector<int32_t> levels;
  for (size_t channel = 0; channel < bias.size(); ++channel) {
    units.push_back(data_scale * weight_scales[channel]);
    const double level = std::rint(double{bias[channel]} / units.back());
    // It stays float where the scales leave no way to count it.
    if (!(std::abs(level) < 0x1p31)) return;
    levels.push_back(static_cast<int32_t>(level));
  }
  const bool is_per_tensor = layer.input(1)->producer->input(1)->type.rank() == 0;
  const Tensor scales = is_per_tensor ? Tensor::scalar(units[0]) : Tensor::vector(units);
  store_dequantized(graph, layer, 2, Tensor::vector(levels), scales, 0, layer.name + "_bias");
}

}  // namespace qfuse
