#include "base/tensor.hpp"

#include <cstring>

#include "base/arithmetic.hpp"
#include "base/memory.hpp"

namespace qfuse {

int64_t element_count(std::span<const int64_t> shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0) fail("the shape {} has a negative size", bracketed(shape));
    count = checked_multiply(count, size);
  }
  return count;
}

Tensor::Tensor(DType dtype, Shape shape) : Tensor(dtype, std::move(shape), nullptr) {
  data_ = allocate(checked_multiply(size_, size_of(dtype_)));
}

Tensor::Tensor(DType dtype, Shape shape, std::shared_ptr<std::byte> data)
    : dtype_(dtype), shape_(std::move(shape)), size_(element_count(shape_)), data_(std::move(data)) {}

Tensor Tensor::borrow(DType dtype, Shape shape, const void* data) {
  if (data == nullptr) return zeros(dtype, std::move(shape));  // An empty array may have no address.
  auto* bytes = static_cast<std::byte*>(const_cast<void*>(data));
  return {dtype, std::move(shape), std::shared_ptr<std::byte>(std::shared_ptr<void>(), bytes)};
}

Tensor Tensor::zeros(DType dtype, Shape shape) {
  Tensor tensor(dtype, std::move(shape));
  std::memset(tensor.data(), 0, tensor.byte_size());
  return tensor;
}

Tensor Tensor::reshaped(Shape shape) const {
  if (element_count(shape) != size_) fail("cannot reshape {} to {}", *this, bracketed(shape));
  return {dtype_, std::move(shape), data_};
}

Tensor Tensor::rows(int64_t begin, int64_t end) const {
  require(rank() > 0 && 0 <= begin && begin <= end && end <= shape_[0], "{} has no rows {} to {}", *this, begin, end);
  Shape shape = shape_;
  shape[0] = end - begin;
  const int64_t offset = begin == 0 ? 0 : byte_size() / shape_[0] * begin;
  return {dtype_, std::move(shape), std::shared_ptr<std::byte>(data_, data() + offset)};
}

Tensor Tensor::clone() const {
  Tensor copy(dtype_, shape_);
  std::memcpy(copy.data(), data(), byte_size());
  return copy;
}

std::string to_string(const Tensor& tensor) { return formatted("{}{}", tensor.dtype(), bracketed(tensor.shape())); }

}  // namespace qfuse
