#include "kernels/attention.hpp"

#include <bit>
#include <numeric>

#include "base/matrix_copy.hpp"
#include "base/memory.hpp"
#include "base/thread_pool.hpp"
#include "kernels/attention_tokens.hpp"
#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention.cpp"
#include <hwy/foreach_target.h>

#include "kernels/attention_operands-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

using activations::all;
using activations::infinity;

/// What all runs share.
template <class Form>
struct Prepared {
  Attention attention;
  Form form;
  /// The elements of a query or a key, and those with its padding.
  int64_t depth = Form::elements_for(std::max<int64_t>(attention.key_size, 1));
  int64_t key_stride = round_up(depth, lanes);
  /// Room for the keys of a sequence.
  int64_t keys = round_up(attention.keys, 16);
  std::vector<int32_t> feature_offsets = steps_of(4, depth);
  std::vector<int32_t> key_offsets = steps_of(panel_width * 4, keys / Form::keys_at_once);

  static std::vector<int32_t> steps_of(int64_t bytes, int64_t count) {
    require(bytes * count <= INT32_MAX, "its sums of {} products are too long", count);
    std::vector<int32_t> offsets(count);
    for (int64_t index = 0; index < count; ++index) offsets[index] = static_cast<int32_t>(index * bytes);
    return offsets;
  }
};

/// One thread's work on a block of queries, each in a lane. So the softmax runs down the columns of the scores, in the
/// order of the keys, and no sum depends on the batch or on the padding.
template <class Form>
class Worker {
 public:
  Worker(const Prepared<Form>& prepared, const Attention::Operands& operands)
      : plan_(prepared), a_(prepared.attention), in_(operands), tokens_(a_, operands) {
    take_room(Room(nullptr));
    take_room(Room(thread_scratch(room_bytes_)));
    for (int64_t key = 0; key < a_.keys; ++key) key_starts_[key] = bytes_of(keys_ + key * plan_.key_stride);
    for (int64_t query = 0; query < panel_width; ++query) query_starts_[query] = bytes_of(scores_ + query);
  }

  void attend(int64_t sequence, int64_t head, int64_t parts, int64_t part) {
    const int64_t key_head = head / (a_.attending.heads / a_.attending.key_heads);
    const bool is_new = sequence != tokens_.sequence();
    if (is_new) tokens_.find(sequence);
    if (is_new || key_head != key_head_) pack_keys(key_head);
    const int64_t count = tokens_.queries.count;
    const int64_t blocks = std::min(round_up(ceil_div(count, panel_width), parts), ceil_div(count, lanes));
    const Range own = split_evenly(blocks, parts, part);
    for (int64_t block = own.begin; block < own.end; ++block)
      attend_block(head, split_evenly(count, blocks, block, lanes));
  }

 private:
  static const uint8_t* bytes_of(const float* elements) { return reinterpret_cast<const uint8_t*>(elements); }

  void take_room(Room room) {
    tokens_.take_room(room);
    room.take(key_starts_, plan_.keys);
    room.take(keys_, plan_.keys * plan_.key_stride);
    room.take(values_, plan_.keys / Form::keys_at_once * round_up(a_.value_size, lanes));
    room.take(key_scales_, plan_.keys);
    room.take(value_scales_, plan_.keys);
    room.take(level_factors_, std::max(plan_.keys, panel_width));
    room.take(query_rows_, panel_width * plan_.key_stride);
    room.take(queries_, panel_width * plan_.key_stride);
    room.take(scores_, plan_.keys * panel_width);
    room.take(pair_biases_, in_.pair_bias ? plan_.keys * panel_width : 0);
    room.take(sums_, panel_width * panel_width);
    room_bytes_ = room.taken();
  }

  HeadRows<0> head_rows(const float* first, const Attention::Strides& strides, int64_t head, int64_t size,
                        const int32_t* tokens, int64_t count) const {
    return {first + tokens_.sequence() * strides[0] + head * strides[1], strides[2], size, {tokens, tokens + count}};
  }

  float* value_panel(int64_t feature) const { return values_ + feature * (plan_.keys / Form::keys_at_once); }

