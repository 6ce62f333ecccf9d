#pragma once

#include <cstddef>
#include <span>

#include "base/tensor.hpp"

namespace qfuse {

/// Decodes a JPEG or PNG file to upright RGB, as uint8[height, width, 3]. Alpha is dropped, as training pipelines do.
Tensor decode_image(std::span<const std::byte> bytes);

}  // namespace qfuse
