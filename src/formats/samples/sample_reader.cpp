#include "formats/samples/sample_reader.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "base/thread_pool.hpp"
#include "formats/samples/image.hpp"

namespace qfuse {
namespace {

template <class Work>
auto in_file(const SampleFile& file, const Work& work) {
  return in_context([&] { return file.path.string(); }, work);
}

bool is_image(const SampleFile& file) { return file.kind == SampleFile::Kind::image; }

}  // namespace

SampleReader::SampleReader(const DataSet& data, std::vector<Port> inputs, Options options)
    : files_(list_sample_files(data.paths)), inputs_(std::move(inputs)), options_(options) {
  const Dim batch = batch_axis(inputs_).value_or(1);
  if (batch.is_constant()) fixed_batch_ = batch.value();
  for (const SampleFile& file : files_)
    sample_count_ += in_file(file, [&] { return count_samples(file, data.image_options); });
  if (sample_count_ == 0) fail("there are no samples in {}", join(data.paths, ", ", &std::filesystem::path::native));
}

int64_t SampleReader::count_samples(const SampleFile& file, const ImageOptions& options) {
  if (!is_image(file) && !file.has_records()) return ArraySamples(file, inputs_).count();
  if (!preprocess_) prepare_for_images(options);
  if (is_image(file)) return 1;
  int64_t count = 0;
  for (RecordReader records(file.path); records.skip();) ++count;
  return count;
}

void SampleReader::prepare_for_images(const ImageOptions& options) {
  require(inputs_.size() == 1, "an image cannot feed a model with {} inputs; pass .npz files", inputs_.size());
  require(!options.empty(),
          "images need the preprocessing that the model was trained with: pass --preprocess imagenet, or describe it "
          "with --resize, --crop, --letterbox, --mean, --std, --pixel-range and --bgr");
  preprocess_.emplace(ImageSettings(options), inputs_[0].type);
  if (inputs_[0].type.rank() == 3) fixed_batch_ = 1;  // Its first axis belongs to the image.
}

int64_t SampleReader::batch_count() const { return ceil_div(sample_count_, fixed_batch_.value_or(1)); }

std::string SampleReader::describe(const SampleSource& source) const {
  return files_[source.file].path.string() + (source.index ? formatted("[{}]", *source.index) : "");
}

void SampleReader::decode_images() {
  std::span<const SampleFile> ahead = std::span(files_).subspan(file_);
  ahead = ahead.first(std::min<size_t>(ahead.size(), tasks_for(options_.threads)));
  images_.resize(std::ranges::find_if_not(ahead, is_image) - ahead.begin());
  parallel_for(std::ssize(images_), options_.threads, [&](int64_t i) {
    const MappedFile contents(ahead[i].path);
    images_[i] = {{in_file(ahead[i], [&] { return (*preprocess_)(decode_image(contents.bytes())); })}, {{file_ + i}}};
  });
}

void SampleReader::decode_records() {
  std::vector<RecordReader::Record> ahead;
  in_file(files_[file_], [&] {
    if (!records_) records_.emplace(files_[file_].path);
    while (std::ssize(ahead) < tasks_for(options_.threads)) {
      std::optional<RecordReader::Record> record = records_->next();
      if (!record) break;
      ahead.push_back(std::move(*record));
    }
  });
  images_.resize(ahead.size());
  parallel_for(std::ssize(images_), options_.threads, [&](int64_t i) {
    const SampleSource source{file_, ahead[i].index, ahead[i].label};
    const auto decode = [&] { return (*preprocess_)(decode_image(ahead[i].image)); };
    images_[i] = {{in_context([&] { return describe(source); }, decode)}, {source}};
  });
}

/// Up to `most` samples, all from one file.
std::optional<Batch> SampleReader::read(int64_t most) {
  for (; file_ < files_.size(); ++file_, arrays_.reset(), records_.reset(), taken_from_arrays_ = 0) {
    const SampleFile& file = files_[file_];
    if (is_image(file) || file.has_records()) {
      if (images_.empty()) is_image(file) ? decode_images() : decode_records();
      if (images_.empty()) continue;
      Batch batch = std::move(images_.front());
      images_.pop_front();
      if (is_image(file)) ++file_;
      return batch;
    }
    if (!arrays_) in_file(file, [&] { arrays_.emplace(file, inputs_); });
    if (!fixed_batch_)
      most = std::max<int64_t>(1, options_.batch_bytes / std::max<int64_t>(1, arrays_->bytes_per_sample()));
    const int64_t count = std::min(most, arrays_->count() - taken_from_arrays_);
    if (count == 0) continue;
    Batch batch{in_file(file, [&] { return arrays_->read(count); }), {}};
    for (int64_t i = 0; i < count; ++i, ++taken_from_arrays_)
      batch.sources.push_back({file_, arrays_->count() > 1 ? std::optional(taken_from_arrays_) : std::nullopt});
    return batch;
  }
  return std::nullopt;
}

std::optional<Batch> SampleReader::next() {
  const int64_t size = fixed_batch_.value_or(1);
  std::optional<Batch> batch = read(size);
  if (!batch || std::ssize(batch->sources) >= size) return batch;

  std::vector<std::vector<Tensor>> parts{batch->inputs};
  while (std::ssize(batch->sources) < size) {
    const std::optional<Batch> more = read(size - std::ssize(batch->sources));
    if (!more) break;
    parts.push_back(more->inputs);
    batch->sources.insert(batch->sources.end(), more->sources.begin(), more->sources.end());
  }
  batch->filler = size - std::ssize(batch->sources);
  for (size_t input = 0; input < inputs_.size(); ++input) {
    std::vector<Tensor> rows;
    rows.reserve(parts.size());
    for (const std::vector<Tensor>& part : parts) rows.push_back(part[input]);
    rows.insert(rows.end(), batch->filler, rows[0].rows(0, 1));
    batch->inputs[input] =
        in_context([&] { return formatted("the batch of {} from {} on", size, describe(batch->sources[0])); },
                   [&] { return join_rows(rows); });
  }
  return batch;
}

Tensor join_rows(std::span<const Tensor> parts) {
  if (parts.size() == 1) return parts[0];
  Shape shape = parts[0].shape();
  shape[0] = 0;
  for (const Tensor& part : parts) {
    require(std::ranges::equal(std::span(part.shape()).subspan(1), std::span(shape).subspan(1)),
            "{} and {} do not fit into one array", parts[0], part);
    shape[0] += part.shape()[0];
  }
  Tensor joined(parts[0].dtype(), std::move(shape));
  std::byte* next = joined.data();
  for (const Tensor& part : parts) next = std::copy_n(part.data(), part.byte_size(), next);
  return joined;
}

}  // namespace qfuse
