#include "ops/indexing.hpp"

#include "ops/checks.hpp"
#include "ops/map_elements.hpp"
#include "ops/slices.hpp"

namespace qfuse::ops {
namespace {

void check_element_indices(const Operands& in, int64_t axis) {
  const Type& indices = integers(in, 1);
  require(indices.rank() == in[0].rank(), "the indices {} must have the rank of the data {}", indices, in[0]);
  axis = normalize_axis(axis, indices.rank());
  for (int64_t other = 0; other < indices.rank(); ++other) {
    const Dim spare = in[0].shape[other] - indices.shape[other];
    require(other == axis || !spare.is_constant() || spare.value() >= 0,
            "the indices {} reach beyond the data {} on axis {}", indices, in[0], other);
  }
}

/// Where each index points in the data.
std::vector<int64_t> element_positions(const Tensor& data, const Tensor& indices, int64_t axis) {
  std::vector<int64_t> positions = indices.to_vector<int64_t>();
  if (positions.empty()) return positions;
  axis = normalize_axis(axis, data.rank());
  Layout lines{indices.shape(), Layout::dense(data.shape()).strides};
  const int64_t stride = std::exchange(lines.strides[axis], 0);
  const int64_t length = data.shape()[axis];
  StridedLoop<2>({Layout::dense(indices.shape()), lines}).for_each([&](const auto& at) {
    positions[at[0]] = at[1] + checked_index(positions[at[0]], length) * stride;
  });
  return positions;
}

/// The shape of all the slices that tuples of indices point at. Even its rank depends on the tuples' length.
std::optional<Dims> sliced_shape(const Operands& in, int64_t batch_dims) {
  const Type& data = in[0];
  const Type& indices = integers(in, 1);
  require(batch_dims >= 0 && batch_dims < indices.rank(), "the indices {} have no axis after {} batch axes", indices,
          batch_dims);
  const Dim& tuple = indices.shape.back();
  if (!tuple.is_constant()) return std::nullopt;
  require(tuple.value() <= data.rank() - batch_dims, "the last size of the indices {} must fit the rank of the data {}",
          indices, data);
  for (int64_t axis = 0; axis < batch_dims; ++axis)
    require(!never_equal(data.shape[axis], indices.shape[axis]), "the data {} and the indices {} differ on axis {}",
            data, indices, axis);
  Dims shape(indices.shape.begin(), indices.shape.end() - 1);
  shape.insert(shape.end(), data.shape.begin() + batch_dims + tuple.value(), data.shape.end());
  return shape;
}

struct Slices {
  int64_t width;
  /// Counted in slices.
  std::vector<int64_t> positions;
};

Slices slices_at(const Tensor& data, const Tensor& indices, int64_t batch_dims) {
  const std::span<const int64_t> shape = data.shape();
  const std::span<const int64_t> indexed = shape.subspan(batch_dims, indices.shape().back());
  const std::span<const int64_t> tuples = std::span(indices.shape()).first(indices.rank() - 1);
  const int64_t per_batch = element_count(tuples.subspan(batch_dims));
  Slices slices{element_count(shape.subspan(batch_dims + indexed.size())), std::vector<int64_t>(element_count(tuples))};
  const std::vector<int64_t> list = indices.to_vector<int64_t>();
  auto index = list.begin();
  for (int64_t tuple = 0; int64_t& position : slices.positions) {
    position = batch_dims == 0 ? 0 : tuple++ / per_batch;
    for (const int64_t size : indexed) position = position * size + checked_index(*index++, size);
  }
  return slices;
}

Type scattered_type(const Operands& in, const Dims& updates, std::string_view reduction) {
  require_one_of("reduction", reduction, {"none", "add", "mul", "max", "min"});
  require_same_elements(in[0], in[2]);
  require_shape(in[2], updates, "the updates");
  return reduction == "none" ? in[0] : numbers(in, 0);
}

void scatter(Tensors in, const Tensor& output, const Slices& slices, std::string_view reduction) {
  copy_dense(in[0], output);
  if (reduction == "none") {
    const int64_t bytes = slices.width * size_of(output.dtype());
    with_row_copier(bytes, [&](const auto& copy) {
      for (int64_t i = 0; const int64_t position : slices.positions)
        copy(output.data() + position * bytes, in[2].data() + i++ * bytes);
    });
    return;
  }
  with_number_type(output.dtype(), [&]<class T>(T) {
    T (*combine)(T, T) = wrapping<std::plus<>>;
    if (reduction == "mul") combine = wrapping<std::multiplies<>>;
    if (reduction == "max") combine = [](T a, T b) { return std::max(a, b); };
    if (reduction == "min") combine = [](T a, T b) { return std::min(a, b); };
    const std::span<T> elements = output.elements<T>();
    const T* update = in[2].elements<T>().data();
    for (const int64_t position : slices.positions)
      for (T& element : elements.subspan(position * slices.width, slices.width)) element = combine(element, *update++);
  });
}

}  // namespace

Type GatherElements::infer(const Operands& in) const {
  check_element_indices(in, axis);
  return in[0].with_shape(in[1].shape);
}

void GatherElements::evaluate(Tensors in, Tensors out) const {
  gather_slices(in[0], 1, 1, element_positions(in[0], in[1], axis), out[0]);
}

Type GatherND::infer(const Operands& in) const {
  const std::optional<Dims> shape = sliced_shape(in, batch_dims);
  return shape ? in[0].with_shape(*shape) : Type::unranked(in[0].dtype);
}

void GatherND::evaluate(Tensors in, Tensors out) const {
  const Slices slices = slices_at(in[0], in[1], batch_dims);
  gather_slices(in[0], 1, slices.width, slices.positions, out[0]);
}

Type ScatterElements::infer(const Operands& in) const {
  check_element_indices(in, axis);
  return scattered_type(in, in[1].shape, reduction);
}

void ScatterElements::evaluate(Tensors in, Tensors out) const {
  scatter(in, out[0], {1, element_positions(in[0], in[1], axis)}, reduction);
}

Type ScatterND::infer(const Operands& in) const {
  return scattered_type(in, sliced_shape(in, 0).value_or(in[2].shape), reduction);
}

void ScatterND::evaluate(Tensors in, Tensors out) const { scatter(in, out[0], slices_at(in[0], in[1], 0), reduction); }

}  // namespace qfuse::ops
