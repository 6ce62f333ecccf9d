#include "formats/onnx/tensor_reader.hpp"

#include <bit>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/memory.hpp"
#include "ops/element_type.hpp"

namespace qfuse::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores its elements little-endian");

/// The file's elements. Each takes up `width` bytes, of which a narrower type uses the first.
struct Stored {
  std::span<const std::byte> bytes;
  int64_t width;
};

Stored stored_elements(const onnx_TensorProto* proto, DType dtype) {
  const std::string_view raw = text(onnx_TensorProto_raw_data(proto));
  if (!raw.empty()) return {std::as_bytes(std::span(raw)), size_of(dtype)};
  const auto field = [&](auto accessor) {
    const auto elements = items(accessor, proto);
    return Stored{std::as_bytes(elements), sizeof(elements[0])};
  };
  switch (dtype) {
    case DType::f32:
      return field(onnx_TensorProto_float_data);
    case DType::f64:
      return field(onnx_TensorProto_double_data);
    case DType::i64:
      return field(onnx_TensorProto_int64_data);
    case DType::u32:
    case DType::u64:
      return field(onnx_TensorProto_uint64_data);
    default:
      return field(onnx_TensorProto_int32_data);
  }
}

}  // namespace

Tensor read_tensor(const onnx_TensorProto* proto) {
  const DType dtype = ops::dtype_from_onnx(onnx_TensorProto_data_type(proto));
  const std::span<const int64_t> dims = items(onnx_TensorProto_dims, proto);
  const int64_t count = element_count(dims);
  const Stored stored = stored_elements(proto, dtype);
  if (std::ssize(stored.bytes) != checked_multiply(count, stored.width))
    fail("{}{} has {} elements, but the file holds {}", dtype, bracketed(dims), count,
         std::ssize(stored.bytes) / stored.width);

  const int64_t width = size_of(dtype);
  Tensor tensor(dtype, {dims.begin(), dims.end()}, allocate_pages(count * width));
  if (dtype == DType::boolean) {
    for (int64_t i = 0; i < count; ++i) tensor.data()[i] = std::byte{stored.bytes[i * stored.width] != std::byte{0}};
  } else if (stored.width != width) {
    for (int64_t i = 0; i < count; ++i) std::memcpy(tensor.data() + i * width, &stored.bytes[i * stored.width], width);
  } else {
    std::ranges::copy(stored.bytes, tensor.data());
  }
  return tensor;
}

}  // namespace qfuse::onnx
