#include "ops/recurrent_steps.hpp"

#include "ops/recurrent.hpp"

namespace qfuse::ops {

std::vector<Type> RecurrentSteps::infer(const Operands& in) const {
  const Dims& shape = in[Recurrent::recurrence_weights].shape;
  const Fact weights{{DType::f32, {shape[0], shape[1], in[Recurrent::data].shape.back()}}};
  const Fact recurrence_weights{{DType::f32, shape}};
  std::vector<const Fact*> facts{&in.fact(Recurrent::data), &weights, &recurrence_weights};
  for (int64_t index = Recurrent::biases; index < in.size(); ++index)
    facts.push_back(in.has(index) ? &in.fact(index) : nullptr);
  std::vector<Type> types;
  for (const Fact& output : original.infer(Operands(std::move(facts)))) types.push_back(output.type);
  return types;
}

Dim RecurrentSteps::multiply_adds(const Operands& in, const Type& /*output*/) const {
  return product(in[Recurrent::data].shape) * in[Recurrent::recurrence_weights].shape.back();
}

}  // namespace qfuse::ops
