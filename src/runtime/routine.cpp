#include "runtime/routine.hpp"

#include <cctype>
#include <ranges>

#include "base/thread_budget.hpp"
#include "graph/copying.hpp"
#include "graph/folding.hpp"
#include "ops/control.hpp"
#include "ops/shape.hpp"
#include "passes/passes.hpp"
#include "runtime/planner.hpp"
#include "runtime/trips.hpp"

namespace qfuse {
namespace {

using ops::graphs_of;
using ops::inner_inputs;

Graph fitted(const Graph& inner, const Node& node) {
  try {
    return with_inputs(inner, inner_inputs(node.op.revealed(), node.operands()));
  } catch (const Error&) {
    return inner.clone();  // A branch may well not fit inputs for which it is never taken.
  }
}

/// One between a branch and an output would be a region of its own.
void remove_identities(Rewriter& rewriter) {
  constexpr Var x{0};
  static const Rule rule{{},
                         node([](const Node& node) { return node.op.revealed().is<ops::Identity>(); }, x),
                         [](Match& m) { return m.root().input(0); }};
  rewriter.apply({&rule, 1});
}

StepInfo describe(const Node& node) {
  StepInfo info{std::string(node.op.name()), node.op.revealed().is_view() ? "strided copy" : "plain", {}, node.origins};
  if (!graphs_of(node.op.revealed()).empty()) info.kernel = "control";
  for (char& letter : info.op) letter = static_cast<char>(std::tolower(letter));
  if (node.outputs.empty()) return info;
  info.dtype = arithmetic_of(node.output()->type.dtype);
  info.output = to_string(node.output()->type);
  return info;
}

/// Says why `skip_padding` does nothing, unless a pass has.
void explain_padding(ProgramContext& context, bool has_parts) {
  const char* reason = "no attention has a mask of padding";
  if (!context.options.switches.allows(fusion::real_tokens))
    reason = "it is switched off";
  else if (has_parts)
    reason = "it finds no mask of padding behind the last control flow or size that the data decides";
  if (has_parts || std::ranges::count(context.declined, fusion::real_tokens, &Declined::fusion) == 0)
    context.declined.push_back({std::string(fusion::real_tokens), "skip_padding", reason});
}

}  // namespace

struct Routine::Stage {
  /// Either a region,
  std::unique_ptr<Region> region;
  /// or a node with its operator and its graphs.
  const Node* node = nullptr;
  std::optional<Op> op{};
  std::vector<Routine> inner{};

