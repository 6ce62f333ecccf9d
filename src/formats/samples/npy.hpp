#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>

#include "base/tensor.hpp"

namespace qfuse {

/// Bytes that are read once, front to back.
struct ByteStream {
  int64_t size = 0;
  /// Fills the whole span, or throws.
  std::function<void(std::span<std::byte>)> read;
};

/// Reads an array in NumPy's .npy format piece by piece, so that a large one is never in memory whole.
class NpyReader {
 public:
  /// Reads the header, and refuses one that promises more elements than the stream holds.
  explicit NpyReader(ByteStream stream);
  static NpyReader open(const std::filesystem::path& path);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }

  /// The next elements in row-major order, as many as fill `shape`.
  Tensor read(Shape shape);

 private:
  void read_bytes(std::span<std::byte> bytes);
  void parse_header(std::string_view header);
  Tensor read_as_stored(Shape shape);

  ByteStream stream_;
  DType dtype_ = DType::f32;
  Shape shape_;
  bool big_endian_ = false;
  bool fortran_order_ = false;
  /// What is left of an array in Fortran order, whose rows are spread over the whole file.
  Tensor reordered_;
};

/// The contents of a .npy file.
std::string write_npy(const Tensor& tensor);

}  // namespace qfuse
