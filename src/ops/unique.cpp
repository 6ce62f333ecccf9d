#include "ops/unique.hpp"

#include <cmath>
#include <map>
#include <utility>

#include "ops/checks.hpp"
#include "ops/slices.hpp"

namespace qfuse::ops {

std::vector<Type> Unique::infer(const Operands& in) const {
  const Type& data = computable(in, 0);
  Dims shape = axis ? data.shape : Dims{product(data.shape)};
  const Dim count = Dim::unknown();
  const Dim length = std::exchange(shape[normalize_axis(axis.value_or(0), std::ssize(shape))], count);
  return {data.with_shape(shape), {DType::i64, {count}}, {DType::i64, {length}}, {DType::i64, {count}}};
}

std::vector<Tensor> Unique::produce(Tensors in) const {
  Shape shape = axis ? in[0].shape() : Shape{in[0].size()};
  const Lines lines(shape, axis.value_or(0));
  // It holds every element exactly, 64-bit integers too.
  const std::vector<long double> elements = in[0].to_vector<long double>();
  const auto precedes = [&](int64_t first, int64_t second) {
    for (int64_t line = 0; line < lines.count(); ++line) {
      const long double a = elements[lines.start(line) + first * lines.width];
      const long double b = elements[lines.start(line) + second * lines.width];
      if (a != b && !(std::isnan(a) && std::isnan(b))) return a < b || std::isnan(b);
    }
    return false;
  };
  std::map<int64_t, Shape, decltype(precedes)> groups(precedes);
  for (int64_t slice = 0; slice < lines.length; ++slice) groups[slice].push_back(slice);
  std::vector<const Shape*> order;
  order.reserve(groups.size());
  for (const auto& [first, members] : groups) order.push_back(&members);
  if (sorted == 0) std::ranges::sort(order, {}, [](const Shape* members) { return members->front(); });

  Shape firsts;
  Shape counts;
  Shape inverse(lines.length);
  for (const Shape* members : order) {
    for (const int64_t slice : *members) inverse[slice] = std::ssize(firsts);
    firsts.push_back(members->front());
    counts.push_back(std::ssize(*members));
  }
  shape[normalize_axis(axis.value_or(0), std::ssize(shape))] = std::ssize(firsts);
  const Tensor distinct(in[0].dtype(), shape);
  gather_slices(in[0], lines.planes, lines.width, firsts, distinct);
  return {distinct, Tensor::vector(firsts), Tensor::vector(inverse), Tensor::vector(counts)};
}

}  // namespace qfuse::ops
