#include <cstring>

#include "base/thread_pool.hpp"
#include "kernels/epilogue.hpp"
#include "ops/quantized.hpp"
#include "runtime/lowering.hpp"

namespace qfuse::lowerings {
namespace {

constexpr int64_t elements_per_thread = 32 << 10;

/// The indices, counted from the first row.
std::vector<int64_t> checked_rows(const Tensor& indices, int64_t count) {
  std::vector<int64_t> rows = indices.to_vector<int64_t>();
  for (int64_t& row : rows) {
    require(row >= -count && row < count, "the index {} is out of range for {} rows", row, count);
    if (row < 0) row += count;
  }
  return rows;
}

}  // namespace

bool embedding(Planner& planner, const Node& node) {
  const auto* op = node.op.as<ops::Embedding>();
  if (op == nullptr) return false;
  const auto order_of = [](const Value* value) { return row_major(value->type.rank()); };
  const Placed indices = planner.read(node.input(1), order_of(node.input(1)), Spacing::dense);
  const Placed output = planner.write(node.output(), order_of(node.output()), Spacing::dense);
  const int64_t width = output.layout.size() / indices.layout.size();
  const int threads = threads_for(output.layout.size(), elements_per_thread, planner.threads());
  const Epilogue store{.dtype = output.dtype, .output = op->output.value_or(Quantization{})};

  const auto run = [=, &node, finish = kernels::finish_block_for(active_isa())](const Frame& frame) {
    const Tensor& table = node.input(0)->constant;
    const std::vector<int64_t> rows = in_context([&] { return to_string(node); },
                                                 [&] { return checked_rows(frame.tensor(indices), table.shape()[0]); });
    std::byte* to = frame.at(output);
    parallel_ranges(std::ssize(rows), threads, [&](Range range) {
      for (int64_t index = range.begin; index < range.end; ++index) {
        const std::byte* from = table.data() + rows[index] * width;
        const Quantization meaning = op->meanings[op->meanings.size() == 1 ? 0 : rows[index]];
        if (meaning == op->output)
          std::memcpy(to + index * width, from, width);
        else
          finish(store, {from, DType::u8, width, meaning, {index, index + 1}, {0, width}}, {.output = {to, width}});
      }
    });
  };
  StepInfo info = planner.describe(node, node.op.name(), formatted("embedding:{}", active_isa()));
  info.dtype = "int8";
  planner.add_step({std::move(info), run}, std::array{indices, output});
  return true;
}

}  // namespace qfuse::lowerings
