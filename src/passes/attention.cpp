#include "passes/attention.hpp"

#include "ops/elementwise.hpp"
#include "ops/matmul.hpp"
#include "ops/normalization.hpp"
#include "passes/meanings.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse {
namespace {

using namespace ops;

// No file has more steps on either side of the softmax, and a search that forks must end.
constexpr int most_steps = 12;

bool multiplies_stacks(const Node& node) {
  return node.op.is<MatMul>() && passes::writes_float(node) && node.input(0)->type.rank() >= 2 &&
         node.input(1)->type.rank() >= 2 && !node.input(1)->constant && !as_linear_map(node);
}

bool is_row_softmax(const Node& node) {
  const auto* softmax = node.op.as<Softmax>();
  const int64_t rank = softmax ? node.output()->type.rank() : 0;
  return rank >= 2 && normalize_axis(softmax->axis, rank) == rank - 1;
}

/// The values from a node that passes the test down to this one. Empty if there is none.
std::vector<const Value*> path_from(bool (*test)(const Node&), const Value* value, int steps = most_steps) {
  const Node* node = value->producer;
  if (!node || steps == 0 || value->type.dtype != DType::f32) return {};
  if (test(*node)) return {value};
  const size_t ways = node->op.reshapes() || node->op.is<Div, Sub>() ? 1
                      : node->op.is<Add, Mul, Where>()               ? node->inputs.size()
                                                                     : 0;
  for (const Value* input : std::span(node->inputs).first(ways))
    if (std::vector<const Value*> path = path_from(test, input, steps - 1); !path.empty()) {
      path.push_back(value);
      return path;
    }
  return {};
}

}  // namespace

std::optional<AttentionPath> attention_path(const Node& mixing) {
  if (!multiplies_stacks(mixing)) return std::nullopt;
  AttentionPath path{.after = path_from(is_row_softmax, mixing.input(0))};
  if (path.after.empty()) return std::nullopt;
  path.softmax = path.after[0]->producer;
  path.before = path_from(multiplies_stacks, path.softmax->input(0));
  if (path.before.empty()) return std::nullopt;
  path.scores = path.before[0]->producer;
  return path;
}

const Node* attention_scores(const Node& mixing) {
  const std::optional<AttentionPath> path = attention_path(mixing);
  return path ? path->scores : nullptr;
}

}  // namespace qfuse
