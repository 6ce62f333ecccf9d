#include "formats/samples/array_samples.hpp"

#include <algorithm>

#include "formats/samples/npz.hpp"

namespace qfuse {
namespace {

/// Widths may differ, because NumPy picks them by itself. Integers for a float input are most likely raw pixels.
bool converts(DType from, DType to) {
  const auto is_wide_float = [](DType dtype) { return dtype == DType::f32 || dtype == DType::f64; };
  return from == to || (is_wide_float(from) && is_wide_float(to)) || (is_integer(from) && is_integer(to));
}

Tensor convert(Tensor tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  return with_type(dtype, [&]<class T>(T) {
    Tensor converted = Tensor::of(tensor.shape(), tensor.to_vector<T>());
    require(is_float(dtype) || converted.to_vector<double>() == tensor.to_vector<double>(),
            "its {} values do not all fit into {}", tensor.dtype(), dtype);
    return converted;
  });
}

}  // namespace

Shape Port::as_taken(const Shape& shape) const {
  if (!is_flattened || shape.size() <= 2) return shape;
  const int64_t size = element_count(std::span(shape).subspan(1));
  return never_equal(size, type.shape[1]) ? shape : Shape{shape[0], size};
}

Shape Port::as_batch(const Shape& shape) const {
  if (is_flattened && type.shape[1] == element_count(shape)) return {1, element_count(shape)};
  Shape batch = as_taken(shape);
  if (batch.size() + 1 == type.shape.size()) batch.insert(batch.begin(), 1);
  return batch;
}

std::optional<Dim> batch_axis(std::span<const Port> inputs) {
  std::optional<Dim> batch;
  for (const Port& input : inputs) {
    if (input.type.shape.size() < 2 || input.is_time_first) return std::nullopt;
    const Dim& first = input.type.shape[0];
    // Dynamic sizes often have different names, or none, and still mean the same batch.
    if (first == 0 || (batch && first != *batch && (first.is_constant() || batch->is_constant()))) return std::nullopt;
    if (!batch) batch = first;
  }
  return batch;
}

ArraySamples::ArraySamples(const SampleFile& file, std::span<const Port> inputs)
    : batched_(batch_axis(inputs).has_value()) {
  if (file.kind == SampleFile::Kind::npy) {
    require(inputs.size() == 1, "the model has {} inputs; pass a .npz file with an array for each of: {}",
            inputs.size(), join(inputs, ", ", &Port::name));
    add(NpyReader::open(file.path), inputs[0]);
    return;
  }
  require(!inputs.empty(), "the model has no inputs");
  const NpzReader archive(file.path);
  const std::vector<std::string>& names = archive.names();
  for (const Port& input : inputs) {
    const bool only_choice = inputs.size() == 1 && names.size() == 1;
    const size_t index = only_choice ? 0 : std::ranges::find(names, input.name) - names.begin();
    if (index == names.size()) fail("it has no array for the input '{}', only {}", input.name, bracketed(names));
    in_context([&] { return formatted("array '{}'", names[index]); }, [&] { add(archive.open(index), input); });
  }
}

void ArraySamples::add(NpyReader reader, const Port& input) {
  const Shape taken = input.is_flattened ? input.as_batch(reader.shape()) : reader.shape();
  const std::span<const int64_t> shape = taken;
  const Dims whole = input.type.has_rank ? input.type.shape : to_dims(taken);
  const std::span<const Dim> wanted = std::span(whole).subspan(batched_ ? 1 : 0);
  const bool fits = shape.size() >= wanted.size() && shape.size() <= whole.size() + 1 &&
                    std::ranges::equal(shape.last(wanted.size()), wanted, std::not_fn(never_equal));
  if (!fits || !converts(reader.dtype(), input.type.dtype))
    fail("it holds {}{}, but the input '{}' takes {}", reader.dtype(), bracketed(reader.shape()), input.name,
         input.type);

  const int64_t count = element_count(shape.first(shape.size() - wanted.size()));
  require(arrays_.empty() || count == count_, "it holds {} samples, but the array before it holds {}", count, count_);
  Shape sample_shape(shape.end() - std::ssize(wanted), shape.end());
  // Otherwise a few bytes could stand for any number of samples.
  require(count <= 1 || element_count(sample_shape) > 0, "its {} samples are all empty", count);
  count_ = count;
  arrays_.push_back({std::move(reader), std::move(sample_shape), input.type.dtype});
}

int64_t ArraySamples::bytes_per_sample() const {
  int64_t bytes = 0;
  for (const Array& array : arrays_) bytes += element_count(array.sample_shape) * size_of(array.wanted);
  return bytes;
}

std::vector<Tensor> ArraySamples::read(int64_t count) {
  std::vector<Tensor> tensors;
  for (Array& array : arrays_) {
    Shape shape = array.sample_shape;
    if (batched_) shape.insert(shape.begin(), count);
    tensors.push_back(convert(array.reader.read(std::move(shape)), array.wanted));
  }
  return tensors;
}

}  // namespace qfuse
