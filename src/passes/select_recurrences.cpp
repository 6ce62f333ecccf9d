#include <utility>

#include "ops/quantization.hpp"
#include "ops/recurrent.hpp"
#include "ops/recurrent_steps.hpp"
#include "passes/bytes.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

// The product of all steps' data becomes an ordinary layer, which later passes may make INT8.
namespace qfuse::passes {
namespace {

using namespace ops;
using Cell = Recurrence::Cell;

template <class T>
bool is_usual(const T& op) {
  return op.uses(T::usual_activations, T::usual_activations);
}

std::optional<Cell> cell_of(const LSTM& lstm) {
  return is_usual(lstm) && lstm.input_forget == 0 ? std::optional(Cell::lstm) : std::nullopt;
}

std::optional<Cell> cell_of(const GRU& gru) {
  if (!is_usual(gru)) return std::nullopt;
  return gru.linear_before_reset != 0 ? Cell::gru_linear_before_reset : Cell::gru;
}

std::optional<Cell> cell_of(const RNN& rnn) {
  if (rnn.uses(std::array<std::string_view, 1>{"Relu"}, RNN::usual_activations)) return Cell::relu;
  return is_usual(rnn) ? std::optional(Cell::tanh) : std::nullopt;
}

bool has_fixed_weights(const Node& node) {
  const auto is_fixed = [](const Value* value) {
    return product(value->type.shape) != 0 && (value->constant || holds_recurrent_bytes(value));
  };
  return is_fixed(node.input(Recurrent::weights)) && is_fixed(node.input(Recurrent::recurrence_weights)) &&
         is_constant_or_absent(node.input(Recurrent::biases));
}

/// Null for a node that is no recurrent layer.
const Recurrent* attributes_of(const Op& op) {
  if (op.is<LSTM>()) return op.as<LSTM>();
  if (op.is<GRU>()) return op.as<GRU>();
  return op.as<RNN>();
}

std::optional<Cell> cell_of(const Node& node) {
  if (node.op.is<LSTM>()) return cell_of(op_of<LSTM>(node));
  return node.op.is<GRU>() ? cell_of(op_of<GRU>(node)) : cell_of(op_of<RNN>(node));
}

Node& add_in_place_of(Graph& graph, const Node& old, Op op, std::vector<Value*> inputs) {
  Node& node = graph.add_node(std::move(op), std::move(inputs), old.name, &old);
  node.origins = old.origins;
  return node;
}

/// The scale of each of `count` rows of int8 weights, whose directions share them.
std::vector<float> scales_of(const Node& dequantize, int64_t count) {
  const std::span<const float> given = dequantize.input(1)->constant.elements<float>();
  std::vector<float> scales(count);
  for (size_t row = 0; row < scales.size(); ++row) scales[row] = given[row % given.size()];
  return scales;
}

Tensor signed_bytes_of(const Node& dequantize) { return as_bytes(dequantize.input(0)->constant, DType::i8); }

/// The weights of all directions as one matrix.
Value* stacked(Graph& graph, const Value* weights) {
  const Shape shape = to_shape(weights->type.shape);
  const Shape matrix{shape[0] * shape[1], shape[2]};
  if (weights->constant) return graph.add_constant(weights->constant.reshaped(matrix));
  const Node& dequantize = *weights->producer;
  return add_in_place_of(graph, dequantize, DequantizeLinear{.axis = 0},
                         {graph.add_constant(signed_bytes_of(dequantize).reshaped(matrix)),
                          graph.add_constant(Tensor::vector(scales_of(dequantize, matrix[0])))})
      .output();
}

/// Adds up the two biases of each gate, but for the one that `recurrence` has to keep.
std::vector<float> merge_biases(const Value* biases, const Shape& shape, Recurrence& recurrence) {
  const int64_t rows = shape[1];
  const int64_t merged_rows = recurrence.cell == Cell::gru_linear_before_reset ? rows - shape[2] : rows;
  const std::vector<float> given =
      biases ? biases->constant.to_vector<float>() : std::vector<float>(shape[0] * 2 * rows);
  std::vector<float> merged;
  for (int64_t direction = 0; direction < shape[0]; ++direction)
    for (int64_t row = 0; row < rows; ++row) {
      const float second = given[(2 * direction + 1) * rows + row];
      merged.push_back(given[2 * direction * rows + row] + (row < merged_rows ? second : 0));
      if (row >= merged_rows) recurrence.reset_bias.push_back(second);
    }
  return merged;
}

void split(Rewriter& rewriter, const Node& node) {
  const Recurrent& attributes = *attributes_of(node.op);
  Graph& graph = rewriter.graph();
  RecurrentSteps steps{node.op, attributes.layout != 0, {cell_of(node).value()}};
  for (int64_t direction = 0; direction < attributes.directions(); ++direction)
    steps.recurrence.runs_backward.push_back(attributes.runs_backward(direction));

  std::vector<Value*> inputs = node.inputs;
  inputs.resize(std::max<size_t>(inputs.size(), Recurrent::biases + 1));
  Value*& matrices = inputs[Recurrent::recurrence_weights];
  const Shape shape = to_shape(matrices->type.shape);
  if (!matrices->constant) {
    steps.recurrence.scales = scales_of(*matrices->producer, shape[1]);
    Origins origins = matrices->producer->origins;
    matrices = graph.add_constant(signed_bytes_of(*matrices->producer));
    matrices->origins = std::move(origins);
  }
  std::vector<float> bias = merge_biases(std::exchange(inputs[Recurrent::biases], nullptr), shape, steps.recurrence);
  Layer layer{.epilogue = {std::vector(bias.size(), 1.0F), std::move(bias)}};
  Value* matrix = stacked(graph, std::exchange(inputs[Recurrent::weights], nullptr));
  inputs[Recurrent::data] = add_in_place_of(graph, node, std::move(layer), {inputs[Recurrent::data], matrix}).output();

  const Node& rest = add_in_place_of(graph, node, std::move(steps), std::move(inputs));
  for (size_t index = 0; Value* output : std::vector(node.outputs)) rewriter.replace(output, rest.outputs[index++]);
}

}  // namespace

bool has_recurrent_kernel(const Node& node) {
  const Recurrent* attributes = attributes_of(node.op);
  return attributes && cell_of(node) && !attributes->clip && !node.input(Recurrent::peepholes) &&
         has_fixed_weights(node);
}

void select_recurrences(Rewriter& rewriter) {
  std::list<Node>& nodes = rewriter.graph().nodes();
  for (auto next = nodes.begin(); next != nodes.end();) {
    const Node& node = *next++;
    if (has_recurrent_kernel(node)) split(rewriter, node);
  }
}

}  // namespace qfuse::passes
