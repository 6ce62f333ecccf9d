#include "ops/series.hpp"

#include <cmath>

#include "ops/checks.hpp"
#include "ops/element_type.hpp"
#include "ops/map_elements.hpp"
#include "ops/slices.hpp"

namespace qfuse::ops {
namespace {

/// The one element of an input, rounded toward zero.
Dim size_at(const Operands& in, int64_t index) {
  if (is_integer(in[index].dtype)) return in.sizes(index).at(0);
  if (!in.deciding(index)) return Dim::unknown();
  const double size = in.fact(index).constant.to_vector<double>()[0];
  require(std::abs(size) < 0x1p62, "{} cannot be a size", size);
  return static_cast<int64_t>(size);
}

Dim integer_range_length(const Operands& in) {
  const Dim step = size_at(in, 2);
  require(step != 0, "the step cannot be 0");
  const Dim distance = size_at(in, 1) - size_at(in, 0);
  if (!step.is_constant()) return Dim::unknown();
  const Dim length = step.value() > 0 ? ceil_div(distance, step) : ceil_div(distance * -1, step * -1);
  if (length.is_constant()) return std::max<int64_t>(length.value(), 0);
  return length.never_negative() ? length : Dim::unknown();
}

Dim float_range_length(const Operands& in) {
  if (std::ranges::count(std::array{!in.deciding(0), !in.deciding(1), !in.deciding(2)}, true) > 0)
    return Dim::unknown();
  const auto number = [&](int64_t index) { return in.fact(index).constant.to_vector<double>()[0]; };
  require(number(2) != 0, "the step cannot be 0");
  // The distance rounds to the elements' type, as in other engines.
  const double distance = number(1) - number(0);
  const double length = std::ceil((in[0].dtype == DType::f32 ? static_cast<float>(distance) : distance) / number(2));
  require(length < 0x1p62, "it cannot have {} elements", length);
  return static_cast<int64_t>(std::max(length, 0.0));
}

template <class T, class Combine>
void accumulate(const Cumulative& op, const Tensor& input, int64_t axis, const Tensor& output, T start,
                const Combine& combine) {
  const Lines lines(input.shape(), axis);
  if (output.size() == 0) return;
  const T* from = input.elements<T>().data();
  T* to = output.elements<T>().data();
  for (int64_t line = 0; line < lines.count(); ++line) {
    T total = start;
    for (int64_t i = 0, first = lines.start(line); i < lines.length; ++i) {
      const int64_t at = first + (op.reverse != 0 ? lines.length - 1 - i : i) * lines.width;
      const T before = std::exchange(total, combine(total, from[at]));
      to[at] = op.exclusive != 0 ? before : total;
    }
  }
}

void accumulate_numbers(const Cumulative& op, Tensors in, const Tensor& output, int start, const auto& combine) {
  with_number_type(output.dtype(), [&]<class T>(T) {
    accumulate(op, in[0], in[1].to_vector<int64_t>()[0], output, static_cast<T>(start), combine);
  });
}

}  // namespace

Type RangeOf::infer(const Operands& in) const {
  for (int64_t index = 0; const char* role : {"the start", "the limit", "the step"}) {
    require_same_elements(in[0], numbers(in, index));
    require_one_element(in[index++], role);
  }
  return {in[0].dtype, {is_integer(in[0].dtype) ? integer_range_length(in) : float_range_length(in)}};
}

std::optional<Dims> RangeOf::contents(const Operands& in) const {
  if (!in.fact(0).contents) return std::nullopt;
  const Dim length = integer_range_length(in);
  if (!length.is_constant() || length.value() > longest_size_list) return std::nullopt;
  Dims elements;
  for (int64_t i = 0; i < length.value(); ++i) elements.push_back(size_at(in, 0) + size_at(in, 2) * i);
  return elements;
}

void RangeOf::evaluate(Tensors in, Tensors out) const {
  with_number_type(out[0].dtype(), [&]<class T>(T) {
    const auto start = static_cast<Wrapping<T>>(in[0].elements<T>()[0]);
    const auto step = static_cast<Wrapping<T>>(in[2].elements<T>()[0]);
    for (int64_t i = 0; T& element : out[0].elements<T>())
      element = static_cast<T>(start + static_cast<Wrapping<T>>(i++) * step);
  });
}

Type Cumulative::infer(const Operands& in) const {
  require_one_element(integers(in, 1), "the axis");
  if (const Dim axis = size_at(in, 1); axis.is_constant()) normalize_axis(axis.value(), in[0].rank());
  return numbers(in, 0);
}

void CumSum::evaluate(Tensors in, Tensors out) const {
  accumulate_numbers(*this, in, out[0], 0, wrapping<std::plus<>>);
}

void CumProd::evaluate(Tensors in, Tensors out) const {
  accumulate_numbers(*this, in, out[0], 1, wrapping<std::multiplies<>>);
}

Type LogCumSumExp::infer(const Operands& in) const {
  normalize_axis(axis, in[0].rank());
  return floats(in, 0);
}

void LogCumSumExp::evaluate(Tensors in, Tensors out) const {
  const Tensor sums(DType::f64, out[0].shape());
  accumulate({}, converted(in[0], DType::f64), axis, sums, -HUGE_VAL,
             [](double a, double b) { return std::max(a, b) + std::log1p(a == b ? 1 : std::exp(-std::abs(a - b))); });
  copy_dense(converted(sums, out[0].dtype()), out[0]);
}

Type OneHot::infer(const Operands& in) const {
  require_one_element(numbers(in, 1), "the depth");
  require_shape(in[2], {2}, "the list of values");
  const Dim depth = size_at(in, 1);
  require(!depth.is_constant() || depth.value() > 0, "the depth cannot be {}", depth);
  Dims shape = numbers(in, 0).shape;
  shape.insert(shape.begin() + normalize_axis(axis, in[0].rank() + 1), depth);
  return in[2].with_shape(std::move(shape));
}

void OneHot::evaluate(Tensors in, Tensors out) const {
  const Lines lines(out[0].shape(), axis);
  const int64_t bytes = size_of(out[0].dtype());
  fill(out[0], in[2]);
  for (int64_t line = 0; const double index : in[0].to_vector<double>()) {
    const int64_t start = lines.start(line++);
    const auto depth = static_cast<double>(lines.length);
    if (!(index > -depth - 1 && index < depth)) continue;
    const int64_t on = start + checked_index(static_cast<int64_t>(index), lines.length) * lines.width;
    std::copy_n(in[2].data() + bytes, bytes, out[0].data() + on * bytes);
  }
}

}  // namespace qfuse::ops
