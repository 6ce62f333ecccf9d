#include "ops/sequences.hpp"

#include "base/strided.hpp"
#include "ops/checks.hpp"
#include "ops/control.hpp"
#include "ops/element_type.hpp"
#include "ops/movement.hpp"

namespace qfuse::ops {
namespace {

using Items = std::vector<Tensor>;

// A sequence travels as a tensor without elements, whose memory is its list of items. Only this file looks inside.

std::vector<Tensor> sequence_of(DType dtype, Items items) {
  const auto held = std::make_shared<Items>(std::move(items));
  return {Tensor(dtype, {0}, std::shared_ptr<std::byte>(held, reinterpret_cast<std::byte*>(held.get())))};
}

const Items& items_of(const Tensor& sequence) { return *reinterpret_cast<const Items*>(sequence.data()); }

const Type& sequence(const Operands& in) {
  require(in[0].is_sequence, "input 0 must be a sequence, not {}", in[0]);
  return in[0];
}

const Type& tensor(const Operands& in, int64_t index) {
  require(!in[index].is_sequence, "input {} must be a tensor, not a {}", index, in[index]);
  return in[index];
}

void require_position(const Operands& in, int64_t index) {
  require(is_integer(tensor(in, index).dtype), "the position must be an integer, not {}", in[index]);
}

Type listed(Type item) {
  item.is_sequence = true;
  return item;
}

/// Sizes without a formula may differ from item to item.
Type item_type(Type list) {
  list.is_sequence = false;
  for (Dim& size : list.shape)
    if (!size.has_formula()) size = Dim::unknown();
  return list;
}

int64_t position_of(const Tensor& position) {
  require(position.size() == 1, "the position must have one element, but is {}", position);
  return position.to_vector<int64_t>()[0];
}

}  // namespace

Type SequenceEmpty::infer(const Operands&) const { return listed(Type::unranked(dtype_from_onnx(dtype))); }

std::vector<Tensor> SequenceEmpty::produce(Tensors) const { return sequence_of(dtype_from_onnx(dtype), {}); }

Type SequenceConstruct::infer(const Operands& in) const {
  Type item = tensor(in, 0);
  for (int64_t index = 1; index < in.size(); ++index) item = either_type(item, in[index]);
  return listed(item);
}

std::vector<Tensor> SequenceConstruct::produce(Tensors in) const {
  Items items;
  std::ranges::transform(in, std::back_inserter(items), &Tensor::clone);
  return sequence_of(in[0].dtype(), std::move(items));
}

Type SequenceInsert::infer(const Operands& in) const {
  if (in.has(2)) require_position(in, 2);
  return either_type(sequence(in), listed(tensor(in, 1)));
}

std::vector<Tensor> SequenceInsert::produce(Tensors in) const {
  Items items = items_of(in[0]);
  const int64_t count = std::ssize(items);
  const int64_t position = is_given(in, 2) ? position_of(in[2]) : count;
  // A copy, since a loop writes the number of each trip into the same tensor.
  items.insert(items.begin() + (position == count ? count : checked_index(position, count)), in[1].clone());
  return sequence_of(in[0].dtype(), std::move(items));
}

Type SequenceErase::infer(const Operands& in) const {
  if (in.has(1)) require_position(in, 1);
  return sequence(in);
}

std::vector<Tensor> SequenceErase::produce(Tensors in) const {
  Items items = items_of(in[0]);
  items.erase(items.begin() + checked_index(is_given(in, 1) ? position_of(in[1]) : -1, std::ssize(items)));
  return sequence_of(in[0].dtype(), std::move(items));
}

Type SequenceAt::infer(const Operands& in) const {
  require_position(in, 1);
  return item_type(sequence(in));
}

std::vector<Tensor> SequenceAt::produce(Tensors in) const {
  const Items& items = items_of(in[0]);
  return {items[checked_index(position_of(in[1]), std::ssize(items))].clone()};
}

Type SequenceLength::infer(const Operands& in) const {
  sequence(in);
  return {DType::i64, {}};
}

std::vector<Tensor> SequenceLength::produce(Tensors in) const {
  return {Tensor::scalar<int64_t>(std::ssize(items_of(in[0])))};
}

Type SplitToSequence::infer(const Operands& in) const {
  Type item = tensor(in, 0);
  if (in.has(1)) require(is_integer(tensor(in, 1).dtype), "the sizes must be integers, not {}", in[1]);
  if (!in.has(1) && keepdims == 0) return listed(slice_type(item, axis));
  if (item.has_rank) item.shape[normalize_axis(axis, item.rank())] = in.has(1) ? Dim::unknown() : 1;
  return listed(item);
}

std::vector<int64_t> SplitToSequence::part_sizes(int64_t length, const Tensor& split) {
  std::vector<int64_t> sizes = split ? split.to_vector<int64_t>() : Shape{1};
  if (split && split.rank() > 0) {
    int64_t left = length;
    for (const int64_t size : sizes) left = size < 0 || size > left ? -1 : left - size;
    require(left == 0, "the sizes {} do not add up to {}", bracketed(sizes), length);
    return sizes;
  }
  const int64_t size = sizes[0];
  require(size > 0, "the size of a part cannot be {}", size);
  sizes.assign(length / size, size);
  if (length % size != 0) sizes.push_back(length % size);
  return sizes;
}

std::vector<Tensor> SplitToSequence::produce(Tensors in) const {
  const int64_t along = normalize_axis(axis, in[0].rank());
  Items items;
  for (int64_t start = 0; const int64_t size : part_sizes(in[0].shape()[along], is_given(in, 1) ? in[1] : Tensor())) {
    Tensor& item = items.emplace_back(gather_elements(in[0], Layout::dense(in[0].shape()).sliced(along, start, size)));
    if (!is_given(in, 1) && keepdims == 0) item = item.reshaped(to_shape(slice_type(type_of(item), along).shape));
    start += size;
  }
  return sequence_of(in[0].dtype(), std::move(items));
}

Type ConcatFromSequence::infer(const Operands& in) const {
  Type type = item_type(sequence(in));
  if (!type.has_rank) return type;
  const int64_t along = normalize_axis(axis, type.rank() + (new_axis != 0 ? 1 : 0));
  if (new_axis != 0) type.shape.insert(type.shape.begin() + along, 1);
  type.shape[along] = Dim::unknown();
  return type;
}

std::vector<Tensor> ConcatFromSequence::produce(Tensors in) const {
  Items items = items_of(in[0]);
  require(!items.empty(), "the sequence is empty");
  if (new_axis != 0)
    for (Tensor& item : items) {
      Shape shape = item.shape();
      shape.insert(shape.begin() + normalize_axis(axis, item.rank() + 1), 1);
      item = item.reshaped(shape);
    }
  return Op(Concat{axis}).evaluate(items);
}

}  // namespace qfuse::ops
