#include "ops/col2im.hpp"

#include "base/thread_budget.hpp"
#include "ops/checks.hpp"
#include "ops/map_elements.hpp"
#include "ops/window_walk.hpp"

namespace qfuse::ops {

Type Col2Im::infer(const Operands& in) const {
  const Type& columns = floats(in, 0);
  require(columns.rank() == 3, "the input must have three axes, but is {}", columns);
  Dims shape = in.sizes(1);
  const Dims block = in.sizes(2);
  shape.insert(shape.begin(), {columns.shape[0], Dim::unknown()});
  if (!all_constant(block)) return columns.with_shape(std::move(shape));
  const Dim windows = product(window.output_sizes(shape, to_shape(block)));
  shape[1] = floor_div(columns.shape[1], product(block));
  require_shape(columns, {shape[0], shape[1] * product(block), windows}, "the input");
  return columns.with_shape(std::move(shape));
}

void Col2Im::evaluate(Tensors in, Tensors out) const {
  if (out[0].size() == 0) return;
  const WindowWalk start(window.axes(out[0].shape(), in[2].to_vector<int64_t>()));
  const int64_t pixels = start.input_size();
  const int64_t taps = start.kernel_size();
  const int64_t windows = start.output_size();
  with_float_type(out[0].dtype(), [&]<class T>(T) {
    const T* columns = in[0].elements<T>().data();
    T* images = out[0].elements<T>().data();
    share_out(out[0].size() / pixels, taps * windows, [&](Range planes) {
      std::fill(images + planes.begin * pixels, images + planes.end * pixels, T{0});
      WindowWalk walk = start;
      for (int64_t position = 0; position < windows; ++position) {
        walk.move_to(position);
        for (int64_t plane = planes.begin; plane < planes.end; ++plane)
          for (const WindowWalk::Tap& tap : walk.taps())
            images[plane * pixels + tap.input] += columns[(plane * taps + tap.kernel) * windows + position];
      }
    });
  });
}

}  // namespace qfuse::ops
