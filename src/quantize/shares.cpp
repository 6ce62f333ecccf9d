#include "quantize/shares.hpp"

#include "runtime/program.hpp"

namespace qfuse {
namespace {

constexpr int64_t usual_size = 224;

/// From the layers' formulas, since a plan might refuse a size that we only guessed.
std::vector<StepInfo> estimated_steps(std::span<const Multiplication> layers) {
  std::vector<StepInfo> steps;
  for (const Multiplication& layer : layers) {
    const Node& node = *layer.node;
    Type output = node.output()->type;
    std::ranges::replace_if(output.shape, std::not_fn(&Dim::has_formula), usual_size);
    const Dim macs = node.op.multiply_adds(node.operands(), output).substitute([](const Symbol& symbol) {
      return Dim(symbol.axis == 0 ? 1 : usual_size);
    });
    steps.push_back({.dtype = layer.is_int8() ? "int8" : "f32",
                     .nodes = {node.name},
                     .macs = macs.is_constant() ? std::max<int64_t>(macs.value(), 1) : 1});
  }
  return steps;
}

}  // namespace

void count_multiply_adds(std::span<const Multiplication> layers, int threads, Quantized& result) {
  const std::vector<StepInfo> steps =
      result.sample.empty() ? estimated_steps(layers) : Program(result.graph, {.threads = threads}).plan(result.sample);
  double total = 0;
  for (const StepInfo& step : steps) total += static_cast<double>(step.macs);
  const auto share_of = [&](const auto& selects) {
    double macs = 0;
    for (const StepInfo& step : steps) macs += selects(step) ? static_cast<double>(step.macs) : 0;
    return total > 0 ? macs / total : 0;
  };
  Report& report = result.report;
  report.int8_share = share_of([](const StepInfo& step) { return step.dtype == "int8"; });
  for (const Multiplication& layer : layers) {
    const auto covers = [&](const StepInfo& step) { return std::ranges::count(step.nodes, layer.node->name) > 0; };
    const auto multiplies_bytes = [&](const StepInfo& step) {
      return step.macs > 0 && step.dtype == "int8" && covers(step);
    };
    // A product whose sides are both rounded for other readers runs on their bytes, unasked and at no further loss.
    if (layer.is_int8() ||
        (layer.kind == Multiplication::Kind::product && std::ranges::any_of(steps, multiplies_bytes)))
      ++report.int8_layers;
    else
      report.float_layers.push_back({layer.node->name, layer.why_float, share_of(covers)});
  }
}

}  // namespace qfuse
