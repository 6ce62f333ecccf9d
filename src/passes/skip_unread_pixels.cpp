#include <limits>
#include <numeric>
#include <ranges>

#include "ops/shape.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

// A 1×1 convolution with a stride never reads most of its input. Where nothing else does, as at the end of each stage
// of the first ResNets, the stride moves up into the layers before it.
namespace qfuse::passes {
namespace {

using namespace ops;
using Strides = std::vector<int64_t>;

bool all_are(const std::optional<std::vector<int64_t>>& numbers, int64_t number) {
  return !numbers || std::ranges::count(*numbers, number) == std::ssize(*numbers);
}

/// Null for anything but a convolution whose padding doesn't depend on its strides.
const Window* window_of(const Node& node) {
  const auto* layer = node.op.as<Layer>();
  return layer && layer->conv && !layer->conv->window.pads_to_same_size() ? &layer->conv->window : nullptr;
}

/// The strides at which the node picks single pixels of the value, if that is all it does with it.
std::optional<Strides> picking_strides(const Node& reader, const Value* value) {
  const Window* window = window_of(reader);
  if (window == nullptr || !all_are(window->pads, 0) || all_are(window->strides, 1) ||
      product(std::span(reader.input(1)->type.shape).subspan(2)) != 1 || reader.input(0) != value ||
      std::ranges::count(reader.inputs, value) > 1)
    return std::nullopt;
  return window->strides;
}

Node& add_twin(Graph& graph, const Node& node, std::optional<Strides> strides, std::vector<Value*> inputs) {
  Layer layer = op_of<Layer>(node);
  layer.conv.value().window.strides = std::move(strides);
  Node& twin = graph.add_node(layer, std::move(inputs), node.name, &node);
  twin.origins = node.origins;
  twin.fusions = node.fusions;
  return twin;
}

Value* pick_pixels(Graph& graph, Value* image, const Strides& strides, const Node& before) {
  const size_t axes = strides.size();
  std::vector<int64_t> spatial(axes);
  std::iota(spatial.begin(), spatial.end(), 2);
  std::vector<Value*> inputs{image};
  for (const Strides& list : {Strides(axes, 0), Strides(axes, std::numeric_limits<int64_t>::max()), spatial, strides})
    inputs.push_back(graph.add_constant(Tensor::vector(list)));
  return graph.add_node(Slice{}, inputs, before.name, &before).output();
}

void move_strides_into(Graph& graph, Node& producer) {
  const Window* window = window_of(producer);
  if (window == nullptr || !all_are(window->strides, 1)) return;
  const Value* value = producer.output();
  if (value->readers.empty() || graph.is_output(value)) return;
  const std::optional<Strides> strides = picking_strides(*value->readers[0], value);
  const auto picks_the_same = [&](const Node* reader) { return picking_strides(*reader, value) == strides; };
  if (!strides || !std::ranges::all_of(value->readers, picks_the_same)) return;

  std::vector<Value*> inputs = producer.inputs;
  if (op_of<Layer>(producer).epilogue.has_addend())
    inputs.back() = pick_pixels(graph, inputs.back(), *strides, producer);
  Node& strided = add_twin(graph, producer, strides, inputs);
  merge_names(strided.fusions, {std::string(fusion::skip_pixels)});
  for (Node* reader : std::vector(value->readers)) {
    graph.replace(reader->output(), add_twin(graph, *reader, {}, inputs_with(*reader, strided.output())).output());
    graph.remove(*reader);
  }
  graph.remove(producer);
}

}  // namespace

void skip_unread_pixels(Graph& graph) {
  std::vector<Node*> nodes;
  for (Node& node : graph.nodes()) nodes.push_back(&node);
  // From the back, since a layer that takes a stride may pass it on. A move removes no node in front of its own.
  for (Node* node : nodes | std::views::reverse) move_strides_into(graph, *node);
}

}  // namespace qfuse::passes
