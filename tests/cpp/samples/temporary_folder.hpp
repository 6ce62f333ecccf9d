#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#include "base/error.hpp"

namespace qfuse {

/// A fixture with a folder of its own.
class InTemporaryFolder : public testing::Test {
 protected:
  InTemporaryFolder() { std::filesystem::create_directory(folder); }
  ~InTemporaryFolder() override { std::filesystem::remove_all(folder); }

  std::filesystem::path create(const std::filesystem::path& name, std::string_view contents = "") const {
    std::filesystem::create_directories((folder / name).parent_path());
    std::ofstream(folder / name, std::ios::binary) << contents;
    return folder / name;
  }

  std::string contents(const std::filesystem::path& name) const {
    return (std::ostringstream() << std::ifstream(folder / name, std::ios::binary).rdbuf()).str();
  }

  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / std::format("qfuse-test-{:08x}", std::random_device()());
};

/// Matches a function that throws an Error with `part` in its message.
inline auto refuses(const std::string& part) { return testing::ThrowsMessage<Error>(testing::HasSubstr(part)); }

}  // namespace qfuse
