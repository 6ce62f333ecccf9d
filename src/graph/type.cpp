#include "graph/type.hpp"

namespace qfuse {

std::string to_string(const Type& type) { return std::format("{}{}", type.dtype, bracketed(type.shape)); }

int64_t normalize_axis(int64_t axis, int64_t rank) {
  require(axis >= -rank && axis < rank, "axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Fact Fact::of(Tensor constant) {
  Fact fact{type_of(constant), std::move(constant)};
  const bool holds_sizes = fact.type.dtype == DType::i64 || fact.type.dtype == DType::i32;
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

Dims Operands::sizes(int64_t index) const {
  const Fact& list = fact(index);
  if (list.contents) return *list.contents;
  require(is_integer(list.type.dtype) && list.type.rank() <= 1, "input {} must be a list of integers, not {}", index,
          list.type);
  if (list.constant) return to_dims(list.constant.to_vector<int64_t>());
  const Dim length = product(list.type.shape);
  require(length.is_constant() && length.value() <= longest_size_list,
          "input {} must be a short list of fixed length, not {}", index, list.type);
  Dims unknowns(length.value());
  std::ranges::generate(unknowns, Dim::unknown);
  return unknowns;
}

std::vector<int64_t> Operands::integers(int64_t index) const {
  const Dims list = sizes(index);
  require(all_constant(list), "input {} must be a constant", index);
  return to_shape(list);
}

}  // namespace qfuse