  /// Each row takes whole vectors.
  template <bool is_key>
  void pack_rows(const HeadRows<0>& any, float* scales, float* to) const {
    with_fixed_size(any, [&, factors = level_factors_](const auto& rows) QFUSE_INLINE {
      plan_.form.find_scales(rows, {scales, factors});
      const int64_t stride = round_up(Form::elements_for(std::max<int64_t>(rows.size(), 1)), lanes);
      for (int64_t row = 0; row < rows.count(); ++row)
        for (int64_t element = 0; element < stride; element += lanes)
          hn::Store(Form::template elements_of<is_key>(rows, factors, row, element), f32, to + row * stride + element);
    });
  }

  void pack_values(const HeadRows<0>& any) const {
    with_fixed_size(any, [&, factors = level_factors_](const auto& rows) QFUSE_INLINE {
      plan_.form.find_scales(rows, {value_scales_, factors});
      const int64_t size = round_up(rows.size(), lanes);
      for (int64_t first = 0; first < size; first += panel_width) {
        const int64_t columns = std::min(panel_width, size - first);
        float* to = value_panel(first);
        for (int64_t key = 0; key < rows.count(); key += Form::keys_at_once, to += columns)
          for (int64_t column = 0; column < columns; column += lanes)
            hn::Store(Form::values_of(rows, factors, key, first + column), f32, to + column);
      }
    });
  }

  void pack_keys(int64_t head) {
    key_head_ = head;
    const auto& [count, rows, positions] = tokens_.keys;
    pack_rows<true>(head_rows(in_.keys, a_.key_strides, head, a_.key_size, rows, count), key_scales_, keys_);
    pack_values(head_rows(in_.values, a_.value_strides, head, a_.value_size, rows, count));
    if constexpr (Form::has_scales) {
      // The probabilities take on the values' scales, as shares of the largest.
      I32 largest = hn::Zero(i32);
      for (int64_t key = 0; key < count; key += lanes)
        largest = hn::Max(largest, hn::BitCast(i32, hn::Load(f32, value_scales_ + key)));
      value_unit_ = std::bit_cast<float>(hn::ReduceMax(i32, largest)) / Form::levels;
      for (int64_t key = 0; key < count; key += lanes)
        hn::Store(hn::Div(hn::Load(f32, value_scales_ + key), all(value_unit_)), f32, value_scales_ + key);
    }
  }

  void attend_block(int64_t head, Range block) {
    const int64_t columns = round_up(block.size(), lanes);
    const int32_t* positions = tokens_.queries.positions + block.begin;
    const int64_t keys = tokens_.keys_seen_by(positions[block.size() - 1]);
    pack_rows<false>(
        head_rows(in_.queries, a_.query_strides, head, a_.key_size, tokens_.queries.rows + block.begin, block.size()),
        query_scales_, query_rows_);
    std::fill(query_rows_ + block.size() * plan_.key_stride, query_rows_ + columns * plan_.key_stride, 0.0F);
    copy_matrix({query_rows_, 1, plan_.key_stride}, {queries_, columns}, plan_.depth, columns, 4);
    if (keys > 0)
      plan_.form.score({{key_starts_, key_starts_ + keys}, plan_.feature_offsets, queries_, columns, scores_});
    if (in_.pair_bias) tokens_.gather_pair_biases(head, block, keys, {pair_biases_, panel_width}, columns);
    for_each_tile<panel_width / lanes>(columns / lanes, 1, [&]<int vectors>(int64_t) QFUSE_INLINE {
      in_.pair_bias || a_.attending.causal ? bias_scores<vectors, true>(keys, positions)
                                           : bias_scores<vectors, false>(keys, nullptr);
      weigh<vectors>(keys);
    });
    mix_values(head, block, keys);
    for (int64_t query = 0; query < block.size(); ++query)
      if (!(highest_[query] > -infinity) || std::isnan(factors_[query]))
        tokens_.answer_blind(key_head_, highest_[query] == -infinity, output_of(head, block.begin + query));
  }

