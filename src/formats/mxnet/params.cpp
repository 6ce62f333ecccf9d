#include "formats/mxnet/params.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/files.hpp"
#include "formats/samples/npz.hpp"

namespace qfuse::mxnet {
namespace {

constexpr int64_t highest_rank = 64;

std::string default_name(size_t index) { return formatted("arr_{}", index); }

/// Makes the sparse arrays of one file dense. Their zeros take no bytes there, so only a limit keeps a damaged shape
/// from taking all memory.
class SparseExpander {
 public:
  explicit SparseExpander(int64_t file_size) : allowed_(std::max<int64_t>(256 << 20, file_size * 1024)) {}

  Tensor from_rows(const Shape& shape, const Tensor& values, const Tensor& row_numbers) {
    const std::vector<int64_t> rows = to_indices(row_numbers);
    require(!shape.empty(), "a sparse array has no axes");
    Tensor dense = zeros(values.dtype(), shape);
    require(values.size() == checked_multiply(std::ssize(rows), element_count(std::span(shape).subspan(1))),
            "{} is not {} rows of {}", values, rows.size(), dense);
    const std::byte* next = values.data();
    for (const int64_t row : rows) {
      require(row >= 0 && row < shape[0], "{} has no row {}", dense, row);
      const Tensor target = dense.rows(row, row + 1);
      std::memcpy(target.data(), next, target.byte_size());
      next += target.byte_size();
    }
    return dense;
  }

  Tensor from_csr(const Shape& shape, const Tensor& values, const Tensor& row_starts, const Tensor& column_numbers) {
    const std::vector<int64_t> starts = to_indices(row_starts);
    const std::vector<int64_t> columns = to_indices(column_numbers);
    require(shape.size() == 2, "a CSR array has the shape {}", bracketed(shape));
    Tensor dense = zeros(values.dtype(), shape);
    require(values.size() == std::ssize(columns), "it has {} values in {} columns", values.size(), columns.size());
    if (columns.empty()) return dense;  // MXNet may then leave the rows' starts unwritten.
    require(std::ssize(starts) - 1 == shape[0] && starts.front() == 0 && starts.back() == values.size() &&
                std::ranges::is_sorted(starts),
            "the starts of its rows are damaged");
    const int64_t width = size_of(values.dtype());
    for (int64_t row = 0; row < shape[0]; ++row)
      for (int64_t i = starts[row]; i < starts[row + 1]; ++i) {
        require(columns[i] >= 0 && columns[i] < shape[1], "{} has no column {}", dense, columns[i]);
        std::memcpy(dense.data() + (row * shape[1] + columns[i]) * width, values.data() + i * width, width);
      }
    return dense;
  }

  static std::vector<int64_t> to_indices(const Tensor& tensor) {
    require(is_integer(tensor.dtype()), "its indices are {}", tensor.dtype());
    return tensor.to_vector<int64_t>();
  }

 private:
  Tensor zeros(DType dtype, const Shape& shape) {
    const int64_t bytes = checked_multiply(element_count(shape), size_of(dtype));
    require(bytes <= allowed_, "the sparse {}{} would take {} bytes as a dense array, too many for a file of this size",
            dtype, bracketed(shape), bytes);
    allowed_ -= bytes;
    return Tensor::zeros(dtype, shape);
  }

  int64_t allowed_;
};

/// The format of MXNet 0.x and 1.x: arrays back to back, and then their names.
class ListReader {
 public:
  explicit ListReader(std::span<const std::byte> bytes) : left_(bytes), expander_(std::ssize(bytes)) {}

  NamedTensors read() {
    take(16);  // The magic number and a reserved word.
    NamedTensors arrays;
    for (uint64_t i = 0, count = number<uint64_t>(); i < count; ++i)
      arrays.emplace_back(default_name(i), in_context([&] { return formatted("array {} of {}", i + 1, count); },
                                                      [&] { return array(); }));
    const auto names = number<uint64_t>();
    if (names == 0) return arrays;
    require(names == arrays.size(), "it has {} names for {} arrays", names, arrays.size());
    for (auto& [name, tensor] : arrays) {
      const std::span<const std::byte> text = take(number<uint64_t>());
      name.assign(reinterpret_cast<const char*>(text.data()), text.size());
    }
    return arrays;
  }

 private:
  static constexpr uint32_t version_1 = 0xF993FAC8;
  static constexpr uint32_t version_2 = version_1 + 1;
  static constexpr uint32_t version_3 = version_1 + 2;
  /// Each kind's number is also that of its index arrays.
  enum Storage : uint8_t { dense, row_sparse, csr };

  std::span<const std::byte> take(uint64_t count) {
    require(count <= left_.size(), "it is truncated: {} more bytes are needed, but {} are left", count, left_.size());
    const std::span<const std::byte> taken = left_.first(count);
    left_ = left_.subspan(count);
    return taken;
  }

