#include <cmath>

#include "ops/activations.hpp"
#include "passes/meanings.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;

/// Files round a formula's constants in their own ways.
bool is_about(float value, float wanted) { return std::abs(value - wanted) <= 1e-6F * std::abs(wanted); }

template <float scale, float bias>
bool is_line(const Node& node) {
  const std::optional<Affine> affine = node.inputs.size() <= 2 ? as_affine(node) : std::nullopt;
  return affine && affine->scale.size() == 1 && is_about(affine->scale[0], scale) && is_about(affine->bias[0], bias);
}

bool is_relu6(const Node& node) { return as_activation(node) == Stage{Stage::Kind::clamp, 0, 6}; }
bool is_cube(const Node& node) { return as_activation(node) == Stage{Stage::Kind::power, 3}; }

template <float factor>
Pattern times(Pattern value) {
  return node(is_line<factor, 0.0F>, std::move(value)).commutative();
}

Pattern one_plus(Pattern value) { return node(is_line<1.0F, 1.0F>, std::move(value)).commutative(); }
Pattern product(Pattern a, Pattern b) { return op<Mul>(std::move(a), std::move(b)).commutative(); }

bool suits_a_kernel(const Match& m) { return writes_float(m.root()) && depends_on_data(m[x]); }

template <Operator T>
Value* to_operator(Match& m) {
  return suits_a_kernel(m) ? m.emit(T{}, {m[x]}) : nullptr;
}

Value* to_stage(Match& m, std::string_view label, Stage stage) {
  return suits_a_kernel(m) ? m.emit(one_stage(label, stage), {m[x]}) : nullptr;
}

Value* to_silu(Match& m) { return to_stage(m, "SiLU", {Stage::Kind::silu}); }
Value* to_log_sigmoid(Match& m) { return to_stage(m, "LogSigmoid", {Stage::Kind::log_sigmoid}); }
Value* to_gelu_tanh(Match& m) { return to_stage(m, Gelu::name, {Stage::Kind::gelu_tanh}); }
Value* to_hard_swish(Match& m) { return to_stage(m, HardSwish::name, {Stage::Kind::hard_swish, 1.0F / 6, 0.5F}); }
Value* gate_to_hard_swish(Match& m) {
  const auto& gate = op_of<HardSigmoid>(m.node(inner));
  return to_stage(m, HardSwish::name, {Stage::Kind::hard_swish, gate.alpha, gate.beta});
}
Value* to_square(Match& m) { return to_stage(m, Mul::name, {Stage::Kind::power, 2}); }

std::vector<Rule> formulas() {
  std::vector<Rule> rules{{fusion::silu, product(x, op<Sigmoid>(x)), to_silu}};
  const auto add = [&](Pattern pattern, Value* (*rewrite)(Match&)) {
    rules.push_back({fusion::activation_formula, std::move(pattern), rewrite});
  };
  add(op<Log>(one_plus(op<Exp>(x))), to_operator<Softplus>);
  add(times<-1.0F>(op<Softplus>(times<-1.0F>(x))), to_log_sigmoid);
  add(op<Log>(op<Sigmoid>(x)), to_log_sigmoid);
  add(product(x, op<Tanh>(op<Softplus>(x))), to_operator<Mish>);

  // x * relu6(x + 3) / 6, wherever the sixth is taken.
  const Pattern ramp = node(is_relu6, node(is_line<1.0F, 3.0F>, x).commutative());
  add(times<1.0F / 6>(product(x, ramp)), to_hard_swish);
  add(product(times<1.0F / 6>(x), ramp), to_hard_swish);
  add(product(x, times<1.0F / 6>(ramp)), to_hard_swish);
  add(product(x, op<HardSigmoid>(x).as(inner)), gate_to_hard_swish);

  // x * (1 + curve) / 2, wherever the half is taken.
  const auto add_gelu = [&](const Pattern& curve, Value* (*rewrite)(Match&)) {
    add(times<0.5F>(product(x, one_plus(curve))), rewrite);
    add(product(times<0.5F>(x), one_plus(curve)), rewrite);
    add(product(x, times<0.5F>(one_plus(curve))), rewrite);
  };
  add_gelu(op<Erf>(times<0.70710677F>(x)), to_operator<Gelu>);
  for (const Pattern& cube : {node(is_cube, x), product(x, product(x, x))})
    add_gelu(op<Tanh>(times<0.7978846F>(op<Add>(x, times<0.044715F>(cube)).commutative())), to_gelu_tanh);
  return rules;
}

}  // namespace

void match_formulas(Rewriter& rewriter) {
  static const std::vector<Rule> rules = formulas();
  // Squares come last, because they are parts of other formulas.
  static const Rule square{fusion::activation_formula, op<Mul>(x, x), to_square};
  rewriter.apply(rules);
  rewriter.apply({&square, 1});
}

}  // namespace qfuse::passes
