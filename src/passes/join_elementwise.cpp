#include <limits>
#include <map>

#include "base/float16.hpp"
#include "ops/activations.hpp"
#include "ops/logic.hpp"
#include "ops/loops.hpp"
#include "ops/trigonometry.hpp"
#include "passes/meanings.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;
using Kind = Term::Kind;

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr Stage unchanged{Stage::Kind::affine, 1, -0.0F};

/// A formula under construction. Its functions return operands for further terms.
struct Draft {
  Match& match;
  Formula formula{};
  std::vector<Value*> inputs{};

  int input(Value* value) {
    if (std::ranges::count(inputs, value) == 0) inputs.push_back(value);
    return static_cast<int>(std::ranges::find(inputs, value) - inputs.begin());
  }
  int constant(Tensor tensor) { return input(match.constant(std::move(tensor))); }
  int term(Kind kind, std::vector<int> operands) { return formula.add({kind, std::move(operands)}); }
  int stage(Stage stage, int operand) { return formula.add({Kind::stage, {operand}, stage}); }

  /// Appends a node's formula. `operand_for` gives what stands for each of its inputs.
  template <class OperandFor>
  int append(const Node& node, const OperandFor& operand_for) {
    std::map<int, int> renamed;
    for (int index = 0; Value* value : node.inputs) renamed[index++] = operand_for(value);
    int result = 0;
    for (int old = Formula::max_inputs; Term term : op_of<Elementwise>(node).formula.terms) {
      for (int& operand : term.operands) operand = renamed.at(operand);
      result = renamed[old++] = formula.add(std::move(term));
    }
    return result;
  }

  /// Puts it in the place of the match's root, under the name of `from`.
  Value* emit(const Node& from, std::string_view label) {
    const Type& type = match.root().output()->type;
    formula.dtype = type.dtype;
    Value* result = match.emit(from, Elementwise{std::string(label), formula}, inputs);
    result->type.shape = type.shape;  // What follows knows only the old form of a size that has no formula.
    return result;
  }
};

Kind kind_of(Stage::Kind with_addend) {
  using enum Stage::Kind;
  static const std::map<Stage::Kind, Kind> kinds{{add, Kind::add},           {subtract, Kind::subtract},
                                                 {multiply, Kind::multiply}, {divide, Kind::divide},
                                                 {minimum, Kind::minimum},   {maximum, Kind::maximum}};
  return kinds.at(with_addend);
}

bool is_float32(const Value* value) { return value->type.dtype == DType::f32; }

Value* from_pointwise(Match& m) {
  const Node& node = m.root();
  const auto& [label, epilogue, axis] = op_of<Pointwise>(node);
  const Dims& shape = node.output()->type.shape;
  // Broadcasting would let a wrong number of channels pass.
  if (!std::ranges::all_of(node.inputs, is_float32) || epilogue.stages.size() >= Formula::max_terms ||
      node.inputs.size() + 2 + epilogue.slopes.size() > Formula::max_inputs ||
      (epilogue.channels() > 0 && !shape[axis].is_constant()))
    return nullptr;
  Draft draft{m};
  const auto per_channel = [&](const std::vector<float>& constants) {
    Shape along(shape.size() - axis, 1);
    along[0] = std::ssize(constants);
    return draft.constant(Tensor::of(along, constants));
  };
  int value = draft.input(node.input(0));
  if (epilogue.only_stores()) draft.stage(unchanged, value);
  if (!epilogue.scale.empty())
    value = draft.term(Kind::multiply_add, {value, per_channel(epilogue.scale), per_channel(epilogue.bias)});
  for (auto slopes = epilogue.slopes.begin(); const Stage& stage : epilogue.stages) {
    if (stage.takes_addend())
      value = draft.term(kind_of(stage.kind), {value, draft.input(node.input(1))});
    else if (stage.takes_slopes())
      value =
          draft.term(stage.kind == Stage::Kind::prelu ? Kind::prelu : Kind::multiply, {value, per_channel(*slopes++)});
    else
      value = draft.stage(stage, value);
  }
  return draft.emit(node, label.empty() ? Cast::name : label);
}

/// For an operator that is one term of its inputs as they come.
std::optional<Kind> kind_of(const Op& op) {
  if (op.is<Erf>()) return Kind::erf;
  if (op.is<Sin>()) return Kind::sin;
  if (op.is<Cos>()) return Kind::cos;
  if (op.is<Floor>()) return Kind::floor;
  if (op.is<Ceil>()) return Kind::ceil;
  if (op.is<Round>()) return Kind::round;
  if (op.is<Sign>()) return Kind::sign;
  if (op.is<PRelu>()) return Kind::prelu;
  if (op.is<Less>()) return Kind::less;
  if (op.is<LessOrEqual>()) return Kind::less_or_equal;
  if (op.is<Equal>()) return Kind::equal;
  if (op.is<Xor>()) return Kind::not_equal;
  if (op.is<And>()) return Kind::minimum;
  if (op.is<Or>()) return Kind::maximum;
  if (op.is<Where>()) return Kind::select;
  return std::nullopt;
}

