#pragma once

#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/onnx/adapters.hpp"

// Operators that are formulas of other operators become those at load, so that they are fused, quantized and written
// like any others. ONNX's own function bodies are not used: the `onnx` package can give only those that depend on
// neither types nor attributes, and each of those takes a line or two here.

namespace qfuse::onnx {

class Expansion;

/// A value of the graph, with arithmetic that adds nodes. Empty for an optional input or output that is left out.
struct Term {
  Expansion* expansion = nullptr;
  Value* value = nullptr;

  explicit operator bool() const { return value != nullptr; }
  const Type& type() const { return value->type; }
  int64_t rank() const { return type().rank(); }
  /// A number of this term's element type.
  Term like(double number) const;
  Term cast(DType dtype) const;
  /// The size of an axis, as a list of one integer.
  Term size(int64_t axis) const;
  /// The same for the axes [first, last).
  Term sizes(int64_t first, int64_t last) const;
  Term shape() const;
  /// To the sizes that the lists hold, one after another.
  Term reshape(const std::vector<Term>& lists) const;
  Term transpose(const Shape& permutation) const;
  Term unsqueeze(const Shape& axes) const;
  Term slice(int64_t axis, Term begin, Term end) const;
  Term reduce(std::string_view op_type, const Shape& axes, int64_t keepdims = 1) const;
  /// 0, 1, ... up to this one integer, along the first of 1 + `more_axes` axes.
  Term count_up(int64_t more_axes = 0) const;
  /// [batch, tokens, heads × size] as [batch, heads, tokens, size], and back.
  Term split_heads(int64_t heads) const;
  Term join_heads() const;
  Term over_root_mean_square(const Shape& axes, float epsilon) const;
};

using Terms = std::vector<Term>;

Term operator+(Term a, Term b);
Term operator-(Term a, Term b);
Term operator*(Term a, Term b);
Term operator/(Term a, Term b);
inline Term operator+(Term a, double b) { return a + a.like(b); }
inline Term operator-(Term a, double b) { return a - a.like(b); }
inline Term operator*(Term a, double b) { return b == 1 ? a : a * a.like(b); }
inline Term operator/(Term a, double b) { return b == 1 ? a : a / a.like(b); }

/// One node of the file, and the means to build what stands for it.
class Expansion {
 public:
  Expansion(NodeDraft& node, int64_t opset) : node_(node), opset_(opset) {}

  int64_t opset() const { return opset_; }
  int64_t input_count() const { return std::ssize(node_.inputs); }
  /// Refuses a missing input.
  Term input(int64_t index);
  /// The same, and one of another rank.
  Term input(int64_t index, int64_t rank);
  Term optional_input(int64_t index) { return {this, index < input_count() ? node_.inputs[index] : nullptr}; }
  bool wants_output(size_t index) const { return index < node_.outputs.size() && !node_.outputs[index].empty(); }

  /// An attribute that is never taken is refused afterwards.
  template <class T>
  std::optional<T> take(std::string_view attribute) {
    return node_.take<T>(attribute);
  }
  int64_t integer(std::string_view attribute, int64_t otherwise);
  float real(std::string_view attribute, float otherwise);
  std::string text(std::string_view attribute, std::string_view otherwise);
  DType dtype(std::string_view attribute, DType otherwise);
  std::vector<Attribute> remaining_attributes() { return std::exchange(node_.attributes, {}); }

  /// Adds one of the IR's operators, and returns its first output.
  Term operator()(std::string_view op_type, const Terms& inputs, const std::vector<Attribute>& attributes = {});
  Terms add(Op op, const Terms& inputs);
  Term constant(Tensor tensor);
  Term list(const Shape& integers) { return constant(Tensor::vector(integers)); }
  Term list(int64_t integer) { return list(Shape{integer}); }
  Term concat(const Terms& parts, int64_t axis = 0);

 private:
  NodeDraft& node_;
  int64_t opset_;
};

struct Expander {
  std::string_view op_type;
  /// Returns the node's outputs, or nothing to leave the node to the IR's operator of that name.
  Terms (*expand)(Expansion& g);
};

/// Null for an operator that is never expanded.
const Expander* find_expander(std::string_view op_type);

std::span<const Expander> attention_expanders();
std::span<const Expander> image_expanders();
std::span<const Expander> index_expanders();
std::span<const Expander> math_expanders();
std::span<const Expander> product_expanders();
std::span<const Expander> quantized_expanders();
/// Their names include the domain, since ONNX has some of them too.
std::span<const Expander> transformer_expanders();

/// Whether we read the operator of this name in ONNX Runtime's domain, `com.microsoft`.
bool is_microsoft_operator(std::string_view op_type);

}  // namespace qfuse::onnx
