#include <ranges>

#include "base/matrix_copy.hpp"
#include "base/strided.hpp"
#include "base/thread_pool.hpp"
#include "kernels/resample.hpp"
#include "ops/checks.hpp"
#include "ops/movement.hpp"
#include "ops/rearrange.hpp"
#include "ops/resize.hpp"
#include "ops/shape.hpp"
#include "runtime/memory_order.hpp"

// The operators that move elements to new places. Most are a few strided copies, which take any layouts.
namespace qfuse::lowerings {
namespace {

/// Past this, a padding that repeats its input many times costs more to plan than to evaluate.
constexpr double most_boxes = 256;
constexpr int64_t shortest_row = 64;

AxisOrder output_order(Planner& planner, const Node& node) {
  return planner.wanted_order(node.output()).value_or(planner.placed(node.input(0)).layout.order());
}

/// The inputs behind the data, in their places, if all are known by now.
std::optional<std::vector<Tensor>> parameters_of(const Planner& planner, const Node& node, int64_t except = 0) {
  const Operands operands = planner.operands(node);
  std::vector<Tensor> parameters(operands.size());
  for (int64_t index = 1; index < operands.size(); ++index) {
    if (!operands.has(index) || index == except) continue;
    parameters[index] = operands.fact(index).constant;
    if (!parameters[index]) return std::nullopt;
  }
  return parameters;
}

/// One copy, between the layouts that `pair` makes of the input's and the output's.
template <class Pair>
bool copy_as(Planner& planner, const Node& node, const Pair& pair) {
  Placed from = planner.placed(node.input(0));
  Placed to = write_rows(planner, node.output(), output_order(planner, node));
  std::tie(from.layout, to.layout) = pair(from.layout, to.layout);
  planner.add_copy(planner.describe(node, node.op.name(), "strided copy"), {&from, 1}, {&to, 1});
  return true;
}

template <class T>
bool rearrange_as(Planner& planner, const Node& node) {
  const auto* op = node.op.as<T>();
  return op && copy_as(planner, node, [&](const Layout& from, const Layout& to) { return op->pair(from, to); });
}

/// A value's layout up to the last place along each axis that is read, if only a Slice reads it. Detectors pad their
/// boxes to a great many, and then keep the first hundred.
Layout part_that_is_read(const Planner& planner, const Value* value, Layout layout) {
  if (value->readers.size() != 1 || !value->readers[0]->op.is<ops::Slice>() || planner.is_output(value)) return layout;
  const Node& slice = *value->readers[0];
  if (slice.input(0) != value) return layout;
  for (int64_t axis = 0; axis < layout.rank(); ++axis) {
    Layout places{planner.shape(value), std::vector<int64_t>(layout.rank())};
    places.strides[axis] = 1;
    places = slice.op.view(places, planner.operands(slice), planner.shape(slice.output())).value();
    const int64_t last = places.offset + std::max<int64_t>((places.shape[axis] - 1) * places.strides[axis], 0);
    layout.shape[axis] = std::min(std::max<int64_t>(last, 0) + 1, layout.shape[axis]);
  }
  return layout;
}

bool pad(Planner& planner, const Node& node) {
  constexpr int64_t value_input = 2;
  const auto* op = node.op.as<ops::Pad>();
  const auto parameters = op ? parameters_of(planner, node, value_input) : std::nullopt;
  if (!parameters) return false;
  const Placed input = planner.placed(node.input(0));
  const ops::PadBoxes boxes(*op, input.layout.shape, *parameters);
  if (boxes.count() > most_boxes) return false;
  const Placed output = write_rows(planner, node.output(), output_order(planner, node));
  Placed value = node.input(value_input) ? planner.placed(node.input(value_input))
                                         : planner.place_constant(Tensor::zeros(input.dtype, {}), {});
  value.layout = {.offset = value.layout.offset};
  std::vector<Placed> from;
  std::vector<Placed> to;
  const Layout needed = part_that_is_read(planner, node.output(), output.layout);
  boxes.for_each(input.layout, needed, [&](const std::optional<Layout>& source, const Layout& target) {
    from.push_back(source ? input : value);
    from.back().layout = source ? *source : value.layout.broadcast_to(target.shape);
    to.push_back({output.buffer, output.dtype, target});
  });
  planner.add_copy(planner.describe(node, node.op.name(), "strided copy"), from, to);
  return true;
}

/// Whether each input element is only repeated, all equally often.
bool repeats(const std::vector<ResizeTaps>& taps, int64_t input) {
  const int64_t times = std::ssize(taps) / input;
  for (int64_t position = 0; const ResizeTaps& tap : taps)
    if (times == 0 || tap.weights.size() != 1 || tap.first != position++ / times) return false;
  return std::ssize(taps) == times * input;
}

using TapsByAxis = std::map<int64_t, std::vector<ResizeTaps>>;

/// Fills a dense tensor with the slices of another at some places along an axis.
struct Picking {
  ops::Lines lines;
  int64_t element_size;
  int thread_limit;

