#pragma once

#include <utility>

#include "base/strided.hpp"
#include "graph/op.hpp"

namespace qfuse::ops {

namespace detail {
using MapRun = void (*)(const void* function, void* output, const void* const* inputs, int64_t count);
/// Calls `run` on dense runs of the output and of up to three inputs, which it spells out where they broadcast. So each
/// use of `map_elements` compiles to one small loop, which vectorises.
void map_runs(const Tensor& output, std::initializer_list<const Tensor*> inputs, MapRun run, const void* function);
}  // namespace detail

/// Sets each element of `output` to `function` of the inputs' elements, which broadcast to it and have the types In.
template <class Out, class... In, class Function>
void map_elements(const Tensor& output, const Function& function, const std::same_as<Tensor> auto&... inputs) {
  output.elements<Out>(), (inputs.template elements<In>(), ...);  // Refuses other types.
  const auto run = [](const void* erased, void* to, const void* const* from, int64_t count) {
    [&]<size_t... I>(std::index_sequence<I...>) {
      [count](Function map, Out* result, const In*... elements) {
        for (int64_t i = 0; i < count; ++i) result[i] = static_cast<Out>(map(elements[i]...));
      }(*static_cast<const Function*>(erased), static_cast<Out*>(to), static_cast<const In*>(from[I])...);
    }(std::index_sequence_for<In...>{});
  };
  detail::map_runs(output, {&inputs...}, run, &function);
}

template <class Work>
void with_float_type(DType dtype, const Work& work) {
  dtype == DType::f32 ? work(float{}) : work(double{});
}

/// Maps an operator's first input, of float32 or float64, to its output.
template <class Function>
void map_floats(Tensors in, Tensors out, const Function& function) {
  with_float_type(in[0].dtype(), [&]<class T>(T) { map_elements<T, T>(out[0], function, in[0]); });
}

template <class Work>
void with_number_type(DType dtype, const Work& work) {
  with_type(dtype, [&]<class T>(T zero) {
    if constexpr (!std::is_same_v<T, bool>) work(zero);
  });
}

template <class Predicate>
void compare(const Tensor& a, const Tensor& b, const Tensor& output, const Predicate& predicate) {
  with_type(a.dtype(), [&]<class T>(T) { map_elements<bool, T, T>(output, predicate, a, b); });
}

/// Signed overflow is undefined, so integers are computed as unsigned ones.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

template <class Operation>
inline constexpr auto wrapping = []<class T>(T a, T b) {
  return static_cast<T>(Operation{}(static_cast<Wrapping<T>>(a), static_cast<Wrapping<T>>(b)));
};

/// A list as a tensor that broadcasts along `axis` of `whole`. A single element broadcasts along every axis.
Tensor along_axis(const Tensor& list, const Tensor& whole, int64_t axis);

}  // namespace qfuse::ops
