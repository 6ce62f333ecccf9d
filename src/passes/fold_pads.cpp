#include <limits>
#include <utility>

#include "ops/checks.hpp"
#include "ops/elementwise.hpp"
#include "ops/movement.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;

/// All beginnings and then all ends, if they are constant.
std::optional<Shape> pads_of(const Node& pad) {
  if (!pad.input(1)->constant || !is_constant_or_absent(pad.input(3))) return std::nullopt;
  const int64_t rank = pad.input(0)->type.rank();
  const Shape given = pad.input(1)->constant.to_vector<int64_t>();
  Shape pads(2 * rank);
  for (size_t i = 0; const int64_t axis : axes_or_first(pad.operands(), 3, rank)) {
    pads[axis] = given[i];
    pads[rank + axis] = given[given.size() / 2 + i++];
  }
  return pads;
}

Value* drop_idle_pad(Match& m) {
  const std::optional<Shape> pads = pads_of(m.root());
  return pads && std::ranges::count(*pads, 0) == std::ssize(*pads) ? m[x] : nullptr;
}

bool has_pads(const Window& window) { return window.pads && std::ranges::max(*window.pads) > 0; }

// Each of these says whether the operator can count the value as its own padding, and prepares it for that.
bool takes(Conv& /*conv*/, float value, const Value* /*data*/) { return value == 0; }

bool takes(AveragePool& pool, float value, const Value* /*data*/) {
  const bool counts_all = std::exchange(pool.count_include_pad, 1) != 0 || !has_pads(pool.window);
  return value == 0 && counts_all && pool.ceil_mode == 0;
}

/// Zeros never win against what a Relu gives. A dilated window might hold nothing else.
bool takes(MaxPool& pool, float value, const Value* data) {
  const bool never_wins = value == -std::numeric_limits<float>::infinity() ||
                          (value <= 0 && data->producer && data->producer->op.is<Relu>());
  return never_wins && pool.ceil_mode == 0 && std::ranges::max(pool.window.dilations.value_or(Shape{1})) == 1;
}

template <Operator T>
Value* fold_pad(Match& m) {
  const Node& pad = m.node(inner);
  T reader = op_of<T>(m.root());
  Window& window = reader.window;
  const std::optional<Shape> added = pads_of(pad);
  const std::optional<float> value = pad.input(2) ? scalar_of(pad.input(2)) : 0;
  if (op_of<Pad>(pad).mode != "constant" || !added || !value || !takes(reader, *value, m[x]))
    return m.decline("it is not a fixed padding with zeros");
  if (window.pads_to_same_size()) return m.decline("the window works out its own padding");

  const size_t rank = added->size() / 2;
  Shape pads = window.pads.value_or(Shape(2 * (rank - 2)));
  for (size_t i = 0; const int64_t size : *added) {
    const size_t side = i / rank;
    const size_t axis = i++ % rank;
    if (size < 0 || (axis < 2 && size != 0)) return m.decline("it crops, or pads more than the image");
    if (axis < 2) continue;
    const int64_t total = pads[side * (rank - 2) + axis - 2] += size;
    if (!std::is_same_v<T, Conv> && total >= window.kernel_shape.value()[axis - 2])
      return m.decline("it is as wide as the pool's window");
  }
  window.auto_pad = "NOTSET";
  window.pads = pads;
  return m.emit(reader, inputs_with(m.root(), m[x]));
}

}  // namespace

void fold_pads(Rewriter& rewriter) {
  static const Rule rules[] = {
      {{}, op<Pad>(x), drop_idle_pad},
      {fusion::conv_pad, op<Conv>(op<Pad>(x).as(inner)), fold_pad<Conv>},
      {fusion::conv_pad, op<AveragePool>(op<Pad>(x).as(inner)), fold_pad<AveragePool>},
      {fusion::conv_pad, op<MaxPool>(op<Pad>(x).as(inner)), fold_pad<MaxPool>},
  };
  rewriter.apply(rules);
}

}  // namespace qfuse::passes