/// Adds no term for an operator that it doesn't know.
void spell_out(const Op& op, const std::vector<int>& in, Draft& draft) {
  const auto number = [&](float value) { return draft.constant(Tensor::scalar(value)); };
  const auto size = [&] { return draft.stage({Stage::Kind::abs}, in[0]); };
  if (const std::optional<Kind> kind = kind_of(op)) draft.term(*kind, in);
  if (op.is<Greater>()) draft.term(Kind::less, {in[1], in[0]});
  if (op.is<GreaterOrEqual>()) draft.term(Kind::less_or_equal, {in[1], in[0]});
  if (op.is<Not>()) draft.stage({Stage::Kind::affine, -1, 1}, in[0]);
  if (op.is<IsNaN>()) draft.term(Kind::not_equal, {in[0], in[0]});
  if (op.is<Softsign>()) draft.term(Kind::divide, {in[0], draft.stage({Stage::Kind::affine, 1, 1}, size())});
  if (const auto* test = op.as<IsInf>(); test && (test->detect_negative || test->detect_positive))
    draft.term(Kind::equal, {test->detect_negative && test->detect_positive ? size() : in[0],
                             number(test->detect_positive ? infinity : -infinity)});
  if (op.is<Cast>())
    is_float(draft.match.root().output()->type.dtype) ? draft.stage(unchanged, in[0])
                                                      : draft.term(Kind::not_equal, {in[0], number(0)});
  if (op.is<Sum, Min, Max>()) {
    const Kind kind = op.is<Sum>() ? Kind::add : op.is<Min>() ? Kind::minimum : Kind::maximum;
    for (int so_far = in[0]; const int next : std::span(in).subspan(1)) so_far = draft.term(kind, {so_far, next});
  }
}

bool suits_terms(const Value* value) { return value && (is_float32(value) || value->type.dtype == DType::boolean); }

Value* from_operator(Match& m) {
  const Node& node = m.root();
  const DType result = node.output()->type.dtype;
  // Any other cast would be rounded twice on its way through float32.
  const bool converts = node.op.is<Cast>() && !node.input(0)->type.quantization &&
                        (result == DType::f32 || (result == DType::boolean && is_integer(node.input(0)->type.dtype)) ||
                         (is_16_bit_float(result) && is_float32(node.input(0))));
  if (!converts && (!suits_terms(node.output()) || node.inputs.size() > Formula::max_inputs ||
                    !std::ranges::all_of(node.inputs, suits_terms)))
    return nullptr;
  Draft draft{m};
  std::vector<int> operands;
  operands.reserve(node.inputs.size());
  for (Value* input : node.inputs) operands.push_back(draft.input(input));
  spell_out(node.op, operands, draft);
  return draft.formula.terms.empty() || !depends_on_data(node.output()) ? nullptr : draft.emit(node, node.op.name());
}

/// What is broadcast is computed once, and not again for each element that it meets.
bool is_broadcast(const Dims& part, const Dims& whole) {
  for (size_t i = 1; i <= whole.size(); ++i)
    if ((i > part.size() || part[part.size() - i] == 1) && whole[whole.size() - i] != 1) return true;
  return false;
}

/// Takes in the formula of an input that only the root reads. One with several readers waits until they have joined.
Value* join(Match& m) {
  const Node& root = m.root();
  for (Value* joined : root.inputs) {
    const Node* producer = joined->producer;
    if (!producer || !producer->op.is<Elementwise>() || !suits_terms(joined) || joined->readers.size() > 1 ||
        m.graph().is_output(joined) || is_broadcast(joined->type.shape, root.output()->type.shape))
      continue;
    Draft draft{m};
    const int result = draft.append(*producer, [&](Value* value) { return draft.input(value); });
    draft.append(root, [&](Value* value) { return value == joined ? result : draft.input(value); });
    if (draft.inputs.size() <= Formula::max_inputs && draft.formula.terms.size() <= Formula::max_terms)
      return draft.emit(*producer, op_of<Elementwise>(*producer).label);
  }
  return nullptr;
}

}  // namespace

void join_elementwise(Rewriter& rewriter) {
  static const Rule spellings[] = {
      {{}, op<Pointwise>().where(writes_float), from_pointwise},
      {{}, node([](const Node& node) { return node.op.can_evaluate(); }), from_operator},
  };
  static const Rule joining{fusion::pointwise_chain, op<Elementwise>(), join};
  rewriter.apply(spellings);
  rewriter.apply({&joining, 1});
}

}  // namespace qfuse::passes
