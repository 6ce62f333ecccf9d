#pragma once

#include "passes/regions.hpp"
#include "runtime/fork_safe_mutex.hpp"
#include "runtime/plan.hpp"
#include "runtime/trace.hpp"

namespace qfuse {

/// The memory of one run at a time. Its regions take turns in it.
struct Workspace {
  std::shared_ptr<std::byte> arena;
  int64_t arena_bytes = -1;
  std::vector<std::byte*> buffers;
};

/// What one run hands to each of its parts.
struct RunContext {
  const RunHooks& hooks;
  Workspace& workspace;
  Trace* trace = nullptr;
};

/// What the regions of one program share.
struct ProgramContext {
  CompileOptions options;
  /// By the regions that are fused as the program is made.
  std::vector<Declined> declined;
  /// Held while planning. Runs on known shapes go on meanwhile.
  ForkSafeMutex planning_mutex;
  /// Guards the lists of plans and workspaces.
  ForkSafeMutex lists_mutex;
};

/// Refuses, by its name, an input that doesn't have the shape that the graph takes.
void check_shapes(std::span<const Value* const> inputs, std::span<const Shape> shapes);

/// A graph that is fused once, and planned for each new set of input shapes. One whose ranks, axes or branches depend
/// on its inputs is fused once for each way in which they turn out. One that skips padding runs in *phases*:
/// a small one finds the real tokens, and the next is planned for their number.
class Region {
 public:
  Region(RegionGraph source, ProgramContext& context, bool skip_padding);
  ~Region();

  std::vector<Tensor> run(Tensors inputs, const RunContext& run) const;
  /// Absent unless the facts have all that a plan depends on. Without the inputs' elements, no token is padding.
  std::optional<std::vector<StepInfo>> steps(std::span<const Fact> inputs) const;
  /// False where it is known to compute every position.
  bool may_skip_padding() const;

 private:
  struct Fused;
  struct Planned;

  template <class ShapeOf, class ElementsOf>
  std::shared_ptr<const Planned> plan_for(const Planned* before, const ShapeOf& shape_of, const ElementsOf& elements_of,
                                          bool for_reading) const;
  std::shared_ptr<const Planned> plan_for(const Planned* before, Tensors inputs, const RunContext& run) const;
  std::shared_ptr<const Planned> plan(const Planned* before, std::vector<Shape> shapes, std::vector<Tensor> deciding,
                                      bool for_reading) const;
  std::vector<Tensor> run_phase(const Planned& planned, Tensors inputs, const RunContext& run) const;
  std::vector<Declined> add_fused(Graph graph, std::string choices) const;
  std::shared_ptr<Fused> fused_for(std::span<const Fact> inputs) const;
  const Graph& graph() const;

  ProgramContext& context_;
  std::vector<size_t> deciding_;
  /// Only where it has to be specialized.
  std::optional<Graph> source_;
  size_t input_count_;
  bool skip_padding_;
  // The most recently used first.
  mutable std::vector<std::shared_ptr<Fused>> fused_;
  mutable std::vector<std::shared_ptr<const Planned>> plans_;
};

}  // namespace qfuse
