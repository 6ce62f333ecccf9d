#include "passes/regions.hpp"

#include <map>
#include <ranges>

#include "graph/copying.hpp"
#include "ops/control.hpp"
#include "ops/quantization.hpp"
#include "ops/shape.hpp"

namespace qfuse {
namespace {

bool is_tensor(const Value* value) { return !value->type.is_sequence; }

/// Passes may turn its readers into operators that only a run can compute. Sizes are never such values.
bool may_go_to_a_kernel(const Value* value) {
  return value && is_float(value->type.dtype) && (!value->type.has_rank || value->type.rank() > 1);
}

bool reads_only_sizes(const Node& node) { return node.op.revealed().is<ops::ShapeOf, ops::Size>(); }

/// Which values a plan can compute from the shapes alone, and what that means for each node.
class Foresight {
 public:
  enum class Role : uint8_t {
    /// Its region's plan knows its sizes.
    planned,
    /// So does the plan of a region that starts once its deciding inputs are there.
    waits,
    /// It runs between regions.
    alone,
  };

  Foresight(const Graph& graph, const std::vector<bool>& foreseen_inputs) : foreseen_(graph.value_count()) {
    for (size_t i = 0; i < foreseen_inputs.size(); ++i) foreseen_[graph.inputs()[i]->id] = foreseen_inputs[i];
  }

  bool foresees(const Value* value) const { return !value || value->constant || foreseen_[value->id]; }

  /// Call it for the nodes in order.
  Role visit(const Node& node, std::vector<bool>& deciding) {
    const Op op = node.op.revealed();
    const auto is_foreseen = [&](const Value* value) { return foresees(value); };
    if (const auto* choice = op.as<ops::If>()) {
      deciding.clear();
      std::ranges::transform(node.inputs, std::back_inserter(deciding), is_foreseen);
      return deciding[0] && plans_both(node, *choice, {deciding.begin() + 1, deciding.end()}) ? Role::planned
                                                                                              : Role::alone;
    }
    const bool folds = op.can_fold() && std::ranges::all_of(node.inputs, is_foreseen) &&
                       std::ranges::none_of(node.inputs, may_go_to_a_kernel);
    if (op.is<ops::Loop, ops::Scan>() || (op.produces() && !folds)) return Role::alone;
    deciding = op.produces() ? std::vector(node.inputs.size(), true) : op.deciding_inputs(node.operands());
    for (const Value* output : node.outputs) foreseen_[output->id] = folds || reads_only_sizes(node);
    bool waits = false;
    for (size_t i = 0; i < deciding.size(); ++i) waits = waits || (deciding[i] && !foresees(node.inputs[i]));
    if (!waits) return Role::planned;
    // A slice or a range may move without changing its size, and no region should be planned again for that.
    const bool only_counts = std::ranges::all_of(deciding, std::identity{});
    return only_counts || (op.is_view() && !op.reshapes()) ? Role::alone : Role::waits;
  }

 private:
  bool plans_both(const Node& node, const ops::If& choice, const std::vector<bool>& captured) {
    if (!std::ranges::all_of(node.inputs, is_tensor)) return false;
    std::vector<bool> results(node.outputs.size(), true);
    for (const Graph* branch : {choice.then_branch.get(), choice.else_branch.get()}) {
      Foresight inside(*branch, captured);
      std::vector<bool> deciding;
      for (const Node& inner : branch->nodes())
        if (inside.visit(inner, deciding) != Role::planned) return false;
      for (size_t i = 0; i < results.size(); ++i)
        results[i] = results[i] && inside.foresees(branch->outputs()[i].value);
    }
    for (size_t i = 0; i < results.size(); ++i) foreseen_[node.outputs[i]->id] = results[i];
    return true;
  }

  std::vector<bool> foreseen_;
};

/// Every node runs as early as it can. Regions take the even turns, and the nodes between them the odd ones.
class Splitter {
 public:
  explicit Splitter(const Graph& graph)
      : graph_(graph), foresight_(graph, {}), made_in_(graph.value_count(), -1), is_passed_on_(graph.value_count()) {
    for (const Node& node : graph.nodes()) schedule(node);
    for (const Graph::Output& output : graph.outputs()) is_passed_on_[output.value->id] = true;
  }

