#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "graph/declined.hpp"
#include "graph/graph.hpp"
#include "passes/fusions.hpp"
#include "passes/precision.hpp"
#include "runtime/step_info.hpp"

namespace qfuse {

/// An inner value to show to `RunHooks::observe`.
struct Exposed {
  /// The id of a float32 value in the graph that is compiled.
  int64_t value = 0;
  /// The observer gets the value with this axis moved to the end, which for a convolution's channels costs nothing.
  int64_t channel_axis = -1;
};

struct CompileOptions {
  /// 0 for all that the process may use.
  int threads = 0;
  Switches switches{};
  std::vector<Exposed> exposed{};
  Precision precision{};
  /// Whether outputs that hold every position may have zeros where the mask marks padding.
  bool skip_padding = false;
};

struct RunHooks {
  /// Called with an index into `CompileOptions::exposed`. The tensor is valid during the call only.
  std::function<void(int64_t index, const Tensor& value)> observe{};
  /// If set, each step's seconds are added to its entry, in the order of `Program::plan` for the same inputs.
  std::vector<double>* step_seconds = nullptr;
};

/// A graph, fused once, that plans itself for each new set of input shapes. Any number of threads may use it at once.
class Program {
 public:
  explicit Program(const Graph& graph, CompileOptions options = {});
  ~Program();

  /// Inputs and outputs are in the graph's order. Refuses, by its name, an input of the wrong type or shape. The
  /// outputs own their elements.
  std::vector<Tensor> run(Tensors inputs, const RunHooks& hooks = {}) const;
  /// The steps that a run on inputs of these shapes executes. Where those depend on the data, one step stands for all.
  std::vector<StepInfo> plan(std::span<const Shape> inputs) const;
  /// The steps that a run on these inputs executes, each listed once. Where they depend on the data, it runs to see.
  std::vector<StepInfo> plan(Tensors inputs) const;
  const std::vector<Declined>& declined() const;
  int threads() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace qfuse
