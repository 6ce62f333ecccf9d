#include "formats/mxnet/builder.hpp"

#include "formats/mxnet/draft.hpp"
#include "graph/folding.hpp"
#include "graph/rewrite.hpp"
#include "ops/element_type.hpp"
#include "ops/registry.hpp"

namespace qfuse::mxnet {
namespace {

bool is_float64(const Value* value) { return value && value->type.dtype == DType::f64; }

/// An input's size that meets a constant's is likely to be the same, although it might be 1.
void guess_broadcast_sizes(Draft& draft, const Value& x, const Value& constant) {
  if (!constant.constant) return;
  for (int64_t back = 1; back <= std::min(x.type.rank(), constant.type.rank()); ++back) {
    const Dim& size = x.type.shape.end()[-back];
    const Dim& fixed = constant.type.shape.end()[-back];
    if (size.symbol() && fixed != 1) draft.equations.emplace_back(size, fixed);
  }
}

}  // namespace

Builder::Builder(Draft& draft, const SymbolNode& node, Values inputs)
    : Attributes(node.attributes), draft_(draft), node_(node), inputs_(std::move(inputs)) {}

const SymbolGraph& Builder::symbol() const { return draft_.network.symbol; }

Value* Builder::input(size_t index) const {
  require(index < inputs_.size() && inputs_[index], "it needs at least {} inputs, but has {}", index + 1,
          inputs_.size());
  return inputs_[index];
}

Values Builder::emit_all(std::string_view name, Values inputs, const OnnxAttributes& attributes) {
  while (!inputs.empty() && !inputs.back()) inputs.pop_back();
  Op op = ops::make_op(name, attributes);
  std::vector<Fact> facts;
  try {
    facts = op.infer(Operands({inputs.begin(), inputs.end()}));
  } catch (const Error&) {
    // An operator that has no float64 form computes in float32.
    if (std::ranges::none_of(inputs, is_float64)) throw;
    for (Value*& input : inputs)
      if (is_float64(input)) input = cast(input, DType::f32);
    Values outputs = emit_all(name, std::move(inputs), attributes);
    for (Value*& output : outputs)
      if (output->type.dtype == DType::f32) output = cast(output, DType::f64);
    return outputs;
  }
  if (name == "Add" || name == "Sub" || name == "Mul" || name == "Div")
    for (const int side : {0, 1}) guess_broadcast_sizes(draft_, *inputs[side], *inputs[1 - side]);

  Origins origins{draft_.node().name};
  merge_names(origins, {node_.name});
  Values outputs;
  for (Tensor& tensor : constant_outputs(op, Operands({inputs.begin(), inputs.end()}), facts)) {
    Value* value = outputs.emplace_back(constant(std::move(tensor)));
    for (const Value* input : inputs)
      if (input) merge_names(value->origins, input->origins);
    merge_names(value->origins, origins);
  }
  if (!outputs.empty()) return outputs;
  Node& added = draft_.model.graph.add_node(std::move(op), std::move(inputs));
  added.origins = std::move(origins);
  return added.outputs;
}

Value* Builder::emit(std::string_view op, Values inputs, const OnnxAttributes& attributes) {
  return emit_all(op, std::move(inputs), attributes).front();
}

Values Builder::translate(const SymbolNode& part, Values inputs) {
  return in_context([&] { return to_string(part); }, [&] { return translate_node(draft_, part, std::move(inputs)); });
}

Value* Builder::translate(std::string op, Values inputs, AttributeTexts attributes) {
  return translate_node(draft_, {.op = std::move(op), .name = node_.name, .attributes = std::move(attributes)},
                        std::move(inputs))
      .front();
}

Value* Builder::constant(Tensor tensor) { return draft_.model.graph.add_constant(std::move(tensor)); }

Value* Builder::scalar(double number, DType dtype) {
  return constant(with_type(computed_as(dtype), [&]<class T>(T) {
    if constexpr (std::is_floating_point_v<T> || std::is_same_v<T, bool>) {
      return Tensor::scalar(static_cast<T>(number));
    } else {
      using Limits = std::numeric_limits<T>;
      if (number >= static_cast<double>(Limits::max())) return Tensor::scalar(Limits::max());
      return Tensor::scalar(number > static_cast<double>(Limits::min()) ? static_cast<T>(number) : Limits::min());
    }
  }));
}

Value* Builder::size_list(const Dim& size) {
  if (size.is_constant()) return integers({size.value()});
  const auto known = std::ranges::find(draft_.sizes, size, &std::pair<Dim, Value*>::first);
  if (known != draft_.sizes.end()) return known->second;
  const auto compute = [&] {
    const Graph& graph = draft_.model.graph;
    for (int64_t id = 0; id < graph.value_count(); ++id) {
      Value* value = graph.value(id);
      const int64_t axis = std::ranges::find(value->type.shape, size) - value->type.shape.begin();
      if (axis < value->type.rank()) return emit("Shape", {value}, {{"start", axis}, {"end", axis + 1}});
    }
    const std::optional<Dim::Step> step = size.last_step();
    require(step.has_value(), "the size {} must be fixed", size);
    Value* left = size_list(step->left);
    Value* right = size_list(step->right);
    if (step->operation != '/') return emit(step->operation == '+' ? "Add" : "Mul", {left, right});
    // Div rounds towards zero.
    if (!step->left.never_negative()) left = emit("Sub", {left, emit("Mod", {left, right})});
    return emit("Div", {left, right});
  };
  Value* value = compute();
  draft_.sizes.emplace_back(size, value);
  return value;
}

Value* Builder::sizes(const Dims& list) {
  if (all_constant(list)) return integers(to_shape(list));
  Values parts;
  for (const Dim& size : list) parts.push_back(size_list(size));
  return parts.size() == 1 ? parts[0] : emit("Concat", parts, {{"axis", 0}});
}

Value* Builder::size(const Dim& size) { return squeeze(size_list(size), {0}); }

Value* Builder::cast(Value* x, DType dtype) {
  dtype = computed_as(dtype);
  return x->type.dtype == dtype ? x : emit("Cast", {x}, {{"to", ops::onnx_code(dtype)}});
}

Value* Builder::reshape(Value* x, const Dims& shape) {
  const Dims& old = x->type.shape;
  if (shape == old) return x;
  if (std::ranges::count(shape, 0) > 0) return emit("Reshape", {x, sizes(shape)}, {{"allowzero", 1}});
  // ONNX's codes for a size that stays, and for the rest, often spare computing the shape.
  Dims codes = shape;
  for (size_t axis = 0; axis < std::min(shape.size(), old.size()); ++axis)
    if (!shape[axis].is_constant() && shape[axis] == old[axis]) codes[axis] = 0;
  const auto open = std::ranges::find_if_not(codes, &Dim::is_constant);
  if (open != codes.end() && all_constant({open + 1, codes.end()}) && product(shape) == product(old)) *open = -1;
  return emit("Reshape", {x, sizes(codes)});
}

Value* Builder::transpose(Value* x, const Shape& axes) {
  return axes == row_major(x->type.rank()) ? x : emit("Transpose", {x}, {{"perm", axes}});
}

Value* Builder::unsqueeze(Value* x, const Shape& axes) {
  return axes.empty() ? x : emit("Unsqueeze", {x, integers(axes)});
}

Value* Builder::squeeze(Value* x, const Shape& axes) { return axes.empty() ? x : emit("Squeeze", {x, integers(axes)}); }

Value* Builder::slice(Value* x, int64_t axis, const Dim& begin, const Dim& end) {
  if (begin == 0 && end == x->type.shape[normalize_axis(axis, x->type.rank())]) return x;
  return emit("Slice", {x, sizes({begin}), sizes({end}), integers({axis})});
}

void Builder::expect(const Dim& size, const Dim& expected, std::string_view what) {
  require(!never_equal(size, expected), "{} must be {}, not {}", what, expected, size);
  if (size != expected) draft_.equations.emplace_back(size, expected);
}

void Builder::expect_rank(const Value* x, int64_t rank) const {
  draft_.has_wrong_rank = x->type.rank() != rank;
  require(!draft_.has_wrong_rank, "it needs an input with {} axes, not {}", rank, x->type);
}

void Builder::mark_int8() { draft_.is_int8 = true; }

void Builder::set_range(const Value* value, RealRange range) {
  draft_.ranges.emplace_back(draft_.model.graph.value(value->id), range);
}

}  // namespace qfuse::mxnet
