#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "base/layout.hpp"
#include "runtime/program.hpp"

namespace qfuse {

/// A stretch of memory that holds one value, or several that are views of each other or parts of a concat.
struct Buffer {
  enum class Home : uint8_t { arena, input, output, constant };

  Home home = Home::arena;
  int64_t bytes = 0;
  /// Its offset in the arena, or the index of the input or the output.
  int64_t place = 0;
  Tensor constant{};
  /// The first and the last step that touch it.
  int64_t first_step = -1;
  int64_t last_step = -1;
  /// A buffer of the same size whose place it may take, if that dies in the step that first writes this one.
  /// It stays set only if the place was taken.
  std::optional<int64_t> may_overwrite{};
};

/// Where a value lies.
struct Placed {
  int64_t buffer = 0;
  DType dtype = DType::f32;
  Layout layout;

  int64_t byte_offset() const { return layout.offset * size_of(dtype); }
};

/// What differs from one run of a plan to the next.
struct Frame {
  /// The start of each buffer.
  std::byte* const* buffers = nullptr;
  const RunHooks* hooks = nullptr;

  /// The value's first element.
  template <class T = std::byte>
  T* at(const Placed& value) const {
    return reinterpret_cast<T*>(buffers[value.buffer] + value.byte_offset());
  }
  /// For a value that is dense and row-major.
  Tensor tensor(const Placed& value) const { return Tensor::borrow(value.dtype, value.layout.shape, at(value)); }
};

struct Step {
  StepInfo info;
  /// Empty where there is nothing to do.
  std::function<void(const Frame&)> run{};
};

/// Everything that a run on inputs of certain shapes does. It never changes.
struct Plan {
  std::vector<Step> steps;
  std::vector<Buffer> buffers;
  /// Dense and row-major, each in a buffer of its own.
  std::vector<Placed> outputs;
  int64_t arena_bytes = 0;
  /// Of the constants that it does not share with the graph.
  int64_t own_constant_bytes = 0;
};

}  // namespace qfuse
