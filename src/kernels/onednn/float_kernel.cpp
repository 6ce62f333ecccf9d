#include "kernels/onednn/float_kernel.hpp"

#include <utility>

#include "base/memory.hpp"
#include "kernels/pointwise.hpp"

namespace qfuse::kernels {
namespace {

/// Makes room behind what the kernel has asked for so far, and returns its offset.
int64_t reserve_floats(FloatKernel& kernel, int64_t count) {
  const int64_t offset = round_up(kernel.scratch_bytes, cache_line);
  kernel.scratch_bytes = offset + count * size_of(DType::f32);
  return offset;
}

}  // namespace

FloatKernel widening(FloatKernel kernel, Rows<const std::byte> Buffers::* operand, int64_t count, int threads) {
  kernel.run = [operand, offset = reserve_floats(kernel, count), run = std::move(kernel.run),
                widen = plan_pointwise({DType::bf16}, 1, count, active_isa(), threads)](Buffers buffers) {
    widen({buffers.*operand, {buffers.scratch + offset}});
    (buffers.*operand).data = buffers.scratch + offset;
    run(buffers);
  };
  return kernel;
}

FloatKernel followed_by(FloatKernel kernel, const Epilogue& epilogue, int64_t rows, int64_t channels, int threads) {
  const bool in_place = epilogue.dtype == DType::f32;
  if (in_place && epilogue.only_stores()) return kernel;
  if (epilogue.channels() == 0) channels *= std::exchange(rows, 1);
  kernel.run =
      [=, offset = reserve_floats(kernel, in_place ? 0 : rows * channels), run = std::move(kernel.run),
       finish = plan_pointwise({.epilogue = epilogue}, rows, channels, active_isa(), threads)](const Buffers& buffers) {
        std::byte* floats = in_place ? buffers.output.data : buffers.scratch + offset;
        run({buffers.input, {floats}, buffers.addend, buffers.scratch});
        finish({{floats, channels}, {buffers.output.data, channels}, {buffers.addend.data, channels}});
      };
  return kernel;
}

}  // namespace qfuse::kernels
