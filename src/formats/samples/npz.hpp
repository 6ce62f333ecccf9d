#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "formats/samples/npy.hpp"

namespace qfuse {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// A zip archive of .npy files, stored or compressed.
class NpzReader {
 public:
  explicit NpzReader(const std::filesystem::path& path);

  const std::vector<std::string>& names() const { return names_; }
  /// A reader of the array `names()[index]`, which keeps the archive open.
  NpyReader open(size_t index) const;

 private:
  struct Archive;
  class Member;

  std::shared_ptr<Archive> archive_;
  std::vector<std::string> names_;
};

/// The contents of a .npz file. Names lose their leading slashes, which zip forbids.
std::string write_npz(const NamedTensors& arrays);

}  // namespace qfuse
