#include "ops/loops.hpp"

#include "ops/fused.hpp"

namespace qfuse::ops {

Type Elementwise::infer(const Operands& in) const {
  Dims shape = in[0].shape;
  for (int64_t index = 1; index < in.size(); ++index) shape = broadcast(shape, in[index].shape);
  return {formula.dtype, std::move(shape)};
}

Type Normalize::infer(const Operands& in) const {
  const Dims& shape = in[0].shape;
  const int64_t channels = epilogue.channels();
  require(channels == 0 || !never_equal(shape[channel_axis], channels), "the input {} must have {} channels", in[0],
          channels);
  require(groups == 0 || !shape[1].is_constant() || shape[1].value() % groups == 0,
          "the channels of {} cannot be divided into {} groups", in[0], groups);
  if (epilogue.has_addend())
    require(std::ranges::equal(shape, in[1].shape, std::not_fn(never_equal)), "the shapes of {} and {} differ", in[0],
            in[1]);
  return stored(shape, epilogue);
}

}  // namespace qfuse::ops
