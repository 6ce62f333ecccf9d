#include "runtime/region.hpp"

#include <cstring>

#include "ops/internal.hpp"
#include "ops/packing.hpp"
#include "passes/passes.hpp"
#include "runtime/planner.hpp"

namespace qfuse {
namespace {

/// For each phase. Texts come in many lengths.
constexpr size_t max_cached_plans = 128;
/// Fewer are kept of a plan whose own constants are large, such as a mask or a grid of anchors.
constexpr size_t max_cached_plans_with_constants = 16;
constexpr int64_t small_constants = 256 << 10;
/// Each has packed weights of its own.
constexpr size_t max_specializations = 8;

/// Moves the first entry that fits to the front, and returns it.
template <class Entry, class Fits>
Entry find_recent(std::vector<Entry>& entries, const Fits& fits) {
  const auto found = std::ranges::find_if(entries, [&](const Entry& entry) { return fits(*entry); });
  if (found == entries.end()) return nullptr;
  std::rotate(entries.begin(), found, found + 1);
  return entries.front();
}

/// Returns the entries that had to go.
template <class Entry>
std::vector<Entry> add_recent(std::vector<Entry>& entries, Entry entry, size_t limit) {
  entries.insert(entries.begin(), std::move(entry));
  std::vector<Entry> oldest(entries.begin() + std::min(limit, entries.size()), entries.end());
  entries.resize(entries.size() - oldest.size());
  return oldest;
}

void mark_deciding(Graph& graph, std::span<const size_t> deciding) {
  for (const size_t index : deciding) {
    Value* input = graph.inputs()[index];
    Node& mark = graph.add_node(ops::Planned{}, {input}, {}, graph.nodes().empty() ? nullptr : &graph.nodes().front());
    graph.replace(input, mark.output());
    graph.set_input(mark, 0, input);
  }
}

std::byte* start_of(const Buffer& buffer, Tensors inputs, Tensors outputs, std::byte* arena) {
  switch (buffer.home) {
    case Buffer::Home::input:
      return inputs[buffer.place].data();
    case Buffer::Home::output:
      return outputs[buffer.place].data();
    case Buffer::Home::constant:
      return buffer.constant.data();
    default:
      return arena + buffer.place;
  }
}

void trace_steps(const Plan& plan, const Frame& frame, const Region* owner, size_t first_index, Trace& trace) {
  std::vector<double> seconds;
  seconds.reserve(plan.steps.size());
  for (const Step& step : plan.steps) seconds.push_back(step.run ? Trace::time([&] { step.run(frame); }) : 0);
  for (size_t index = 0; index < seconds.size(); ++index)
    trace.add(owner, first_index + index, plan.steps[index].info, seconds[index]);
}

/// Gives the next phase its two inputs.
void add_tokens(std::vector<Tensor>& inputs, Tensor grid) {
  inputs.push_back(ops::places_in(grid));
  inputs.push_back(std::move(grid));
}

}  // namespace

void check_shapes(std::span<const Value* const> inputs, std::span<const Shape> shapes) {
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Value& input = *inputs[index];
    const Shape& shape = shapes[index];
    element_count(shape);
    if (!input.type.has_rank) continue;
    const auto fits = [](const Dim& size, int64_t given) { return !size.is_constant() || size.value() == given; };
    if (!std::ranges::equal(input.type.shape, shape, fits))
      fail("the input '{}' must have the shape {}, not {}", input.name, bracketed(input.type.shape), bracketed(shape));
    for (size_t axis = 0; axis < shape.size(); ++axis)
      if (const Symbol* symbol = input.type.shape[axis].symbol()) {
        const int64_t first = shapes[symbol->input][symbol->axis];
        require(shape[axis] == first, "the size '{}' is {} in the input '{}', but {} in '{}'", symbol->name, first,
                inputs[symbol->input]->name, shape[axis], input.name);
      }
  }
}

struct Region::Fused {
  /// One for each phase.
  std::vector<Graph> graphs;
  std::string choices{};
  PackedWeights weights{};
};

