#pragma once

#include "base/arithmetic.hpp"
#include "base/byte_map.hpp"
#include "base/cpu.hpp"
#include "kernels/kernel.hpp"

namespace qfuse::kernels {

/// A ByteMap, ready for one instruction set.
class ByteMapper {
 public:
  ByteMapper(ByteMap map, Isa isa);

  void operator()(Rows<const std::byte> input, Rows<std::byte> output, Range rows, Range channels) const {
    run_(map_, input, output, rows, channels);
  }
  /// For bytes that a layer has just stored, if it has a map at all.
  void in_place(Rows<std::byte> bytes, Range rows, Range channels) const {
    if (!map_.empty()) run_(map_, {bytes.data, bytes.stride}, bytes, rows, channels);
  }

 private:
  ByteMap map_;
  void (*run_)(const ByteMap&, Rows<const std::byte>, Rows<std::byte>, Range, Range);
};

Kernel plan_byte_map(const ByteMap& map, int64_t rows, int64_t channels, Isa isa, int threads);

}  // namespace qfuse::kernels
