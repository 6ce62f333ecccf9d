#include "formats/mxnet/idioms.hpp"

namespace qfuse::mxnet {
namespace {

/// The first two axes are time and the batch, in either order.
struct Sequences {
  Value* data;
  int64_t time_axis;
  /// Null if all are whole.
  Value* lengths = nullptr;

  explicit Sequences(Builder& b) : data(b.input()), time_axis(b.get<int64_t>("axis", 0)) {
    require(data->type.rank() >= 2, "the data needs two axes or more, but is {}", data->type);
    require(time_axis == 0 || time_axis == 1, "axis must be 0 or 1, not {}", time_axis);
    if (!b.flag("use_sequence_length")) return;
    b.expect_rank(b.input(1), 1);
    b.expect(b.input(1)->type.shape[0], data->type.shape[1 - time_axis], "the number of lengths");
    lengths = b.cast(b.input(1), DType::i64);
  }
};

Value* mask(Builder& b) {
  const auto [x, time_axis, lengths] = Sequences(b);
  const auto value = b.get<double>("value", 0);
  if (!lengths) return x;
  Value* times = b.unsqueeze(positions(b, b.size(x->type.shape[time_axis])), {1 - time_axis});
  Value* inside = b.emit("Less", {times, b.unsqueeze(lengths, {time_axis})});
  return masked(b, padded_to_rank(b, inside, x->type.rank()), x, value);
}

Value* last(Builder& b) {
  const auto [x, time_axis, lengths] = Sequences(b);
  if (!lengths) return b.emit("Gather", {x, b.size(-1)}, {{"axis", time_axis}});
  Value* times = b.unsqueeze(with_number(b, "Sub", lengths, 1), {1});
  return b.emit("GatherND", {moved_axis(b, x, time_axis, 1), times}, {{"batch_dims", 1}});
}

Value* reverse(Builder& b) {
  const auto [x, time_axis, lengths] = Sequences(b);
  if (!lengths) return flipped(b, x, {time_axis});
  return b.emit("ReverseSequence", {x, lengths}, {{"time_axis", time_axis}, {"batch_axis", 1 - time_axis}});
}

}  // namespace

Translations sequence_translations() {
  return {
      {"SequenceMask _npx_sequence_mask", single(mask)},
      {"SequenceLast _npx_sequence_last", single(last)},
      {"SequenceReverse _npx_sequence_reverse", single(reverse)},
  };
}

}  // namespace qfuse::mxnet
