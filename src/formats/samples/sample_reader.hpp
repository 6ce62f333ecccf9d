#pragma once

#include <deque>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "formats/samples/array_samples.hpp"
#include "formats/samples/preprocess.hpp"
#include "formats/samples/recordio.hpp"

namespace qfuse {

/// Samples on disk.
struct DataSet {
  /// Images, .npy, .npz and .rec files, and folders of them.
  std::vector<std::filesystem::path> paths;
  ImageOptions image_options{};
};

struct SampleSource {
  /// An index into `SampleReader::files`.
  size_t file = 0;
  /// Its place in a file of several samples.
  std::optional<int64_t> index{};
  /// That of a record which has just one.
  std::optional<float> label{};
};

/// What one run of a model takes.
struct Batch {
  std::vector<Tensor> inputs;
  /// One for each sample.
  std::vector<SampleSource> sources;
  /// The copies after the last samples, where they do not fill a fixed batch.
  int64_t filler = 0;
};

/// Streams a data set as inputs of a model, holding only a few samples at a time.
class SampleReader {
 public:
  struct Options {
    /// How many images are decoded at once.
    int threads = 1;
    /// Where the batch size is free, a file's samples stay together up to this size. By default they come one by one.
    int64_t batch_bytes = 0;
  };

  /// Finds the files and checks the headers of all arrays and records, so that most bad data is refused before any
  /// work.
  SampleReader(const DataSet& data, std::vector<Port> inputs, Options options);

  const std::vector<SampleFile>& files() const { return files_; }
  int64_t sample_count() const { return sample_count_; }
  /// With the default `batch_bytes`.
  int64_t batch_count() const;
  /// "photos/cat.jpg", "stack.npy[3]"
  std::string describe(const SampleSource& source) const;

  std::optional<Batch> next();

 private:
  void prepare_for_images(const ImageOptions& options);
  int64_t count_samples(const SampleFile& file, const ImageOptions& options);
  void decode_images();
  void decode_records();
  std::optional<Batch> read(int64_t most);

  std::vector<SampleFile> files_;
  std::vector<Port> inputs_;
  Options options_;
  std::optional<Preprocessor> preprocess_;
  /// Absent where the model takes any number of samples at once.
  std::optional<int64_t> fixed_batch_;
  int64_t sample_count_ = 0;

  size_t file_ = 0;
  std::deque<Batch> images_;  // Decoded ahead, from the file `file_` on.
  std::optional<RecordReader> records_;
  std::optional<ArraySamples> arrays_;
  int64_t taken_from_arrays_ = 0;
};

/// Joins tensors along their first axis. Refuses ones that differ on another.
Tensor join_rows(std::span<const Tensor> parts);

}  // namespace qfuse
