#include "graph/rewrite.hpp"
#include "kernels/norm.hpp"
#include "ops/loops.hpp"
#include "ops/tokens.hpp"
#include "runtime/lowering.hpp"

namespace qfuse::lowerings {
namespace {

const kernels::RowQuantizer& quantizer_of(Planner& planner, const Node& node) {
  return planner.weights().of(node, [&] {
    const auto& [rounding, scale, bias] = *node.op.as<ops::QuantizeRows>();
    return std::make_unique<kernels::RowQuantizer>(
        kernels::RowQuantizer::Settings{planner.shape(node.input(0)).back(), rounding, scale, bias}, active_isa());
  });
}

}  // namespace

bool quantize_rows(Planner& planner, const Node& node) {
  if (!node.op.is<ops::QuantizeRows>()) return false;
  if (planner.is_placed(node.output())) return true;  // The norm before it has done the work.
  const AxisOrder order = row_major(node.output()->type.rank());
  const Operand input = planner.read(node.input(0), order, Spacing::rows);
  const Operand output = planner.write(node.output(), order, Spacing::dense);
  StepInfo info = planner.describe(node, node.op.name(), formatted("rows:{}", active_isa()));
  info.dtype = "f32";
  const int64_t rows = output.layout.size() / output.layout.shape.back();
  planner.add_kernel(std::move(info), kernels::plan_quantize_rows(quantizer_of(planner, node), rows, planner.threads()),
                     {input, output});
  return true;
}

bool quantizing_norm(Planner& planner, const Node& node) {
  const auto* op = node.op.as<ops::Normalize>();
  if (op == nullptr) return false;
  const Value* result = node.output();
  const int64_t last = result->type.rank() - 1;
  const auto reader =
      std::ranges::find_if(result->readers, [](Node* next) { return next->op.is<ops::QuantizeRows>(); });
  if (reader == result->readers.end() || op->axes != std::vector{last} || op->groups > 0 ||
      !op->epilogue.stages.empty() || (op->epilogue.channels() > 0 && op->channel_axis != last) ||
      !planner.allows(fusion::pointwise_chain))
    return false;

  const AxisOrder order = row_major(last + 1);
  std::vector<Placed> operands{planner.read(node.input(0), order, Spacing::dense),
                               planner.write((*reader)->output(), order, Spacing::dense)};
  if (result->readers.size() > 1 || planner.is_output(result))
    operands.push_back(planner.write(result, order, Spacing::dense));
  StepInfo info = planner.describe(node, "norm", formatted("norm:{}", active_isa()));
  const StepInfo quantize = planner.describe(**reader, {}, {});
  merge_names(info.nodes, quantize.nodes);
  merge_names(info.fusions, quantize.fusions);
  const kernels::RowQuantizer& quantizer = quantizer_of(planner, **reader);
  auto kernel =
      kernels::plan_quantizing_norm({op->epsilon, op->centers, op->epilogue}, quantizer,
                                    operands[0].layout.size() / quantizer.length(), active_isa(), planner.threads());
  planner.add_step({std::move(info),
                    [operands, kernel = std::move(kernel)](const Frame& frame) {
                      kernel(frame.at<float>(operands[0]), frame.at(operands[1]),
                             operands.size() > 2 ? frame.at<float>(operands[2]) : nullptr);
                    }},
                   operands);
  return true;
}

}  // namespace qfuse::lowerings
