#include "ops/element_type.hpp"

#include <algorithm>
#include <array>

#include "ops/elementwise.hpp"

namespace qfuse::ops {
namespace {

// In the order of DType.
constexpr auto codes = std::to_array<int64_t>({1, 11, 10, 16, 3, 5, 6, 7, 2, 4, 12, 13, 9});

std::string describe_unsupported(int64_t code) {
  if (code == 0) return "undefined";
  if (code == 8) return "string";
  if (code == 14 || code == 15) return "complex";
  if ((code >= 17 && code <= 20) || code == 24) return "float8";
  if (code == 21 || code == 22) return "int4";
  if (code == 23) return "float4";
  if (code == 25 || code == 26) return "int2";
  return formatted("number {}", code);
}

}  // namespace

int64_t onnx_code(DType dtype) { return codes[static_cast<size_t>(dtype)]; }

DType dtype_from_onnx(int64_t code) {
  const auto* found = std::ranges::find(codes, code);
  if (found == codes.end()) fail("the element type {} is not supported", describe_unsupported(code));
  return static_cast<DType>(found - codes.begin());
}

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  const Tensor result(dtype, tensor.shape());
  Cast{onnx_code(dtype)}.evaluate({&tensor, 1}, {&result, 1});
  return result;
}

}  // namespace qfuse::ops
