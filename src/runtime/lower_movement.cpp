#include <set>
#include <utility>

#include "base/matrix_copy.hpp"
#include "base/strided.hpp"
#include "base/thread_pool.hpp"
#include "ops/internal.hpp"
#include "ops/movement.hpp"
#include "runtime/lowering.hpp"

namespace qfuse::lowerings {
namespace {

bool same_place(const Placed& a, const Placed& b) {
  if (a.buffer != b.buffer || a.layout.offset != b.layout.offset) return false;
  for (int64_t axis = 0; axis < a.layout.rank(); ++axis)
    if (a.layout.shape[axis] > 1 && a.layout.strides[axis] != b.layout.strides[axis]) return false;
  return true;
}

/// The order of the part that takes up most of a concat, so that most of the copying is of whole rows.
AxisOrder order_of_largest_part(Planner& planner, const Node& concat) {
  const Value* largest = *std::ranges::max_element(
      concat.inputs, {}, [&](const Value* part) { return element_count(planner.shape(part)); });
  return planner.placed(largest).layout.order();
}

/// A shape that both layouts can take without moving a byte, so that one strided copy leads from one to the other.
std::optional<Shape> shared_shape(const Layout& a, const Layout& b) {
  // The sizes of the blocks, in logical order, at whose ends either layout stops stepping evenly.
  std::set<int64_t> blocks{a.size()};
  for (const Layout* layout : {&a, &b}) {
    int64_t block = 1;
    int64_t next_stride = 0;
    for (int64_t axis = layout->rank() - 1; axis >= 0; block *= layout->shape[axis--]) {
      if (layout->shape[axis] == 1) continue;
      if (layout->strides[axis] != next_stride) blocks.insert(block);
      next_stride = layout->strides[axis] * layout->shape[axis];
    }
  }
  Shape shape;
  for (int64_t inner = 1; const int64_t block : blocks) {
    if (block % inner != 0) return std::nullopt;
    shape.insert(shape.begin(), block / std::exchange(inner, block));
  }
  return shape;
}

/// One part of a concat, as [planes, rows, columns] on both sides.
struct Part {
  int64_t buffer;
  Layout from;
  Layout to;
};

/// Empty unless strides describe them all so.
std::vector<Part> as_matrices(std::span<const Placed> from, std::span<const Placed> to, const AxisOrder& order,
                              int64_t planes, int64_t rows) {
  std::vector<Part> parts;
  for (size_t i = 0; i < from.size(); ++i) {
    const Shape shape{planes, rows, from[i].layout.size() / planes / rows};
    std::optional<Layout> source = from[i].layout.transposed(order).reshaped(shape);
    std::optional<Layout> target = to[i].layout.transposed(order).reshaped(shape);
    if (!source || !target) return {};
    parts.push_back({from[i].buffer, std::move(*source), std::move(*target)});
  }
  return parts;
}

/// A concat along an inner axis that fills a few rows from all parts at a time, so that it passes over its output only
/// once. Empty unless there are many rows.
std::function<void(const Frame&)> join_rows(const Placed& whole, int64_t axis, std::span<const Placed> from,
                                            std::span<const Placed> to, int thread_limit) {
  constexpr int64_t block_bytes = 16 << 10;
  constexpr int64_t bytes_per_thread = 64 << 10;
  constexpr int64_t rows_to_transpose = 16;
  if (from.empty()) return {};
  const AxisOrder order = whole.layout.order();
  const Shape shape = whole.layout.transposed(order).shape;
  const auto outer = std::span(shape).first(std::ranges::find(order, axis) - order.begin());
  const int64_t rows = element_count(outer);
  if (rows < tasks_for(thread_limit) * 4) return {};
  std::vector<Part> parts = as_matrices(from, to, order, 1, rows);
  if (parts.empty()) parts = as_matrices(from, to, order, rows / outer.back(), outer.back());
  if (parts.empty()) return {};

  const int64_t size = size_of(whole.dtype);
  int64_t row_bytes = 0;
  bool transposes = false;
  for (const Part& part : parts) {
    row_bytes += part.from.shape[2] * size;
    transposes |= part.from.strides[2] != 1;
  }
  const int64_t block = round_up(ceil_div(block_bytes, row_bytes), transposes ? rows_to_transpose : 1);
  const int threads = threads_for(rows * row_bytes * (transposes ? 4 : 1), bytes_per_thread, thread_limit);
  const int64_t height = parts[0].to.shape[1];
  return [=, buffer = whole.buffer, parts = std::move(parts)](const Frame& frame) {
    parallel_ranges(rows, threads, [&](Range share) {
      for (int64_t first = share.begin, count = 0; first < share.end; first += count) {
        const int64_t plane = first / height;
        const int64_t row = first % height;
        count = std::min({block, share.end - first, height - row});
        const auto start = [&](const Layout& side) {
          return (side.offset + plane * side.strides[0] + row * side.strides[1]) * size;
        };
        for (const auto& [source, from, to] : parts)
          copy_matrix({frame.buffers[source] + start(from), from.strides[1], from.strides[2]},
                      {frame.buffers[buffer] + start(to), to.strides[1], to.strides[2]}, count, to.shape[2], size);
      }
    });
  };
}

}  // namespace

bool view(Planner& planner, const Node& node) {
  if (!node.op.is_view()) return false;
  const Shape shape = planner.shape(node.output());
  Placed from = planner.placed(node.input(0));
  const std::optional<Layout> picked = node.op.view(from.layout, planner.operands(node), shape);
  if (picked) from.layout = *picked;
  if (picked && planner.allows(fusion::reshape_view)) {
    planner.alias(node.output(), from);
    StepInfo info = planner.describe(node, node.op.name(), "view");
    info.fusions.emplace_back(fusion::reshape_view);
    planner.add_step({info});
    return true;
  }

  // Bytes that must move go straight to the order that the next reader wants, if one copy can take them there.
  const AxisOrder plain = row_major(std::ssize(shape));
  const AxisOrder wanted = planner.wanted_order(node.output()).value_or(plain);
  const std::optional<Shape> shared = shared_shape(from.layout, Layout::dense(shape, wanted));
  Placed to = planner.write(node.output(), shared ? wanted : plain, Spacing::dense);
  const Shape walked = shared.value_or(from.layout.shape);
  for (Placed* side : {&from, &to}) side->layout = side->layout.reshaped(walked).value();
  planner.add_copy(planner.describe(node, "reorder", "strided copy"), {&from, 1}, {&to, 1});
  return true;
}

bool concat(Planner& planner, const Node& node) {
  const auto* concat = node.op.as<ops::Concat>();
  if (concat == nullptr) return false;
  const Value* output = node.output();
  if (!planner.is_placed(output))
    planner.write(output, planner.wanted_order(output).value_or(order_of_largest_part(planner, node)), Spacing::rows);
  const Placed whole = planner.placed(output);
  const int64_t axis = normalize_axis(concat->axis, whole.layout.rank());

  std::vector<Placed> from;
  std::vector<Placed> to;
  bool any_in_place = false;
  for (int64_t start = 0; const Value* input : node.inputs) {
    const Placed part = planner.placed(input);
    const Placed slot{whole.buffer, whole.dtype, whole.layout.sliced(axis, start, part.layout.shape[axis])};
    start += part.layout.shape[axis];
    if (part.layout.size() == 0) continue;
    if (same_place(part, slot)) {
      any_in_place = true;
    } else {
      from.push_back(part);
      to.push_back(slot);
    }
  }
  StepInfo info = planner.describe(node, "concat", from.empty() ? "in place" : "strided copy");
  if (any_in_place) info.fusions.emplace_back(fusion::concat_in_place);
  if (const auto join = join_rows(whole, axis, from, to, planner.threads())) {
    from.push_back(whole);
    planner.add_step({info, join}, from);
  } else {
    planner.add_copy(info, from, to);
  }
  return true;
}

bool split(Planner& planner, const Node& node) {
  const auto* split = node.op.as<ops::Split>();
  const auto is_empty = [&](const Value* part) { return element_count(planner.shape(part)) == 0; };
  if (!split || !planner.allows(fusion::reshape_view) || std::ranges::any_of(node.outputs, is_empty)) return false;
  const Placed whole = planner.placed(node.input(0));
  const int64_t axis = normalize_axis(split->axis, whole.layout.rank());
  for (int64_t start = 0; const Value* part : node.outputs) {
    const int64_t size = planner.shape(part)[axis];
    planner.alias(part, {whole.buffer, whole.dtype, whole.layout.sliced(axis, start, size)});
    start += size;
  }
  StepInfo info = planner.describe(node, node.op.name(), "view");
  info.fusions.emplace_back(fusion::reshape_view);
  planner.add_step({info});
  return true;
}

bool relabel(Planner& planner, const Node& node) {
  if (!node.op.is<ops::Relabel>()) return false;
  const Placed source = planner.placed(node.input(0));
  const auto flip = static_cast<uint8_t>(source.dtype == node.output()->type.dtype ? 0 : 0x80);
  // The caller's own bytes are copied, because they lack the slack that kernels read into.
  if (flip == 0 && planner.buffer(source).home != Buffer::Home::input) {
    planner.alias(node.output(), source);
    planner.add_step({planner.describe(node, "cast", "view")});
    return true;
  }
  const AxisOrder order = source.layout.order();
  const auto copy = [flip, size = source.layout.size()](const kernels::Buffers& buffers) {
    std::transform(buffers.input.data, buffers.input.data + size, buffers.output.data,
                   [=](std::byte level) { return level ^ std::byte{flip}; });
  };
  planner.add_kernel(
      planner.describe(node, "cast", "copy"), copy,
      {planner.read(node.input(0), order, Spacing::dense), planner.write(node.output(), order, Spacing::dense)});
  return true;
}

}  // namespace qfuse::lowerings
