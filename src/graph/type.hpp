#pragma once

#include <optional>
#include <span>
#include <string>

#include "base/tensor.hpp"
#include "graph/dim.hpp"

namespace qfuse {

/// What type inference needs is known only as the graph runs.
class NotYetKnown : public Error {
 public:
  using Error::Error;
};

struct Type {
  DType dtype = DType::f32;
  Dims shape;
  /// Set on uint8 values that stand for real numbers. Only passes make such values; files spell them as Q/DQ pairs.
  std::optional<Quantization> quantization{};
  /// False where only a run tells the rank. The shape is then empty. Passes and kernels never meet such a type.
  bool has_rank = true;
  /// A list of any number of such tensors.
  bool is_sequence = false;

  static Type unranked(DType dtype) { return {.dtype = dtype, .shape = {}, .has_rank = false}; }

  bool operator==(const Type&) const = default;
  bool is_ranked_tensor() const { return has_rank && !is_sequence; }
  int64_t rank() const {
    if (!has_rank) throw NotYetKnown("the rank is known only at run time, which is not supported here");
    return std::ssize(shape);
  }
  /// The same kind of element under another shape.
  Type with_shape(Dims other) const { return {dtype, std::move(other), quantization}; }
};

inline Type type_of(const Tensor& tensor) { return {tensor.dtype(), to_dims(tensor.shape())}; }

/// "float32[batch, 3, 224, 224]"
std::string to_string(const Type& type);

/// What holds for a value that has one of two types. Refuses different kinds of elements.
Type either_type(const Type& a, const Type& b);

/// Counts a negative axis from the end, and refuses one that is out of range.
int64_t normalize_axis(int64_t axis, int64_t rank);

/// Longer lists of integers are data, and type inference does not follow their elements.
inline constexpr int64_t longest_size_list = 64;

/// What is known of a value before the graph runs.
struct Fact {
  Type type;
  /// Its elements, if it is a constant.
  Tensor constant{};
  /// Its elements as sizes, if it is a short list of integers such as a shape, or of booleans computed from one.
  std::optional<Dims> contents{};

  static Fact of(Tensor constant);
  /// Its contents, if they are all numbers; else an empty handle.
  Tensor contents_as_tensor() const;
};

/// The inputs of a node, as type inference sees them. An optional input that was left out is null.
class Operands {
 public:
  /// `asked` gets a flag set for each input whose elements are asked for.
  explicit Operands(std::vector<const Fact*> facts, std::vector<bool>* asked = nullptr)
      : facts_(std::move(facts)), asked_(asked) {}

  int64_t size() const { return std::ssize(facts_); }
  bool has(int64_t index) const { return index < size() && facts_[index] != nullptr; }
  /// Refuses a missing input.
  const Fact& fact(int64_t index) const;
  const Type& operator[](int64_t index) const { return fact(index).type; }
  const std::vector<const Fact*>& facts() const { return facts_; }

  // Inference reads the elements that decide its sizes through these three, which is how a run knows to wait for them.

  /// Empty while they are not known.
  const Tensor& deciding(int64_t index) const;
  /// The elements of a short list of integers, with unknowns for those that are not known.
  Dims sizes(int64_t index) const;
  /// The elements of an input without which not even the rank is known, such as a list of axes.
  std::vector<int64_t> integers(int64_t index) const;

 private:
  std::vector<const Fact*> facts_;
  std::vector<bool>* asked_;
};

}  // namespace qfuse
