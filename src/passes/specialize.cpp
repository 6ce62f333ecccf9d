#include "graph/copying.hpp"
#include "graph/folding.hpp"
#include "ops/control.hpp"
#include "ops/indexing.hpp"
#include "ops/quantization.hpp"
#include "ops/shape.hpp"
#include "passes/regions.hpp"

namespace qfuse {
namespace {

/// A value of the new graph, and what it is for the inputs at hand.
struct Twin {
  Value* value = nullptr;
  Fact actual{};
};

/// No choice depends on them, and each new shape would pay for computing them.
bool is_weights(const Node& node) { return node.op.is<ops::DequantizeLinear>() && node.output()->type.rank() > 1; }

class Specializer {
 public:
  Specialized run(const Graph& region, std::span<const Fact> inputs) && {
    graph().metadata = region.metadata;
    InputCopier copier(graph());
    std::vector<Twin> twins;
    for (const Value* input : region.inputs()) {
      const Fact& actual = inputs[twins.size()];
      choose(actual.type.rank());
      twins.push_back(
          {copier.add(input->name, input->type.has_rank ? Fact(*input) : Fact{with_unknown_sizes(actual.type)}),
           actual});
      twins.back().value->origins = input->origins;
    }
    for (size_t i = 0; const Twin& output : add_graph(region, twins))
      graph().add_output(region.outputs()[i++].name, output.value);
    return std::move(result_);
  }

 private:
  Graph& graph() { return result_.graph; }
  void choose(int64_t number) { result_.choices += formatted("{} ", number); }

  Value* choose(const Tensor& elements) {
    for (const int64_t size : elements.shape()) choose(size);
    result_.choices.append(":").append(reinterpret_cast<const char*>(elements.data()), elements.byte_size());
    return graph().add_constant(elements);
  }

  std::vector<Twin> add_graph(const Graph& from, std::span<const Twin> inputs) {
    return follow<Twin>(
        from, inputs, [&](const Value& constant) { return Twin{add_constant_like(graph(), constant), constant}; },
        [&](const Node& node, const std::vector<Twin>& operands) { return add_node(node, operands); });
  }

  std::vector<Twin> add_node(const Node& node, const std::vector<Twin>& operands) {
    std::vector<Value*> inputs;
    std::vector<const Fact*> facts;
    for (const Twin& operand : operands) {
      inputs.push_back(operand.value);
      facts.push_back(operand.value ? &operand.actual : nullptr);
    }
    const Operands actual(std::move(facts));
    const auto in_node = [&](const auto& work) { return in_context([&] { return to_string(node); }, work); };
    Op op = node.op.revealed();
    if (const auto* choice = op.as<ops::If>()) {
      return in_node([&] {
        const Tensor& condition = actual.fact(0).constant;
        require(condition && condition.size() == 1, "the condition must have one element, but is {}", actual[0]);
        const bool holds = condition.elements<bool>()[0];
        choose(holds);
        return add_graph(holds ? *choice->then_branch : *choice->else_branch, std::span(operands).subspan(1));
      });
    }
    std::vector<Fact> results =
        in_node([&] { return is_weights(node) ? op.infer(actual) : infer_and_fold(op, actual); });
    if (node.op.is_deferred()) in_node([&] { fix_rank(node, op, inputs, actual); });
    const Node& added = add_node_like(graph(), node, std::move(op), std::move(inputs));
    require(!added.op.is_deferred(), "{}: its rank depends on sizes in a way that is not supported", node);
    std::vector<Twin> outputs;
    outputs.reserve(results.size());
    for (Value* output : added.outputs) outputs.push_back({output, std::move(results.at(outputs.size()))});
    return outputs;
  }

  /// Makes constants of the inputs without which the node has no rank.
  void fix_rank(const Node& node, Op& op, std::vector<Value*>& inputs, const Operands& actual) {
    const auto has_rank = [&] {
      return std::ranges::all_of(op.infer(Operands({inputs.begin(), inputs.end()})), &Type::has_rank, &Fact::type);
    };
    // Axes come last, and lists of sizes can often stay open.
    const std::vector<bool> deciding = op.deciding_inputs(actual);
    for (int64_t index = actual.size() - 1; index >= 0 && !has_rank(); --index)
      if (deciding[index] && actual.fact(index).constant) inputs[index] = choose(actual.fact(index).constant);
    if (op.is<ops::GatherND>() && !has_rank()) {
      Shape sizes(actual[1].rank(), 0);
      sizes.back() = actual[1].shape.back().value();
      inputs[1] = graph().add_node(ops::Reshape{}, {inputs[1], choose(Tensor::vector(sizes))}, node.name).output();
    }
    if (!op.is<ops::Squeeze>() || has_rank()) return;
    std::vector<int64_t> axes;
    for (int64_t axis = 0; axis < actual[0].rank(); ++axis)
      if (actual[0].shape[axis] == 1) axes.push_back(axis);
    inputs = {inputs[0], choose(Tensor::vector(axes))};
    if (!axes.empty()) return;
    op = ops::Identity{};
    inputs.pop_back();
  }

  Specialized result_;
};

}  // namespace

bool needs_specializing(const Graph& graph) {
  return std::ranges::any_of(graph.inputs(), [](const Value* input) { return !input->type.has_rank; }) ||
         std::ranges::any_of(graph.nodes(),
                             [](const Node& node) { return node.op.is_deferred() || node.op.is<ops::If>(); });
}

Specialized specialize(const Graph& region, std::span<const Fact> inputs) { return Specializer().run(region, inputs); }

}  // namespace qfuse
