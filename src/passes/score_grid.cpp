#include "passes/score_grid.hpp"

#include <bit>
#include <numeric>

#include "base/float16.hpp"
#include "base/strided.hpp"
#include "ops/checks.hpp"
#include "ops/indexing.hpp"
#include "ops/logic.hpp"
#include "ops/movement.hpp"
#include "ops/series.hpp"
#include "ops/shape.hpp"
#include "passes/vocabulary.hpp"
#include "passes/walks.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;
using Axes = ScoreGrid::Axes;
using Spread = ScoreGrid::Spread;
using Truth = ScoreGrid::Truth;

// Values that are read twice make a formula grow as a power of this.
constexpr int max_depth = 8;

bool has(Axes axes, size_t axis) { return (axes >> axis & 1) != 0; }
Axes all_of(const Spread& spread) { return std::reduce(spread.axes.begin(), spread.axes.end(), 0U, std::bit_or{}); }

/// The axes of a value that broadcasts to one with these.
std::vector<Axes> broadcast_axes(const std::vector<Axes>& whole, const Dims& shape) {
  std::vector<Axes> axes(whole.end() - std::ssize(shape), whole.end());
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (shape[axis] == 1) axes[axis] = 0;
  return axes;
}

bool is_elementwise(const Node& node) {
  return node.op.is<Add, Sub, Mul, Div, Neg, Where, Cast, Not, And, Or, Equal, Less, Greater, LessOrEqual,
                    GreaterOrEqual, Min, Max>();
}

bool has_numbers(const Tensor& t) { return t && t.size() > 0 && !is_16_bit_float(t.dtype()); }

Value column_of(const Tensor& table, int64_t index) {
  Value column;
  static_cast<Fact&>(column) =
      Fact::of(gather_elements(table, Layout::dense(table.shape()).sliced(table.rank() - 1, index, 1)));
  return column;
}

bool steps_by_one(const Node& slice) {
  const Value* steps = slice.input(4);
  return !steps || (steps->contents && std::ranges::count(*steps->contents, 1) == std::ssize(*steps->contents));
}

}  // namespace

std::optional<int64_t> lower_triangle(const Tensor& constant, const std::function<bool(float)>& test) {
  if (!has_numbers(constant) || constant.rank() < 2) return std::nullopt;
  const int64_t width = constant.shape().back();
  if (constant.size() != width * constant.shape().rbegin()[1]) return std::nullopt;
  const std::vector<float> elements = constant.to_vector<float>();
  const int64_t diagonal = std::count_if(elements.begin(), elements.begin() + width, test) - 1;
  for (int64_t i = 0; i < constant.size(); ++i)
    if (test(elements[i]) != (i % width <= i / width + diagonal)) return std::nullopt;
  return diagonal;
}

Spread Spread::input(size_t index) const {
  Value* operand = node()->input(index);
  return {operand, broadcast_axes(axes, operand->type.shape)};
}

ScoreGrid::Line ScoreGrid::Line::plus(const Line& other, const Dim& factor) const {
  Line sum{.start = start + other.start * factor};
  for (size_t axis = 0; axis < 4; ++axis) sum.steps[axis] = steps[axis] + other.steps[axis] * factor;
  return sum;
}

Dim ScoreGrid::size(Axes axes) const {
  Dim size = 1;
  for (size_t axis = 0; axis < 4; ++axis)
    if (has(axes, axis)) size = size * shape_[axis];
  return size;
}

/// Counts through these axes.
ScoreGrid::Line ScoreGrid::index(Axes axes) const {
  Line line;
  for (size_t axis = 0; axis < 4; ++axis)
    if (has(axes, axis) && shape_[axis] != 1) line.steps[axis] = size(axes >> (axis + 1) << (axis + 1));
  return line;
}

/// For an index that counts through all of an axis of this size.
std::optional<Axes> ScoreGrid::axes_of(const std::optional<Line>& line, const Dim& length) const {
  if (!line) return std::nullopt;
  Axes axes = 0;
  for (size_t axis = 0; axis < 4; ++axis) axes |= Axes{line->steps[axis] != 0} << axis;
  return *line == index(axes) && size(axes) == length ? std::optional(axes) : std::nullopt;
}

