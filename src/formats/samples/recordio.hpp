#pragma once

#include <cstddef>
#include <filesystem>
#include <fstream>
#include <optional>
#include <vector>

namespace qfuse {

/// Reads the images of one of MXNet's RecordIO files front to back, holding one at a time.
class RecordReader {
 public:
  struct Record {
    /// Its place in the file, counting the records without an image too.
    int64_t index = 0;
    /// Absent where it has several, such as boxes or the letters of a text.
    std::optional<float> label{};
    /// Still encoded.
    std::vector<std::byte> image{};
  };

  explicit RecordReader(const std::filesystem::path& path);

  /// The next record that has an image.
  std::optional<Record> next();
  /// The same without the image, which is not read.
  std::optional<Record> skip();

 private:
  std::optional<Record> next_up_to(size_t most);
  int64_t join_pieces(std::vector<std::byte>& bytes, size_t most);
  void read(void* target, int64_t count);

  std::ifstream file_;
  int64_t size_ = 0;
  int64_t offset_ = 0;
  int64_t index_ = 0;
};

}  // namespace qfuse
