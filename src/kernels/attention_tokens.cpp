#include "kernels/attention_tokens.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/matrix_copy.hpp"

namespace qfuse::kernels {

void AttentionTokens::take_room(Room& room) {
  for (const auto& [list, count] : {std::pair(&queries, a_.queries), std::pair(&keys, a_.keys)}) {
    room.take(list->rows, count);
    room.take(list->positions, count);
  }
  room.take(key_biases, a_.keys);
}

void AttentionTokens::find(int64_t sequence) {
  sequence_ = sequence;
  const int64_t first_place = sequence * a_.keys;
  const auto row_of = [&](int64_t place) {
    return std::lower_bound(in_.places, in_.places + a_.packed_tokens, place) - in_.places;
  };
  rows_ = in_.places ? Range{row_of(first_place), row_of(first_place + a_.keys)} : Range{0, a_.keys};
  const auto position_of = [&](int64_t row) { return in_.places ? in_.places[row] - first_place : row; };
  const auto bias_at = [&](int64_t position) {
    return in_.key_bias ? in_.key_bias[sequence * a_.key_bias_strides[0] + position * a_.key_bias_strides[3]] : 0;
  };
  const auto append = [](List& list, int64_t row, int64_t position) {
    list.rows[list.count] = static_cast<int32_t>(row);
    list.positions[list.count++] = static_cast<int32_t>(position);
  };

  float highest = -INFINITY;
  for (int64_t position = 0; position < a_.keys; ++position) highest = std::max(highest, bias_at(position));
  queries.count = keys.count = 0;
  for (int64_t row = rows_.begin; row < rows_.end; ++row) {
    const int64_t position = position_of(row);
    if (a_.packs_queries) append(queries, row, position);
    key_biases[keys.count] = bias_at(position);
    if (Attending::keeps(key_biases[keys.count], highest)) append(keys, row, position);
  }
  for (int64_t row = 0; !a_.packs_queries && row < a_.queries; ++row) append(queries, row, row);
}

int64_t AttentionTokens::keys_seen_by(int32_t position) const {
  return std::upper_bound(keys.positions, keys.positions + keys.count, position + lead()) - keys.positions;
}

void AttentionTokens::gather_pair_biases(int64_t head, Range some_queries, int64_t key_count, Rows<float> to,
                                         int64_t columns) const {
  const auto [batch_stride, head_stride, query_stride, key_stride] = a_.pair_bias_strides;
  const float* biases = in_.pair_bias + sequence_ * batch_stride + head * head_stride;
  // Positions are neighbours, but for holes in the mask.
  const auto for_each_run = [](const int32_t* positions, int64_t count, const auto& visit) {
    for (int64_t first = 0, end = count; first < count; first = end, end = count) {
      while (positions[end - 1] - positions[first] != end - 1 - first) end = (first + end + 1) / 2;
      visit(Range{first, end}, positions[first]);
    }
  };
  for (int64_t key = 0; some_queries.size() < columns && key < key_count; ++key)
    std::fill_n(to.data + key * to.stride, columns, 0.0F);
  for_each_run(keys.positions, key_count, [&](Range key_run, int64_t key) {
    for_each_run(queries.positions + some_queries.begin, some_queries.size(), [&](Range query_run, int64_t query) {
      copy_matrix({biases + query * query_stride + key * key_stride, key_stride, query_stride},
                  {to.data + key_run.begin * to.stride + query_run.begin, to.stride}, key_run.size(), query_run.size(),
                  4);
    });
  });
}

void AttentionTokens::answer_blind(int64_t key_head, bool is_masked, float* output) const {
  using enum Attending::Blind;
  const bool averages = a_.attending.blind == mean_of_values && is_masked;
  std::fill_n(output, a_.value_size, averages || a_.attending.blind == zeros || a_.keys == 0 ? 0 : NAN);
  const float* values = in_.values + sequence_ * a_.value_strides[0] + key_head * a_.value_strides[1];
  const float share = 1 / static_cast<float>(rows_.size());
  for (int64_t row = rows_.begin; averages && row < rows_.end; ++row)
    for (int64_t feature = 0; feature < a_.value_size; ++feature)
      output[feature] += share * values[row * a_.value_strides[2] + feature];
}

}  // namespace qfuse::kernels
