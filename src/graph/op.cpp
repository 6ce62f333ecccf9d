#include "graph/op.hpp"

#include <utility>

#include "base/strided.hpp"

namespace qfuse {
namespace {

/// Calls `work` with tensors as the constant operands that type inference takes.
template <class Work>
auto with_operands(Tensors tensors, const Work& work) {
  std::vector<Fact> facts(tensors.size());
  std::vector<const Fact*> pointers(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i)
    if (tensors[i]) pointers[i] = &(facts[i] = Fact::of(tensors[i]));
  return work(Operands(std::move(pointers)));
}

/// Infers with inputs of unknown rank by trying ranks for them, so that no operator needs a rule of its own. What all
/// the ranks that it accepts agree on is known.
template <class Infer>
std::vector<Type> try_ranks(std::vector<const Fact*> facts, const std::vector<size_t>& open, const Infer& infer) {
  constexpr int64_t ranks = 9;
  constexpr int64_t most_trials = ranks * ranks * ranks * ranks;
  std::vector<Fact> stand_ins(open.size());
  std::optional<std::vector<Type>> agreed;
  std::string refusal;
  const auto attempt = [&](const auto& next_rank) {
    for (size_t i = 0; i < open.size(); ++i) {
      Dims shape(next_rank());
      std::ranges::generate(shape, Dim::unknown);
      stand_ins[i].type = {facts[open[i]]->type.dtype, std::move(shape)};
      facts[open[i]] = &stand_ins[i];
    }
    try {
      std::vector<Type> types = infer(facts);
      if (agreed && agreed->size() == types.size()) std::ranges::transform(types, *agreed, types.begin(), either_type);
      agreed = std::move(types);
      return true;
    } catch (const Error& error) {
      if (stand_ins[0].type.rank() <= 2) refusal = error.what();
      return false;
    }
  };
  int64_t accepted = 0;
  bool accepts_highest = false;
  for (int64_t rank = 0; rank < ranks; ++rank) accepted += accepts_highest = attempt([&] { return rank; });
  for (int64_t trial = 0; !agreed && open.size() > 1 && trial < most_trials; ++trial) {
    int64_t digits = trial;
    attempt([&] { return std::exchange(digits, digits / ranks) % ranks; });
  }
  if (!agreed) fail("{}", refusal);
  // Ranks that were not tried may fit too.
  if (open.size() > 1 || (accepts_highest && accepted == 1))
    for (Type& type : *agreed) type = Type::unranked(type.dtype);
  return *std::move(agreed);
}

}  // namespace

std::vector<Type> Op::infer_types(const Operands& in, std::vector<bool>* asked) const {
  const auto infer_on = [&](const Operands& operands) -> std::vector<Type> {
    try {
      return self_->infer(operands);
    } catch (const NotYetKnown&) {
      // It gave up before it had asked for all its lists.
      for (int64_t index = 1; asked && index < operands.size(); ++index)
        if (operands.has(index) && is_integer(operands[index].dtype) && operands[index].shape.size() == 1)
          (*asked)[index] = true;
      return {Type::unranked(operands[0].dtype)};
    }
  };
  const auto infer_watched = [&](const std::vector<const Fact*>& facts) { return infer_on(Operands(facts, asked)); };
  std::vector<size_t> open;
  for (int64_t index = 0; index < in.size(); ++index) {
    if (!in.has(index) || in[index].is_ranked_tensor() || self_->takes_any_type()) continue;
    require(!in[index].is_sequence, "input {} must be a tensor, not a {}", index, in[index]);
    open.push_back(index);
  }
  if (!open.empty()) return try_ranks(in.facts(), open, infer_watched);
  return asked ? infer_watched(in.facts()) : infer_on(in);
}

std::vector<Fact> Op::infer(const Operands& in) const {
  std::vector<Fact> outputs;
  for (Type& type : infer_types(in, nullptr)) {
    for (const Dim& size : type.shape)
      require(!size.is_constant() || size.value() >= 0, "its output would have the shape of {}", type);
    outputs.push_back({std::move(type)});
  }
  const auto is_ranked = [](const Fact* fact) { return !fact || fact->type.is_ranked_tensor(); };
  if (outputs.size() == 1 && is_ranked(outputs.data()) && outputs[0].type.rank() <= 1 &&
      std::ranges::all_of(in.facts(), is_ranked))
    outputs[0].contents = self_->reshapes() ? in.fact(0).contents : self_->contents(in);
  return outputs;
}

std::vector<bool> Op::deciding_inputs(const Operands& in) const {
  std::vector<bool> asked(in.size());
  infer_types(in, &asked);
  return asked;
}

Op Op::deferred(bool is_deferred) const {
  Op copy = *this;
  copy.is_deferred_ = is_deferred;
  return copy;
}

std::optional<Layout> Op::view(const Layout& input, const Operands& in, const Shape& output) const {
  return reshapes() ? input.reshaped(output) : self_->view(input, in);
}

void Op::evaluate(Tensors in, Tensors out) const {
  require(can_evaluate(), "{} has no plain evaluation", name());
  if (self_->has_evaluate()) return self_->evaluate(in, out);
  const Layout from = reshapes() ? Layout::dense(out[0].shape()) : with_operands(in, [&](const Operands& operands) {
    return self_->view(Layout::dense(in[0].shape()), operands);
  });
  copy_elements(in[0], from, out[0], Layout::dense(out[0].shape()));
}

std::vector<Tensor> Op::evaluate(Tensors in) const {
  if (self_->takes_any_type()) return self_->produce(in);
  const std::vector<Fact> facts = with_operands(in, [&](const Operands& operands) { return infer(operands); });
  std::vector<Tensor> out = self_->produce(in);
  if (!out.empty()) return out;
  for (const Fact& fact : facts) out.emplace_back(fact.type.dtype, to_shape(fact.type.shape));
  evaluate(in, out);
  return out;
}

}  // namespace qfuse
