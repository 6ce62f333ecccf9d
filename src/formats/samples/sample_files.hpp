#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

namespace qfuse {

struct SampleFile {
  enum class Kind : uint8_t { image, npy, npz, records };

  std::filesystem::path path;
  Kind kind = Kind::image;
  /// Its path within the folder that was given, or else its name.
  std::filesystem::path relative;

  bool has_records() const { return kind == Kind::records; }
};

/// The files that `paths` name, in that order. A folder stands for the images and arrays anywhere below it, sorted,
/// without hidden files and files of other kinds. Its RecordIO files count only if it has none of those, since they are
/// usually made from the images beside them.
std::vector<SampleFile> list_sample_files(std::span<const std::filesystem::path> paths);

}  // namespace qfuse
