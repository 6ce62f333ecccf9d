#pragma once

#include <vector>

#include "graph/type.hpp"

// What the type inference of several operators asks of its inputs. Each function refuses what does not pass.

namespace qfuse::ops {

/// The type of an input whose elements we can compute with, as they are stored.
const Type& computable(const Operands& in, int64_t index);
/// The same, but not booleans.
const Type& numbers(const Operands& in, int64_t index);
const Type& floats(const Operands& in, int64_t index);
const Type& of_dtype(const Operands& in, int64_t index, DType dtype);
const Type& integers(const Operands& in, int64_t index);
/// A float32 input of [batch, channels, ...].
const Type& with_channels(const Operands& in);

void require_one_of(std::string_view attribute, std::string_view value, std::initializer_list<std::string_view> known);
void require_shape(const Type& type, const Dims& shape, std::string_view role);
void require_same_elements(const Type& a, const Type& b);
void require_one_element(const Type& type, std::string_view role);
/// A list with one element for each channel, such as a bias.
void require_per_channel(const Operands& in, int64_t index, const Dim& channels, std::string_view role,
                         DType dtype = DType::f32);
/// `part` must broadcast to `whole` without making it larger.
void require_broadcasts_to(const Type& part, const Dims& whole, std::string_view role);

/// Counts negative axes from the end, and refuses one that is out of range or repeats.
std::vector<int64_t> normalize_axes(std::vector<int64_t> axes, int64_t rank);
/// The axes that an optional constant input lists, or else the first `count`.
std::vector<int64_t> axes_or_first(const Operands& in, int64_t index, int64_t count);

/// Counts a negative index from the end, and refuses one that is out of range.
inline int64_t checked_index(int64_t index, int64_t size) {
  require(index >= -size && index < size, "index {} is out of range for a size of {}", index, size);
  return index < 0 ? index + size : index;
}

}  // namespace qfuse::ops