  /// Makes scores of the sums, and notes each query's highest.
  template <int vectors, bool has_pairs>
  HWY_INLINE void bias_scores(int64_t keys, const int32_t* positions) {
    F32 scales[vectors];
    F32 highest[vectors];
    I32 last_seen[vectors];
    unrolled<vectors>([&](int v) QFUSE_INLINE {
      scales[v] =
          hn::Mul(Form::has_scales ? hn::Load(f32, query_scales_ + v * lanes) : all(1), all(a_.attending.scale));
      highest[v] = all(-infinity);
      if constexpr (has_pairs)
        last_seen[v] = hn::Add(hn::LoadU(i32, positions + v * lanes), hn::Set(i32, tokens_.lead()));
    });
    float* const scores = scores_;
    const float* const pairs = in_.pair_bias ? pair_biases_ : nullptr;
    const float* const biases = tokens_.key_biases;
    const float* const key_scales = key_scales_;
    const int32_t* const key_positions = tokens_.keys.positions;
    for (int64_t key = 0; key < keys; ++key) {
      const F32 key_scale = all(Form::has_scales ? key_scales[key] : 1);
      const F32 bias = all(biases[key]);
      unrolled<vectors>([&](int v) QFUSE_INLINE {
        const int64_t place = key * panel_width + v * lanes;
        F32 x = Form::sum_at(scores + place);
        if constexpr (Form::has_scales) x = hn::Mul(x, key_scale);
        if constexpr (has_pairs) {
          x = pairs ? hn::MulAdd(x, scales[v], hn::Load(f32, pairs + place)) : hn::Mul(x, scales[v]);
          const auto is_unseen = hn::Gt(hn::Set(i32, key_positions[key]), last_seen[v]);
          x = hn::IfThenElse(hn::RebindMask(f32, is_unseen), all(-infinity), hn::Add(x, bias));
        } else {
          x = hn::MulAdd(x, scales[v], bias);
        }
        hn::Store(x, f32, scores + place);
        highest[v] = hn::Max(x, highest[v]);
      });
    }
    unrolled<vectors>([&](int v) QFUSE_INLINE { hn::Store(highest[v], f32, highest_ + v * lanes); });
  }

  /// Turns the scores into elements of weights, in place, and notes what each query's result is multiplied by.
  template <int vectors>
  HWY_INLINE void weigh(int64_t keys) {
    constexpr int at_once = Form::keys_at_once;
    float* const scores = scores_;
    const float* const value_scales = value_scales_;
    F32 highest[vectors];
    F32 sums[vectors];
    unrolled<vectors>([&](int v) QFUSE_INLINE {
      highest[v] = hn::Load(f32, highest_ + v * lanes);
      sums[v] = all(0);
      if (keys % at_once != 0) hn::Store(all(-infinity), f32, scores + keys * panel_width + v * lanes);
    });
    for (int64_t key = 0; key < keys; key += at_once) {
      F32 weights[vectors][at_once];
      unrolled<vectors * at_once>([&](int i) QFUSE_INLINE {
        const int v = i % vectors;
        const int64_t own = key + i / vectors;
        const F32 weight =
            Form::exponential(hn::Sub(hn::Load(f32, scores + own * panel_width + v * lanes), highest[v]));
        sums[v] = hn::Add(sums[v], weight);
        weights[v][i / vectors] = Form::has_scales ? hn::Mul(weight, all(value_scales[own])) : weight;
      });
      unrolled<vectors>([&](int v) QFUSE_INLINE {
        hn::Store(Form::element(weights[v]), f32, scores + key / at_once * panel_width + v * lanes);
      });
    }
    unrolled<vectors>([&](int v)
                          QFUSE_INLINE { hn::Store(hn::Div(all(value_unit_), sums[v]), f32, factors_ + v * lanes); });
  }

  float* output_of(int64_t head, int64_t query) const {
    const Attention::Strides& strides = a_.output_strides;
    return in_.output + tokens_.sequence() * strides[0] + head * strides[1] + tokens_.queries.rows[query] * strides[2];
  }

