#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "base/error.hpp"
#include "base/text.hpp"

namespace qfuse {

enum class DType : uint8_t { f32, f64, f16, bf16, i8, i16, i32, i64, u8, u16, u32, u64, boolean };

/// NumPy's name for the type: "float32", "uint8", "bool".
std::string_view to_string(DType dtype);
int64_t size_of(DType dtype);

constexpr bool is_float(DType dtype) { return dtype <= DType::bf16; }
constexpr bool is_integer(DType dtype) { return !is_float(dtype) && dtype != DType::boolean; }
constexpr bool is_8_bit_integer(DType dtype) { return dtype == DType::i8 || dtype == DType::u8; }

/// Calls `work(T{})` with the C++ type of `dtype`. The 16-bit floats have none: they can be moved, not computed with.
template <class Work>
constexpr decltype(auto) with_type(DType dtype, Work&& work) {
  // clang-format off
  switch (dtype) {
    case DType::f32: return work(float{});
    case DType::f64: return work(double{});
    case DType::i8: return work(int8_t{});
    case DType::i16: return work(int16_t{});
    case DType::i32: return work(int32_t{});
    case DType::i64: return work(int64_t{});
    case DType::u8: return work(uint8_t{});
    case DType::u16: return work(uint16_t{});
    case DType::u32: return work(uint32_t{});
    case DType::u64: return work(uint64_t{});
    case DType::boolean: return work(bool{});
    default: fail("arithmetic on {} is not supported", dtype);
  }
  // clang-format on
}

template <class T>
constexpr DType dtype_of = [] {
  for (const DType dtype : {DType::f32, DType::f64, DType::i8, DType::i16, DType::i32, DType::i64, DType::u8,
                            DType::u16, DType::u32, DType::u64})
    if (with_type(dtype, []<class U>(U) { return std::is_same_v<U, std::remove_const_t<T>>; })) return dtype;
  return DType::boolean;
}();

/// An unsigned byte q stands for the real number (q - zero_point) * scale.
struct Quantization {
  float scale = 1;
  int32_t zero_point = 0;

  bool operator==(const Quantization&) const = default;
  uint8_t quantize(float real) const;
  float dequantize(uint8_t stored) const { return static_cast<float>(stored - zero_point) * scale; }
};

}  // namespace qfuse
