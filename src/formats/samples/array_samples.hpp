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
  /// It is [batch, size] only because the network flattens it first, and so may come with more axes.
  bool is_flattened = false;
  /// Its first axis holds the steps of a recurrent layer, which cannot run apart.
  bool is_time_first = false;

  /// A batch's shape after any flattening. One that will be refused stays as it is, for the message.
  Shape as_taken(const Shape& shape) const;
  /// The same, where a lone sample may lack its batch axis.
  Shape as_batch(const Shape& shape) const;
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
