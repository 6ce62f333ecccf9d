#pragma once

#include <utility>

#include "base/strided.hpp"

namespace qfuse::ops {

/// The rows of an output and of up to three inputs that broadcast to it. No template, so that each use of
/// `map_elements` compiles to one small loop.
class BroadcastRows {
 public:
  using Offsets = StridedLoop<4>::Offsets;  // The output's comes first.

  BroadcastRows(const Shape& output, std::initializer_list<const Tensor*> inputs);
  ~BroadcastRows();

  int64_t count() const { return count_; }
  int64_t width() const { return columns_.size; }
  const Offsets& strides() const { return columns_.strides; }
  Offsets start(int64_t row) const;

 private:
  StridedLoop<4> rows_;
  StridedLoop<4>::Axis columns_;
  int64_t count_;
};

/// Sets each element of `output` to `function` of the inputs' elements, which broadcast to it and have the types In.
template <class Out, class... In, class Function>
void map_elements(const Tensor& output, const Function& function, const std::same_as<Tensor> auto&... inputs) {
  const BroadcastRows rows(output.shape(), {&inputs...});
  const int64_t width = rows.width();
  const BroadcastRows::Offsets strides = rows.strides();
  [&]<size_t... I>(std::index_sequence<I...>, Out* result, const In*... elements) {
    for (int64_t row = 0; row < rows.count(); ++row) {
      const BroadcastRows::Offsets start = rows.start(row);
      for (int64_t column = 0; column < width; ++column)
        result[start[0] + column] = static_cast<Out>(function(elements[start[I + 1] + column * strides[I + 1]]...));
    }
  }(std::index_sequence_for<In...>{}, output.elements<Out>().data(), inputs.template elements<In>().data()...);
}

/// A list as a tensor that broadcasts along `axis` of `whole`. A single element broadcasts along every axis.
Tensor along_axis(const Tensor& list, const Tensor& whole, int64_t axis);

}  // namespace qfuse::ops