  void operator()(const std::byte* from, std::span<const int64_t> picks, std::byte* to) const {
    const int64_t slices = lines.planes * std::ssize(picks);
    const int64_t bytes = lines.width * element_size;
    const int threads = threads_for(slices * std::max<int64_t>(bytes, 8), StridedCopy::bytes_per_thread, thread_limit);
    parallel_ranges(slices, threads, [&](Range some) { pick_slices(from, lines.length, bytes, picks, to, some); });
  }
};

/// The nearest elements, of any type, along one axis after the other.
bool pick_nearest(Planner& planner, const Node& node, const TapsByAxis& taps) {
  const AxisOrder order = output_order(planner, node);
  Shape shape = planner.shape(node.input(0));
  const int64_t size = size_of(node.output()->type.dtype);
  std::vector<Placed> stages{planner.read(node.input(0), order, Spacing::dense)};
  std::vector<std::pair<Picking, std::vector<int64_t>>> passes;
  for (const auto& [axis, list] : taps | std::views::reverse) {
    passes.emplace_back(Picking{lines_along(shape, order, {&axis, 1}), size, planner.threads()}, list.size());
    std::ranges::transform(list, passes.back().second.begin(), &ResizeTaps::first);
    shape[axis] = std::ssize(list);
    stages.push_back(passes.size() < taps.size() ? planner.scratch(element_count(shape) * size)
                                                 : planner.write(node.output(), order, Spacing::dense));
  }
  planner.add_step({planner.describe(node, node.op.name(), "gather"),
                    [=](const Frame& frame) {
                      for (size_t i = 0; i < passes.size(); ++i)
                        passes[i].first(frame.at(stages[i]), passes[i].second, frame.at(stages[i + 1]));
                    }},
                   stages);
  return true;
}

/// Of one axis, or of two that can be made neighbours.
bool resample(Planner& planner, const Node& node, const TapsByAxis& taps) {
  const Shape shape = planner.shape(node.input(0));
  std::vector<int64_t> axes;
  for (const auto& [axis, list] : taps) axes.push_back(axis);
  if (axes.size() > 2 || node.output()->type.dtype != DType::f32) return false;
  const std::optional<AxisOrder> wanted = planner.wanted_order(node.output());
  const bool of_image = wanted && axes.front() >= 2 && axes.back() - axes.front() < 2;
  const AxisOrder order = of_image ? *wanted : order_joining(planner, node.input(0), axes);
  const ops::Lines lines = lines_along(shape, order, axes);
  std::ranges::sort(axes, {}, [&](int64_t axis) { return std::ranges::find(order, axis); });
  const int64_t width = shape[axes.back()];
  if (width * lines.width > INT32_MAX) return false;
  kernels::Resampling job{lines.planes, lines.length / width, width, lines.width, {{0, {1}}}, taps.at(axes.back())};
  if (axes.size() == 2) {
    job.y = taps.at(axes[0]);
  } else if (job.channels >= shortest_row) {
    // Threads share out rows.
    std::swap(job.height, job.width);
    std::swap(job.y, job.x);
  }
  const bool has_pixels = order.end()[-1] != axes.back() && order.end()[-2] == axes.back();
  Planner::KernelOperands operands{planner.read(node.input(0), order, Spacing::dense),
                                   planner.write(node.output(), order, has_pixels ? Spacing::rows : Spacing::dense)};
  if (!has_pixels) operands.output.row_stride = job.channels;
  planner.add_kernel(planner.describe(node, node.op.name(), formatted("resample:{}", active_isa())),
                     kernels::plan_resampling(job, active_isa(), planner.threads()), operands);
  return true;
}

bool resize(Planner& planner, const Node& node) {
  const auto* op = node.op.as<ops::Resize>();
  const auto parameters = op ? parameters_of(planner, node) : std::nullopt;
  if (!parameters) return false;
  TapsByAxis taps;
  bool only_repeats = true;
  for (const auto& [index, axis] :
       op->changed_axes(planner.shape(node.input(0)), planner.shape(node.output()), *parameters)) {
    taps[index] = op->taps(axis, {0, axis.output});
    if (std::ranges::any_of(taps[index], [](const ResizeTaps& each) { return each.weights.empty(); })) return false;
    only_repeats = only_repeats && repeats(taps[index], axis.input);
  }
  if (!only_repeats) return op->mode == "nearest" ? pick_nearest(planner, node, taps) : resample(planner, node, taps);
  return copy_as(planner, node, [](const Layout& from, const Layout& to) { return ops::repeating(from, to, false); });
}

/// Indices of one axis leave the data in the order in which it lies.
bool gather(Planner& planner, const Node& node) {
  const auto* op = node.op.as<ops::Gather>();
  if (op == nullptr) return false;
  const Value* data = node.input(0);
  const int64_t rank = data->type.rank();
  const bool keeps_order = node.input(1)->type.rank() == 1;
  const std::vector axes{normalize_axis(op->axis, rank)};
  const AxisOrder order = keeps_order ? order_joining(planner, data, axes) : row_major(rank);
  const ops::Lines lines = lines_along(planner.shape(data), order, axes);
  const std::array<Placed, 3> places{
      planner.read(data, order, Spacing::dense),
      planner.read(node.input(1), row_major(node.input(1)->type.rank()), Spacing::dense),
      planner.write(node.output(), keeps_order ? order : row_major(node.output()->type.rank()), Spacing::dense)};
  const Picking picking{lines, size_of(data->type.dtype), planner.threads()};
  planner.add_step({planner.describe(node, node.op.name(), "gather"),
                    [=, &node](const Frame& frame) {
                      std::vector<int64_t> picks = frame.tensor(places[1]).to_vector<int64_t>();
                      in_context([&] { return to_string(node); },
                                 [&] {
                                   for (int64_t& pick : picks) pick = ops::checked_index(pick, lines.length);
                                 });
                      picking(frame.at(places[0]), picks, frame.at(places[2]));
                    }},
                   places);
  return true;
}

}  // namespace

bool rearrange(Planner& planner, const Node& node) {
  return pad(planner, node) || resize(planner, node) || gather(planner, node) ||
         rearrange_as<ops::Tile>(planner, node) || rearrange_as<ops::DepthToSpace>(planner, node) ||
         rearrange_as<ops::SpaceToDepth>(planner, node);
}

}  // namespace qfuse::lowerings
