#include <cstring>

#include "base/matrix_copy.hpp"
#include "base/strided.hpp"
#include "base/thread_pool.hpp"
#include "ops/packing.hpp"
#include "runtime/lowering.hpp"

namespace qfuse::lowerings {
namespace {

Placed read_dense(Planner& planner, const Value* value) {
  return planner.read(value, row_major(value->type.rank()), Spacing::dense);
}

Placed write_dense(Planner& planner, const Node& node) {
  return planner.write(node.output(), row_major(node.output()->type.rank()), Spacing::dense);
}

int64_t width_of(const Shape& packed) { return element_count(std::span(packed).subspan(2)); }

/// What the steps between the grid and the packed tokens share.
struct Tokens {
  Placed places;
  int64_t batch;
  int64_t length;
  /// The elements of one token, and the bytes of each.
  int64_t width;
  int64_t size;
  int threads;

  Tokens(Planner& planner, const Node& node, const Value* packed)
      : places(read_dense(planner, node.input(1))),
        batch(planner.shape(node.input(2))[0]),
        length(planner.shape(node.input(2))[1]),
        width(width_of(planner.shape(packed))),
        size(size_of(packed->type.dtype)),
        threads(threads_for(batch * length * width * size, StridedCopy::bytes_per_thread, planner.threads())) {}

  /// Calls `begin(sequence)` for each sequence, and then `visit(sequence, position, token, count)` for each run of
  /// neighbours among its tokens.
  template <class Begin, class Visit>
  void for_each_run(const Frame& frame, const Begin& begin, const Visit& visit) const {
    const std::span<const int64_t> all(frame.at<int64_t>(places), places.layout.shape[0]);
    parallel_for(batch, threads, [&](int64_t sequence) {
      begin(sequence);
      const auto first_of = [&](int64_t some) { return std::ranges::lower_bound(all, some * length) - all.begin(); };
      const int64_t end = first_of(sequence + 1);
      for (int64_t token = first_of(sequence), count = 0; token < end; token += count) {
        for (count = 1; token + count < end && all[token + count] == all[token] + count;) ++count;
        visit(sequence, all[token] - sequence * length, token, count);
      }
    });
  }
};

void mark(Planner& planner, const Node& node) {
  std::vector<Placed> operands;
  operands.reserve(node.inputs.size() + 1);
  for (const Value* input : node.inputs) operands.push_back(read_dense(planner, input));
  operands.push_back(write_dense(planner, node));
  const auto run = [&node, operands](const Frame& frame) {
    std::vector<Tensor> tensors;
    tensors.reserve(operands.size());
    for (const Placed& operand : operands) tensors.push_back(frame.tensor(operand));
    node.op.evaluate(Tensors(tensors).first(node.inputs.size()), Tensors(tensors).last(1));
  };
  planner.add_step({planner.describe(node, node.op.name(), "tokens"), run}, operands);
}

void pack(Planner& planner, const Node& node) {
  const Tokens tokens(planner, node, node.output());
  Shape whole = planner.shape(node.output());
  whole[0] = tokens.batch;
  whole[1] = tokens.length;
  const auto as_rows = [&](const Placed& value) {
    return value.layout.broadcast_to(whole).reshaped({tokens.batch, tokens.length, tokens.width});
  };
  Placed from = planner.placed(node.input(0));
  if (!as_rows(from)) from = read_dense(planner, node.input(0));
  from.layout = as_rows(from).value();
  const Placed to = write_dense(planner, node);
  const auto run = [=](const Frame& frame) {
    const std::vector<int64_t>& strides = from.layout.strides;
    const auto copy = [&](int64_t sequence, int64_t position, int64_t token, int64_t count) {
      copy_matrix(
          {frame.at(from) + (sequence * strides[0] + position * strides[1]) * tokens.size, strides[1], strides[2]},
          {frame.at(to) + token * tokens.width * tokens.size, tokens.width}, count, tokens.width, tokens.size);
    };
    tokens.for_each_run(frame, [](int64_t) {}, copy);
  };
  planner.add_step({planner.describe(node, node.op.name(), "tokens"), run}, std::array{from, tokens.places, to});
}

void spread(Planner& planner, const Node& node) {
  const Tokens tokens(planner, node, node.input(0));
  const Placed from = read_dense(planner, node.input(0));
  const Placed to = write_dense(planner, node);
  const auto run = [=, bytes = tokens.width * tokens.size](const Frame& frame) {
    const auto start_of = [&](int64_t sequence) { return frame.at(to) + sequence * tokens.length * bytes; };
    tokens.for_each_run(
        frame, [&](int64_t sequence) { std::memset(start_of(sequence), 0, tokens.length * bytes); },
        [&](int64_t sequence, int64_t position, int64_t token, int64_t count) {
          std::memcpy(start_of(sequence) + position * bytes, frame.at(from) + token * bytes, count * bytes);
        });
  };
  planner.add_step({planner.describe(node, node.op.name(), "tokens"), run}, std::array{from, tokens.places, to});
}

void sum(Planner& planner, const Node& node) {
  const Tokens tokens(planner, node, node.input(0));
  const Placed from = read_dense(planner, node.input(0));
  const Placed to = write_dense(planner, node);
  const auto run = [=, width = tokens.width](const Frame& frame) {
    const auto sums_of = [&](int64_t sequence) { return frame.at<float>(to) + sequence * width; };
    tokens.for_each_run(
        frame, [&](int64_t sequence) { std::fill_n(sums_of(sequence), width, 0.0F); },
        [&](int64_t sequence, int64_t /*position*/, int64_t token, int64_t count) {
          float* sums = sums_of(sequence);
          for (const float* row = frame.at<float>(from) + token * width; count-- > 0; row += width)
            std::transform(sums, sums + width, row, sums, std::plus{});
        });
  };
  planner.add_step({planner.describe(node, node.op.name(), "tokens"), run}, std::array{from, tokens.places, to});
}

}  // namespace

bool packing(Planner& planner, const Node& node) {
  using namespace ops;
  if (node.op.is<MarkTokens>()) mark(planner, node);
  if (node.op.is<PackTokens>()) pack(planner, node);
  if (node.op.is<SpreadTokens>()) spread(planner, node);
  if (node.op.is<SumTokens>()) sum(planner, node);
  return node.op.is<MarkTokens, PackTokens, SpreadTokens, SumTokens>();
}

}  // namespace qfuse::lowerings
