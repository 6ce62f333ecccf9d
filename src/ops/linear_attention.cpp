#include "ops/linear_attention.hpp"

#include <cmath>

#include "base/thread_budget.hpp"
#include "ops/checks.hpp"
#include "ops/slices.hpp"

namespace qfuse::ops {
namespace {

enum Input : uint8_t { queries, keys, values, past, decays, rates };

/// `sums` += `factor` times `row`.
void add_scaled(std::span<float> sums, float factor, const float* row) {
  for (float& sum : sums) sum += factor * *row++;
}

}  // namespace

std::vector<Type> LinearAttention::infer(const Operands& in) const {
  require_one_of("update_rule", update_rule, {"linear", "gated", "delta", "gated_delta"});
  require(in.has(decays) == update_rule.starts_with("gated") && in.has(rates) == update_rule.ends_with("delta"),
          "the rule '{}' does not fit the inputs that are given", update_rule);
  const int64_t heads = v_num_heads != 0 ? v_num_heads : kv_num_heads;
  require(kv_num_heads > 0 && q_num_heads > 0 && heads > 0 && q_num_heads % kv_num_heads == 0 &&
              heads % kv_num_heads == 0 && (v_num_heads == 0 || q_num_heads == kv_num_heads),
          "the numbers of heads do not fit each other");
  const Type& query = in[queries];
  require(query.rank() == 3 && in[values].rank() == 3, "the queries and values must have three axes");
  const Dim& batch = query.shape[0];
  const Dim& tokens = query.shape[1];
  const Dim rows = floor_div(query.shape[2], Dim(q_num_heads));
  const Dim columns = floor_div(in[values].shape[2], Dim(heads));
  require(rows != 0 && columns != 0, "the heads are empty");
  const auto require_width = [&](int64_t index, std::string_view role, const Dim& width, const Dim& other) {
    const Type& type = of_dtype(in, index, DType::f32);
    require_shape(type, {batch, tokens, type.rank() == 3 && !never_equal(type.shape[2], other) ? other : width}, role);
  };
  require_width(queries, "the queries", rows * q_num_heads, rows * q_num_heads);
  require_width(keys, "the keys", rows * kv_num_heads, rows * kv_num_heads);
  require_width(values, "the values", columns * heads, columns * heads);
  if (in.has(decays)) require_width(decays, "the decay", rows * heads, heads);
  if (in.has(rates)) require_width(rates, "beta", heads, 1);
  const Dims state{batch, heads, rows, columns};
  if (in.has(past)) require_shape(of_dtype(in, past, DType::f32), state, "the past state");
  std::vector<Type> types{query.with_shape({batch, tokens, columns * std::max(heads, q_num_heads)}),
                          query.with_shape(state)};
  if (keeps_states) types.push_back(query.with_shape({batch, tokens, heads, rows, columns}));
  return types;
}

void LinearAttention::evaluate(Tensors in, Tensors out) const {
  const int64_t tokens = out[0].shape()[1];
  const int64_t heads = out[1].shape()[1];
  const int64_t rows = out[1].shape()[2];
  const int64_t columns = out[1].shape()[3];
  const int64_t readers = std::max(heads, q_num_heads);
  const float factor = scale != 0 ? scale : 1 / std::sqrt(static_cast<float>(rows));
  is_given(in, past) ? copy_dense(in[past], out[1]) : fill(out[1], Tensor::scalar(0.0F));
  share_out(out[1].shape()[0] * heads, tokens * rows * columns, [&](Range matrices) {
    std::vector<float> change(columns);
    for (int64_t matrix = matrices.begin; matrix < matrices.end; ++matrix) {
      const int64_t head = matrix % heads;
      const std::span<float> state = out[1].elements<float>().subspan(matrix * rows * columns, rows * columns);
      const auto row = [&](int64_t index) { return state.subspan(index * columns, columns); };
      for (int64_t token = matrix / heads * tokens; token < (matrix / heads + 1) * tokens; ++token) {
        const auto of_token = [&](const Tensor& tensor) {
          return &tensor.elements<float>()[token * tensor.shape()[2]];
        };
        for (int64_t i = 0; is_given(in, decays) && i < rows; ++i) {
          const float decay = std::exp(of_token(in[decays])[in[decays].shape()[2] == heads ? head : head * rows + i]);
          for (float& x : row(i)) x *= decay;
        }
        const float* key = of_token(in[keys]) + head / (heads / kv_num_heads) * rows;
        std::copy_n(of_token(in[values]) + head * columns, columns, change.begin());
        const float rate = is_given(in, rates) ? of_token(in[rates])[head % in[rates].shape()[2]] : 1;
        for (int64_t i = 0; is_given(in, rates) && i < rows; ++i) add_scaled(change, -key[i], row(i).data());
        for (int64_t i = 0; i < rows; ++i) add_scaled(row(i), rate * key[i], change.data());
        if (keeps_states) std::ranges::copy(state, &out[2].elements<float>()[(token * heads + head) * state.size()]);
        for (int64_t reader = head * readers / heads; reader < (head + 1) * readers / heads; ++reader) {
          const float* query = of_token(in[queries]) + reader / (readers / q_num_heads) * rows;
          const std::span<float> result(of_token(out[0]) + reader * columns, columns);
          std::ranges::fill(result, 0);
          for (int64_t i = 0; i < rows; ++i) add_scaled(result, factor * query[i], row(i).data());
        }
      }
    }
  });
}

}  // namespace qfuse::ops
