#include "formats/samples/npy.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "base/arithmetic.hpp"
#include "base/strided.hpp"
#include "formats/samples/parse.hpp"

namespace qfuse {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr uint32_t longest_header = 1 << 16;

// NumPy's type codes, in the order of DType. It has none for bfloat16; "b2" is MXNet's.
constexpr auto type_codes =
    std::to_array<std::string_view>({"f4", "f8", "f2", "b2", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1"});

/// The header is a Python dictionary. Returns what follows one of its keys.
std::string_view after_key(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(formatted("'{}'", key)));
  require(colon != std::string_view::npos, "its header has no '{}'", key);
  return trim(header.substr(colon + 1));
}

std::string_view enclosed(std::string_view text, char open, char close) {
  const size_t end = text.find(close, 1);
  require(text.starts_with(open) && end != std::string_view::npos, "its header is damaged");
  return text.substr(1, end - 1);
}

}  // namespace

NpyReader::NpyReader(ByteStream stream) : stream_(std::move(stream)) {
  std::array<char, magic.size() + 2> start{};
  read_bytes(std::as_writable_bytes(std::span(start)));
  require(std::string_view(start.data(), magic.size()) == magic, "it is not in NumPy's .npy format");
  const int version = start[magic.size()];
  require(version >= 1 && version <= 3, "version {} of the .npy format is not supported", version);

  uint32_t length = 0;
  read_bytes(std::as_writable_bytes(std::span(&length, 1)).first(version == 1 ? 2 : 4));
  require(length <= longest_header, "its header is damaged");
  std::string header(length, '\0');
  read_bytes(std::as_writable_bytes(std::span(header)));
  parse_header(header);

  const int64_t needed = checked_multiply(element_count(shape_), size_of(dtype_));
  require(needed <= stream_.size, "it is truncated: {}{} takes {} bytes, but it holds {}", dtype_, bracketed(shape_),
          needed, stream_.size);
}

NpyReader NpyReader::open(const std::filesystem::path& path) {
  std::error_code error;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(path, error));
  require(!error, "{}", error.message());
  auto file = std::make_shared<std::ifstream>(path, std::ios::binary);
  if (!*file) throw Error(std::generic_category().message(errno));
  return NpyReader({size, [file](std::span<std::byte> bytes) {
                      file->read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
                      require(file->good(), "it could not be read to its end");
                    }});
}

void NpyReader::parse_header(std::string_view header) {
  require(!after_key(header, "descr").starts_with('['), "it holds records, not plain numbers");
  const std::string_view type = enclosed(after_key(header, "descr"), '\'', '\'');
  require(type.size() > 1, "its header is damaged");
  require(type[1] != 'O', "it holds pickled Python objects, which are never loaded; save an array of numbers");
  const auto* code = std::ranges::find(type_codes, type.substr(1));
  require(code != type_codes.end(), "its elements of type '{}' are not supported", type);
  dtype_ = static_cast<DType>(code - type_codes.begin());
  big_endian_ = type[0] == '>';
  fortran_order_ = after_key(header, "fortran_order").starts_with("True");
  shape_ = parse_list<int64_t>(enclosed(after_key(header, "shape"), '(', ')'));
}

void NpyReader::read_bytes(std::span<std::byte> bytes) {
  require(std::ssize(bytes) <= stream_.size, "it is truncated");
  stream_.size -= std::ssize(bytes);
  if (!bytes.empty()) stream_.read(bytes);
}

Tensor NpyReader::read_as_stored(Shape shape) {
  Tensor tensor(dtype_, std::move(shape));
  const std::span<std::byte> bytes(tensor.data(), tensor.byte_size());
  read_bytes(bytes);
  if (big_endian_)
    for (size_t at = 0, width = size_of(dtype_); at < bytes.size(); at += width)
      std::ranges::reverse(bytes.subspan(at, width));
  if (dtype_ == DType::boolean)
    for (std::byte& flag : bytes) flag = std::min(flag, std::byte{1});
  return tensor;
}

Tensor NpyReader::read(Shape shape) {
  if (!fortran_order_) return read_as_stored(std::move(shape));
  if (!reordered_) {
    AxisOrder order = row_major(std::ssize(shape_));
    std::ranges::reverse(order);
    reordered_ =
        gather_elements(read_as_stored(shape_), Layout::dense(shape_, order)).reshaped({element_count(shape_)});
  }
  const int64_t count = element_count(shape);
  const Tensor piece = reordered_.rows(0, count);
  reordered_ = reordered_.rows(count, reordered_.size());
  return piece.reshaped(std::move(shape));
}

std::string write_npy(const Tensor& tensor) {
  const std::string_view code = type_codes[static_cast<size_t>(tensor.dtype())];
  require(tensor.dtype() != DType::bf16, "NumPy has no type for {}", tensor.dtype());
  std::string header = formatted("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}", code,
                                 join(tensor.shape()), tensor.rank() == 1 ? "," : "");
  // The format asks for elements that start at a multiple of 64 bytes.
  constexpr int64_t before_header = magic.size() + 4;
  header.resize(round_up(before_header + std::ssize(header) + 1, 64) - before_header, ' ');
  header.back() = '\n';

  std::string file(magic);
  file += {1, 0, static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256)};
  file += header;
  file.append(reinterpret_cast<const char*>(tensor.data()), tensor.byte_size());
  return file;
}

}  // namespace qfuse
