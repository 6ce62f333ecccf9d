#include "base/dtype.hpp"

#include <array>
#include <cmath>

namespace qfuse {
namespace {

struct Traits {
  std::string_view name;
  int64_t size;
};

// In the order of DType.
constexpr auto traits = std::to_array<Traits>({{"float32", 4},
                                               {"float64", 8},
                                               {"float16", 2},
                                               {"bfloat16", 2},
                                               {"int8", 1},
                                               {"int16", 2},
                                               {"int32", 4},
                                               {"int64", 8},
                                               {"uint8", 1},
                                               {"uint16", 2},
                                               {"uint32", 4},
                                               {"uint64", 8},
                                               {"bool", 1}});

}  // namespace

std::string_view to_string(DType dtype) { return traits[static_cast<size_t>(dtype)].name; }

int64_t size_of(DType dtype) { return traits[static_cast<size_t>(dtype)].size; }

uint8_t Quantization::quantize(float real) const {
  const float level = std::nearbyint(real / scale) + static_cast<float>(zero_point);
  return static_cast<uint8_t>(std::fmin(std::fmax(level, 0.0F), 255.0F));
}

}  // namespace qfuse
