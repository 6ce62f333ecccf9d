#include "kernels/gates.hpp"

#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gates.cpp"
#include <hwy/foreach_target.h>

#include "kernels/activations-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

using activations::sigmoid;
using activations::tanh;

/// One vector of units.
struct UnitVector {
  const Units& units;
  int64_t first;

  HWY_INLINE F32 load(const float* from) const { return hn::Load(f32, from + first); }
  HWY_INLINE F32 input(int64_t gate) const {
    return load_up_to(f32, units.input.data + gate * units.input.stride + first, units.count - first);
  }
  HWY_INLINE F32 product(int64_t gate) const { return load(units.product.data + gate * units.product.stride); }
  HWY_INLINE F32 sum(int64_t gate) const { return hn::Add(input(gate), product(gate)); }
  HWY_INLINE void remember(F32 value) const { hn::Store(value, f32, units.memory + first); }
  /// A GRU keeps the share `update` of its hidden state.
  HWY_INLINE F32 updated(F32 update, F32 candidate) const {
    return multiply_add(update, hn::Sub(load(units.hidden), candidate), candidate);
  }
};

HWY_INLINE F32 tanh_cell(UnitVector v) { return tanh(v.sum(0)); }
HWY_INLINE F32 relu_cell(UnitVector v) { return hn::Max(hn::Zero(f32), v.sum(0)); }

HWY_INLINE F32 gru_reset(UnitVector v) {
  v.remember(sigmoid(v.sum(0)));
  return hn::Mul(sigmoid(v.sum(1)), v.load(v.units.hidden));
}

HWY_INLINE F32 gru_update(UnitVector v) {
  return v.updated(v.load(v.units.memory), tanh(hn::Add(v.input(2), v.product(0))));
}

HWY_INLINE F32 linear_gru_cell(UnitVector v) {
  const F32 product = hn::Add(v.product(2), v.load(v.units.reset_bias));
  return v.updated(sigmoid(v.sum(0)), tanh(multiply_add(sigmoid(v.sum(1)), product, v.input(2))));
}

HWY_INLINE F32 lstm_cell(UnitVector v) {
  const F32 cell = multiply_add(sigmoid(v.sum(2)), v.load(v.units.memory), hn::Mul(sigmoid(v.sum(0)), tanh(v.sum(3))));
  v.remember(cell);
  return hn::Mul(sigmoid(v.sum(1)), tanh(cell));
}

template <F32 function(UnitVector)>
void apply(const Units& units) {
  for (int64_t first = 0; first < units.count; first += lanes)
    hn::Store(function({units, first}), f32, units.result + first);
}

std::vector<Phase> phases_of(Recurrence::Cell cell) {
  switch (cell) {
    case Recurrence::Cell::tanh:
      return {{{0, 1}, apply<tanh_cell>}};
    case Recurrence::Cell::relu:
      return {{{0, 1}, apply<relu_cell>}};
    case Recurrence::Cell::gru:
      return {{{0, 2}, apply<gru_reset>}, {{2, 3}, apply<gru_update>}};
    case Recurrence::Cell::gru_linear_before_reset:
      return {{{0, 3}, apply<linear_gru_cell>}};
    case Recurrence::Cell::lstm:
      return {{{0, 4}, apply<lstm_cell>}};
  }
  return {};
}

void to_words(const float* values, int64_t count, float factor, int16_t* words) {
  const hn::Rebind<int16_t, decltype(i32)> word_per_lane;
  for (int64_t index = 0; index < count; index += lanes) {
    const I32 levels = round_in_range(hn::Mul(hn::Load(f32, values + index), hn::Set(f32, factor)));
    hn::Store(hn::DemoteTo(word_per_lane, levels), word_per_lane, words + index);
  }
}

void rescale(int32_t* sums, int64_t count, float scale, const float* scales) {
  for (int64_t index = 0; index < count; index += lanes) {
    const F32 factor = hn::Mul(hn::Set(f32, scale), load_up_to(f32, scales + index, count - index));
    hn::Store(hn::BitCast(i32, hn::Mul(load_as_floats(sums + index, lanes), factor)), i32, sums + index);
  }
}

GateKernel describe_gates(Recurrence::Cell cell) { return {phases_of(cell), to_words, rescale}; }

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels {

GateKernel gate_kernel(Recurrence::Cell cell, Isa isa) { return QFUSE_FOR_ISA(isa, describe_gates)(cell); }

}  // namespace qfuse::kernels
#endif
