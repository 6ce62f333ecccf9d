#pragma once

#include <span>
#include <string_view>

#include "onnx-ml.upb.h"

// upb's C types as C++ views.

namespace qfuse::onnx {

/// Protocol Buffers count bytes in 31 bits.
inline constexpr int64_t largest_model = (int64_t{1} << 31) - 1;

inline std::string_view text(upb_StringView view) { return {view.data, view.size}; }

/// A repeated field: `items(onnx_GraphProto_node, graph)`.
template <class Item, class Message>
std::span<const Item> items(const Item* (*field)(const Message*, size_t*), const Message* message) {
  size_t size = 0;
  const Item* first = field(message, &size);
  return {first, size};
}

}  // namespace qfuse::onnx
