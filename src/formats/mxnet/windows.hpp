#pragma once

#include "formats/mxnet/idioms.hpp"

// What convolutions and pools share.
namespace qfuse::mxnet {

/// An attribute with one number for each spatial axis.
inline Shape per_axis(Builder& b, std::string_view name, size_t axes, int64_t otherwise) {
  Shape numbers = b.get<Shape>(name, Shape(axes, otherwise));
  require(numbers.size() == axes, "the attribute {} must have {} numbers, not {}", name, axes, numbers.size());
  for (const int64_t number : numbers)
    require(number >= 0 && number <= INT32_MAX, "the attribute {} cannot hold {}", name, number);
  return numbers;
}

inline bool has_channels_last(Builder& b) {
  return b.choice("layout", {"NCHW", "NCW", "NCDHW", "NWC", "NHWC", "NDHWC"}).ends_with('C');
}

}  // namespace qfuse::mxnet
