#include "ops/checks.hpp"

#include <algorithm>
#include <utility>

#include "base/layout.hpp"

namespace qfuse::ops {

const Type& computable(const Operands& in, int64_t index) {
  const Type& type = in[index];
  require(type.dtype != DType::f16 && type.dtype != DType::bf16, "arithmetic on {} is not supported", type.dtype);
  require(!type.quantization, "input {} must be dequantized first", index);
  return type;
}

const Type& numbers(const Operands& in, int64_t index) {
  require(in[index].dtype != DType::boolean, "input {} must hold numbers, not {}", index, in[index]);
  return computable(in, index);
}

const Type& floats(const Operands& in, int64_t index) {
  require(is_float(in[index].dtype), "input {} must hold floats, not {}", index, in[index]);
  return computable(in, index);
}

const Type& of_dtype(const Operands& in, int64_t index, DType dtype) {
  require(in[index].dtype == dtype, "{} is not supported for input {}, which must be {}", in[index].dtype, index,
          dtype);
  return in[index];
}

const Type& integers(const Operands& in, int64_t index) {
  require(is_integer(in[index].dtype), "input {} must hold integers, not {}", index, in[index]);
  return computable(in, index);
}

const Type& with_channels(const Operands& in) {
  const Type& data = of_dtype(in, 0, DType::f32);
  require(data.rank() >= 2, "the input must have batch and channels, but is {}", data);
  return data;
}

void require_one_of(std::string_view attribute, std::string_view value, std::initializer_list<std::string_view> known) {
  if (std::ranges::find(known, value) == known.end())
    fail("{} must be one of {}, not '{}'", attribute, join(known), value);
}

void require_shape(const Type& type, const Dims& shape, std::string_view role) {
  if (!std::ranges::equal(type.shape, shape, std::not_fn(never_equal)))
    fail("{} must have the shape {}, but is {}", role, bracketed(shape), type);
}

void require_same_elements(const Type& a, const Type& b) {
  require(a.dtype == b.dtype, "the inputs must have one element type, but are {} and {}", a, b);
  require(a.quantization == b.quantization, "the inputs must have one scale and zero point");
}

void require_one_element(const Type& type, std::string_view role) {
  require(!never_equal(product(type.shape), 1), "{} must have one element, but is {}", role, type);
}

void require_per_channel(const Operands& in, int64_t index, const Dim& channels, std::string_view role, DType dtype) {
  const Type& type = of_dtype(in, index, dtype);
  require(type.rank() == 1 && !never_equal(type.shape[0], channels),
          "{} must have one element for each of {} channels, but is {}", role, channels, type);
}

void require_broadcasts_to(const Type& part, const Dims& whole, std::string_view role) {
  const auto fits = [](const Dim& size, const Dim& target) {
    return !never_equal(size, 1) || !never_equal(size, target);
  };
  if (part.shape.size() > whole.size() || !std::equal(part.shape.rbegin(), part.shape.rend(), whole.rbegin(), fits))
    fail("{} is {}, which cannot be broadcast to {}", role, part, bracketed(whole));
}

std::vector<int64_t> normalize_axes(std::vector<int64_t> axes, int64_t rank) {
  std::vector<char> seen(rank);
  for (int64_t& axis : axes) {
    axis = normalize_axis(axis, rank);
    require(std::exchange(seen[axis], 1) == 0, "axis {} is listed twice", axis);
  }
  return axes;
}

std::vector<int64_t> axes_or_first(const Operands& in, int64_t index, int64_t count) {
  return normalize_axes(in.has(index) ? in.integers(index) : row_major(count), in[0].rank());
}

}  // namespace qfuse::ops
