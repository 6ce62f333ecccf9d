#include "kernels/recurrent.hpp"

#include "base/thread_pool.hpp"

namespace qfuse::kernels {
namespace {

constexpr int64_t macs_per_thread = 100'000;
/// Fewer sequences than this would leave a thread waiting for the weights.
constexpr int64_t min_rows_per_thread = 4;

/// The states that each sequence has in each direction. The hidden one takes turns between the first two.
enum State : uint8_t { even_hidden, odd_hidden, between_phases, memory, state_count };

/// Some sequences in one direction, from their first step to their last.
class Walk {
 public:
  Walk(const RecurrenceWeights& weights, Sequences sequences, const RecurrentBuffers& buffers, int64_t direction,
       Range rows)
      : weights_(weights), sequences_(sequences), buffers_(buffers), direction_(direction), rows_(rows) {}

  /// The threads share out the units, and wait for each other after each phase.
  void run(int threads) const {
    const int64_t hidden = weights_.hidden();
    for (int64_t row = rows_.begin; row < rows_.end; ++row) {
      for (const State kind : {even_hidden, odd_hidden, between_phases, memory})
        std::fill_n(state(kind, row), weights_.state_stride(), 0.0F);
      if (buffers_.initial_hidden) std::copy_n(own(buffers_.initial_hidden, row), hidden, state(even_hidden, row));
      if (buffers_.initial_cell) std::copy_n(own(buffers_.initial_cell, row), hidden, state(memory, row));
    }
    for (int64_t step = 0; step < sequences_.steps; ++step)
      for (const Phase& phase : weights_.phases())
        parallel_for(threads, threads, [&](int64_t part) {
          advance(step, phase, split_evenly(hidden, threads, part, weights_.panel_width()));
        });
    for (int64_t row = rows_.begin; row < rows_.end; ++row) {
      // An empty sequence has no last state.
      const auto keep = [&](State kind, float* to) {
        if (length(row) == 0)
          std::fill_n(own(to, row), hidden, 0.0F);
        else
          std::copy_n(state(kind, row), hidden, own(to, row));
      };
      keep(hidden_before(length(row)), buffers_.last_hidden);
      if (buffers_.last_cell) keep(memory, buffers_.last_cell);
    }
  }

 private:
  static State hidden_before(int64_t step) { return step % 2 == 0 ? even_hidden : odd_hidden; }

  int64_t length(int64_t row) const { return buffers_.lengths ? buffers_.lengths[row] : sequences_.steps; }

  template <class T>
  T* own(T* states, int64_t row) const {
    return states + (direction_ * sequences_.batch + row) * weights_.hidden();
  }

  float* state(State kind, int64_t row) const {
    const int64_t index = (direction_ * state_count + kind) * sequences_.batch + row;
    return reinterpret_cast<float*>(buffers_.scratch) + index * weights_.state_stride();
  }

  /// Where this direction's units of a step start, counting one gate.
  int64_t first_unit_of(int64_t step, int64_t row) const {
    const auto [steps, batch, batch_first] = sequences_;
    const bool backward = step < length(row) && weights_.recurrence().runs_backward[direction_];
    const int64_t time = backward ? length(row) - 1 - step : step;
    const int64_t position = batch_first ? row * steps + time : time * batch + row;
    return (position * weights_.directions() + direction_) * weights_.hidden();
  }

  void advance(int64_t step, const Phase& phase, Range units) const {
    const bool is_last = phase.gates.end == weights_.gates();
    const State from = phase.gates.begin == 0 ? hidden_before(step) : between_phases;
    const State to = is_last ? hidden_before(step + 1) : between_phases;
    for (int64_t first = rows_.begin; first < rows_.end; first += RecurrenceWeights::max_rows) {
      const int64_t end = std::min(first + RecurrenceWeights::max_rows, rows_.end);
      Rows<const float> product =
          weights_.multiply(state(from, first), end - first, direction_, phase.gates, units, step % 2 != 0);
      for (int64_t row = first; row < end; ++row, product.data += phase.gates.size() * product.stride) {
        const int64_t place = first_unit_of(step, row);
        float* output = buffers_.outputs + place + units.begin;
        if (step >= length(row)) {
          std::fill_n(output, units.size(), 0.0F);
          continue;
        }
        float* result = state(to, row) + units.begin;
        phase.apply({.count = units.size(),
                     .input = {buffers_.inputs + place * weights_.gates() + units.begin, weights_.hidden()},
                     .product = product,
                     .reset_bias = weights_.reset_bias(direction_) + units.begin,
                     .hidden = state(hidden_before(step), row) + units.begin,
                     .memory = state(memory, row) + units.begin,
                     .result = result});
        if (is_last) std::copy_n(result, units.size(), output);
      }
    }
  }

  const RecurrenceWeights& weights_;
  Sequences sequences_;
  const RecurrentBuffers& buffers_;
  int64_t direction_;
  Range rows_;
};

}  // namespace

RecurrentKernel plan_recurrent(const RecurrenceWeights& weights, Sequences sequences, int thread_limit) {
  const int64_t directions = weights.directions();
  const int64_t batch = sequences.batch;
  const int64_t step_macs = batch * weights.gates() * weights.hidden() * weights.hidden();
  // Threads that take whole walks never wait for each other, so they share out the units only if more can work so.
  const int worth = threads_for(step_macs * sequences.steps * directions, macs_per_thread, thread_limit);
  int64_t row_parts = std::clamp<int64_t>(batch / min_rows_per_thread, 1, ceil_div(worth, directions));
  int walkers = static_cast<int>(std::min<int64_t>(worth, row_parts * directions));
  int sharers = static_cast<int>(std::min<int64_t>(threads_for(step_macs, macs_per_thread / 4, thread_limit),
                                                   ceil_div(weights.hidden(), weights.panel_width())));
  if (sharers > walkers)
    row_parts = walkers = 1;
  else
    sharers = 1;

  return {directions * state_count * batch * weights.state_stride() * 4,
          [=, &weights](const RecurrentBuffers& buffers) {
            for (int64_t row = 0; buffers.lengths && row < batch; ++row)
              require(buffers.lengths[row] >= 0 && buffers.lengths[row] <= sequences.steps,
                      "a sequence cannot have the length {} in {} steps", buffers.lengths[row], sequences.steps);
            parallel_for(directions * row_parts, walkers, [&](int64_t task) {
              Walk(weights, sequences, buffers, task / row_parts, split_evenly(batch, row_parts, task % row_parts))
                  .run(sharers);
            });
          }};
}

}  // namespace qfuse::kernels