  std::vector<const Value*> inputs{};
  std::vector<const Value*> outputs{};
  /// The slots that no later stage reads.
  std::vector<int64_t> freed{};
  StepInfo info{};
};

Routine::Routine(Graph graph, ProgramContext& context, bool skip_padding) : threads_(context.options.threads) {
  graph.remove_unused();
  Rewriter rewriter(graph);
  passes::fold_constants(rewriter, false);
  remove_identities(rewriter);
  std::vector<GraphPart> parts = split_into_regions(graph);
  for (GraphPart& part : parts) {
    Stage& stage = stages_.emplace_back();
    stage.inputs = std::move(part.inputs);
    stage.outputs = std::move(part.outputs);
    if (part.region) {
      stage.info = {"dynamic", "planned as it runs", {}};
      for (const Node& node : part.region->graph.nodes())
        std::ranges::copy(node.origins, std::back_inserter(stage.info.nodes));
      // What the other regions put out is read again.
      stage.region = std::make_unique<Region>(*std::move(part.region), context, skip_padding && &part == &parts.back());
      continue;
    }
    stage.node = part.node;
    stage.op = part.node->op.revealed();
    for (const Graph* inner : graphs_of(*stage.op)) stage.inner.emplace_back(fitted(*inner, *part.node), context);
    stage.info = describe(*part.node);
  }
  if (skip_padding && (stages_.empty() || !stages_.back().region || !stages_.back().region->may_skip_padding()))
    explain_padding(context, stages_.size() > 1);
  const bool is_whole = stages_.size() == 1 && stages_[0].region &&
                        std::ranges::equal(stages_[0].inputs, graph.inputs()) &&
                        std::ranges::equal(stages_[0].outputs, graph.outputs(), {}, {}, &Graph::Output::value);
  if (is_whole) return;
  graph_ = std::move(graph);
  assign_slots();
}

Routine::Routine(Routine&&) noexcept = default;
Routine::~Routine() = default;

/// The inputs' slots come first.
void Routine::assign_slots() {
  slots_.assign(graph_->value_count(), -1);
  for (const Value* input : graph_->inputs()) slots_[input->id] = slot_count_++;
  for (const Stage& stage : stages_)
    for (const Value* output : stage.outputs) slots_[output->id] = slot_count_++;
  std::vector<bool> is_read_later(graph_->value_count());
  for (const Graph::Output& output : graph_->outputs()) is_read_later[output.value->id] = true;
  for (Stage& stage : stages_ | std::views::reverse)
    for (const Value* input : stage.inputs) {
      if (!input || input->constant || is_read_later[input->id]) continue;
      is_read_later[input->id] = true;
      stage.freed.push_back(slots_[input->id]);
    }
}

std::vector<Tensor> Routine::run_node(const Stage& stage, Tensors inputs, const RunContext& run) const {
  const Op& op = *stage.op;
  const ThreadBudget budget(threads_);
  if (stage.inner.empty()) {
    if (!run.trace) return op.evaluate(inputs);
    std::vector<Tensor> outputs;
    const double seconds = Trace::time([&] { outputs = op.evaluate(inputs); });
    StepInfo info = stage.info;
    if (!stage.node->output()->type.is_sequence) info.output = to_string(outputs[0]);
    run.trace->add(&stage, 0, info, seconds);
    return outputs;
  }
  if (run.trace) run.trace->add(&stage, 0, stage.info, 0);
  if (op.is<ops::If>()) return stage.inner[condition_of(inputs[0]) ? 0 : 1].run(inputs.subspan(1), run);
  const Body body = [&](Tensors taken) { return stage.inner[0].run(taken, run); };
  return op.is<ops::Loop>() ? run_loop(*stage.node, inputs, body) : run_scan(*stage.node, inputs, body);
}

std::vector<Tensor> Routine::run(Tensors inputs, const RunContext& run) const {
  if (!graph_) return stages_[0].region->run(inputs, run);
  std::vector<Tensor> values(slot_count_);
  const auto tensor_of = [&](const Value* value) -> const Tensor& {
    if (value->constant) return value->constant;
    const int64_t slot = slots_[value->id];
    return slot < std::ssize(inputs) ? inputs[slot] : values[slot];
  };
  std::vector<Tensor> taken;
  for (const Stage& stage : stages_) {
    taken.reserve(stage.inputs.size());
    for (const Value* input : stage.inputs) taken.push_back(input ? tensor_of(input) : Tensor());
    std::vector<Tensor> made =
        stage.region ? stage.region->run(taken, run)
                     : in_context([&] { return to_string(*stage.node); }, [&] { return run_node(stage, taken, run); });
    for (size_t i = 0; i < stage.outputs.size(); ++i) values[slots_[stage.outputs[i]->id]] = std::move(made[i]);
    taken.clear();
    for (const int64_t slot : stage.freed) values[slot] = {};
  }
  std::vector<Tensor> outputs;
  outputs.reserve(graph_->outputs().size());
  for (const Graph::Output& output : graph_->outputs()) {
    const Tensor& tensor = tensor_of(output.value);
    const bool is_own = output.value->producer && std::ranges::count(outputs, tensor.data(), &Tensor::data) == 0;
    outputs.push_back(is_own ? tensor : own_copy(tensor, output.value->type));
  }
  return outputs;
}

std::vector<StepInfo> Routine::steps(std::span<const Fact> inputs) const {
  if (!graph_) return stages_[0].region->steps(inputs).value_or(std::vector{stages_[0].info});
  std::vector<Fact> facts(graph_->value_count());
  for (size_t i = 0; i < inputs.size(); ++i) facts[graph_->inputs()[i]->id] = inputs[i];
  const auto facts_of = [&](const auto& values) {
    std::vector<Fact> list;
    list.reserve(values.size());
    for (const Value* value : values)
      list.push_back(!value ? Fact{} : value->constant ? Fact(*value) : facts[value->id]);
    return list;
  };
  for (const Node& node : graph_->nodes()) {
    const std::vector<Fact> taken = facts_of(node.inputs);
    std::vector<Fact> made = in_context([&] { return to_string(node); },
                                        [&] { return infer_and_fold(node.op.revealed(), operands_of(node, taken)); });
    for (size_t i = 0; i < node.outputs.size(); ++i) facts[node.outputs[i]->id] = std::move(made.at(i));
  }

  std::vector<StepInfo> steps;
  const auto append = [&](const std::vector<StepInfo>& more) { steps.insert(steps.end(), more.begin(), more.end()); };
  for (const Stage& stage : stages_) {
    const std::vector<Fact> taken = facts_of(stage.inputs);
    if (stage.region) {
      append(stage.region->steps(taken).value_or(std::vector{stage.info}));
      continue;
    }
    steps.push_back(stage.info);
    const Operands in = operands_of(*stage.node, taken);
    const Graph* certain = ops::known_branch(*stage.op, in);
    for (size_t index = 0; const Graph* inner : graphs_of(*stage.op)) {
      const Routine& routine = stage.inner[index++];
      if (certain && inner != certain) continue;
      try {
        const std::vector<StepInfo> more = routine.steps(inner_inputs(*stage.op, in));
        if (index == 2 && !certain) steps.push_back({"else", "control", {}});
        append(more);
      } catch (const Error&) {
        if (certain) throw;  // Otherwise the data may never lead there.
      }
    }
  }
  return steps;
}

}  // namespace qfuse