/// The axes of a reshape of it.
std::optional<std::vector<Axes>> ScoreGrid::regroup(const Spread& spread, const Dims& shape) const {
  // A size need not be the grid's: it may turn out to be that, or 1.
  std::vector<std::pair<Axes, Dim>> parts;
  for (size_t axis = 0; axis < spread.axes.size(); ++axis) {
    const Dim& length = spread.value->type.shape[axis];
    if (std::has_single_bit(spread.axes[axis]) || length != size(spread.axes[axis])) {
      if (length != 1) parts.emplace_back(spread.axes[axis], length);
      continue;
    }
    for (size_t part = 0; part < 4; ++part)
      if (has(spread.axes[axis], part)) parts.emplace_back(1U << part, shape_[part]);
  }
  std::vector<Axes> axes(shape.size());
  auto next = parts.begin();
  for (size_t axis = 0; axis < shape.size(); ++axis)
    for (Dim length = 1; length != shape[axis]; ++next) {
      if (next == parts.end() || next->first == 0) return std::nullopt;
      axes[axis] |= next->first;
      length = length * next->second;
    }
  return next == parts.end() ? std::optional(axes) : std::nullopt;
}

Spread ScoreGrid::spread(Value* value, const Dims& scores) const {
  Value grid;
  grid.type.shape = shape_;
  Spread whole{&grid, broadcast_axes({batch, heads, queries, keys}, shape_)};
  const std::optional<std::vector<Axes>> axes = regroup(whole, scores);
  if (!axes) return {value, whole.axes, scores};
  return {value, broadcast_axes(*axes, value->type.shape)};
}

/// The data of a Gather or a GatherND whose indices count through it.
std::optional<Spread> ScoreGrid::looked_up(const Spread& spread) const {
  const Node& node = *spread.node();
  const Dims& data = node.input(0)->type.shape;
  Spread indices{node.input(1), spread.axes};
  Spread result{node.input(0)};
  std::vector<Spread> columns;
  std::list<Value> parts;
  if (const auto* gather = node.op.as<Gather>(); gather && normalize_axis(gather->axis, std::ssize(data)) == 0) {
    indices.axes.resize(indices.value->type.rank());
    columns = {indices};
  } else if (const auto* picker = node.op.as<GatherND>(); picker && picker->batch_dims == 0) {
    const int64_t last = indices.value->type.rank() - 1;
    indices.axes.resize(last);
    indices.axes.push_back(0);
    if (const Tensor& table = indices.value->constant)
      for (int64_t i = 0; i < table.shape().back(); ++i)
        columns.push_back({&parts.emplace_back(column_of(table, i)), indices.axes});
    if (const Node* list = made_by<Concat>(indices.value);
        list && normalize_axis(op_of<Concat>(*list).axis, last + 1) == last)
      for (Value* column : list->inputs)
        if (column->type.shape.back() == 1) columns.push_back({column, indices.axes});
    if (indices.value->type.shape.back() != std::ssize(columns)) return std::nullopt;
  } else {
    return std::nullopt;
  }
  for (const Spread& column : columns) {
    const std::optional<Axes> axes = axes_of(line(column), data[result.axes.size()]);
    if (!axes) return std::nullopt;
    result.axes.push_back(*axes);
  }
  result.axes.insert(result.axes.end(), spread.axes.end() - (std::ssize(data) - std::ssize(columns)),
                     spread.axes.end());
  for (Axes before = 0; const Axes axes : result.axes) {
    if (axes != 0 && (axes & -axes) <= before) return std::nullopt;
    before |= axes;
  }
  return result;
}

Spread ScoreGrid::source(Spread spread) const {
  while (const Node* node = spread.node()) {
    Value* input = node->input(0);
    std::optional<Spread> earlier;
    if (node->op.is<Expand>() ||
        (node->op.is<Slice>() && input->type.shape == spread.value->type.shape && steps_by_one(*node))) {
      earlier = spread.input(0);
    } else if (node->op.reshapes() && picks_elements(*node)) {
      if (const auto axes = regroup(spread, input->type.shape)) earlier = {input, *axes};
    } else if (node->op.is<Gather, GatherND>()) {
      earlier = looked_up(spread);
    }
    if (!earlier) break;
    spread = *std::move(earlier);
  }
  return spread;
}

