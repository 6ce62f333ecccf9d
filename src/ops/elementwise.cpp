#include "ops/elementwise.hpp"

#include <cmath>
#include <limits>

#include "base/float16.hpp"
#include "ops/checks.hpp"
#include "ops/element_type.hpp"
#include "ops/map_elements.hpp"
#include "ops/slices.hpp"

namespace qfuse::ops {
namespace {

/// The type that the inputs [first, last] broadcast to.
Type broadcast_type(const Operands& in, int64_t first, int64_t last) {
  Type type = computable(in, first);
  for (int64_t index = first + 1; index <= last; ++index) {
    require_same_elements(type, in[index]);
    type.shape = broadcast(type.shape, in[index].shape);
  }
  return type;
}

template <class Function>
void map_numbers(Tensors in, Tensors out, const Function& function) {
  with_number_type(in[0].dtype(), [&]<class T>(T) { map_elements<T, T>(out[0], function, in[0]); });
}

/// Combines the inputs from left to right.
template <class Function>
void fold(Tensors in, Tensors out, const Function& function) {
  if (in.size() == 1) return copy_dense(in[0], out[0]);
  with_number_type(out[0].dtype(), [&]<class T>(T) {
    for (size_t i = 1; i < in.size(); ++i) map_elements<T, T, T>(out[0], function, i == 1 ? in[0] : out[0], in[i]);
  });
}

constexpr auto negate = []<class T>(T x) { return static_cast<T>(-static_cast<Wrapping<T>>(x)); };

constexpr auto divide = []<class T>(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    require(b != 0, "an integer is divided by zero");
    if (std::is_signed_v<T> && b == static_cast<T>(-1)) return negate(a);
  }
  return static_cast<T>(a / b);
};

template <class T>
T truncated_remainder(T a, T b) {
  if constexpr (std::is_integral_v<T>)
    return wrapping<std::minus<>>(a, wrapping<std::multiplies<>>(divide(a, b), b));
  else
    return std::fmod(a, b);
}

// A NaN in either place comes through.
constexpr auto smaller = []<class T>(T a, T b) { return std::isnan(b) ? b : std::min(a, b); };
constexpr auto larger = []<class T>(T a, T b) { return std::isnan(b) ? b : std::max(a, b); };

/// As static_cast, but defined for floats that the integer cannot hold.
template <class To, class From>
To convert(From x) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    if (x >= From{0x1p63} && x < From{0x1p64}) return static_cast<To>(static_cast<uint64_t>(x));
    return static_cast<To>(std::abs(x) < From{0x1p63} ? static_cast<int64_t>(x) : std::numeric_limits<int64_t>::min());
  } else {
    return static_cast<To>(x);
  }
}

template <class T>
T hard_sigmoid(T x, T alpha, T beta) {
  return std::clamp<T>(alpha * x + beta, 0, 1);
}

}  // namespace

Type FloatFunction::infer(const Operands& in) const { return floats(in, 0); }
void Sigmoid::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [](auto x) { return 1 / (1 + std::exp(-x)); });
}
void Tanh::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [](auto x) { return std::tanh(x); });
}
void Sqrt::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [](auto x) { return std::sqrt(x); });
}
void Exp::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [](auto x) { return std::exp(x); });
}
void Log::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [](auto x) { return std::log(x); });
}
void Erf::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [](auto x) { return std::erf(x); });
}
void Floor::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [](auto x) { return std::floor(x); });
}
void Ceil::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [](auto x) { return std::ceil(x); });
}
void Round::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [](auto x) { return std::nearbyint(x); });
}
void Reciprocal::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [](auto x) { return 1 / x; });
}
void HardSwish::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, []<class T>(T x) { return x * hard_sigmoid<T>(x, T{1} / 6, 0.5); });
}

Type LeakyRelu::infer(const Operands& in) const { return floats(in, 0); }
void LeakyRelu::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [*this](auto x) { return x < 0 ? alpha * x : x; });
}

Type HardSigmoid::infer(const Operands& in) const { return floats(in, 0); }
void HardSigmoid::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [*this]<class T>(T x) { return hard_sigmoid<T>(x, alpha, beta); });
}

Type NumberFunction::infer(const Operands& in) const { return numbers(in, 0); }
void Neg::evaluate(Tensors in, Tensors out) const { map_numbers(in, out, negate); }
void Abs::evaluate(Tensors in, Tensors out) const {
  map_numbers(in, out, [](auto x) { return std::signbit(x) ? negate(x) : x; });
}
void Sign::evaluate(Tensors in, Tensors out) const {
  map_numbers(in, out, []<class T>(T x) { return x > 0 ? T{1} : x < 0 ? static_cast<T>(-1) : x; });
}
void Relu::evaluate(Tensors in, Tensors out) const {
  map_numbers(in, out, []<class T>(T x) { return std::max(x, T{0}); });
}

Type Variadic::infer(const Operands& in) const {
  numbers(in, 0);
  return broadcast_type(in, 0, in.size() - 1);
}
void Min::evaluate(Tensors in, Tensors out) const { fold(in, out, smaller); }
void Max::evaluate(Tensors in, Tensors out) const { fold(in, out, larger); }
void Sum::evaluate(Tensors in, Tensors out) const { fold(in, out, wrapping<std::plus<>>); }