  void mix_values(int64_t head, Range block, int64_t keys) {
    const int64_t elements = ceil_div(keys, Form::keys_at_once);
    for (int64_t feature = 0; feature < a_.value_size; feature += panel_width) {
      const int64_t size = std::min(panel_width, a_.value_size - feature);
      const int64_t columns = round_up(size, lanes);
      for (int64_t first = 0; first < elements; first += Form::longest_sum) {
        plan_.form.mix({std::span(query_starts_).first(block.size()),
                        std::span(plan_.key_offsets).subspan(first, std::min(Form::longest_sum, elements - first)),
                        value_panel(feature) + first * columns, columns, sums_});
        const HeadRows<0> rows = head_rows(in_.output + feature, a_.output_strides, head, size,
                                           tokens_.queries.rows + block.begin, block.size());
        with_fixed_size(rows, [&, sums = sums_](const auto& results) QFUSE_INLINE {
          for (int64_t query = 0; query < results.count(); ++query) {
            auto* to = const_cast<float*>(results[query]);
            fill_row(to, results.size(), [&, factor = all(factors_[query])](int64_t column, int64_t left) QFUSE_INLINE {
              const F32 part = hn::Mul(Form::sum_at(sums + query * panel_width + column), factor);
              return first == 0 ? part : hn::Add(part, Elements{to}(column, left));
            });
          }
        });
      }
    }
  }

  const Prepared<Form>& plan_;
  const Attention& a_;
  const Attention::Operands& in_;
  AttentionTokens tokens_;
  int64_t room_bytes_ = 0;

  // Of one head of one sequence.
  int64_t key_head_ = -1;
  const uint8_t** key_starts_ = nullptr;
  /// [key][element]
  float* keys_ = nullptr;
  /// [panel][element][feature]
  float* values_ = nullptr;
  float* key_scales_ = nullptr;
  float* value_scales_ = nullptr;
  float value_unit_ = 1;
  /// Of the rows that are being packed.
  float* level_factors_ = nullptr;

  // Of one block of its queries.
  float* query_rows_ = nullptr;
  /// [element][query]
  float* queries_ = nullptr;
  /// [key][query]
  float* scores_ = nullptr;
  float* pair_biases_ = nullptr;
  /// [query][feature]
  float* sums_ = nullptr;
  std::array<const uint8_t*, panel_width> query_starts_{};
  HWY_ALIGN float query_scales_[panel_width];
  HWY_ALIGN float highest_[panel_width];
  HWY_ALIGN float factors_[panel_width];
};

template <class Form>
AttentionKernel plan_in(const Attention& attention, int64_t multiply_adds, Isa isa, int thread_limit) {
  constexpr int64_t macs_per_thread = 20'000;
  constexpr int64_t macs_per_task = 300'000;
  const int threads = threads_for(multiply_adds, macs_per_thread, thread_limit);
  const int64_t heads = attention.attending.heads;
  const int64_t all_heads = attention.batch * heads;
  // Each part of a head packs its keys again, so heads are only cut to give all threads the same.
  const int64_t parts = all_heads >= tasks_for(threads) ? 1
                                                        : std::min<int64_t>(threads / std::gcd(all_heads, threads),
                                                                            ceil_div(attention.queries, panel_width));
  return
      [=, prepared = Prepared<Form>{attention, Form(attention.attending, isa)}](const Attention::Operands& operands) {
        parallel_items(all_heads * parts, threads, multiply_adds / all_heads / parts, macs_per_task, [&](Range some) {
          Worker<Form> worker(prepared, operands);
          for (int64_t index = some.begin; index < some.end; ++index)
            worker.attend(index / parts / heads, index / parts % heads, parts, index % parts);
        });
      };
}

AttentionKernel plan(const Attention& attention, int64_t multiply_adds, Isa isa, int threads) {
  if (!attention.attending.rounding) return plan_in<FloatOperands>(attention, multiply_adds, isa, threads);
  return with_dot(
      isa, [&]<class Dot>(Dot) { return plan_in<IntegerOperands<Dot>>(attention, multiply_adds, isa, threads); });
}

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels {

AttentionKernel plan_attention(const Attention& attention, int64_t multiply_adds, Isa isa, int threads) {
  return QFUSE_FOR_ISA(isa, plan)(attention, multiply_adds, isa, threads);
}

}  // namespace qfuse::kernels
#endif