/// One phase. The shapes and the deciding elements are the whole key: the graph, the switches, the threads and the
/// instruction set are fixed, and each phase has more inputs than the one before.
struct Region::Planned {
  std::vector<Shape> shapes;
  std::vector<Tensor> deciding;
  /// The plan points into it.
  std::shared_ptr<Fused> fused;
  size_t phase;
  /// The steps of the phases before.
  size_t first_step;
  bool is_for_reading;
  Plan plan;

  bool is_last() const { return phase + 1 == fused->graphs.size(); }
};

Region::Region(RegionGraph source, ProgramContext& context, bool skip_padding)
    : context_(context),
      deciding_(std::move(source.deciding)),
      input_count_(source.graph.inputs().size()),
      skip_padding_(skip_padding) {
  if (needs_specializing(source.graph))
    source_ = std::move(source.graph);
  else
    std::ranges::copy(add_fused(std::move(source.graph), {}), std::back_inserter(context.declined));
}

Region::~Region() = default;

const Graph& Region::graph() const { return source_ ? *source_ : fused_.front()->graphs.front(); }

std::vector<Declined> Region::add_fused(Graph graph, std::string choices) const {
  mark_deciding(graph, deciding_);
  auto [declined, graphs] = optimize(graph, context_.options.switches, context_.options.precision, skip_padding_);
  graphs.push_back(std::move(graph));
  add_recent(fused_, std::make_shared<Fused>(std::move(graphs), std::move(choices)), max_specializations);
  return declined;
}

bool Region::may_skip_padding() const { return source_ || fused_.front()->graphs.size() > 1; }

std::shared_ptr<Region::Fused> Region::fused_for(std::span<const Fact> inputs) const {
  if (!source_) return fused_.front();
  Specialized special = specialize(*source_, inputs);
  if (auto known = find_recent(fused_, [&](const Fused& fused) { return fused.choices == special.choices; }))
    return known;
  add_fused(std::move(special.graph), std::move(special.choices));
  return fused_.front();
}

std::shared_ptr<const Region::Planned> Region::plan(const Planned* before, std::vector<Shape> shapes,
                                                    std::vector<Tensor> deciding, bool for_reading) const {
  if (!before) check_shapes(graph().inputs(), shapes);
  const size_t phase = before ? before->phase + 1 : 0;
  std::vector<Fact> facts;
  for (const Value* input : (before ? before->fused->graphs[phase] : graph()).inputs())
    facts.push_back({{input->type.dtype, to_dims(shapes[facts.size()])}});
  for (size_t i = 0; i < deciding.size(); ++i) facts[deciding_[i]] = Fact::of(deciding[i]);
  const std::shared_ptr<Fused> fused = before ? before->fused : fused_for(facts);
  return std::make_shared<const Planned>(
      std::move(shapes), std::move(deciding), fused, phase, before ? before->first_step + before->plan.steps.size() : 0,
      for_reading, Planner(fused->graphs[phase], context_.options, fused->weights, for_reading).plan(facts));
}

/// For the phase behind `before`, or the first.
template <class ShapeOf, class ElementsOf>
std::shared_ptr<const Region::Planned> Region::plan_for(const Planned* before, const ShapeOf& shape_of,
                                                        const ElementsOf& elements_of, bool for_reading) const {
  const size_t count = before ? before->shapes.size() + 2 : input_count_;
  const auto fits = [&](const Planned& planned) {
    if (planned.shapes.size() != count || (for_reading && !planned.is_for_reading)) return false;
    for (size_t index = 0; index < count; ++index)
      if (planned.shapes[index] != shape_of(index)) return false;
    return std::ranges::equal(planned.deciding, deciding_, [&](const Tensor& known, size_t index) {
      return std::memcmp(known.data(), elements_of(index).data(), known.byte_size()) == 0;
    });
  };
  const auto find = [&] {
    const std::scoped_lock lock(context_.lists_mutex);
    return find_recent(plans_, fits);
  };
  if (auto known = find()) return known;

  const std::scoped_lock planning(context_.planning_mutex);
  if (auto known = find()) return known;
  std::vector<Shape> shapes(count);
  std::vector<Tensor> deciding(deciding_.size());
  for (size_t index = 0; index < count; ++index) shapes[index] = shape_of(index);
  std::ranges::transform(deciding_, deciding.begin(), [&](size_t index) { return elements_of(index).clone(); });
  std::shared_ptr<const Planned> planned = plan(before, std::move(shapes), std::move(deciding), for_reading);
  const size_t limit =
      planned->plan.own_constant_bytes > small_constants ? max_cached_plans_with_constants : max_cached_plans;
  std::vector<std::shared_ptr<const Planned>> oldest;  // Freed after the lock.
  const std::scoped_lock lock(context_.lists_mutex);
  oldest = add_recent(plans_, planned, limit * planned->fused->graphs.size());
  return planned;
}

