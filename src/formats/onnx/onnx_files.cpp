#include "formats/onnx/onnx_files.hpp"

#include <algorithm>

#include "formats/onnx/onnx.hpp"

namespace qfuse {
namespace {

namespace fs = std::filesystem;

fs::path folder_of(const fs::path& file) { return fs::weakly_canonical(fs::absolute(file).parent_path()); }

bool is_within(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

bool is_taken(const fs::path& path) {
  std::error_code unreadable;
  return fs::exists(fs::symlink_status(path, unreadable));
}

/// Where the links to a model's data may lead. In a Hugging Face cache, the model and its data are links into the
/// repository's `blobs`, whose entries may be links into the whole cache's.
std::vector<fs::path> homes_of(const fs::path& model) {
  if (!fs::is_symlink(model)) return {folder_of(model)};
  const fs::path blobs = folder_of(folder_of(model) / fs::read_symlink(model));
  return {folder_of(model), folder_of(link_target(model)), blobs, blobs.parent_path().parent_path() / "blobs"};
}

/// Empty for what is not an ONNX model.
OnnxHeader header_of(const fs::path& file) {
  try {
    return read_onnx_header(MappedFile(file).bytes());
  } catch (const Error&) {
    return {};
  }
}

std::string data_name(const fs::path& model, int attempt) {
  return model.filename().string() + (attempt > 0 ? formatted(".{}.data", attempt) : ".data");
}

/// The data that an earlier save wrote for the file at `model`, unless a copy of that file needs it too.
fs::path disposable_data(const fs::path& model) {
  const OnnxHeader header = header_of(model);
  if (header.producer != "qfuse" || header.locations.size() != 1) return {};
  const std::string& name = header.locations[0];
  if (!name.starts_with(model.filename().string() + ".") || !name.ends_with(".data") || name.find('/') != name.npos)
    return {};
  std::error_code error;
  for (const fs::directory_entry& other : fs::directory_iterator(folder_of(model), error))
    if (other.path() != folder_of(model) / name && !fs::equivalent(other, model, error) &&
        std::ranges::count(header_of(other).locations, name) > 0)
      return {};
  return folder_of(model) / name;
}

/// The data comes first, under a name that nothing uses, so that replacing the model's file switches both at once.
int64_t write_files(const OnnxFiles& files, const fs::path& model, const fs::path& data) {
  int64_t size = std::ssize(files.model);
  std::vector<std::string_view> pieces;
  for (const Tensor& piece : files.data) {
    pieces.emplace_back(reinterpret_cast<const char*>(piece.data()), piece.byte_size());
    size += piece.byte_size();
  }
  if (!pieces.empty()) write_companion(data, pieces, model);
  try {
    write_file(model, files.model);
  } catch (const Error&) {
    if (std::error_code ignored; !pieces.empty()) fs::remove(data, ignored);
    throw;
  }
  return size;
}

}  // namespace

std::span<const std::byte> DataFiles::find(const std::string& location) {
  const fs::path relative(location);
  require(relative.is_relative() && std::count(relative.begin(), relative.end(), "..") == 0 &&
              location.find('\0') == location.npos,
          "'{}' is not a path inside the model's folder", location);
  fs::path path = folder_of(model_) / relative;
  if (const fs::path other = folder_of(link_target(model_)) / relative; !is_taken(path) && is_taken(other))
    path = other;
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  require(!error, "cannot read {}: {}", path.string(), error.message());
  require(std::ranges::any_of(homes_of(model_), [&](const fs::path& home) { return is_within(real, home); }),
          "'{}' is a link to {}, outside the model's folder", location, real.string());
  return files_.try_emplace(real, real).first->second.bytes();
}

int64_t save_onnx(const Graph& graph, const fs::path& path, bool external_data) {
  require_writable(path);
  const fs::path model = link_target(path);
  const fs::path folder = folder_of(model);
  const fs::path replaced = disposable_data(model);
  std::string name = data_name(model, 0);
  for (int attempt = 1; is_taken(folder / name) || is_taken(folder_of(path) / name); ++attempt)
    name = data_name(model, attempt);
  const OnnxFiles files = write_onnx(graph, name, external_data);
  const int64_t size = write_files(files, path, folder / name);

  std::error_code error;
  if (replaced.empty() || replaced == folder / name || !fs::remove(replaced, error) || files.data.empty()) return size;
  // The old name is free now. A second name for the new data lets the model move back to it.
  fs::create_hard_link(folder / name, replaced, error);
  if (error) return size;
  const std::string renamed = write_onnx(graph, replaced.filename().string(), true).model;
  write_file(path, renamed);
  fs::remove(folder / name, error);
  return size - std::ssize(files.model) + std::ssize(renamed);
}

}  // namespace qfuse
