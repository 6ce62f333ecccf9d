#include "graph/type.hpp"

namespace qfuse {

std::string to_string(const Type& type) {
  // Without std::format, which would take a tenth of the time to plan.
  std::string text = type.is_sequence ? "sequence of " : "";
  text.append(to_string(type.dtype)).append(type.has_rank ? "[" : "[...");
  for (const Dim& size : type.shape) text.append(&size == type.shape.data() ? "" : ", ").append(to_string(size));
  return text += ']';
}

Type either_type(const Type& a, const Type& b) {
  require(a.dtype == b.dtype && a.is_sequence == b.is_sequence, "a value cannot be both {} and {}", a, b);
  Type type = a;
  type.has_rank = a.has_rank && b.has_rank && a.rank() == b.rank();
  if (!type.has_rank) type.shape.clear();
  for (size_t axis = 0; axis < type.shape.size(); ++axis)
    if (a.shape[axis] != b.shape[axis]) type.shape[axis] = Dim::unknown();
  return type;
}

int64_t normalize_axis(int64_t axis, int64_t rank) {
  require(axis >= -rank && axis < rank, "axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Fact Fact::of(Tensor constant) {
  Fact fact{type_of(constant), std::move(constant)};
  const bool holds_sizes =
      fact.type.dtype == DType::i64 || fact.type.dtype == DType::i32 || fact.type.dtype == DType::boolean;
  if (holds_sizes && fact.type.rank() <= 1 && fact.constant.size() <= longest_size_list)
    fact.contents = to_dims(fact.constant.to_vector<int64_t>());
  return fact;
}

Tensor Fact::contents_as_tensor() const {
  if (!contents || !all_constant(*contents)) return {};
  const Shape sizes = to_shape(*contents);
  return with_type(type.dtype, [&]<class T>(T) {
    return Tensor::of(to_shape(type.shape), std::vector<T>(sizes.begin(), sizes.end()));
  });
}

const Fact& Operands::fact(int64_t index) const {
  require(has(index), "input {} is missing", index);
  return *facts_[index];
}

const Tensor& Operands::deciding(int64_t index) const {
  const Tensor& constant = fact(index).constant;
  if (asked_) (*asked_)[index] = true;
  return constant;
}

Dims Operands::sizes(int64_t index) const {
  const Tensor& constant = deciding(index);
  const Fact& list = fact(index);
  if (list.contents) return *list.contents;
  require(is_integer(list.type.dtype) && list.type.rank() <= 1, "input {} must be a list of integers, not {}", index,
          list.type);
  if (constant) return to_dims(constant.to_vector<int64_t>());
  const Dim length = product(list.type.shape);
  if (!length.is_constant() || length.value() > longest_size_list)
    throw NotYetKnown(formatted("input {} must be a short list of fixed length, not {}", index, list.type));
  Dims unknowns(length.value());
  std::ranges::generate(unknowns, Dim::unknown);
  return unknowns;
}

std::vector<int64_t> Operands::integers(int64_t index) const {
  const Dims list = sizes(index);
  if (!all_constant(list)) throw NotYetKnown(formatted("input {} must be a constant", index));
  return to_shape(list);
}

}  // namespace qfuse