std::optional<ScoreGrid::Line> ScoreGrid::fitted(const Spread& constant) const {
  const std::vector<int64_t> elements = constant.value->constant.to_vector<int64_t>();
  const auto is_small = [](int64_t element) { return element > -(1 << 30) && element < 1 << 30; };
  if (elements.empty() || !std::ranges::all_of(elements, is_small)) return std::nullopt;
  const Layout layout = Layout::dense(constant.value->constant.shape());
  Line line{.start = elements[0]};
  Shape steps(layout.rank());
  for (int64_t axis = 0; axis < layout.rank(); ++axis) {
    if (size(constant.axes[axis]) != layout.shape[axis]) return std::nullopt;
    if (layout.shape[axis] > 1) steps[axis] = elements[layout.strides[axis]] - elements[0];
    line = line.plus(index(constant.axes[axis]), steps[axis]);
  }
  for (int64_t i = 0; i < layout.size(); ++i) {
    int64_t expected = elements[0];
    for (int64_t axis = 0; axis < layout.rank(); ++axis)
      expected += i / layout.strides[axis] % layout.shape[axis] * steps[axis];
    if (elements[i] != expected) return std::nullopt;
  }
  return line;
}

std::optional<ScoreGrid::Line> ScoreGrid::line(const Spread& given, int depth) const {
  const Spread spread = source(given);
  const Value& value = *spread.value;
  if (spread.through || depth == max_depth || (value.type.dtype != DType::i64 && value.type.dtype != DType::i32))
    return std::nullopt;
  if (value.constant) return fitted(spread);
  if (value.contents && value.contents->size() == 1) return Line{.start = value.contents->front()};
  const Node* node = spread.node();
  if (!node) return std::nullopt;
  if (node->op.is<RangeOf>()) {
    const Operands in = node->operands();
    if (value.type.shape[0] != size(spread.axes[0])) return std::nullopt;
    return Line{.start = in.sizes(0)[0]}.plus(index(spread.axes[0]), in.sizes(2)[0]);
  }
  if (!node->op.is<Cast, Add, Sub, Mul>()) return std::nullopt;
  std::optional<Line> a = line(spread.input(0), depth + 1);
  if (!a || node->op.is<Cast>()) return a;
  const std::optional<Line> b = line(spread.input(1), depth + 1);
  if (!b) return std::nullopt;
  if (!node->op.is<Mul>()) return a->plus(*b, node->op.is<Add>() ? 1 : -1);
  if (a->steps == Line{}.steps) return Line{}.plus(*b, a->start);
  return b->steps == Line{}.steps ? std::optional(Line{}.plus(*a, b->start)) : std::nullopt;
}

/// For a comparison of positions.
Truth ScoreGrid::compared(const Spread& spread, bool nonzero) const {
  const Op& op = spread.node()->op;
  const std::optional<Line> a = line(spread.input(0));
  const std::optional<Line> b = a ? line(spread.input(1)) : std::nullopt;
  if (!b) return Truth::unknown;
  // It holds where this is not negative.
  Line margin = op.is<Less, LessOrEqual>() == nonzero ? b->plus(*a, -1) : a->plus(*b, -1);
  if (op.is<Less, Greater>() == nonzero) margin.start = margin.start - 1;
  Dim least = margin.start;
  for (size_t axis = 0; axis < 4; ++axis) {
    if (margin.steps[axis].never_negative()) continue;
    least =
        (margin.steps[axis] * -1).never_negative() ? least + margin.steps[axis] * (shape_[axis] - 1) : Dim::unknown();
  }
  if (least.never_negative()) return Truth::always;
  const Line causal = Line{.start = shape_[3] - shape_[2]}.plus(index(queries), 1).plus(index(keys), -1);
  return margin == causal ? Truth::causal : Truth::unknown;
}

/// For a constant triangle, which slices may cut to the scores' size.
Truth ScoreGrid::tabulated(const Spread& spread, bool nonzero) const {
  const int64_t rank = spread.value->type.rank();
  if (rank < 2 || spread.axes[rank - 2] != queries || spread.axes[rank - 1] != keys) return Truth::unknown;
  std::array<std::optional<Dim>, 2> starts;
  const Value* table = spread.value;
  for (; table->producer && table->producer->op.is<Slice>(); table = table->producer->input(0)) {
    const Node& slice = *table->producer;
    const Operands in = slice.operands();
    if (!steps_by_one(slice)) return Truth::unknown;
    const Dims first = in.sizes(1);
    for (size_t i = 0; const int64_t axis : axes_or_first(in, 3, std::ssize(first))) {
      const int64_t side = axis - (rank - 2);
      if (side >= 0 && (starts[side] || !first[i].never_negative() || in.sizes(2)[i] - first[i] != shape_[2 + side]))
        return Truth::unknown;
      if (side >= 0) starts[side] = first[i];
      ++i;
    }
  }
  const auto diagonal = lower_triangle(table->constant, [&](float element) { return (element != 0) == nonzero; });
  return diagonal && starts[0].value_or(0) - starts[1].value_or(0) + *diagonal == shape_[3] - shape_[2]
             ? Truth::causal
             : Truth::unknown;
}

