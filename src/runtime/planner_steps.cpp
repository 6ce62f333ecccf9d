// The half of the planner that describes and adds steps. The other half places values.

#include <cctype>
#include <set>

#include "base/strided.hpp"
#include "base/thread_pool.hpp"
#include "graph/rewrite.hpp"
#include "runtime/planner.hpp"

namespace qfuse {

std::string arithmetic_of(DType dtype) {
  if (dtype == DType::bf16) return "bf16";
  return is_8_bit_integer(dtype) ? "int8" : dtype == DType::f32 ? "f32" : std::string(to_string(dtype));
}

/// The file's nodes behind a value that no step computes: those folded at load, and those computed from the sizes.
void Planner::add_folded_origins(const Value* value, Origins& origins) const {
  if (!for_reading_ || value == nullptr ||
      (value->origins.empty() && !(value->producer && is_constant(*value->producer))))
    return;
  std::set<const Node*> seen;
  for (std::vector<const Value*> pending{value}; !pending.empty();) {
    const Value* next = pending.back();
    pending.pop_back();
    if (next == nullptr) continue;
    merge_names(origins, next->origins);
    const Node* producer = next->producer;
    if (producer == nullptr || !is_constant(*producer) || !seen.insert(producer).second) continue;
    merge_names(origins, producer->origins);
    pending.insert(pending.end(), producer->inputs.begin(), producer->inputs.end());
  }
}

StepInfo Planner::describe(const Node& node, std::string_view op, std::string kernel) const {
  StepInfo info{std::string(op), std::move(kernel), {}};
  if (for_reading_) std::tie(info.nodes, info.fusions) = std::tie(node.origins, node.fusions);
  for (char& letter : info.op) letter = static_cast<char>(std::tolower(letter));
  for (const Value* input : node.inputs) add_folded_origins(input, info.nodes);
  if (node.outputs.empty()) return info;
  const Type& output = facts_[node.output()->id]->type;
  info.dtype = arithmetic_of(output.dtype);
  info.macs = node.op.multiply_adds(operands(node), output).value();
  if (for_reading_) info.output = to_string(output);
  return info;
}

void Planner::add_step(Step step, std::span<const Placed> touched) {
  for (const Placed& value : touched) {
    Buffer& used = buffer(value);
    used.last_step = std::ssize(plan_.steps);
    if (used.first_step < 0) used.first_step = used.last_step;
  }
  plan_.steps.push_back(std::move(step));
}

void Planner::add_copy(StepInfo info, std::span<const Placed> from, std::span<const Placed> to) {
  struct Copy {
    StridedCopy run;
    int64_t from;
    int64_t to;
  };
  std::vector<Copy> copies;
  std::vector<Placed> touched;
  int64_t bytes = 0;
  bool shares_out_parts = true;
  for (size_t i = 0; i < from.size(); ++i) {
    copies.push_back(
        {StridedCopy(from[i].layout, to[i].layout, size_of(to[i].dtype), threads()), from[i].buffer, to[i].buffer});
    touched.insert(touched.end(), {from[i], to[i]});
    bytes += to[i].layout.size() * size_of(to[i].dtype);
    // Parts that interleave would share cache lines.
    shares_out_parts =
        shares_out_parts && copies.back().run.threads() == 1 && to[i].layout.is_dense(to[i].layout.order());
  }
  const int sharing = shares_out_parts ? threads_for(bytes, StridedCopy::bytes_per_thread, threads()) : 1;
  add_step({std::move(info),
            [copies = std::move(copies), sharing](const Frame& frame) {
              parallel_for(std::ssize(copies), sharing, [&](int64_t index) {
                const Copy& copy = copies[index];
                copy.run(frame.buffers[copy.from], frame.buffers[copy.to]);
              });
            }},
           touched);
}

void Planner::add_kernel(StepInfo info, kernels::Kernel kernel, const KernelOperands& operands) {
  struct Address {
    int64_t buffer = -1;
    int64_t offset = 0;
    int64_t stride = 0;
    std::byte* in(const Frame& frame) const { return buffer < 0 ? nullptr : frame.buffers[buffer] + offset; }
  };
  std::vector<Placed> touched;
  touched.reserve(4);
  const auto address = [&](const std::optional<Operand>& operand) {
    if (!operand) return Address{};
    touched.push_back({.buffer = operand->buffer, .layout = {}});
    return Address{operand->buffer, operand->byte_offset(), operand->row_stride};
  };
  Step step{std::move(info),
            [kernel = std::move(kernel), input = address(operands.input), output = address(operands.output),
             addend = address(operands.addend), scratch = address(operands.scratch)](const Frame& frame) {
              kernel({{input.in(frame), input.stride},
                      {output.in(frame), output.stride},
                      {addend.in(frame), addend.stride},
                      scratch.in(frame)});
            }};
  add_step(std::move(step), touched);
}

}  // namespace qfuse
