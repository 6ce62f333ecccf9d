#pragma once

#include "runtime/region.hpp"

namespace qfuse {

/// A whole graph, ready to run: its regions, and the nodes between them. The graphs of those are routines in turn.
class Routine {
 public:
  /// With `skip_padding`, its outputs may get zeros at padded positions.
  Routine(Graph graph, ProgramContext& context, bool skip_padding = false);
  Routine(Routine&&) noexcept;
  ~Routine();

  /// The outputs own their elements.
  std::vector<Tensor> run(Tensors inputs, const RunContext& run) const;
  /// The steps, as far as the facts tell them.
  std::vector<StepInfo> steps(std::span<const Fact> inputs) const;
  /// Whether it is a single region, which checks the inputs' shapes itself, and whose steps are known without a run.
  bool is_one_region() const { return !graph_; }

 private:
  struct Stage;

  void assign_slots();
  std::vector<Tensor> run_node(const Stage& stage, Tensors inputs, const RunContext& run) const;

  int threads_;
  /// Absent where one region is all that there is.
  std::optional<Graph> graph_;
  std::vector<Stage> stages_;
  /// By id, where a run keeps each value that passes between stages.
  std::vector<int64_t> slots_;
  int64_t slot_count_ = 0;
};

}  // namespace qfuse