Truth ScoreGrid::truth(const Spread& given, bool nonzero) const {
  const Spread spread = source(given);
  if (const std::optional<float> number = uniform(spread))
    return (*number != 0) == nonzero ? Truth::always : Truth::unknown;
  if (spread.through) return Truth::unknown;
  const bool compares = spread.node() && spread.node()->op.is<Less, LessOrEqual, Greater, GreaterOrEqual>();
  return compares ? compared(spread, nonzero) : tabulated(spread, nonzero);
}

std::optional<float> ScoreGrid::uniform(const Spread& spread) const { return uniform(spread, 0); }

std::optional<float> ScoreGrid::uniform(const Spread& given, int depth) const {
  const Spread spread = source(given);
  const Node* node = spread.node();
  const auto* filled = node ? node->op.as<ConstantOfShape>() : nullptr;
  if (const Tensor& constant = filled ? filled->value : spread.value->constant) {
    const int64_t width = size_of(constant.dtype());
    if (!has_numbers(constant) ||
        !std::equal(constant.data() + width, constant.data() + constant.byte_size(), constant.data()))
      return std::nullopt;
    const double number = constant.reshaped({constant.size()}).rows(0, 1).to_vector<double>()[0];
    return static_cast<float>(number) == number ? std::optional<float>(number) : std::nullopt;
  }
  if (!node || depth == max_depth) return std::nullopt;
  if (node->op.is<Less, LessOrEqual, Greater, GreaterOrEqual>()) {
    for (const bool holds : {true, false})
      if (compared(spread, holds) == Truth::always) return holds;
    return std::nullopt;
  }
  if (!node->op.is<Cast, Not, And, Mul>()) return std::nullopt;
  const std::optional<float> a = uniform(spread.input(0), depth + 1);
  if (!a || node->op.is<Not>()) return a ? std::optional<float>(*a == 0) : a;
  const bool is_bit = *a == 0 || *a == 1;
  if (node->op.is<Cast>()) return is_bit ? a : std::nullopt;
  const std::optional<float> b = uniform(spread.input(1), depth + 1);
  return b && (is_bit || *b == 1) ? std::optional(*a * *b) : std::nullopt;
}

/// Whether it is computed anew from its operands, without their repeats.
bool ScoreGrid::is_rebuilt(const Spread& spread, int depth) const {
  return spread.node() && is_elementwise(*spread.node()) && depth < max_depth && spread.node()->inputs.size() <= 3;
}

Axes ScoreGrid::extent(const Spread& spread) const { return extent(spread, 0); }

Axes ScoreGrid::extent(const Spread& given, int depth) const {
  const Spread spread = source(given);
  if (uniform(spread)) return 0;
  if (!is_rebuilt(spread, depth)) return all_of(spread);
  Axes axes = 0;
  for (size_t i = 0; i < spread.node()->inputs.size(); ++i) axes |= extent(spread.input(i), depth + 1);
  return axes;
}

Value* ScoreGrid::emit(Match& m, const Spread& spread) const { return emit(m, spread, 0); }

Value* ScoreGrid::emit(Match& m, const Spread& given, int depth) const {
  const Spread spread = source(given);
  if (const std::optional<float> number = uniform(spread)) {
    const Tensor element(spread.value->type.dtype, {});
    Op(Cast{}).evaluate(std::array{Tensor::scalar(*number)}, {&element, 1});
    return m.constant(element);
  }
  if (spread.through) return emit_reshape(m, emit_expand(m, spread.value, *spread.through), shape_);
  if (is_rebuilt(spread, depth)) {
    const Node& node = *spread.node();
    for (const size_t side : {0, 1})
      if (node.op.is<And>() && uniform(spread.input(side)) == 1) return emit(m, spread.input(1 - side), depth + 1);
    std::vector<Value*> inputs(node.inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = emit(m, spread.input(i), depth + 1);
    return emit_once(m, node, node.op, inputs);
  }
  Dims shape(4, 1);
  for (size_t own = 0; own < spread.axes.size(); ++own)
    for (size_t axis = 0; axis < 4; ++axis)
      if (has(spread.axes[own], axis))
        shape[axis] = std::has_single_bit(spread.axes[own]) ? spread.value->type.shape[own] : shape_[axis];
  return emit_reshape(m, spread.value, shape);
}

}  // namespace qfuse::passes
