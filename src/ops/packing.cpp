#include "ops/packing.hpp"

#include "base/attending.hpp"
#include "graph/copying.hpp"
#include "graph/folding.hpp"
#include "ops/checks.hpp"

namespace qfuse::ops {
namespace {

/// The shape with other sizes in its first two places.
Dims with_tokens(Dims shape, const Dims& tokens) {
  std::ranges::copy(tokens, shape.begin());
  return shape;
}

}  // namespace

Type InferredSizes::infer(const Operands& /*in*/) const { return graph->outputs()[0].value->type; }

std::optional<Dims> InferredSizes::contents(const Operands& in) const {
  std::vector<Fact> inputs;
  for (const Fact* input : in.facts()) inputs.push_back(*input);
  const auto infer = [](const Node& node, const std::vector<Fact>& facts) {
    return in_context([&] { return to_string(node); },
                      [&] { return infer_and_fold(node.op, operands_of(node, facts)); });
  };
  return follow<Fact>(*graph, inputs, [](const Fact& constant) { return constant; }, infer)[0].contents;
}

Type MarkTokens::infer(const Operands& in) const {
  const Dims grid = in.sizes(0);
  for (int64_t input = 1; input < in.size(); ++input)
    require_broadcasts_to(
        in[input], input <= biases ? Dims{grid[0], 1, 1, grid[1]} : with_tokens(in[input].shape, grid), "the mask");
  return {DType::boolean, grid};
}

void MarkTokens::evaluate(Tensors in, Tensors out) const {
  const int64_t batch = out[0].shape()[0];
  const int64_t length = out[0].shape()[1];
  const std::span<bool> grid = out[0].elements<bool>();
  std::ranges::fill(grid, false);
  for (int64_t input = 1; input < std::ssize(in); ++input) {
    const std::vector<float> numbers = in[input].to_vector<float>();
    if (numbers.empty()) continue;
    const Shape& shape = in[input].shape();
    const bool is_bias = input <= biases;
    const int64_t own_length = !is_bias ? shape[1] : shape.empty() ? 1 : shape.back();
    const int64_t own_batch = is_bias ? std::ssize(numbers) / own_length : shape[0];
    const int64_t width = std::ssize(numbers) / own_batch / own_length;
    for (int64_t sequence = 0; sequence < batch; ++sequence) {
      const float* row = numbers.data() + (own_batch > 1 ? sequence : 0) * own_length * width;
      const float highest = is_bias ? *std::max_element(row, row + own_length) : 0;
      for (int64_t position = 0; position < length; ++position) {
        const float* own = row + (own_length > 1 ? position : 0) * width;
        grid[sequence * length + position] |=
            is_bias ? Attending::keeps(*own, highest) : std::count(own, own + width, 0.0F) < width;
      }
    }
  }
  for (const int64_t position : positions)
    if (position >= -length && position < length)
      for (int64_t sequence = 0; sequence < batch; ++sequence)
        grid[sequence * length + checked_index(position, length)] = true;
}

Tensor places_in(const Tensor& grid) {
  const std::span<const bool> marks = grid.elements<bool>();
  Tensor places(DType::i64, {std::ranges::count(marks, true)});
  int64_t* next = places.elements<int64_t>().data();
  for (int64_t place = 0; place < grid.size(); ++place)
    if (marks[place]) *next++ = place;
  return places;
}

Type PackTokens::infer(const Operands& in) const {
  Dims shape = in[0].shape;
  shape.insert(shape.begin(), rank - shape.size(), 1);
  require_broadcasts_to(in[0], with_tokens(shape, in[2].shape), "the input");
  return in[0].with_shape(with_tokens(std::move(shape), {1, in[1].shape[0]}));
}

Type SpreadTokens::infer(const Operands& in) const { return in[0].with_shape(with_tokens(in[0].shape, in[2].shape)); }

Type SumTokens::infer(const Operands& in) const {
  Dims shape = with_tokens(in[0].shape, {in[2].shape[0], 1});
  if (!keeps_axis) shape.erase(shape.begin() + 1);
  return in[0].with_shape(std::move(shape));
}

}  // namespace qfuse::ops