Type Arithmetic::infer(const Operands& in) const {
  require(in.size() == 2, "it takes 2 inputs, not {}", in.size());
  return Variadic{}.infer(in);
}
void Add::evaluate(Tensors in, Tensors out) const { fold(in, out, wrapping<std::plus<>>); }
void Sub::evaluate(Tensors in, Tensors out) const { fold(in, out, wrapping<std::minus<>>); }
void Mul::evaluate(Tensors in, Tensors out) const { fold(in, out, wrapping<std::multiplies<>>); }
void Div::evaluate(Tensors in, Tensors out) const { fold(in, out, divide); }
void Mod::evaluate(Tensors in, Tensors out) const {
  fold(in, out, [truncates = fmod != 0]<class T>(T a, T b) {
    const T rest = truncated_remainder(a, b);
    if (std::is_floating_point_v<T> && !truncates && rest == 0) return static_cast<T>(std::copysign(0.0, b));
    return truncates || rest == 0 || (rest < 0) == (b < 0) ? rest : static_cast<T>(rest + b);
  });
}

Type Pow::infer(const Operands& in) const {
  return in[0].with_shape(broadcast(numbers(in, 0).shape, numbers(in, 1).shape));
}
void Pow::evaluate(Tensors in, Tensors out) const {
  const Tensor exponents = Tensor::of(in[1].shape(), in[1].to_vector<double>());
  with_number_type(in[0].dtype(), [&]<class T>(T) {
    const auto power = [](T base, double exponent) {
      return convert<T>(std::pow(static_cast<double>(base), exponent));
    };
    map_elements<T, T, double>(out[0], power, in[0], exponents);
  });
}

Type PRelu::infer(const Operands& in) const {
  require_same_elements(numbers(in, 0), in[1]);
  require_broadcasts_to(in[1], in[0].shape, "the slope");
  return in[0];
}
void PRelu::evaluate(Tensors in, Tensors out) const {
  fold(in.first(2), out, [](auto x, auto slope) { return x < 0 ? wrapping<std::multiplies<>>(x, slope) : x; });
}

Type Clip::infer(const Operands& in) const {
  for (const int64_t bound : {1, 2}) {
    if (!in.has(bound)) continue;
    require_same_elements(in[0], in[bound]);
    require_one_element(in[bound], bound == 1 ? "the minimum" : "the maximum");
  }
  return numbers(in, 0);
}
void Clip::evaluate(Tensors in, Tensors out) const {
  with_number_type(in[0].dtype(), [&]<class T>(T) {
    const T low = is_given(in, 1) ? in[1].elements<T>()[0] : std::numeric_limits<T>::lowest();
    const T high = is_given(in, 2) ? in[2].elements<T>()[0] : std::numeric_limits<T>::max();
    map_elements<T, T>(out[0], [=](T x) { return std::min(std::max(x, low), high); }, in[0]);
  });
}

Type Comparison::infer(const Operands& in) const { return {DType::boolean, broadcast_type(in, 0, 1).shape}; }
void Equal::evaluate(Tensors in, Tensors out) const { compare(in[0], in[1], out[0], std::equal_to{}); }
void Less::evaluate(Tensors in, Tensors out) const { compare(in[0], in[1], out[0], std::less{}); }
void Greater::evaluate(Tensors in, Tensors out) const { compare(in[1], in[0], out[0], std::less{}); }

Type Not::infer(const Operands& in) const { return of_dtype(in, 0, DType::boolean); }
void Not::evaluate(Tensors in, Tensors out) const { map_elements<bool, bool>(out[0], std::logical_not{}, in[0]); }

Type Where::infer(const Operands& in) const {
  const Type choices = broadcast_type(in, 1, 2);
  return choices.with_shape(broadcast(of_dtype(in, 0, DType::boolean).shape, choices.shape));
}
void Where::evaluate(Tensors in, Tensors out) const {
  with_element_size(size_of(out[0].dtype()), [&]<class T>(T) {
    map_elements<T, bool, T, T>(
        bits_as<T>(out[0]), [](bool first, T a, T b) { return first ? a : b; }, in[0], bits_as<T>(in[1]),
        bits_as<T>(in[2]));
  });
}

Type Cast::infer(const Operands& in) const {
  return {dtype_from_onnx(to), (is_16_bit_float(in[0].dtype) ? in[0] : computable(in, 0)).shape};
}
void Cast::evaluate(Tensors in, Tensors out) const {
  if (is_16_bit_float(in[0].dtype())) return evaluate(std::array{widened(in[0])}, out);
  if (is_16_bit_float(out[0].dtype()))
    return copy_dense(narrowed(converted(in[0], DType::f32), out[0].dtype()), out[0]);
  with_type(in[0].dtype(), [&]<class From>(From) {
    with_type(out[0].dtype(),
              [&]<class To>(To) { map_elements<To, From>(out[0], [](From x) { return convert<To>(x); }, in[0]); });
  });
}

}  // namespace qfuse::ops
