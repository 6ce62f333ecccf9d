#include "runtime/program.hpp"

#include <mutex>

#include "base/cpu.hpp"
#include "base/thread_pool.hpp"
#include "ops/internal.hpp"
#include "passes/passes.hpp"
#include "runtime/routine.hpp"

namespace qfuse {
namespace {

Graph with_taps(const Graph& graph, std::span<const Exposed> exposed) {
  Graph own = graph.clone();
  for (int64_t index = 0; const auto& [id, channel_axis] : exposed) {
    Value* value = own.value(id);
    // Right behind its producer, so that the value lives no longer than it must.
    const auto next = value->producer ? std::next(value->producer->position) : own.nodes().begin();
    own.add_node(ops::Tap{index++, channel_axis}, {value}, {}, next == own.nodes().end() ? nullptr : &*next);
  }
  own.remove_unused();
  return own;
}

}  // namespace

class Program::State {
 public:
  ProgramContext context;
  std::optional<Routine> routine;
  /// Has only the inputs.
  Graph signature;

  void check_count(size_t count) const {
    require(count == signature.inputs().size(), "the model takes {} inputs, not {}", signature.inputs().size(), count);
  }

  void check(Tensors inputs) const {
    check_count(inputs.size());
    for (size_t index = 0; const Value* input : signature.inputs()) {
      const DType given = inputs[index++].dtype();
      require(given == input->type.dtype, "the input '{}' must be {}, not {}", input->name, input->type.dtype, given);
    }
    if (routine->is_one_region()) return;
    std::vector<Shape> shapes(inputs.size());
    std::ranges::transform(inputs, shapes.begin(), &Tensor::shape);
    check_shapes(signature.inputs(), shapes);
  }

  std::vector<Tensor> run(Tensors inputs, const RunHooks& hooks, Trace* trace) {
    Workspace workspace = borrow_workspace();
    std::vector<Tensor> outputs = routine->run(inputs, {hooks, workspace, trace});
    const std::scoped_lock lock(context.lists_mutex);
    idle_.push_back(std::move(workspace));
    return outputs;
  }

 private:
  Workspace borrow_workspace() {
    const std::scoped_lock lock(context.lists_mutex);
    if (idle_.empty()) return {};
    Workspace workspace = std::move(idle_.back());
    idle_.pop_back();
    return workspace;
  }

  std::vector<Workspace> idle_;
};

Program::Program(const Graph& graph, CompileOptions options) : state_(std::make_unique<State>()) {
  require(options.threads >= 0, "the number of threads cannot be {}", options.threads);
  active_isa();  // A mistake in QFUSE_ISA shows now, not in the first run.
  options.threads = options.threads == 0 ? available_threads() : std::min(options.threads, available_threads());
  for (const Value* input : graph.inputs()) state_->signature.add_input(input->name, input->type);
  Graph own = with_taps(graph, options.exposed);
  check_precision(own, options.precision);
  state_->context.options = std::move(options);
  state_->routine.emplace(std::move(own), state_->context, state_->context.options.skip_padding);
}

Program::~Program() = default;

std::vector<Tensor> Program::run(Tensors inputs, const RunHooks& hooks) const {
  state_->check(inputs);
  if (!hooks.step_seconds) return state_->run(inputs, hooks, nullptr);
  Trace trace;
  std::vector<Tensor> outputs = state_->run(inputs, hooks, &trace);
  std::vector<double>& sums = *hooks.step_seconds;
  sums.resize(std::max(sums.size(), trace.seconds.size()));
  std::ranges::transform(trace.seconds, sums, sums.begin(), std::plus{});
  return outputs;
}

std::vector<StepInfo> Program::plan(std::span<const Shape> inputs) const {
  state_->check_count(inputs.size());
  check_shapes(state_->signature.inputs(), inputs);
  std::vector<Fact> facts;
  for (const Value* input : state_->signature.inputs())
    facts.push_back({{input->type.dtype, to_dims(inputs[facts.size()])}});
  return state_->routine->steps(facts);
}

std::vector<StepInfo> Program::plan(Tensors inputs) const {
  state_->check(inputs);
  if (state_->routine->is_one_region()) {
    std::vector<Fact> facts;
    std::ranges::transform(inputs, std::back_inserter(facts), Fact::of);
    return state_->routine->steps(facts);
  }
  Trace trace;
  state_->run(inputs, {}, &trace);
  return std::move(trace.steps);
}

const std::vector<Declined>& Program::declined() const { return state_->context.declined; }

int Program::threads() const { return state_->context.options.threads; }

}  // namespace qfuse
