#include <map>
#include <ranges>

#include "base/float16.hpp"
#include "base/name_pattern.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "passes/meanings.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;

bool is_named(const Node& node, const std::string& pattern) {
  return std::ranges::any_of(node.origins, [&](const std::string& name) { return matches_pattern(name, pattern); });
}

enum class Role : uint8_t {
  other,
  /// Reads bf16 data, and writes either type.
  multiplies,
  /// Reads and writes either type.
  computes,
  /// Writes the type that it reads. Rounding commutes with it.
  moves,
};

Role role_of(const Node& node) {
  if (node.outputs.size() != 1 || !writes_float(node)) return Role::other;
  if (node.op.is<Layer>()) return node.input(1)->type.dtype == DType::f32 ? Role::multiplies : Role::other;
  if (node.op.is<MatMul>() && node.input(0)->type.rank() > 1 && node.input(1)->type.rank() > 1)
    return depends_on_data(node.output()) ? Role::multiplies : Role::other;
  if (node.op.is<Pointwise, Average>()) return Role::computes;
  return is_view(node) || is_max_pool(node) || node.op.is<Concat>() ? Role::moves : Role::other;
}

/// What a value's readers make of bf16.
struct Demand {
  /// None needs floats.
  bool accepted = true;
  /// One would need a cast otherwise.
  bool wanted = false;
  /// A bf16 product lies ahead, so that the rounding of this value is no great loss.
  bool rounded_later = false;
};

class Conversion {
 public:
  Conversion(Graph& graph, const Precision& precision, bool fold_casts)
      : graph_(graph), fold_casts_(fold_casts), roles_(graph.value_count()), demands_(graph.value_count()) {
    for (const Graph::Output& output : graph.outputs()) demands_[output.value->id].accepted = false;
    for (const Node& node : graph.nodes() | std::views::reverse) {
      const auto names_it = [&](const std::string& pattern) { return is_named(node, pattern); };
      if (!node.outputs.empty() && std::ranges::none_of(precision.keep_float, names_it))
        roles_[node.output()->id] = role_of(node);
      note_demands(node);
    }
  }

  /// A value changes its type before its readers are rebuilt for that.
  void run() {
    for (auto next = graph_.nodes().begin(); next != graph_.nodes().end();) {
      Node& node = *next++;
      if (role(node) != Role::other) rebuild(node);
    }
  }

 private:
  Role role(const Node& node) const { return node.outputs.empty() ? Role::other : roles_[node.output()->id]; }

  static bool is_factor(const Node& node, size_t index) { return index == 0 || node.op.is<MatMul>(); }

  void note_demands(const Node& node) {
    const Role reader = role(node);
    const Demand ahead = reader == Role::other ? Demand{false} : demands_[node.output()->id];
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      if (node.inputs[index] == nullptr) continue;
      Demand& demand = demands_[node.inputs[index]->id];
      demand.rounded_later |= reader == Role::multiplies || ahead.rounded_later;
      if (reader == Role::multiplies) {
        demand.wanted |= is_factor(node, index);
      } else if (reader == Role::computes) {
        demand.accepted &= ahead.rounded_later;
      } else {
        demand.accepted &= ahead.accepted;
        demand.wanted |= ahead.wanted;
      }
    }
  }

  /// Readers share one cast.
  Value* as_bf16(Value* value, const Node& reader) {
    if (value->type.dtype == DType::bf16) return value;
    if (value->constant) {
      Value* constant = graph_.add_constant(narrowed(value->constant, DType::bf16));
      constant->origins = value->origins;
      return constant;
    }
    Value*& cast = casts_[value];
    if (cast == nullptr)
      cast = graph_.add_node(Pointwise{.epilogue = {.dtype = DType::bf16}}, {value}, reader.name, &reader).output();
    return cast;
  }

  template <Operator T>
  static Op with_types(const Node& node, DType output) {
    T op = op_of<T>(node);
    if (op.epilogue.has_addend() && !op.epilogue.addend) op.epilogue.float_addend = node.inputs.back()->type.dtype;
    op.epilogue.dtype = output;
    return op;
  }

  static Op with_types(const Node& node, DType output) {
    if (node.op.is<Layer>()) return with_types<Layer>(node, output);
    if (node.op.is<Pointwise>()) return with_types<Pointwise>(node, output);
    if (node.op.is<Average>()) return with_types<Average>(node, output);
    return node.op.is<MatMul>() ? Bf16Product{output} : node.op;
  }

  void rebuild(Node& node) {
    const Demand demand = demands_[node.output()->id];
    const bool folds = fold_casts_ && demand.accepted && demand.wanted && role(node) != Role::moves;
    const bool joins_bf16 = node.op.is<Concat>() && std::ranges::count(node.inputs, DType::bf16, [](const Value* part) {
                                                      return part->type.dtype;
                                                    }) > 0;
    std::vector<Value*> inputs = node.inputs;
    for (size_t index = 0; index < inputs.size(); ++index)
      if (joins_bf16 || (role(node) == Role::multiplies && is_factor(node, index)))
        inputs[index] = as_bf16(inputs[index], node);
    Node& rebuilt = graph_.add_node(with_types(node, folds ? DType::bf16 : DType::f32), inputs, node.name, &node);
    rebuilt.origins = node.origins;
    rebuilt.fusions = node.fusions;
    if (folds) rebuilt.fusions.emplace_back(fusion::fold_casts);
    graph_.replace(node.output(), rebuilt.output());
    graph_.remove(node);
  }

  Graph& graph_;
  bool fold_casts_;
  // By the ids that the values had at the start. A node's role is at its output's.
  std::vector<Role> roles_;
  std::vector<Demand> demands_;
  std::map<const Value*, Value*> casts_;
};

}  // namespace

void select_bf16(Graph& graph, const Precision& precision, bool fold_casts) {
  if (precision.dtype != DType::bf16) return;
  Conversion(graph, precision, fold_casts).run();
}

}  // namespace qfuse::passes
