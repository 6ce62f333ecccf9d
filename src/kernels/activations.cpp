#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/activations.cpp"
#include <hwy/foreach_target.h>

#include "kernels/activations-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE::activations {
namespace {

using Kind = Stage::Kind;

constexpr float largest_whole_exponent = 4;

struct Map {
  const float* from;
  float* to;
  int64_t count;

  template <class Function>
  HWY_INLINE void operator()(const Function& function) const {
    HWY_UNROLL(2)
    for (int64_t i = 0; i < count; i += lanes) hn::StoreU(function(hn::LoadU(f32, from + i)), f32, to + i);
  }
};

HWY_INLINE void raise(Map map, float exponent) {
  if (exponent == 2) return map([](F32 x) { return hn::Mul(x, x); });
  if (std::abs(exponent) <= largest_whole_exponent && exponent == std::trunc(exponent))
    return map([whole = static_cast<int>(exponent)](F32 x) { return whole_power(x, whole); });
  map([&, remainder = std::fmod(std::abs(exponent), 2.0F)](F32 x) { return power(x, exponent, remainder); });
}

}  // namespace

void activate(Stage stage, const float* from, float* to, int64_t count) {
  const Map map{from, to, count};
  const F32 alpha = all(stage.alpha);
  const F32 beta = all(stage.beta);
  const auto gate = [&](F32 x) { return hard_sigmoid(x, alpha, beta); };
  // clang-format off
  switch (stage.kind) {
    case Kind::affine: return map([&](F32 x) { return multiply_add(x, alpha, beta); });
    case Kind::round: return map([&](F32 x) {
      return hn::Mul(clamp(hn::Round(hn::Div(x, alpha)), hn::Neg(beta), hn::Sub(all(255), beta)), alpha);
    });
    case Kind::clamp: return map([&](F32 x) { return clamp(x, alpha, beta); });
    case Kind::leaky_relu: return map([&](F32 x) { return leaky_relu(x, alpha); });
    case Kind::sigmoid: return map([](F32 x) { return sigmoid(x); });
    case Kind::tanh: return map([](F32 x) { return tanh(x); });
    case Kind::silu: return map([](F32 x) { return silu(x); });
    case Kind::hard_sigmoid: return map(gate);
    case Kind::hard_swish: return map([&](F32 x) { return hn::Mul(x, gate(x)); });
    case Kind::softplus: return map([](F32 x) { return softplus(x); });
    case Kind::log_sigmoid: return map([](F32 x) { return hn::Neg(softplus(hn::Neg(x))); });
    case Kind::mish: return map([](F32 x) { return mish(x); });
    case Kind::gelu: return map([](F32 x) { return gelu(x); });
    case Kind::gelu_tanh: return map([](F32 x) { return gelu_tanh(x); });
    case Kind::elu: return map([&](F32 x) { return elu(x, alpha, beta); });
    case Kind::abs: return map([](F32 x) { return hn::Abs(x); });
    case Kind::sqrt: return map([](F32 x) { return hn::Sqrt(x); });
    case Kind::exp: return map([](F32 x) { return exp(x); });
    case Kind::log: return map([](F32 x) { return log(x); });
    case Kind::power: return raise(map, stage.alpha);
    case Kind::add: case Kind::subtract: case Kind::multiply: case Kind::minimum: case Kind::maximum:
    case Kind::divide: case Kind::prelu: case Kind::slope: return;
  }
  // clang-format on
}

}  // namespace qfuse::kernels::HWY_NAMESPACE::activations
HWY_AFTER_NAMESPACE();
