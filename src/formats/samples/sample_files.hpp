#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

namespace qfuse {

struct SampleFile {
  enum class Kind : uint8_t { image, npy, npz };

  std::filesystem::path path;
  Kind kind = Kind::image;
  /// Its path within the folder that was given, or else its name.
  std::filesystem::path relative;
};

/// The files that `paths` name, in that order. A folder stands for the images and arrays anywhere below it, sorted,
/// without hidden files and files of other kinds.
std::vector<SampleFile> list_sample_files(std::span<const std::filesystem::path> paths);

}  // namespace qfuse
