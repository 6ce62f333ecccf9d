#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>

namespace qfuse {

/// A file's bytes, read-only. Keep it only while parsing: a file that is overwritten changes under its mapping.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::span<const std::byte> bytes() const { return bytes_; }

 private:
  std::span<const std::byte> bytes_;
};

/// The file appears whole or not at all, and one that was there survives a failure.
void write_file(const std::filesystem::path& path, std::string_view contents);

/// Writes a new file that belongs to `owner`, with its permissions if that exists. A failure leaves nothing behind.
void write_companion(const std::filesystem::path& path, std::span<const std::string_view> pieces,
                     const std::filesystem::path& owner);

/// Where a chain of symbolic links ends, even if nothing is there yet.
std::filesystem::path link_target(std::filesystem::path path);

/// Refuses a path that `write_file` could not write, so that a long job fails before it starts.
void require_writable(const std::filesystem::path& path);

}  // namespace qfuse
