#include "formats/samples/npz.hpp"

#include <miniz/miniz.h>

namespace qfuse {
namespace {

constexpr std::string_view suffix = ".npy";
constexpr uint64_t best_deflate_ratio = 1032;

struct Zip : mz_zip_archive {
  Zip() : mz_zip_archive{} {}
  ~Zip() { mz_zip_end(this); }
  Zip(const Zip&) = delete;
  Zip& operator=(const Zip&) = delete;

  void check(bool succeeded, std::string_view problem = "it is truncated or damaged") {
    if (!succeeded) fail("{} (zip: {})", problem, mz_zip_get_error_string(mz_zip_get_last_error(this)));
  }

  mz_zip_archive_file_stat member(size_t index) {
    mz_zip_archive_file_stat status{};
    check(mz_zip_reader_file_stat(this, index, &status));
    return status;
  }
};

}  // namespace

struct NpzReader::Archive : Zip {
  uint64_t size() const { return m_archive_size; }
};

/// Unpacks one member of the archive as it is read.
class NpzReader::Member {
 public:
  Member(std::shared_ptr<Archive> archive, size_t index) : archive_(std::move(archive)) {
    left_ = archive_->member(index).m_uncomp_size;
    require(left_ / best_deflate_ratio <= archive_->size(), "it is damaged: it claims to unpack to {} bytes", left_);
    state_.reset(mz_zip_reader_extract_iter_new(archive_.get(), index, 0));
    archive_->check(state_ != nullptr);
  }

  int64_t left() const { return static_cast<int64_t>(left_); }

  void read(std::span<std::byte> bytes) {
    archive_->check(mz_zip_reader_extract_iter_read(state_.get(), bytes.data(), bytes.size()) == bytes.size());
    left_ -= bytes.size();
    if (left_ > 0) return;
    // miniz compares the checksum on closing, once it has been asked to read past the end.
    std::byte beyond{};
    mz_zip_reader_extract_iter_read(state_.get(), &beyond, 1);
    require(mz_zip_reader_extract_iter_free(state_.release()), "it is damaged: its checksum is wrong");
  }

 private:
  std::shared_ptr<Archive> archive_;
  std::unique_ptr<mz_zip_reader_extract_iter_state, decltype(&mz_zip_reader_extract_iter_free)> state_{
      nullptr, mz_zip_reader_extract_iter_free};
  uint64_t left_ = 0;
};

NpzReader::NpzReader(const std::filesystem::path& path) : archive_(std::make_shared<Archive>()) {
  archive_->check(mz_zip_reader_init_file(archive_.get(), path.c_str(), 0), "it is not a complete .npz file");
  for (size_t index = 0; index < mz_zip_reader_get_num_files(archive_.get()); ++index) {
    std::string& name = names_.emplace_back(archive_->member(index).m_filename);
    if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
  }
}

NpyReader NpzReader::open(size_t index) const {
  auto member = std::make_shared<Member>(archive_, index);
  return NpyReader({member->left(), [member](std::span<std::byte> bytes) { member->read(bytes); }});
}

std::string write_npz(const NamedTensors& arrays) {
  constexpr std::string_view problem = "the arrays cannot be packed";
  Zip zip;
  zip.check(mz_zip_writer_init_heap(&zip, 0, 0), problem);
  for (const auto& [name, tensor] : arrays) {
    std::string member = name + std::string(suffix);
    member.erase(0, member.find_first_not_of('/'));
    const std::string contents = write_npy(tensor);
    zip.check(mz_zip_writer_add_mem(&zip, member.c_str(), contents.data(), contents.size(), MZ_NO_COMPRESSION),
              problem);
  }
  void* bytes = nullptr;
  size_t size = 0;
  zip.check(mz_zip_writer_finalize_heap_archive(&zip, &bytes, &size), problem);
  const std::unique_ptr<void, decltype(&mz_free)> owner(bytes, mz_free);
  return {static_cast<const char*>(bytes), size};
}

}  // namespace qfuse
