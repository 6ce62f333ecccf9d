#include "graph/folding.hpp"

namespace qfuse {

std::vector<Tensor> constant_outputs(const Op& op, const Operands& in, std::span<const Fact> outputs,
                                     std::optional<int64_t> max_added) {
  if (outputs.size() == 1)
    if (Tensor sizes = outputs[0].contents_as_tensor()) return {sizes};
  const auto is_constant = [](const Fact* input) { return !input || input->constant; };
  if (!std::ranges::all_of(in.facts(), is_constant) || !op.can_fold()) return {};
  std::vector<Tensor> tensors;
  int64_t added = 0;
  for (const Fact* input : in.facts()) added -= tensors.emplace_back(input ? input->constant : Tensor()).size();
  if (op.reshapes()) return {tensors[0].reshaped(to_shape(outputs[0].type.shape))};
  if (!max_added) return op.evaluate(tensors);
  for (const Fact& output : outputs) {
    if (!output.type.has_rank || !all_constant(output.type.shape)) return {};
    added += std::min(element_count(to_shape(output.type.shape)), int64_t{1} << 40);
  }
  return added <= *max_added ? op.evaluate(tensors) : std::vector<Tensor>();
}

std::vector<Fact> infer_and_fold(const Op& op, const Operands& in) {
  std::vector<Fact> outputs = op.infer(in);
  for (size_t i = 0; Tensor& constant : constant_outputs(op, in, outputs, std::nullopt))
    outputs[i++] = Fact::of(std::move(constant));
  return outputs;
}

}  // namespace qfuse
