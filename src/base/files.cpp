#include "base/files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>

#include "base/error.hpp"

namespace qfuse {
namespace {

namespace fs = std::filesystem;

void check(bool succeeded) {
  if (!succeeded) throw Error(std::generic_category().message(errno));
}

class Descriptor {
 public:
  Descriptor(const fs::path& path, int flags) : number_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {
    check(number_ >= 0);
  }
  ~Descriptor() { close(number_); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int number() const { return number_; }

  void write_all(std::string_view contents) const {
    while (!contents.empty()) {
      const ssize_t written = write(number_, contents.data(), contents.size());
      check(written >= 0 || errno == EINTR);
      if (written > 0) contents.remove_prefix(written);
    }
  }

  /// Writes through to the disk, and takes the permissions of `like` if that exists.
  void fill(std::span<const std::string_view> pieces, fs::file_status like) const {
    if (fs::exists(like)) check(fchmod(number_, static_cast<mode_t>(like.permissions())) == 0);
    for (const std::string_view piece : pieces) write_all(piece);
    check(fsync(number_) == 0);
  }

 private:
  int number_;
};

/// The file that a write to some path ends up in.
struct Destination {
  fs::path path;
  fs::file_status status;

  explicit Destination(const fs::path& given) : path(given) {
    require(!path.empty(), "the path is empty");
    std::error_code error;
    status = fs::status(path, error);
    require(fs::status_known(status), "{}", error.message());
    require(!fs::is_directory(status), "it is a folder");
    if (fs::exists(status)) check(access(path.c_str(), W_OK) == 0);
    if (!is_stream()) path = link_target(path);
  }

  /// A device or a pipe, which must be written to and not replaced.
  bool is_stream() const { return fs::is_other(status); }
};

/// A new file beside the destination, which takes its place only once it is complete.
class Draft {
 public:
  explicit Draft(const Destination& destination)
      : destination_(destination),
        path_(destination.path.parent_path() / formatted(".qfuse-{:08x}.tmp", std::random_device()())),
        file_(path_, O_WRONLY | O_CREAT | O_EXCL) {}
  ~Draft() { unlink(path_.c_str()); }

  void publish(std::string_view contents) const {
    file_.fill({&contents, 1}, destination_.status);
    check(rename(path_.c_str(), destination_.path.c_str()) == 0);
  }

 private:
  const Destination& destination_;
  fs::path path_;
  Descriptor file_;
};

template <class Work>
void with_destination(const fs::path& path, const Work& work) {
  in_context([&] { return "cannot write " + path.string(); }, [&] { work(Destination(path)); });
}

std::span<const std::byte> map_file(const fs::path& path) {
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);  // Opening a pipe would otherwise wait for a writer.
  struct stat status{};
  check(fstat(file.number(), &status) == 0);
  require(S_ISREG(status.st_mode), "it is {}", S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  if (status.st_size == 0) return {};
  const void* mapping = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  check(mapping != MAP_FAILED);
  return {static_cast<const std::byte*>(mapping), static_cast<size_t>(status.st_size)};
}

}  // namespace

MappedFile::MappedFile(const fs::path& path)
    : bytes_(in_context([&] { return "cannot read " + path.string(); }, [&] { return map_file(path); })) {}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void write_file(const fs::path& path, std::string_view contents) {
  with_destination(path, [&](const Destination& destination) {
    if (destination.is_stream()) return Descriptor(destination.path, O_WRONLY).write_all(contents);
    Draft(destination).publish(contents);
  });
}

void write_companion(const fs::path& path, std::span<const std::string_view> pieces, const fs::path& owner) {
  with_destination(owner, [&](const Destination& destination) {
    require(!destination.is_stream(), "it needs a second file beside it, so it cannot be a device or a pipe");
    const Descriptor file(path, O_WRONLY | O_CREAT | O_EXCL);
    try {
      file.fill(pieces, destination.status);
    } catch (const Error&) {
      unlink(path.c_str());
      throw;
    }
  });
}

fs::path link_target(fs::path path) {
  constexpr int most_links = 40;  // As in Linux.
  std::error_code absent;
  for (int link = 0; link < most_links && fs::is_symlink(path, absent); ++link)
    path = path.parent_path() / fs::read_symlink(path);
  return path;
}

void require_writable(const fs::path& path) {
  with_destination(path, [](const Destination& destination) {
    if (!destination.is_stream()) const Draft trial(destination);
  });
}

}  // namespace qfuse
