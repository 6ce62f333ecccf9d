#include "kernels/recurrence_weights.hpp"

#include <cstring>
#include <limits>
#include <numeric>

#include "kernels/find_range.hpp"

namespace qfuse::kernels {
namespace {

float top_level_for(std::span<const int8_t> values, int64_t depth) {
  int64_t heaviest = 1;
  for (auto row = values.begin(); row != values.end(); row += depth)
    heaviest = std::max(heaviest, std::transform_reduce(row, row + depth, int64_t{0}, std::plus{},
                                                        [](int8_t weight) { return std::abs(weight); }));
  return static_cast<float>(
      std::min<int64_t>(std::numeric_limits<int16_t>::max(), std::numeric_limits<int32_t>::max() / heaviest));
}

}  // namespace

RecurrenceWeights::RecurrenceWeights(const Tensor& values, Recurrence recurrence, bool few_rows, Isa isa,
                                     PageHeap& heap)
    : recurrence_(std::move(recurrence)),
      isa_(isa),
      in_words_(values.dtype() == DType::i8),
      word_gemm_(word_gemm_kernel(isa)),
      float_gemm_(float_gemm(isa)),
      gates_(gate_kernel(recurrence_.cell, isa)),
      hidden_(values.shape().back()),
      panel_width_(word_gemm_.lanes * (in_words_  ? word_gemm_.max_vectors
                                       : few_rows ? 4
                                                  : float_gemm_.best_vectors)),
      offsets_(in_words_ ? ceil_div(hidden_, 2) : hidden_),
      panels_(heap.take<int32_t>(directions() * gates() * state_stride() * std::ssize(offsets_))),
      reset_bias_(heap.take<float>(directions() * state_stride())) {
  for (int32_t quad = 0; int32_t& offset : offsets_) offset = 4 * quad++;
  for (int64_t index = 0; const float bias : recurrence_.reset_bias) {
    reset_bias_[index / hidden_ * state_stride() + index % hidden_] = bias;
    ++index;
  }
  if (in_words_) {
    top_level_ = top_level_for(values.elements<int8_t>(), hidden_);
    pack<int8_t, int16_t>(values.elements<int8_t>());
  } else {
    pack<float, float>(values.elements<float>());
  }
}

template <class Stored, class Packed>
void RecurrenceWeights::pack(std::span<const Stored> values) {
  std::vector<Packed> line(offsets_.size() * 4 / sizeof(Packed));
  for (int64_t row = 0; row < std::ssize(values) / hidden_; ++row) {
    const int64_t lane = row % hidden_ % panel_width_;
    const int64_t first = row % hidden_ - lane;
    const int64_t width = round_up(std::min(panel_width_, hidden_ - first), word_gemm_.lanes);
    int32_t* to = panel(row / hidden_ / gates(), row / hidden_ % gates(), first) + lane;
    std::ranges::copy(values.subspan(row * hidden_, hidden_), line.begin());
    for (size_t quad = 0; quad < offsets_.size(); ++quad)
      std::memcpy(to + quad * width, &line[quad * 4 / sizeof(Packed)], 4);
  }
}

void RecurrenceWeights::multiply_panel(std::span<const uint8_t*> rows, const int32_t* weights, int64_t units,
                                       Rows<int32_t> sums) const {
  const int64_t width = round_up(units, word_gemm_.lanes);
  if (in_words_)
    word_gemm_.multiply[width / word_gemm_.lanes - 1]({.rows = rows.data(),
                                                       .row_count = std::ssize(rows),
                                                       .offsets = offsets_.data(),
                                                       .quad_count = std::ssize(offsets_),
                                                       .weights = reinterpret_cast<const int8_t*>(weights),
                                                       .sink = {.sums = sums}});
  else
    float_gemm_.multiply({.rows = rows.data(),
                          .row_count = std::ssize(rows),
                          .offsets = offsets_,
                          .weights = {reinterpret_cast<const float*>(weights), width},
                          .sink = {{reinterpret_cast<float*>(sums.data), sums.stride}, width}});
}

Rows<const float> RecurrenceWeights::multiply(const float* states, int64_t rows, int64_t direction, Range gates,
                                              Range units, bool reversed) const {
  const int64_t width = round_up(units.size(), cache_line / 4);
  const int64_t row_stride = gates.size() * width;
  auto* sums = reinterpret_cast<int32_t*>(thread_scratch(rows * (row_stride * 4 + state_stride() * 2)));
  const uint8_t* starts[max_rows];
  float scales[max_rows];
  for (int64_t row = 0; row < rows; ++row) {
    const float* state = states + row * state_stride();
    starts[row] = reinterpret_cast<const uint8_t*>(state);
    if (!in_words_) continue;
    int16_t* words = reinterpret_cast<int16_t*>(sums + rows * row_stride) + row * state_stride();
    const auto [min, max] = find_range({state, static_cast<size_t>(hidden_)}, isa_, 1);
    scales[row] = std::max(std::max(-min, max) / top_level_, std::numeric_limits<float>::min());
    gates_.to_words(state, hidden_, 1 / scales[row], words);
    starts[row] = reinterpret_cast<const uint8_t*>(words);
  }

  for (int64_t index = 0; index < gates.size(); ++index) {
    const int64_t gate = reversed ? gates.end - 1 - index : gates.begin + index;
    int32_t* own = sums + (gate - gates.begin) * width;
    for (int64_t unit = units.begin; unit < units.end; unit += panel_width_)
      multiply_panel(std::span(starts).first(rows), panel(direction, gate, unit),
                     std::min(panel_width_, units.end - unit), {own + unit - units.begin, row_stride});
    for (int64_t row = 0; in_words_ && row < rows; ++row)
      gates_.rescale(own + row * row_stride, units.size(), scales[row],
                     &recurrence_.scales[gate * hidden_ + units.begin]);
  }
  return {reinterpret_cast<const float*>(sums), width};
}

}  // namespace qfuse::kernels
