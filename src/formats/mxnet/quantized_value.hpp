#pragma once

#include <optional>

#include "formats/mxnet/builder.hpp"

namespace qfuse::mxnet {

/// What MXNet holds as integers with a minimum and a maximum. Between quantized nodes we hand on the real numbers in
/// place of the integers, and leave the rounding to `apply_ranges`.
///
/// The bounds also tell the sign: the minimum is the constant 0 just where MXNet has uint8. They are infinite where it
/// finds them in each run.
struct QuantizedValue {
  Value* real = nullptr;
  Value* min = nullptr;
  Value* max = nullptr;

  static QuantizedValue of(Builder& b, Value* real, std::optional<RealRange> range, bool is_unsigned);
  static QuantizedValue of(Builder& b, Value* real, Value* min, Value* max, bool is_unsigned);
  /// From the node's input `data`, with its bounds at `bounds` and the input after.
  static QuantizedValue read(Builder& b, size_t data, size_t bounds);

  bool is_unsigned() const;
  /// Absent unless it is known before a run.
  std::optional<RealRange> range() const;
  /// The node's three outputs. They hold true integers, of 32 bits if `wide`, where others than quantized nodes see
  /// them.
  Values outputs(Builder& b, bool wide = false) const;
};

/// The real numbers in a node's inputs, which are `count` quantized values and then the bounds of each.
Values real_inputs(Builder& b, size_t count);

/// The attributes that a quantized node has beside those of its float operator.
class OutputSettings {
 public:
  explicit OutputSettings(Builder& b);

  const std::optional<RealRange>& range() const { return range_; }
  bool is_float() const { return is_float_; }
  /// Marks the node as INT8, and returns its outputs.
  Values finish(Value* real, bool is_unsigned = false) const;

 private:
  Builder& b_;
  std::optional<RealRange> range_;
  bool is_float_;
};

/// Whether anything but a quantized node would see the node's integers or their bounds.
bool shows_integers(const Builder& b);

}  // namespace qfuse::mxnet
