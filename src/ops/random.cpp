#include "ops/random.hpp"

#include <bit>
#include <cmath>
#include <numbers>
#include <random>
#include <utility>

#include "ops/checks.hpp"
#include "ops/element_type.hpp"
#include "ops/slices.hpp"

namespace qfuse::ops {
namespace {

std::mt19937_64 next_generator(const Random& op) {
  const uint64_t seed = op.seed ? std::bit_cast<uint32_t>(*op.seed) : std::random_device()();
  return std::mt19937_64(seed << 32 | op.draws->fetch_add(1));
}

/// In [0, 1), from the lowest 24 bits.
float uniform(uint64_t bits) { return static_cast<float>(static_cast<int32_t>(bits & 0xffffff)) * 0x1p-24F; }

template <class Draw>
void fill_with(const Tensor& output, const Draw& draw) {
  const Tensor numbers(dtype_of<decltype(draw())>, output.shape());
  std::ranges::generate(numbers.elements<decltype(draw())>(), draw);
  copy_dense(converted(numbers, output.dtype()), output);
}

}  // namespace

Type Random::float_type(Dims shape, DType otherwise) const {
  const DType type = dtype ? dtype_from_onnx(*dtype) : otherwise;
  require(is_float(type), "it draws floats, not {}", type);
  return {type, std::move(shape)};
}

void RandomNormalLike::evaluate(Tensors, Tensors out) const {
  std::mt19937_64 generator = next_generator(*this);
  // Box and Muller's method makes two at a time, several times faster than the standard library.
  std::optional<float> second;
  fill_with(out[0], [&] {
    if (second) return mean + *std::exchange(second, std::nullopt);
    const uint64_t bits = generator();
    const float radius = scale * std::sqrt(-2 * std::log(1 - uniform(bits)));
    const float angle = 2 * std::numbers::pi_v<float> * uniform(bits >> 32);
    second = radius * std::sin(angle);
    return mean + radius * std::cos(angle);
  });
}

void RandomUniformLike::evaluate(Tensors, Tensors out) const {
  std::mt19937_64 generator = next_generator(*this);
  fill_with(out[0], [&] { return low + (double{high} - low) * uniform(generator()); });
}

Type Multinomial::infer(const Operands& in) const {
  const Type& logits = floats(in, 0);
  require(logits.rank() == 2 && logits.shape[1] != 0, "the input must be [batch, classes], but is {}", logits);
  const DType type = dtype ? dtype_from_onnx(*dtype) : DType::i32;
  require(type == DType::i32 || type == DType::i64, "it draws int32 or int64, not {}", type);
  return {type, {logits.shape[0], sample_size}};
}

void Multinomial::evaluate(Tensors in, Tensors out) const {
  std::mt19937_64 generator = next_generator(*this);
  std::vector<double> sums = in[0].to_vector<double>();
  const int64_t classes = in[0].shape()[1];
  const auto row = [&](int64_t index) { return std::span(sums).subspan(index * classes, classes); };
  for (int64_t index = 0; index < in[0].shape()[0]; ++index) {
    const double largest = std::ranges::max(row(index));
    double sum = 0;
    for (double& x : row(index)) x = sum += x == largest ? 1 : std::exp(x - largest);
    require(!std::isnan(sum), "a logit is NaN");
  }
  int64_t drawn = 0;
  fill_with(out[0], [&] {
    const std::span<double> steps = row(drawn++ / sample_size);
    return static_cast<int64_t>(std::ranges::upper_bound(steps, uniform(generator()) * steps.back()) - steps.begin());
  });
}

}  // namespace qfuse::ops
