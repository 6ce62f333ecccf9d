#pragma once

#include <deque>
#include <map>
#include <typeindex>

#include "base/cpu.hpp"
#include "base/memory.hpp"
#include "kernels/kernel.hpp"
#include "runtime/plan.hpp"

namespace qfuse {

/// What a program's plans share. A node fixes a layer's weights, epilogue and zero point, and the instruction set is
/// the process's, so the node stands for all of them in a key.
class PackedWeights {
 public:
  PageHeap heap;

  /// The object behind the std::unique_ptr that `pack()` returns, which is called once for each node and variant.
  template <class Pack>
  auto& of(const Node& node, const Pack& pack, int64_t variant = 0) {
    using Packed = decltype(pack())::element_type;
    std::shared_ptr<void>& packed = packed_[{&node, typeid(Packed), variant}];
    if (!packed) packed = pack();
    return *static_cast<Packed*>(packed.get());
  }

 private:
  std::map<std::tuple<const Node*, std::type_index, int64_t>, std::shared_ptr<void>> packed_;
};

/// What a kernel asks of a tensor's layout, beyond the order of its axes.
enum class Spacing : uint8_t {
  dense,
  /// The innermost axis is dense, and its rows are evenly spaced: a range of channels of a wider tensor will do.
  rows,
};

/// A kernel's view of a value.
struct Operand : Placed {
  int64_t row_stride = 0;
};

/// Builds the plan for one set of input shapes, node by node. Layouts are strides, decided here: a lowering asks for
/// the one that its kernel needs, and bytes move only if the value doesn't lie that way already.
class Planner {
 public:
  /// Without `for_reading`, its steps lack their nodes, fusions and output, which take longer than all the rest.
  Planner(const Graph& graph, const CompileOptions& options, PackedWeights& weights, bool for_reading);
  /// The inputs have fixed sizes, and those whose elements decide other sizes are constants.
  Plan plan(std::span<const Fact> inputs) &&;

  int threads() const { return options_.threads; }
  bool allows(std::string_view fusion) const { return options_.switches.allows(fusion); }
  PackedWeights& weights() const { return weights_; }
  Shape shape(const Value* value) const { return to_shape(facts_[value->id]->type.shape); }
  Operands operands(const Node& node) const;
  bool is_output(const Value* value) const { return graph_.is_output(value); }

  /// The value as it lies.
  Placed placed(const Value* value);
  /// The value in this order, after a reorder step if need be.
  Operand read(const Value* value, const AxisOrder& order, Spacing spacing);
  /// Whether `read` would move no bytes.
  bool lies_in(const Value* value, const AxisOrder& order, Spacing spacing) {
    return find(value, order, spacing).has_value();
  }
  /// Where to write the value: inside the concat that it goes into if that suits, else in a new buffer.
  Operand write(const Value* value, const AxisOrder& order, Spacing spacing);
  /// Says that the value lies somewhere already.
  void alias(const Value* value, Placed where);
  bool is_placed(const Value* value) const { return !placements_[value->id].empty(); }
  /// Channels-last if a convolution or a pool reads the value, at once or through steps that keep its order.
  std::optional<AxisOrder> wanted_order(const Value* value) const;
  Buffer& buffer(const Placed& value) { return plan_.buffers[value.buffer]; }
  Operand scratch(int64_t bytes);
  Placed place_constant(Tensor elements, Layout layout);

  /// The start of a step's description: the node's origins, fusions, multiply-adds and output.
  StepInfo describe(const Node& node, std::string_view op, std::string kernel) const;
  /// `touched` are all the values that it reads or writes.
  void add_step(Step step, std::span<const Placed> touched = {});
  void add_copy(StepInfo info, std::span<const Placed> from, std::span<const Placed> to);
  struct KernelOperands {
    Operand input{};
    Operand output{};
    std::optional<Operand> addend{};
    std::optional<Operand> scratch{};
  };
  void add_kernel(StepInfo info, kernels::Kernel kernel, const KernelOperands& operands);

 private:
  void infer(const Node& node);
  bool is_constant(const Node& node) const;
  void add_folded_origins(const Value* value, Origins& origins) const;
  Placed allocate(DType dtype, const Shape& shape, const AxisOrder& order);
  std::optional<Operand> find(const Value* value, const AxisOrder& order, Spacing spacing);
  std::optional<Operand> write_into_concat(const Value* value, const AxisOrder& order, Spacing spacing);
  Placed reorder(const Value* value, const AxisOrder& order);
  void place_output(int64_t index);

  const Graph& graph_;
  const CompileOptions& options_;
  PackedWeights& weights_;
  bool for_reading_;
  Plan plan_;
  std::deque<Fact> inferred_;
  std::vector<const Fact*> facts_;
  /// For each value, where its producer put it and then any copies in other orders.
  std::vector<std::vector<Placed>> placements_;
  std::vector<bool> wanted_channels_last_;
};

/// "int8" for 8-bit integers and "f32" for float32, as a plan names its arithmetic.
std::string arithmetic_of(DType dtype);

}  // namespace qfuse
