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
    const Range own = split_evenly(tokens_.queries.count, parts, part, panel_width);
    for (int64_t first = own.begin; first < own.end; first += panel_width)
      attend_block(head, {first, std::min(first + panel_width, own.end)});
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
    room.take(query_rows_, panel_width * plan_.key_stride);
    room.take(queries_, panel_width * plan_.key_stride);
    room.take(scores_, plan_.keys * panel_width);
    room.take(pair_biases_, in_.pair_bias ? plan_.keys * panel_width : 0);
    room.take(sums_, panel_width * panel_width);
    room_bytes_ = room.taken();
  }

  HeadRows head_rows(const float* first, const Attention::Strides& strides, int64_t head, int64_t size,
                     const int32_t* tokens, int64_t count) const {
    return {first + tokens_.sequence() * strides[0] + head * strides[1], strides[2], size, {tokens, tokens + count}};
  }

  float* value_panel(int64_t feature) const { return values_ + feature * (plan_.keys / Form::keys_at_once); }

  void pack_keys(int64_t head) {
    key_head_ = head;
    const auto& [count, rows, positions] = tokens_.keys;
    const HeadRows keys = head_rows(in_.keys, a_.key_strides, head, a_.key_size, rows, count);
    const HeadRows values = head_rows(in_.values, a_.value_strides, head, a_.value_size, rows, count);
    plan_.form.find_scales(keys, key_scales_);
    plan_.form.find_scales(values, value_scales_);
    Form::pack_rows(keys, key_scales_, {keys_, plan_.key_stride});
    const int64_t size = round_up(a_.value_size, lanes);
    for (int64_t key = 0; key < count; key += Form::keys_at_once) {
      const auto at = Form::values_of(values, value_scales_, key);
      for (int64_t first = 0; first < size; first += panel_width) {
        const int64_t columns = std::min(panel_width, size - first);
        float* to = value_panel(first) + key / Form::keys_at_once * columns;
        for (int64_t column = 0; column < columns; column += lanes) hn::Store(at(first + column), f32, to + column);
      }
    }
    if constexpr (Form::has_scales) {
      // The probabilities take on the values' scales, as shares of the largest.
      int32_t largest = 0;
      for (int64_t key = 0; key < count; ++key) largest = std::max(largest, std::bit_cast<int32_t>(value_scales_[key]));
      value_unit_ = std::bit_cast<float>(largest) / Form::levels;
      for (int64_t key = 0; key < count; key += lanes)
        hn::Store(hn::Div(hn::Load(f32, value_scales_ + key), all(value_unit_)), f32, value_scales_ + key);
    }
  }

  void attend_block(int64_t head, Range block) {
    const int64_t columns = round_up(block.size(), lanes);
    const int32_t* positions = tokens_.queries.positions + block.begin;
    const int64_t keys = tokens_.keys_seen_by(positions[block.size() - 1]);
    const HeadRows queries =
        head_rows(in_.queries, a_.query_strides, head, a_.key_size, tokens_.queries.rows + block.begin, block.size());
    plan_.form.find_scales(queries, query_scales_);
    Form::pack_rows(queries, query_scales_, {query_rows_, plan_.key_stride});
    std::fill(query_rows_ + block.size() * plan_.key_stride, query_rows_ + columns * plan_.key_stride, 0.0F);
    copy_matrix({query_rows_, 1, plan_.key_stride}, {queries_, columns}, plan_.depth, columns, 4);
    if (keys > 0)
      plan_.form.multiply({{key_starts_, key_starts_ + keys}, plan_.feature_offsets, queries_, columns, scores_});
    if (in_.pair_bias) tokens_.gather_pair_biases(head, block, keys, {pair_biases_, panel_width}, columns);
    for (int64_t column = 0; column < columns; column += lanes) {
      const F32 highest = in_.pair_bias || a_.attending.causal ? bias_scores<true>(column, keys, positions + column)
                                                               : bias_scores<false>(column, keys, nullptr);
      hn::Store(highest, f32, highest_ + column);
      hn::Store(hn::Div(all(value_unit_), weigh(column, keys, highest)), f32, factors_ + column);
    }
    mix_values(head, block, keys);
    for (int64_t query = 0; query < block.size(); ++query)
      if (!(highest_[query] > -infinity) || std::isnan(factors_[query]))
        tokens_.answer_blind(key_head_, highest_[query] == -infinity, output_of(head, block.begin + query));
  }

  /// Makes scores of the sums of a vector of queries, and returns the highest.
  template <bool has_pairs>
  HWY_INLINE F32 bias_scores(int64_t column, int64_t keys, const int32_t* positions) {
    const F32 scale =
        hn::Mul(Form::has_scales ? hn::Load(f32, query_scales_ + column) : all(1), all(a_.attending.scale));
    const I32 last_seen = has_pairs ? hn::Add(hn::LoadU(i32, positions), hn::Set(i32, tokens_.lead())) : hn::Zero(i32);
    float* const scores = scores_ + column;
    const float* const biases = tokens_.key_biases;
    const float* const key_scales = key_scales_;
    const auto score = [&](int64_t key) __attribute__((always_inline)) {
      F32 x = Form::sum_at(scores + key * panel_width);
      if constexpr (Form::has_scales) x = hn::Mul(x, all(key_scales[key]));
      if constexpr (has_pairs) {
        x = in_.pair_bias ? hn::MulAdd(x, scale, hn::Load(f32, pair_biases_ + key * panel_width + column))
                          : hn::Mul(x, scale);
        const auto is_unseen = hn::Gt(hn::Set(i32, tokens_.keys.positions[key]), last_seen);
        x = hn::IfThenElse(hn::RebindMask(f32, is_unseen), all(-infinity), hn::Add(x, all(biases[key])));
      } else {
        x = hn::MulAdd(x, scale, all(biases[key]));
      }
      hn::Store(x, f32, scores + key * panel_width);
      return x;
    };
    F32 highest = all(-infinity);
    HWY_UNROLL(2) for (int64_t key = 0; key < keys; ++key) highest = hn::Max(score(key), highest);
    return highest;
  }

  /// Turns the scores into elements of weights, in place, and returns their sum.
  HWY_INLINE F32 weigh(int64_t column, int64_t keys, F32 highest) {
    float* const scores = scores_ + column;
    const float* const value_scales = value_scales_;
    if (keys % Form::keys_at_once != 0) hn::Store(all(-infinity), f32, scores + keys * panel_width);
    F32 sum = all(0);
    HWY_UNROLL(2) for (int64_t key = 0; key < keys; key += Form::keys_at_once) {
      F32 weights[Form::keys_at_once];
      for (int64_t i = 0; i < Form::keys_at_once; ++i) {
        weights[i] = Form::exponential(hn::Sub(hn::Load(f32, scores + (key + i) * panel_width), highest));
        sum = hn::Add(sum, weights[i]);
        if constexpr (Form::has_scales) weights[i] = hn::Mul(weights[i], all(value_scales[key + i]));
      }
      hn::Store(Form::element(weights), f32, scores + key / Form::keys_at_once * panel_width);
    }
    return sum;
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
        plan_.form.multiply({std::span(query_starts_).first(block.size()),
                             std::span(plan_.key_offsets).subspan(first, std::min(Form::longest_sum, elements - first)),
                             value_panel(feature) + first * columns, columns, sums_});
        for (int64_t query = 0; query < block.size(); ++query) {
          float* to = output_of(head, block.begin + query) + feature;
          fill_row(to, size, [&, factor = all(factors_[query])](int64_t column, int64_t left) {
            const F32 part = hn::Mul(Form::sum_at(sums_ + query * panel_width + column), factor);
            return first == 0 ? part : hn::Add(part, Elements{to}(column, left));
          });
        }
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
AttentionKernel plan_in(const Attention& attention, Isa isa, int threads) {
  const int64_t heads = attention.attending.heads;
  // Each part of a head packs its keys again.
  const int64_t parts =
      std::min(ceil_div(tasks_for(threads), attention.batch * heads), ceil_div(attention.queries, 4 * panel_width));
  return
      [=, prepared = Prepared<Form>{attention, Form(attention.attending, isa)}](const Attention::Operands& operands) {
        parallel_ranges(prepared.attention.batch * heads * parts, threads, [&](Range some) {
          Worker<Form> worker(prepared, operands);
          for (int64_t index = some.begin; index < some.end; ++index)
            worker.attend(index / parts / heads, index / parts % heads, parts, index % parts);
        });
      };
}

AttentionKernel plan(const Attention& attention, Isa isa, int threads) {
  return (attention.attending.rounding ? plan_in<WordOperands> : plan_in<FloatOperands>)(attention, isa, threads);
}

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels {

AttentionKernel plan_attention(const Attention& attention, int64_t multiply_adds, Isa isa, int threads) {
  constexpr int64_t macs_per_thread = 20'000;
  return QFUSE_FOR_ISA(isa, plan)(attention, isa, threads_for(multiply_adds, macs_per_thread, threads));
}

}  // namespace qfuse::kernels
#endif
