#include "ops/rearrange.hpp"

#include "base/strided.hpp"
#include "ops/checks.hpp"
#include "ops/slices.hpp"

namespace qfuse::ops {
namespace {

const Dims& image_sizes(const Operands& in, int64_t blocksize) {
  require(blocksize > 0, "blocksize cannot be {}", blocksize);
  require(in[0].rank() == 4, "the input must have batch, channels, height and width, but is {}", in[0]);
  return in[0].shape;
}

Dim exact_quotient(const Dim& size, int64_t divisor) {
  require(!size.is_constant() || size.value() % divisor == 0, "a size of {} is no multiple of {}", size, divisor);
  return floor_div(size, Dim(divisor));
}

/// An image whose channels hold blocks, and the one whose pixels do.
LayoutPair pair_blocks(const Layout& deep, const Layout& wide, int64_t block, bool channels_first) {
  const auto [batch, channels, height, width] = std::array{wide.shape[0], wide.shape[1], deep.shape[2], deep.shape[3]};
  const Shape split = channels_first ? Shape{batch, channels, block, block, height, width}
                                     : Shape{batch, block, block, channels, height, width};
  return {deep.reshaped(split).value().transposed(channels_first ? Shape{0, 1, 4, 2, 5, 3} : Shape{0, 3, 4, 1, 5, 2}),
          wide.reshaped({batch, channels, height, block, width, block}).value()};
}

template <class T>
void copy_pair(const T& op, const Tensor& input, const Tensor& output) {
  if (output.size() == 0) return;
  const auto [from, to] = op.pair(Layout::dense(input.shape()), Layout::dense(output.shape()));
  copy_elements(input, from, output, to);
}

}  // namespace

LayoutPair repeating(const Layout& input, const Layout& output, bool whole) {
  Shape once;
  Shape repeated;
  for (size_t axis = 0; const int64_t size : input.shape) {
    const int64_t times = output.shape[axis++] / size;
    once.insert(once.end(), {whole ? 1 : size, whole ? size : 1});
    repeated.insert(repeated.end(), {whole ? times : size, whole ? size : times});
  }
  return {input.reshaped(once).value().broadcast_to(repeated), output.reshaped(repeated).value()};
}

Type Tile::infer(const Operands& in) const {
  Type type = in[0];
  const Dims repeats = in.sizes(1);
  require(std::ssize(repeats) == type.rank(), "{} needs {} repeats, not {}", type, type.rank(), repeats.size());
  for (size_t axis = 0; const Dim& count : repeats) {
    require(!count.is_constant() || count.value() >= 0, "an axis cannot be repeated {} times", count);
    type.shape[axis] = type.shape[axis] * count;
    ++axis;
  }
  return type;
}

LayoutPair Tile::pair(const Layout& input, const Layout& output) const { return repeating(input, output, true); }

void Tile::evaluate(Tensors in, Tensors out) const { copy_pair(*this, in[0], out[0]); }

Type DepthToSpace::infer(const Operands& in) const {
  require_one_of("mode", mode, {"DCR", "CRD"});
  const Dims& deep = image_sizes(in, blocksize);
  return in[0].with_shape({deep[0], exact_quotient(deep[1], checked_multiply(blocksize, blocksize)),
                           deep[2] * blocksize, deep[3] * blocksize});
}

LayoutPair DepthToSpace::pair(const Layout& input, const Layout& output) const {
  return pair_blocks(input, output, blocksize, mode == "CRD");
}

void DepthToSpace::evaluate(Tensors in, Tensors out) const { copy_pair(*this, in[0], out[0]); }

Type SpaceToDepth::infer(const Operands& in) const {
  const Dims& wide = image_sizes(in, blocksize);
  return in[0].with_shape({wide[0], wide[1] * blocksize * blocksize, exact_quotient(wide[2], blocksize),
                           exact_quotient(wide[3], blocksize)});
}

LayoutPair SpaceToDepth::pair(const Layout& input, const Layout& output) const {
  const auto [deep, wide] = pair_blocks(output, input, blocksize, false);
  return {wide, deep};
}

void SpaceToDepth::evaluate(Tensors in, Tensors out) const { copy_pair(*this, in[0], out[0]); }

Type ReverseSequence::infer(const Operands& in) const {
  require((time_axis == 0 && batch_axis == 1) || (time_axis == 1 && batch_axis == 0),
          "time_axis and batch_axis must be 0 and 1, in either order");
  require(in[0].rank() >= 2, "the input must have steps and a batch, but is {}", in[0]);
  require_shape(integers(in, 1), {in[0].shape[batch_axis]}, "the list of lengths");
  return in[0];
}

void ReverseSequence::evaluate(Tensors in, Tensors out) const {
  if (out[0].size() == 0) return;
  const Layout grid = Layout::dense({in[0].shape()[0], in[0].shape()[1]});
  const int64_t steps = grid.shape[time_axis];
  std::vector<int64_t> picks(grid.size());
  for (int64_t sequence = 0; const int64_t length : in[1].to_vector<int64_t>()) {
    require(length >= 0 && length <= steps, "a sequence of {} steps cannot have a length of {}", steps, length);
    const auto at = [&](int64_t step) { return sequence * grid.strides[batch_axis] + step * grid.strides[time_axis]; };
    for (int64_t step = 0; step < steps; ++step) picks[at(step)] = at(step < length ? length - 1 - step : step);
    ++sequence;
  }
  gather_slices(in[0], 1, in[0].size() / grid.size(), picks, out[0]);
}

}  // namespace qfuse::ops
