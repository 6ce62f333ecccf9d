#include "formats/samples/recordio.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <limits>
#include <span>
#include <system_error>

#include "base/arithmetic.hpp"

namespace qfuse {
namespace {

constexpr uint32_t magic = 0xCED7230A;

enum class Piece : uint8_t { whole, first, middle, last };

struct ImageHeader {
  /// How many labels follow the header, in place of `label`.
  uint32_t label_count = 0;
  float label = 0;
  std::array<uint64_t, 2> ids{};
};

}  // namespace

RecordReader::RecordReader(const std::filesystem::path& path) : file_(path, std::ios::binary) {
  if (!file_) throw Error(std::generic_category().message(errno));
  std::error_code error;
  size_ = static_cast<int64_t>(std::filesystem::file_size(path, error));
  require(!error, "{}", error.message());
}

void RecordReader::read(void* target, int64_t count) {
  require(count <= size_ - offset_, "it is truncated");
  require(file_.read(static_cast<char*>(target), count).good(), "it could not be read to its end");
  offset_ += count;
}

/// Keeps about the first `most` bytes of a record, and returns its whole size.
int64_t RecordReader::join_pieces(std::vector<std::byte>& bytes, size_t most) {
  for (int64_t size = 0;;) {
    const int64_t start = offset_;
    std::array<uint32_t, 2> frame{};
    read(frame.data(), sizeof frame);
    require(frame[0] == magic || start > 0, "it is not in MXNet's RecordIO format");
    const auto piece = static_cast<Piece>(frame[1] >> 29);
    const int64_t length = frame[1] & ((1U << 29) - 1);
    const bool opens = piece == Piece::whole || piece == Piece::first;
    require(frame[0] == magic && piece <= Piece::last && opens == (size == 0), "it is damaged at byte {}", start);
    const int64_t end = offset_ + round_up(length, 4);
    require(end <= size_, "it is truncated: {} more bytes are needed, but {} are left", length, size_ - offset_);

    const size_t kept = bytes.size() < most ? std::min<size_t>(length, most - bytes.size()) : 0;
    bytes.resize(bytes.size() + kept);
    read(std::span(bytes).last(kept).data(), static_cast<int64_t>(kept));
    file_.seekg(offset_ = end);
    size += length;
    if (piece == Piece::whole || piece == Piece::last) return size;
    // The writer cuts a record where the magic number occurs in it, and leaves that out.
    const auto cut = std::as_bytes(std::span(&magic, 1));
    if (bytes.size() < most) bytes.insert(bytes.end(), cut.begin(), cut.end());
    size += sizeof magic;
  }
}

std::optional<RecordReader::Record> RecordReader::next_up_to(size_t most) {
  while (offset_ < size_) {
    Record record{index_++};
    const auto describe = [&] { return formatted("record {}", record.index); };
    std::vector<std::byte>& bytes = record.image;
    const int64_t size = in_context(describe, [&] { return join_pieces(bytes, most); });
    if (size == 0) continue;
    ImageHeader header;
    if (bytes.size() >= sizeof header) std::memcpy(static_cast<void*>(&header), bytes.data(), sizeof header);
    const auto image_start = static_cast<int64_t>(sizeof header + header.label_count * sizeof(float));
    if (image_start > size) fail("{}: it is not an image with its labels", describe());
    if (image_start == size) continue;  // Face data sets keep their index in such records.
    if (header.label_count == 1) std::memcpy(&header.label, &bytes[sizeof header], sizeof(float));
    if (header.label_count <= 1) record.label = header.label;
    bytes.erase(bytes.begin(), bytes.begin() + (std::ssize(bytes) < size ? std::ssize(bytes) : image_start));
    return record;
  }
  return std::nullopt;
}

std::optional<RecordReader::Record> RecordReader::next() { return next_up_to(std::numeric_limits<size_t>::max()); }

std::optional<RecordReader::Record> RecordReader::skip() { return next_up_to(sizeof(ImageHeader) + sizeof(float)); }

}  // namespace qfuse
