#include "ops/logic.hpp"

#include <cmath>

#include "ops/checks.hpp"
#include "ops/map_elements.hpp"

namespace qfuse::ops {
namespace {

template <class Predicate>
void test_floats(Tensors in, Tensors out, const Predicate& predicate) {
  with_float_type(in[0].dtype(), [&]<class T>(T) { map_elements<bool, T>(out[0], predicate, in[0]); });
}

}  // namespace

Type Connective::infer(const Operands& in) const {
  of_dtype(in, 0, DType::boolean);
  return Comparison{}.infer(in);
}
void And::evaluate(Tensors in, Tensors out) const {
  map_elements<bool, bool, bool>(out[0], std::bit_and{}, in[0], in[1]);
}
void Or::evaluate(Tensors in, Tensors out) const {
  map_elements<bool, bool, bool>(out[0], std::bit_or{}, in[0], in[1]);
}
void Xor::evaluate(Tensors in, Tensors out) const {
  map_elements<bool, bool, bool>(out[0], std::bit_xor{}, in[0], in[1]);
}

void LessOrEqual::evaluate(Tensors in, Tensors out) const { compare(in[0], in[1], out[0], std::less_equal{}); }
void GreaterOrEqual::evaluate(Tensors in, Tensors out) const { compare(in[1], in[0], out[0], std::less_equal{}); }

Type FloatTest::infer(const Operands& in) const { return {DType::boolean, floats(in, 0).shape}; }
void IsNaN::evaluate(Tensors in, Tensors out) const {
  test_floats(in, out, [](auto x) { return std::isnan(x); });
}
void IsInf::evaluate(Tensors in, Tensors out) const {
  test_floats(in, out, [*this](auto x) { return std::isinf(x) && (x < 0 ? detect_negative : detect_positive) != 0; });
}

}  // namespace qfuse::ops
