#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "ops/control.hpp"
#include "ops/detection.hpp"
#include "ops/internal.hpp"
#include "ops/movement.hpp"
#include "ops/ranking.hpp"
#include "ops/rearrange.hpp"
#include "ops/resize.hpp"
#include "ops/series.hpp"
#include "ops/shape.hpp"
#include "passes/passes.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;

/// The inputs whose elements, and not only whose shapes, decide the sizes of an operator's outputs.
Range sizing_inputs(const Op& op) {
  if (op.is<ConstantOfShape, RangeOf>()) return {0, 3};
  if (op.is<Expand, OneHot, Pad, Reshape, Split, Tile, TopK>()) return {1, 2};
  if (op.is<Resize>()) return {2, 4};
  return op.is<Slice>() ? Range{1, 5} : Range{};
}

/// One walk through the graph. A region opens at a size that depends on the data, takes in whatever depends on the
/// region, and closes once no value of such a size has a reader left. So no path leaves it and comes back.
class Isolator {
 public:
  explicit Isolator(Graph& graph) : graph_(graph), values_(graph.value_count()) {}

  void run() {
    for (auto next = graph_.nodes().begin(); next != graph_.nodes().end();) {
      visit(*next++);
      if (members_.empty() || pending_reads_ > 0) continue;
      if (can_wrap_) wrap();
      members_.clear();
      taps_.clear();
      can_wrap_ = true;
      ++region_;
    }
  }

 private:
  struct State {
    /// Whether a plan knows its elements.
    bool planned = false;
    /// Whether its shape depends on the data.
    bool dynamic = false;
    int64_t region = -1;
  };

  State state(const Value* value) const {
    return value == nullptr || value->constant ? State{.planned = true} : values_[value->id];
  }

  bool is_sized_by_data(const Node& node) const {
    if (node.op.is<NonMaxSuppression, NonZero>()) return true;
    const Range sizing = sizing_inputs(node.op);
    for (int64_t index = sizing.begin; index < sizing.end; ++index)
      if (!state(node.input(index)).planned) return true;
    return false;
  }

  /// A size that has no formula is still fixed by a plan if it is the size of an input that is.
  bool is_fixed(const Dim& size, const Node& node) const {
    return size.has_formula() || std::ranges::any_of(node.inputs, [&](const Value* input) {
             return input && !state(input).dynamic && std::ranges::count(input->type.shape, size) > 0;
           });
  }

  void visit(Node& node) {
    const auto count = [&](const auto& test) {
      return std::ranges::count_if(node.inputs, test, [&](const Value* input) { return state(input); });
    };
    const int64_t dynamic_inputs = count(&State::dynamic);
    const bool may_be_dynamic = dynamic_inputs > 0 || is_sized_by_data(node);
    const bool planned =
        !may_be_dynamic && (node.op.is<ShapeOf, Size, Sizes>() || count(&State::planned) == std::ssize(node.inputs));
    bool is_member = count([&](const State& input) { return input.region == region_; }) > 0;
    pending_reads_ -= dynamic_inputs;
    if (node.outputs.empty()) {
      if (is_member) taps_.push_back(&node);
      can_wrap_ = can_wrap_ && dynamic_inputs == 0;
      return;
    }
    for (const Value* output : node.outputs) {
      const auto fixed = [&](const Dim& size) { return is_fixed(size, node); };
      values_[output->id] = {planned, may_be_dynamic && !std::ranges::all_of(output->type.shape, fixed)};
      if (!state(output).dynamic) continue;
      is_member = true;
      pending_reads_ += std::ssize(output->readers);
      can_wrap_ = can_wrap_ && !graph_.is_output(output);  // Planning refuses it, and names the first such node.
    }
    if (!is_member) return;
    members_.push_back(&node);
    for (const Value* output : node.outputs) values_[output->id].region = region_;
  }

  bool is_read_outside(const Value* value) const {
    return graph_.is_output(value) || std::ranges::any_of(value->readers, [&](const Node* reader) {
             return reader->outputs.empty() || state(reader->output()).region != region_;
           });
  }

  void wrap() {
    Graph body;
    std::vector<Value*> inputs;
    std::vector<Value*> outputs;
    std::unordered_map<const Value*, Value*> twins{{nullptr, nullptr}};
    const auto twin_of = [&](Value* value) {
      const auto [entry, is_new] = twins.try_emplace(value);
      if (!is_new) return entry->second;
      if (value->constant) return entry->second = body.add_constant(value->constant, value->name);
      inputs.push_back(value);
      entry->second = body.add_input(value->name, value->type);
      entry->second->contents = value->contents;
      return entry->second;
    };
    Origins origins;
    for (const Node* member : members_) {
      std::vector<Value*> operands;
      std::ranges::transform(member->inputs, std::back_inserter(operands), twin_of);
      const Node& copy = body.add_node(member->op, std::move(operands), member->name);
      for (size_t i = 0; Value* output : member->outputs) {
        twins[output] = copy.outputs[i++];
        if (!is_read_outside(output)) continue;
        outputs.push_back(output);
        body.add_output(output->name, twins[output]);
      }
      for (const Value* input : member->inputs)
        if (input) std::ranges::copy(input->origins, std::back_inserter(origins));
      std::ranges::copy(member->origins, std::back_inserter(origins));
    }
    std::unordered_set<std::string> seen;
    std::erase_if(origins, [&](const std::string& name) { return !seen.insert(name).second; });

    Node& node = graph_.add_node(Dynamic{std::make_shared<const Graph>(std::move(body))}, std::move(inputs),
                                 members_.front()->name, members_.back());
    node.origins = std::move(origins);
    values_.resize(graph_.value_count());
    for (Node* tap : taps_) graph_.nodes().splice(std::next(node.position), graph_.nodes(), tap->position);
    for (size_t i = 0; i < outputs.size(); ++i) graph_.replace(outputs[i], node.outputs[i]);
    for (Node* member : members_ | std::views::reverse) graph_.remove(*member);
  }

  Graph& graph_;
  std::vector<State> values_;
  int64_t region_ = 0;
  std::vector<Node*> members_;
  std::vector<Node*> taps_;
  int64_t pending_reads_ = 0;
  bool can_wrap_ = true;
};

}  // namespace

void isolate_dynamic_shapes(Rewriter& rewriter) { Isolator(rewriter.graph()).run(); }

}  // namespace qfuse::passes
