#include "graph/op.hpp"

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

}  // namespace

std::vector<Fact> Op::infer(const Operands& in) const {
  std::vector<Fact> outputs;
  for (Type& type : self_->infer(in)) {
    for (const Dim& size : type.shape)
      require(!size.is_constant() || size.value() >= 0, "its output would have the shape of {}", type);
    outputs.push_back({std::move(type)});
  }
  if (outputs.size() == 1 && outputs[0].type.rank() <= 1)
    outputs[0].contents = reshapes() ? in.fact(0).contents : self_->contents(in);
  return outputs;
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
  const std::vector<Fact> facts = with_operands(in, [&](const Operands& operands) { return infer(operands); });
  std::vector<Tensor> out = self_->produce(in);
  if (!out.empty()) return out;
  for (const Fact& fact : facts) out.emplace_back(fact.type.dtype, to_shape(fact.type.shape));
  evaluate(in, out);
  return out;
}

}  // namespace qfuse
