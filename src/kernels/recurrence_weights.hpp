#pragma once

#include "base/tensor.hpp"
#include "kernels/float_gemm.hpp"
#include "kernels/gates.hpp"
#include "kernels/gemm.hpp"

namespace qfuse::kernels {

/// A recurrent layer's weights for its hidden state, packed for the GEMM tile. Each gate has panels of its own, so that
/// a thread can take some units through a whole step.
///
/// Int8 weights are widened to words, and meet the state in words too, scaled by its own largest magnitude. The file
/// does not round the state, and 16 bits leave it about as exact as the gate functions do.
class RecurrenceWeights {
 public:
  /// `values` are [direction][gate][unit][hidden], as float or int8. `few_rows` tunes for a batch of one or two.
  RecurrenceWeights(const Tensor& values, Recurrence recurrence, bool few_rows, Isa isa, PageHeap& heap);

  const Recurrence& recurrence() const { return recurrence_; }
  const std::vector<Phase>& phases() const { return gates_.phases; }
  int64_t directions() const { return std::ssize(recurrence_.runs_backward); }
  int64_t gates() const { return phases().back().gates.end; }
  int64_t hidden() const { return hidden_; }
  /// The distance between two states: whole cache lines.
  int64_t state_stride() const { return round_up(hidden_, cache_line / 4); }
  /// Ranges of units start at multiples of this.
  int64_t panel_width() const { return panel_width_; }
  const float* reset_bias(int64_t direction) const { return reset_bias_.data() + direction * state_stride(); }

  static constexpr int64_t max_rows = 48;

  /// Multiplies up to `max_rows` states. The result has a row for each state and gate, in the thread's scratch memory.
  /// Steps take the gates in turns `reversed`, to start with the weights that are still in the cache.
  Rows<const float> multiply(const float* states, int64_t rows, int64_t direction, Range gates, Range units,
                             bool reversed = false) const;

 private:
  template <class Stored, class Packed>
  void pack(std::span<const Stored> values);
  void multiply_panel(std::span<const uint8_t*> rows, const int32_t* weights, int64_t units, Rows<int32_t> sums) const;
  int32_t* panel(int64_t direction, int64_t gate, int64_t unit) const {
    return panels_.data() + ((direction * gates() + gate) * state_stride() + unit) * std::ssize(offsets_);
  }

  Recurrence recurrence_;
  Isa isa_;
  bool in_words_;
  GemmKernel word_gemm_;
  FloatGemm float_gemm_;
  GateKernel gates_;
  int64_t hidden_;
  int64_t panel_width_;
  /// The largest word of a state for which no sum can overflow.
  float top_level_ = 0;
  std::vector<int32_t> offsets_;
  std::span<int32_t> panels_;
  std::span<float> reset_bias_;
};

}  // namespace qfuse::kernels