  template <class T>
  T number() {
    T value{};
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  template <class Size>
  Shape sizes(int64_t rank) {
    require(rank >= -1 && rank <= highest_rank, "it is damaged: it claims {} axes", rank);
    if (rank == -1) return {-1};  // As unknown as a shape with such a size.
    Shape shape(rank);
    for (int64_t& size : shape) size = number<Size>();
    return shape;
  }

  Shape shape() { return sizes<int64_t>(number<int32_t>()); }
  DType dtype() { return dtype_of_code(number<int32_t>()); }

  Tensor elements(DType dtype, const Shape& shape) {
    const std::span<const std::byte> bytes = take(checked_multiply(element_count(shape), size_of(dtype)));
    Tensor tensor(dtype, shape);
    if (dtype == DType::boolean)
      std::ranges::transform(bytes, tensor.data(), [](std::byte flag) { return std::min(flag, std::byte{1}); });
    else
      std::ranges::copy(bytes, tensor.data());
    return tensor;
  }

  /// No tensor for a placeholder.
  Tensor array() {
    const auto first = number<uint32_t>();
    const int32_t storage = first == version_2 || first == version_3 ? number<int32_t>() : dense;
    require(storage >= -1 && storage <= csr, "it has the unknown storage type {}", storage);
    const Shape stored_shape = storage > dense ? shape() : Shape();
    const Shape full_shape = first >= version_1 && first <= version_3 ? shape() : sizes<uint32_t>(first);
    if (first == version_3 ? std::ranges::count(full_shape, -1) > 0 : full_shape.empty() || full_shape == Shape{-1})
      return {};
    take(8);  // The device.
    const DType type = dtype();
    if (storage <= dense) return elements(type, full_shape);

    std::vector<std::pair<DType, Shape>> index_types(storage);
    for (auto& index_type : index_types) index_type = {dtype(), shape()};
    const Tensor values = elements(type, stored_shape);
    std::vector<Tensor> indices;
    indices.reserve(index_types.size());
    for (const auto& [index_dtype, index_shape] : index_types) indices.push_back(elements(index_dtype, index_shape));
    return storage == csr ? expander_.from_csr(full_shape, values, indices[0], indices[1])
                          : expander_.from_rows(full_shape, values, indices[0]);
  }

  std::span<const std::byte> left_;
  SparseExpander expander_;
};

Tensor read_whole(NpyReader reader) { return reader.read(reader.shape()); }

/// The format of MXNet 2: a .npz file, in which a sparse array is a folder.
NamedTensors read_archive(const std::filesystem::path& path, int64_t file_size) {
  const NpzReader archive(path);
  std::map<std::string, size_t> members;
  for (size_t i = 0; i < archive.names().size(); ++i)
    if (!archive.names()[i].ends_with('/')) members[archive.names()[i]] = i;
  const auto take = [&](const std::string& name) {
    const auto member = members.extract(name);
    require(!member.empty(), "it has no array '{}'", name);
    return in_context([&] { return formatted("array '{}'", name); },
                      [&] { return read_whole(archive.open(member.mapped())); });
  };

  NamedTensors arrays;
  SparseExpander expander(file_size);
  constexpr std::string_view mark = "/format";
  for (const std::string& member : archive.names()) {
    if (!member.ends_with(mark)) continue;
    const std::string name = member.substr(0, member.size() - mark.size());
    if (!members.contains(name + "/indices")) continue;
    members.erase(member);
    const Tensor sizes = take(name + "/shape");
    const Tensor values = take(name + "/data");
    const Tensor indices = take(name + "/indices");
    const Tensor starts = members.contains(name + "/indptr") ? take(name + "/indptr") : Tensor();
    in_context([&] { return formatted("array '{}'", name); },
               [&] {
                 const Shape shape = SparseExpander::to_indices(sizes);
                 arrays.emplace_back(name, starts ? expander.from_csr(shape, values, starts, indices)
                                                  : expander.from_rows(shape, values, indices));
               });
  }
  for (const std::string& name : archive.names())
    if (members.contains(name)) arrays.emplace_back(name, take(name));
  return arrays;
}

/// By content, since every version uses the same extension.
NamedTensors read_arrays(const std::filesystem::path& path, std::span<const std::byte> bytes) {
  using namespace std::string_view_literals;
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (text.starts_with("\x12\x01\0\0"sv)) return ListReader(bytes).read();
  if (text.starts_with("PK")) return read_archive(path, std::ssize(bytes));
  if (text.starts_with("\x93NUM")) return {{default_name(0), read_whole(NpyReader::open(path))}};
  require(!text.starts_with("version https://git-lfs"), "it is a Git LFS pointer; fetch the file with 'git lfs pull'");
  fail("it is {}", bytes.empty() ? "empty" : "not an MXNet parameter file");
}

}  // namespace

DType dtype_of_code(int64_t code) {
  using enum DType;
  constexpr std::array types{f32, f64, f16, u8, i32, i8, i64, boolean, i16, u16, u32, u64, bf16};
  require(code >= 0 && code < std::ssize(types), "MXNet has no element type number {}", code);
  return types[code];
}

Params read_params(const std::filesystem::path& path) {
  const MappedFile file(path);
  return in_context([&] { return path.string(); },
                    [&] {
                      Params params;
                      for (auto& [name, tensor] : read_arrays(path, file.bytes())) {
                        if (name.starts_with("arg:") || name.starts_with("aux:")) name.erase(0, 4);
                        if (tensor) require(params.emplace(name, tensor).second, "it has two arrays '{}'", name);
                      }
                      return params;
                    });
}

}  // namespace qfuse::mxnet
