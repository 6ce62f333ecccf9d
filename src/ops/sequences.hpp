#pragma once

#include "graph/op.hpp"

// Lists of tensors, which exist only inside a model. A position may count from the end.
namespace qfuse::ops {

struct OnSequences {
  static constexpr bool takes_any_type = true;
};

struct SequenceEmpty : OnSequences {
  static constexpr std::string_view name = "SequenceEmpty";
  int64_t dtype = 1;

  void fields(auto&& visit) { visit("dtype", dtype); }
  Type infer(const Operands& in) const;
  std::vector<Tensor> produce(Tensors in) const;
};

struct SequenceConstruct : OnSequences {
  static constexpr std::string_view name = "SequenceConstruct";
  Type infer(const Operands& in) const;
  std::vector<Tensor> produce(Tensors in) const;
};

/// Inputs: the sequence, a tensor, and optionally its position, by default the end.
struct SequenceInsert : OnSequences {
  static constexpr std::string_view name = "SequenceInsert";
  Type infer(const Operands& in) const;
  std::vector<Tensor> produce(Tensors in) const;
};

/// Inputs: the sequence, and optionally a position, by default the last.
struct SequenceErase : OnSequences {
  static constexpr std::string_view name = "SequenceErase";
  Type infer(const Operands& in) const;
  std::vector<Tensor> produce(Tensors in) const;
};

/// Inputs: the sequence and a position.
struct SequenceAt : OnSequences {
  static constexpr std::string_view name = "SequenceAt";
  Type infer(const Operands& in) const;
  std::vector<Tensor> produce(Tensors in) const;
};

struct SequenceLength : OnSequences {
  static constexpr std::string_view name = "SequenceLength";
  Type infer(const Operands& in) const;
  std::vector<Tensor> produce(Tensors in) const;
};

/// Inputs: data, and optionally the size of each part, or one size for all but the last. By default it is 1.
struct SplitToSequence : OnSequences {
  static constexpr std::string_view name = "SplitToSequence";
  int64_t axis = 0;
  int64_t keepdims = 1;

  void fields(auto&& visit) {
    visit("axis", axis);
    visit("keepdims", keepdims);
  }
  Type infer(const Operands& in) const;
  std::vector<Tensor> produce(Tensors in) const;
  /// The sizes of the parts of an axis. `split` may be an empty handle.
  static std::vector<int64_t> part_sizes(int64_t length, const Tensor& split);
};

struct ConcatFromSequence : OnSequences {
  static constexpr std::string_view name = "ConcatFromSequence";
  static constexpr std::string_view required = "axis";
  int64_t axis = 0;
  int64_t new_axis = 0;

  void fields(auto&& visit) {
    visit("axis", axis);
    visit("new_axis", new_axis);
  }
  Type infer(const Operands& in) const;
  std::vector<Tensor> produce(Tensors in) const;
};

}  // namespace qfuse::ops
