#include "runtime/program.hpp"

#include <chrono>
#include <mutex>

#include "base/thread_pool.hpp"
#include "ops/internal.hpp"
#include "passes/passes.hpp"
#include "runtime/fork_safe_mutex.hpp"
#include "runtime/planner.hpp"

namespace qfuse {
namespace {

constexpr size_t max_cached_plans = 16;

/// The memory of one run at a time.
struct Workspace {
  std::shared_ptr<std::byte> arena;
  int64_t arena_bytes = -1;
  std::vector<std::byte*> buffers;
};

void check_shape(const Graph& graph, size_t index, std::span<const Shape> shapes) {
  const Value& input = *graph.inputs()[index];
  const Shape& shape = shapes[index];
  if (!std::ranges::equal(input.type.shape, to_dims(shape), std::not_fn(never_equal)))
    fail("the input '{}' must have the shape {}, not {}", input.name, bracketed(input.type.shape), bracketed(shape));
  element_count(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (const Symbol* symbol = input.type.shape[axis].symbol()) {
      const int64_t first = shapes[symbol->input][symbol->axis];
      require(shape[axis] == first, "the size '{}' is {} in the input '{}', but {} in '{}'", symbol->name, first,
              graph.inputs()[symbol->input]->name, shape[axis], input.name);
    }
}

void run_steps(const Plan& plan, const Frame& frame) {
  std::vector<double>* seconds = frame.hooks->step_seconds;
  if (seconds == nullptr) {
    for (const Step& step : plan.steps)
      if (step.run) step.run(frame);
    return;
  }
  seconds->resize(plan.steps.size());
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    if (!plan.steps[index].run) continue;
    const auto start = std::chrono::steady_clock::now();
    plan.steps[index].run(frame);
    (*seconds)[index] += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
}

}  // namespace

class Program::State {
 public:
  Graph graph;
  CompileOptions options;
  std::vector<Declined> declined;

  /// `inputs` are shapes or tensors, and `shape_of` gives the shape of one.
  template <class Input, class ShapeOf>
  std::shared_ptr<const Plan> plan_for(std::span<const Input> inputs, const ShapeOf& shape_of) {
    require(inputs.size() == graph.inputs().size(), "the model takes {} inputs, not {}", graph.inputs().size(),
            inputs.size());
    const auto find = [&]() -> std::shared_ptr<const Plan> {
      const std::scoped_lock lock(mutex_);
      const auto entry = std::ranges::find_if(
          plans_, [&](const Entry& cached) { return std::ranges::equal(cached.inputs, inputs, {}, {}, shape_of); });
      if (entry == plans_.end()) return nullptr;
      std::rotate(plans_.begin(), entry, entry + 1);
      return plans_.front().plan;
    };
    if (auto plan = find()) return plan;

    // Runs on known shapes go on meanwhile.
    const std::scoped_lock planning(planning_mutex_);
    if (auto plan = find()) return plan;
    Entry entry;
    for (const Input& input : inputs) entry.inputs.push_back(std::invoke(shape_of, input));
    for (size_t index = 0; index < inputs.size(); ++index) check_shape(graph, index, entry.inputs);
    entry.plan = std::make_shared<const Plan>(Planner(graph, options, weights_).plan(entry.inputs));
    const std::scoped_lock lock(mutex_);
    if (plans_.size() == max_cached_plans) plans_.pop_back();
    return plans_.insert(plans_.begin(), std::move(entry))->plan;
  }

  Workspace borrow_workspace() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return {};
    Workspace workspace = std::move(idle_.back());
    idle_.pop_back();
    return workspace;
  }

  void give_back(Workspace workspace) {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(workspace));
  }

 private:
  /// The input shapes are the whole key: the graph, the switches, the threads and the instruction set are fixed.
  struct Entry {
    std::vector<Shape> inputs;
    std::shared_ptr<const Plan> plan;
  };

  ForkSafeMutex planning_mutex_;
  PackedWeights weights_;
  ForkSafeMutex mutex_;
  std::vector<Entry> plans_;  // The most recently used first.
  std::vector<Workspace> idle_;
};

Program::Program(const Graph& graph, CompileOptions options) : state_(std::make_unique<State>()) {
  require(options.threads >= 0, "the number of threads cannot be {}", options.threads);
  active_isa();  // A mistake in QFUSE_ISA shows now, not in the first run.
  options.threads = options.threads == 0 ? available_threads() : std::min(options.threads, available_threads());
  Graph& own = state_->graph = graph.clone();
  for (int64_t index = 0; const auto& [id, channel_axis] : options.exposed) {
    Value* value = own.value(id);
    // Right behind its producer, so that the value lives no longer than it must.
    const auto next = value->producer ? std::next(value->producer->position) : own.nodes().begin();
    own.add_node(ops::Tap{index++, channel_axis}, {value}, {}, next == own.nodes().end() ? nullptr : &*next);
  }
  state_->declined = optimize(own, options.switches, options.precision);
  state_->options = std::move(options);
}

Program::~Program() = default;

std::vector<Tensor> Program::run(Tensors inputs, const RunHooks& hooks) const {
  for (size_t index = 0; index < std::min(inputs.size(), state_->graph.inputs().size()); ++index) {
    const Value& input = *state_->graph.inputs()[index];
    require(inputs[index].dtype() == input.type.dtype, "the input '{}' must be {}, not {}", input.name,
            input.type.dtype, inputs[index].dtype());
  }
  const std::shared_ptr<const Plan> plan = state_->plan_for(inputs, &Tensor::shape);
  std::vector<Tensor> outputs;
  outputs.reserve(plan->outputs.size());
  for (const Placed& output : plan->outputs) outputs.emplace_back(output.dtype, output.layout.shape);

  Workspace workspace = state_->borrow_workspace();
  if (workspace.arena_bytes < plan->arena_bytes) {
    workspace.arena = allocate_pages(plan->arena_bytes);
    workspace.arena_bytes = plan->arena_bytes;
  }
  workspace.buffers.clear();
  for (const Buffer& buffer : plan->buffers) {
    switch (buffer.home) {
      case Buffer::Home::arena:
        workspace.buffers.push_back(workspace.arena.get() + buffer.place);
        break;
      case Buffer::Home::input:
        workspace.buffers.push_back(inputs[buffer.place].data());
        break;
      case Buffer::Home::output:
        workspace.buffers.push_back(outputs[buffer.place].data());
        break;
      case Buffer::Home::constant:
        workspace.buffers.push_back(buffer.constant.data());
        break;
    }
  }
  run_steps(*plan, {workspace.buffers.data(), &hooks});
  state_->give_back(std::move(workspace));
  return outputs;
}

std::vector<StepInfo> Program::plan(std::span<const Shape> inputs) const {
  const std::shared_ptr<const Plan> plan = state_->plan_for(inputs, std::identity{});
  std::vector<StepInfo> steps;
  for (const Step& step : plan->steps) steps.push_back(step.info);
  return steps;
}

const std::vector<Declined>& Program::declined() const { return state_->declined; }

int Program::threads() const { return state_->options.threads; }

}  // namespace qfuse
