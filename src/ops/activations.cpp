#include "ops/activations.hpp"

#include <cmath>
#include <numbers>

#include "ops/checks.hpp"
#include "ops/map_elements.hpp"

namespace qfuse::ops {
namespace {

constexpr auto softplus = []<class T>(T x) { return std::max(x, T{0}) + std::log1p(std::exp(-std::abs(x))); };

constexpr auto exact_gelu = []<class T>(T x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2_v<T>); };

constexpr auto tanh_gelu = []<class T>(T x) {
  constexpr T slope = std::numbers::sqrt2_v<T> * std::numbers::inv_sqrtpi_v<T>;
  return x / 2 * (1 + std::tanh(slope * (x + static_cast<T>(0.044715) * x * x * x)));
};

}  // namespace

void Log1p::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [](auto x) { return std::log1p(x); });
}
void Expm1::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [](auto x) { return std::expm1(x); });
}
void Softplus::evaluate(Tensors in, Tensors out) const { map_floats(in, out, softplus); }
void Softsign::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [](auto x) { return x / (1 + std::abs(x)); });
}
void Mish::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [](auto x) { return x * std::tanh(softplus(x)); });
}
void Elu::evaluate(Tensors in, Tensors out) const { Selu{.alpha = alpha, .gamma = 1}.evaluate(in, out); }
void Selu::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [*this](auto x) { return gamma * (x < 0 ? alpha * std::expm1(x) : x); });
}

Type Gelu::infer(const Operands& in) const {
  require_one_of("approximate", approximate, {"none", "tanh"});
  return floats(in, 0);
}
void Gelu::evaluate(Tensors in, Tensors out) const {
  approximate == "tanh" ? map_floats(in, out, tanh_gelu) : map_floats(in, out, exact_gelu);
}

}  // namespace qfuse::ops
