#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.hpp"

namespace qfuse {

using Shape = std::vector<int64_t>;

/// Refuses negative sizes and products that overflow.
int64_t element_count(std::span<const int64_t> shape);

/// A dense row-major array. Copies share the elements.
class Tensor {
 public:
  /// No tensor at all, such as an optional input that was left out.
  Tensor() = default;
  /// Allocates, and leaves the elements uninitialised.
  Tensor(DType dtype, Shape shape);
  /// Uses aligned memory that `data` keeps alive.
  Tensor(DType dtype, Shape shape, std::shared_ptr<std::byte> data);

  /// Uses aligned memory that outlives the tensor.
  static Tensor borrow(DType dtype, Shape shape, const void* data);
  static Tensor zeros(DType dtype, Shape shape);

  template <class T>
  static Tensor of(Shape shape, const std::vector<T>& elements) {
    Tensor tensor(dtype_of<T>, std::move(shape));
    require(tensor.size() == std::ssize(elements), "{} elements do not fill {}", elements.size(), tensor);
    std::ranges::copy(elements, tensor.elements<T>().begin());
    return tensor;
  }
  template <class T>
  static Tensor vector(const std::vector<T>& elements) {
    return of({std::ssize(elements)}, elements);
  }
  template <class T>
  static Tensor scalar(T element) {
    return of({}, std::vector<T>{element});
  }

  explicit operator bool() const { return data_ != nullptr; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t rank() const { return std::ssize(shape_); }
  int64_t size() const { return size_; }
  int64_t byte_size() const { return size_ * size_of(dtype_); }
  std::byte* data() const { return data_.get(); }

  template <class T>
  std::span<T> elements() const {
    require(dtype_ == dtype_of<T>, "expected {}, not {}", dtype_of<T>, dtype_);
    return {reinterpret_cast<T*>(data()), static_cast<size_t>(size_)};
  }

  /// The elements converted to T, whatever their own type.
  template <class T>
  std::vector<T> to_vector() const {
    return with_type(dtype_, [&]<class Stored>(Stored) {
      const std::span<Stored> stored = elements<Stored>();
      return std::vector<T>(stored.begin(), stored.end());
    });
  }

  Tensor reshaped(Shape shape) const;
  /// The entries [begin, end) of the first axis, sharing the elements.
  Tensor rows(int64_t begin, int64_t end) const;
  Tensor clone() const;

 private:
  DType dtype_ = DType::f32;
  Shape shape_;
  int64_t size_ = 0;
  std::shared_ptr<std::byte> data_;
};

/// "float32[1, 3, 224, 224]"
std::string to_string(const Tensor& tensor);

}  // namespace qfuse
