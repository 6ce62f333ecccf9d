#include "ops/trigonometry.hpp"

#include <cmath>

#include "ops/map_elements.hpp"

namespace qfuse::ops {

void Sin::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [](auto x) { return std::sin(x); });
}
void Cos::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [](auto x) { return std::cos(x); });
}
void Tan::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [](auto x) { return std::tan(x); });
}
void Asin::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [](auto x) { return std::asin(x); });
}
void Acos::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [](auto x) { return std::acos(x); });
}
void Atan::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [](auto x) { return std::atan(x); });
}
void Sinh::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [](auto x) { return std::sinh(x); });
}
void Cosh::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [](auto x) { return std::cosh(x); });
}
void Asinh::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [](auto x) { return std::asinh(x); });
}
void Acosh::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [](auto x) { return std::acosh(x); });
}
void Atanh::evaluate(Tensors in, Tensors out) const {
  map_floats(in, out, [](auto x) { return std::atanh(x); });
}

}  // namespace qfuse::ops
