#include "quantize/shares.hpp"

#include "quantize/cost.hpp"
#include "runtime/program.hpp"

namespace qfuse {
namespace {

/// From the layers' formulas, since a plan might refuse a size that we only guessed.
std::vector<StepInfo> estimated_steps(std::span<const Multiplication> layers) {
  std::vector<StepInfo> steps;
  for (const Multiplication& layer : layers)
    steps.push_back({.dtype = layer.is_int8() ? "int8" : "f32",
                     .nodes = {layer.node->name},
                     .macs = static_cast<int64_t>(usual_cost_of(layer).multiply_adds)});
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
    const auto covers = [&](const StepInfo& step) {
      return std::ranges::count(step.nodes, layer.node->name) > 0 ||
             (layer.scores && std::ranges::count(step.nodes, layer.scores->name) > 0);
    };
    const auto multiplies_bytes = [&](const StepInfo& step) {
      return step.macs > 0 && step.dtype == "int8" && covers(step);
    };
    // A product whose sides are both rounded for other readers runs on their bytes, unasked and at no further loss.
    const bool is_int8 = layer.is_int8() ||
                         (layer.kind == Multiplication::Kind::product && std::ranges::any_of(steps, multiplies_bytes));
    report.layers.push_back(
        {.node = layer.node->name, .is_int8 = is_int8, .share = share_of(covers), .input = layer.data()->name});
    if (is_int8)
      ++report.int8_layers;
    else
      report.float_layers.push_back({layer.node->name, layer.why_float, report.layers.back().share});
  }
}

}  // namespace qfuse
