// What elementwise operators make of sizes. An element that has no exact formula is unknown.

#include <utility>

#include "ops/element_type.hpp"
#include "ops/logic.hpp"

namespace qfuse::ops {
namespace {

/// Takes one element of each input.
using Formula = Dim (*)(const Dims& x);

Dim as_element_of(DType dtype, const Dim& size) {
  return dtype == DType::i32 && size.is_constant() ? Dim(static_cast<int32_t>(size.value())) : size;
}

std::optional<Dims> map_contents(const Operands& in, DType output, Formula formula) {
  size_t length = 1;
  for (int64_t index = 0; index < in.size(); ++index) {
    if (!in.has(index) || !in.fact(index).contents) return std::nullopt;
    const size_t own = in.fact(index).contents->size();
    if (own != 1 && length != 1 && own != length) return std::nullopt;
    if (own != 1) length = own;
  }
  Dims result(length);
  Dims elements(in.size());
  for (size_t position = 0; position < length; ++position) {
    for (int64_t index = 0; index < in.size(); ++index) {
      const Dims& list = *in.fact(index).contents;
      elements[index] = list[position % list.size()];
    }
    try {
      result[position] = as_element_of(output, formula(elements));
    } catch (const Error&) {  // An overflow or a division by zero is the evaluation's to deal with.
      result[position] = Dim::unknown();
    }
  }
  return result;
}

std::optional<Dims> map_contents(const Operands& in, Formula formula) { return map_contents(in, in[0].dtype, formula); }

bool at_most(const Dim& a, const Dim& b) { return (b - a).never_negative(); }

Dim less(const Dim& a, const Dim& b) { return at_most(a + 1, b) ? 1 : at_most(b, a) ? 0 : Dim::unknown(); }

Dim equal(const Dim& a, const Dim& b) { return a == b ? 1 : less(a, b) == 1 || less(b, a) == 1 ? 0 : Dim::unknown(); }

Dim truncated_quotient(const Dim& a, const Dim& b) {
  if (a.is_constant() && a.value() < 0) return truncated_quotient(a * -1, b) * -1;
  if (b.is_constant() && b.value() < 0) return truncated_quotient(a, b * -1) * -1;
  const Dim quotient = floor_div(a, b);
  return (a.never_negative() && b.never_negative()) || quotient * b == a ? quotient : Dim::unknown();
}

template <bool Largest>
Dim extreme(const Dims& sizes) {
  Dim best = sizes[0];
  for (const Dim& size : sizes) {
    if (!at_most(size, best) && !at_most(best, size)) return Dim::unknown();
    if (at_most(best, size) == Largest) best = size;
  }
  return best;
}

}  // namespace

std::optional<Dims> Add::contents(const Operands& in) const {
  return map_contents(in, [](const Dims& x) { return x[0] + x[1]; });
}

std::optional<Dims> Sub::contents(const Operands& in) const {
  return map_contents(in, [](const Dims& x) { return x[0] - x[1]; });
}

std::optional<Dims> Mul::contents(const Operands& in) const {
  return map_contents(in, [](const Dims& x) { return x[0] * x[1]; });
}

std::optional<Dims> Div::contents(const Operands& in) const {
  return map_contents(in, [](const Dims& x) { return truncated_quotient(x[0], x[1]); });
}

std::optional<Dims> Mod::contents(const Operands& in) const {
  if (fmod != 0) return map_contents(in, [](const Dims& x) { return x[0] - truncated_quotient(x[0], x[1]) * x[1]; });
  return map_contents(in, [](const Dims& x) { return x[0] - floor_div(x[0], x[1]) * x[1]; });
}

std::optional<Dims> Neg::contents(const Operands& in) const {
  return map_contents(in, [](const Dims& x) { return x[0] * -1; });
}

std::optional<Dims> Min::contents(const Operands& in) const { return map_contents(in, extreme<false>); }

std::optional<Dims> Max::contents(const Operands& in) const { return map_contents(in, extreme<true>); }

// Booleans are 0 and 1.

std::optional<Dims> Equal::contents(const Operands& in) const {
  return map_contents(in, [](const Dims& x) { return equal(x[0], x[1]); });
}

std::optional<Dims> Less::contents(const Operands& in) const {
  return map_contents(in, [](const Dims& x) { return less(x[0], x[1]); });
}

std::optional<Dims> Greater::contents(const Operands& in) const {
  return map_contents(in, [](const Dims& x) { return less(x[1], x[0]); });
}

std::optional<Dims> LessOrEqual::contents(const Operands& in) const {
  return map_contents(in, [](const Dims& x) { return 1 - less(x[1], x[0]); });
}

std::optional<Dims> GreaterOrEqual::contents(const Operands& in) const {
  return map_contents(in, [](const Dims& x) { return 1 - less(x[0], x[1]); });
}

std::optional<Dims> And::contents(const Operands& in) const {
  return map_contents(in, [](const Dims& x) { return x[0] * x[1]; });
}

std::optional<Dims> Or::contents(const Operands& in) const {
  return map_contents(in, [](const Dims& x) { return x[0] + x[1] - x[0] * x[1]; });
}

std::optional<Dims> Xor::contents(const Operands& in) const {
  return map_contents(in, [](const Dims& x) { return x[0] + x[1] - 2 * x[0] * x[1]; });
}

std::optional<Dims> Not::contents(const Operands& in) const {
  return map_contents(in, [](const Dims& x) { return 1 - x[0]; });
}

std::optional<Dims> Where::contents(const Operands& in) const {
  return map_contents(in, [](const Dims& x) { return x[0] == 1 ? x[1] : x[0] == 0 ? x[2] : Dim::unknown(); });
}

std::optional<Dims> Cast::contents(const Operands& in) const {
  const DType dtype = dtype_from_onnx(to);
  if (dtype == DType::boolean) return map_contents(in, dtype, [](const Dims& x) { return 1 - equal(x[0], 0); });
  if (dtype != DType::i32 && dtype != DType::i64) return std::nullopt;
  return map_contents(in, dtype, [](const Dims& x) { return x[0]; });
}

}  // namespace qfuse::ops
