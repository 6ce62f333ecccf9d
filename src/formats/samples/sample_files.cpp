#include "formats/samples/sample_files.hpp"

#include <algorithm>
#include <cctype>
#include <functional>
#include <optional>
#include <string>

#include "base/error.hpp"

namespace qfuse {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view known_kinds = ".jpg, .jpeg, .png, .npy, .npz or .rec";

std::optional<SampleFile::Kind> kind_of(const fs::path& path) {
  std::string extension = path.extension().string();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (extension == ".jpg" || extension == ".jpeg" || extension == ".png") return SampleFile::Kind::image;
  if (extension == ".npy") return SampleFile::Kind::npy;
  if (extension == ".npz") return SampleFile::Kind::npz;
  if (extension == ".rec") return SampleFile::Kind::records;
  return std::nullopt;
}

/// `above` holds the folders that lead here, since a link to one of them would lead round in circles.
void add_folder(const fs::path& folder, const fs::path& relative, std::vector<fs::path> above,
                std::vector<SampleFile>& files) {
  const fs::path real = fs::canonical(folder);
  if (std::ranges::find(above, real) != above.end()) return;
  above.push_back(real);

  std::vector<fs::directory_entry> entries{fs::directory_iterator(folder), fs::directory_iterator()};
  std::ranges::sort(entries);
  for (const fs::directory_entry& entry : entries) {
    const fs::path name = entry.path().filename();
    if (name.native().starts_with('.')) continue;
    if (entry.is_directory())
      add_folder(entry.path(), relative / name, above, files);
    else if (const auto kind = kind_of(name))
      files.push_back({entry.path(), *kind, relative / name});
  }
}

}  // namespace

std::vector<SampleFile> list_sample_files(std::span<const fs::path> paths) try {
  std::vector<SampleFile> files;
  for (const fs::path& path : paths) {
    if (fs::is_directory(fs::canonical(path))) {
      std::vector<SampleFile> found;
      add_folder(path, {}, {}, found);
      require(!found.empty(), "{} holds no {} files", path.string(), known_kinds);
      if (!std::ranges::all_of(found, &SampleFile::has_records))
        std::erase_if(found, std::mem_fn(&SampleFile::has_records));
      files.insert(files.end(), found.begin(), found.end());
    } else {
      const auto kind = kind_of(path);
      require(kind.has_value(), "{} is not a {} file", path.string(), known_kinds);
      files.push_back({path, *kind, path.filename()});
    }
  }
  return files;
} catch (const fs::filesystem_error& error) {
  fail("cannot read {}: {}", error.path1().string(), error.code().message());
}

}  // namespace qfuse
