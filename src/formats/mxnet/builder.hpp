#pragma once

#include "base/real_range.hpp"
#include "formats/mxnet/attributes.hpp"
#include "graph/graph.hpp"

namespace qfuse::mxnet {

using Values = std::vector<Value*>;
using OnnxAttributes = std::vector<Attribute>;

struct Draft;

/// One MXNet node as it is translated: its attributes, its inputs, and the means to add ONNX nodes under its name.
/// Errors need not name the node. A translation may run several times, on different guesses at the inputs' shapes, and
/// one that needs a fixed size just asks for `Dim::value()`.
class Builder : public Attributes {
 public:
  Builder(Draft& draft, const SymbolNode& node, Values inputs);

  const SymbolNode& node() const { return node_; }
  /// The whole file, for its version and its rules for shapes.
  const SymbolGraph& symbol() const;
  const Values& inputs() const { return inputs_; }
  /// Refuses a missing input.
  Value* input(size_t index = 0) const;

  /// Adds one of ONNX's operators. What can be computed now becomes a constant instead.
  Values emit_all(std::string_view op, Values inputs, const OnnxAttributes& attributes = {});
  Value* emit(std::string_view op, Values inputs, const OnnxAttributes& attributes = {});
  /// Translates another node, such as one of a subgraph, as a part of this one.
  Values translate(const SymbolNode& part, Values inputs);
  Value* translate(std::string op, Values inputs, AttributeTexts attributes = {});

  Value* constant(Tensor tensor);
  /// A constant without axes.
  Value* scalar(double number, DType dtype);
  Value* scalar_like(double number, const Value* like) { return scalar(number, like->type.dtype); }
  /// A list of int64.
  Value* integers(const Shape& list) { return constant(Tensor::vector(list)); }
  /// The same, computed at run time where it depends on the inputs' sizes.
  Value* sizes(const Dims& list);
  /// An int64 without axes.
  Value* size(const Dim& size);

  // These add nothing where nothing would change.
  /// The 16-bit floats are computed as float32.
  Value* cast(Value* x, DType dtype);
  /// `shape` has no codes: every size is spelt out.
  Value* reshape(Value* x, const Dims& shape);
  Value* transpose(Value* x, const Shape& axes);
  Value* unsqueeze(Value* x, const Shape& axes);
  Value* squeeze(Value* x, const Shape& axes);
  Value* slice(Value* x, int64_t axis, const Dim& begin, const Dim& end);

  /// Refuses sizes that differ. Otherwise it may tell what an input's size is, or that two inputs share one.
  void expect(const Dim& size, const Dim& expected, std::string_view what);
  void expect_rank(const Value* x, int64_t rank) const;

  /// Records that MXNet ran this node in INT8.
  void mark_int8();
  /// Records what MXNet's calibration found for a value.
  void set_range(const Value* value, RealRange range);

 private:
  Value* size_list(const Dim& size);

  Draft& draft_;
  const SymbolNode& node_;
  Values inputs_;
};

inline constexpr DType computed_as(DType dtype) {
  return dtype == DType::f16 || dtype == DType::bf16 ? DType::f32 : dtype;
}

}  // namespace qfuse::mxnet