std::shared_ptr<const Region::Planned> Region::plan_for(const Planned* before, Tensors inputs,
                                                        const RunContext& run) const {
  return plan_for(
      before, [&](size_t index) -> const Shape& { return inputs[index].shape(); },
      [&](size_t index) -> const Tensor& { return inputs[index]; }, run.trace != nullptr);
}

std::vector<Tensor> Region::run(Tensors inputs, const RunContext& run) const {
  std::shared_ptr<const Planned> planned = plan_for(nullptr, inputs, run);
  if (planned->is_last()) return run_phase(*planned, inputs, run);
  std::vector<Tensor> all(inputs.begin(), inputs.end());
  while (!planned->is_last()) {
    add_tokens(all, std::move(run_phase(*planned, all, run)[0]));
    planned = plan_for(planned.get(), all, run);
  }
  return run_phase(*planned, all, run);
}

std::vector<Tensor> Region::run_phase(const Planned& planned, Tensors inputs, const RunContext& run) const {
  const Plan& plan = planned.plan;
  std::vector<Tensor> outputs;
  outputs.reserve(plan.outputs.size());
  for (const Placed& output : plan.outputs) outputs.emplace_back(output.dtype, output.layout.shape);

  Workspace& workspace = run.workspace;
  if (workspace.arena_bytes < plan.arena_bytes) {
    // With room to spare, so that shapes that grow little by little don't fault in a new arena each time.
    workspace.arena_bytes = std::max(plan.arena_bytes, 2 * workspace.arena_bytes);
    workspace.arena = allocate_pages(workspace.arena_bytes);
  }
  workspace.buffers.clear();
  for (const Buffer& buffer : plan.buffers)
    workspace.buffers.push_back(start_of(buffer, inputs, outputs, workspace.arena.get()));
  const Frame frame{workspace.buffers.data(), &run.hooks};
  if (run.trace) {
    trace_steps(plan, frame, this, planned.first_step, *run.trace);
  } else {
    for (const Step& step : plan.steps)
      if (step.run) step.run(frame);
  }
  return outputs;
}

std::optional<std::vector<StepInfo>> Region::steps(std::span<const Fact> inputs) const {
  const auto is_sized = [](const Fact& input) { return input.type.has_rank && all_constant(input.type.shape); };
  const auto is_known = [&](size_t index) { return static_cast<bool>(inputs[index].constant); };
  if (!std::ranges::all_of(inputs, is_sized) || !std::ranges::all_of(deciding_, is_known)) return std::nullopt;
  std::vector<Shape> shapes;
  std::vector<Tensor> tensors;
  for (const Fact& input : inputs) {
    shapes.push_back(to_shape(input.type.shape));
    tensors.push_back(input.constant);
  }
  const bool has_elements = std::ranges::all_of(tensors, &Tensor::operator bool);
  std::vector<StepInfo> steps;
  for (std::shared_ptr<const Planned> planned;;) {
    planned = plan_for(
        planned.get(), [&](size_t index) -> const Shape& { return shapes[index]; },
        [&](size_t index) -> const Tensor& { return tensors[index]; }, true);
    std::ranges::transform(planned->plan.steps, std::back_inserter(steps), &Step::info);
    if (planned->is_last()) return steps;
    const Shape& grid = planned->plan.outputs[0].layout.shape;
    if (Workspace workspace; has_elements) add_tokens(tensors, run_phase(*planned, tensors, {{}, workspace})[0]);
    shapes.push_back(has_elements ? tensors[shapes.size()].shape() : Shape{element_count(grid)});
    shapes.push_back(grid);
  }
}

}  // namespace qfuse
