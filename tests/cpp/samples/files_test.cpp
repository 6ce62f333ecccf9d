#include "base/files.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "samples/temporary_folder.hpp"

namespace qfuse {
namespace {

namespace fs = std::filesystem;

class Files : public InTemporaryFolder {
 protected:
  int64_t file_count() const { return std::distance(fs::directory_iterator(folder), fs::directory_iterator()); }
};

TEST_F(Files, MapsTheBytes) {
  const MappedFile file(create("a", "hello"));
  EXPECT_TRUE(std::ranges::equal(file.bytes(), std::as_bytes(std::span(std::string_view("hello")))));
  EXPECT_TRUE(MappedFile(create("empty")).bytes().empty());
}

TEST_F(Files, ErrorsNameThePathAndTheCause) {
  EXPECT_THAT([&] { MappedFile(folder / "absent"); }, refuses("absent: No such file"));
  EXPECT_THAT([&] { MappedFile{folder}; }, refuses("it is a folder"));
  EXPECT_THAT([&] { require_writable(folder / "absent/out"); }, refuses("absent/out: No such file"));
  EXPECT_THAT([&] { write_file(folder, "x"); }, refuses("it is a folder"));
}

TEST_F(Files, ReplacingKeepsThePermissions) {
  constexpr fs::perms permissions = fs::perms::owner_all | fs::perms::group_read;
  fs::permissions(create("a", "a longer text"), permissions);
  write_file(folder / "a", "new");
  EXPECT_EQ(contents("a"), "new");
  EXPECT_EQ(fs::status(folder / "a").permissions(), permissions);
  EXPECT_EQ(file_count(), 1);
}

TEST_F(Files, WritesThroughLinks) {
  fs::create_symlink("target", folder / "inner");
  fs::create_symlink(folder / "inner", folder / "outer");
  for (const char* text : {"made", "replaced"}) {
    write_file(folder / "outer", text);
    EXPECT_EQ(contents("target"), text);
    EXPECT_TRUE(fs::is_symlink(folder / "outer") && fs::is_symlink(folder / "inner"));
  }
  fs::create_symlink("loop", folder / "loop");
  EXPECT_THAT([&] { write_file(folder / "loop", ""); }, refuses("symbolic links"));
}

TEST_F(Files, WritesIntoAPipe) {
  const fs::path pipe = folder / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  const int reader = open(pipe.c_str(), O_RDONLY | O_NONBLOCK);
  write_file(pipe, "hello");
  std::string text(5, ' ');
  EXPECT_EQ(read(reader, text.data(), text.size()), 5);
  close(reader);
  EXPECT_EQ(text, "hello");
  EXPECT_TRUE(fs::is_fifo(pipe));
}

TEST_F(Files, AFailedWriteLeavesTheOldFileAndNoOther) {
  create("a", "old");
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight{1 << 20, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  EXPECT_THAT([&] { write_file(folder / "a", std::string(2 << 20, 'x')); }, refuses("File too large"));
  setrlimit(RLIMIT_FSIZE, &usual);
  require_writable(folder / "b");
  EXPECT_EQ(contents("a"), "old");
  EXPECT_EQ(file_count(), 1);
}

}  // namespace
}  // namespace qfuse
