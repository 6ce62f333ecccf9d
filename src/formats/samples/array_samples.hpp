#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/samples/npy.hpp"
#include "formats/samples/sample_files.hpp"
#include "graph/type.hpp"

namespace qfuse {

/// An input or an output of a model.
struct Port {
  std::string name;
  Type type;
};

/// The size of the first axis, if all inputs have one that can count samples.
std::optional<Dim> batch_axis(std::span<const Port> inputs);

/// The samples in a .npy or .npz file. An array's last axes are one sample's, and any before them count samples.
class ArraySamples {
 public:
  /// Refuses arrays that do not fit the inputs.
  ArraySamples(const SampleFile& file, std::span<const Port> inputs);

  int64_t count() const { return count_; }
  int64_t bytes_per_sample() const;
  /// The next `count` samples as one tensor for each input. Without a batch axis, `count` must be 1.
  std::vector<Tensor> read(int64_t count);

 private:
  struct Array {
    NpyReader reader;
    Shape sample_shape;
    DType wanted;
  };

  void add(NpyReader reader, const Port& input);

  bool batched_;
  std::vector<Array> arrays_;
  int64_t count_ = 0;
};

}  // namespace qfuse
