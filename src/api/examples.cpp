#include "api/examples.hpp"

#include "api/boundary.hpp"
#include "api/source.hpp"

namespace qfuse {
namespace {

/// The likeliest first.
using Examples = std::vector<NamedShapes>;

Examples examples_from_arrays(const NamedShapes& arrays) {
  NamedShapes batched = arrays;
  for (auto& [name, shape] : batched) shape.insert(shape.begin(), 1);
  NamedShapes unstacked = arrays;
  for (auto& [name, shape] : unstacked)
    if (!shape.empty()) shape.erase(shape.begin());
  return {arrays, batched, unstacked};
}

NamedShapes array_shapes(const SampleFile& file) {
  if (file.kind == SampleFile::Kind::npy) return {{"", NpyReader::open(file.path).shape()}};
  const NpzReader archive(file.path);
  const std::vector<std::string>& names = archive.names();
  NamedShapes shapes;
  shapes.reserve(names.size());
  for (size_t i = 0; i < names.size(); ++i)
    shapes.emplace_back(names.size() == 1 ? "" : names[i], archive.open(i).shape());
  return shapes;
}

/// The first image as it is preprocessed, in colour and in grey.
Examples examples_from_images(const SampleFile& file, const ImageOptions& options) {
  const auto any = [](int64_t axis) { return Dim(Symbol{0, axis, {}}); };
  const ImageSettings settings(options);
  const bool only_colour = settings.imagenet || settings.mean.size() > 1 || settings.deviation.size() > 1;
  const Port input{"data", {DType::f32, {any(0), 3, any(2), any(3)}}};
  const std::optional<Batch> first = SampleReader({{file.path}, options}, {input}, {}).next();
  if (!first) return {};
  const Shape& colour = first->inputs[0].shape();
  Examples examples{{{"", colour}}};
  if (!only_colour) examples.push_back({{"", {1, 1, colour[2], colour[3]}}});
  return examples;
}

Examples examples_from(const DataSet& data) try {
  const std::vector<SampleFile> files = list_sample_files(data.paths);
  if (files.empty()) return {};
  const bool has_arrays = files[0].kind == SampleFile::Kind::npy || files[0].kind == SampleFile::Kind::npz;
  return has_arrays ? examples_from_arrays(array_shapes(files[0])) : examples_from_images(files[0], data.image_options);
} catch (const Error&) {
  return {};  // The job refuses such data, in words that know the model.
}

Model load_with_first_fit(const std::filesystem::path& path, LoadOptions options, Examples examples) {
  examples.emplace_back();
  std::string first_refusal;
  for (NamedShapes& example : examples) {
    options.shapes = std::move(example);
    try {
      return Model::load(path, options);
    } catch (const Error& error) {
      if (first_refusal.empty()) first_refusal = error.what();
    }
  }
  throw Error(first_refusal);
}

std::optional<Model> load_if_flat(const std::filesystem::path& path, const LoadOptions& options) try {
  Model model = Model::load(path, options);
  return std::ranges::all_of(model.inputs(), &Port::is_flattened) ? std::optional(model) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

bool takes_example(const std::filesystem::path& path, const LoadOptions& options) {
  return options.shapes.empty() && is_mxnet_symbol(path);
}

}  // namespace

Model load_for(const std::filesystem::path& path, const LoadOptions& options, const NamedShapes& arrays) {
  if (arrays.empty() || !takes_example(path, options)) return Model::load(path, options);
  // A sample doesn't show whether it has a batch axis, and so must not narrow an input that takes any rank.
  if (std::optional<Model> model = load_if_flat(path, options)) return *std::move(model);
  return load_with_first_fit(path, options, examples_from_arrays(arrays));
}

Model load_for(const std::filesystem::path& path, const LoadOptions& options, const DataSet& data) {
  if (!takes_example(path, options)) return Model::load(path, options);
  return with_plain_errors([&] { return load_with_first_fit(path, options, examples_from(data)); });
}

}  // namespace qfuse