  std::vector<GraphPart> parts() && {
    if (std::ranges::all_of(graph_.inputs(), is_tensor) && turns_.size() == turns_.count(0)) {
      std::vector<GraphPart> whole;
      whole.push_back(region(0, true));
      return whole;
    }
    // Last first, so that each region knows what the later parts read.
    std::vector<GraphPart> parts;
    const auto add = [&](GraphPart part) {
      for (const Value* input : part.inputs)
        if (input) is_passed_on_[input->id] = true;
      if (!part.region || !part.region->graph.nodes().empty()) parts.push_back(std::move(part));
    };
    for (const auto& [turn, members] : turns_ | std::views::reverse) {
      if (turn % 2 == 0) {
        add(region(turn, false));
        continue;
      }
      for (const Node* node : members | std::views::reverse | std::views::transform(&Member::node))
        add({{}, node, {node->inputs.begin(), node->inputs.end()}, {node->outputs.begin(), node->outputs.end()}});
    }
    std::ranges::reverse(parts);
    return parts;
  }

 private:
  struct Member {
    const Node* node;
    std::vector<bool> deciding{};
  };

  void schedule(const Node& node) {
    Member member{&node};
    const bool is_alone = foresight_.visit(node, member.deciding) == Foresight::Role::alone;
    int64_t turn = -1;
    for (size_t i = 0; i < node.inputs.size(); ++i)
      if (const Value* input = node.inputs[i])
        turn = std::max(turn, made_in_[input->id] + (!is_alone && member.deciding[i] && !foresight_.foresees(input)));
    if ((turn % 2 != 0) != is_alone) ++turn;
    for (const Value* output : node.outputs) made_in_[output->id] = turn;
    turns_[turn].push_back(std::move(member));
  }

  /// By id: the values whose elements the region's plans need.
  std::vector<bool> deciding_values(int64_t turn) {
    std::vector<bool> decides(graph_.value_count());
    for (const auto& [node, deciding] : turns_[turn] | std::views::reverse) {
      const bool is_computed_by_plan =
          !reads_only_sizes(*node) &&
          std::ranges::any_of(node->outputs, [&](auto* output) { return decides[output->id]; });
      for (size_t i = 0; i < node->inputs.size(); ++i)
        if (const Value* input = node->inputs[i])
          if (deciding[i] || (is_computed_by_plan && foresight_.foresees(input))) decides[input->id] = true;
    }
    return decides;
  }

  GraphPart region(int64_t turn, bool is_whole) {
    GraphPart part{RegionGraph{}};
    Graph& graph = part.region->graph;
    graph.metadata = graph_.metadata;
    InputCopier copier(graph);
    const std::vector<bool> decides = deciding_values(turn);
    std::vector<Value*> twins(graph_.value_count());
    const auto add_input = [&](const Value* value) {
      if (decides[value->id]) part.region->deciding.push_back(part.inputs.size());
      part.inputs.push_back(value);
      twins[value->id] = copier.add(value->name, *value);
      twins[value->id]->origins = value->origins;
    };
    std::function<void(const Node&)> copy;
    const auto twin_of = [&](const Value* value) -> Value* {
      if (!value) return nullptr;
      if (twins[value->id]) return twins[value->id];
      if (value->constant)
        twins[value->id] = add_constant_like(graph, *value);
      else if (value->producer && value->producer->op.is<ops::DequantizeLinear>() && !decides[value->id])
        copy(*value->producer);  // Its readers may take the bytes.
      else
        add_input(value);
      return twins[value->id];
    };
    copy = [&](const Node& node) {
      std::vector<Value*> inputs;
      std::ranges::transform(node.inputs, std::back_inserter(inputs), twin_of);
      const Node& added = add_node_like(graph, node, node.op, std::move(inputs));
      for (size_t i = 0; i < node.outputs.size(); ++i) twins[node.outputs[i]->id] = added.outputs[i];
    };

    if (is_whole) std::ranges::for_each(graph_.inputs(), add_input);
    for (const Member& member : turns_[turn]) {
      copy(*member.node);
      for (const Value* output : member.node->outputs)
        if (!is_whole && is_passed_on_[output->id]) part.outputs.push_back(output);
    }
    if (is_whole) std::ranges::transform(graph_.outputs(), std::back_inserter(part.outputs), &Graph::Output::value);
    for (const Value* output : part.outputs) graph.add_output(output->name, twin_of(output));
    graph.remove_unused();
    return part;
  }

  const Graph& graph_;
  Foresight foresight_;
  std::map<int64_t, std::vector<Member>> turns_;
  std::vector<int64_t> made_in_;
  std::vector<bool> is_passed_on_;
};

}  // namespace

std::vector<GraphPart> split_into_regions(const Graph& graph) { return Splitter(graph).parts(); }

}  // namespace qfuse
