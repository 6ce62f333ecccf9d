#include "formats/onnx/adapters.hpp"

#include "formats/onnx/expansion.hpp"
#include "ops/element_type.hpp"
#include "ops/registry.hpp"
#include "ops/shape.hpp"

namespace qfuse::onnx {
namespace {

const Type& data_type(const NodeDraft& node) {
  require(!node.inputs.empty() && node.inputs[0], "input 0 is missing");
  return node.inputs[0]->type;
}

Value* optional_input(const NodeDraft& node, size_t index) {
  return index < node.inputs.size() ? node.inputs[index] : nullptr;
}

Value* add_helper(NodeDraft& node, Op op, std::vector<Value*> inputs) {
  std::string name = formatted("{}/{}", node.name, op.name());
  Node& helper = node.graph.add_node(std::move(op), std::move(inputs), std::move(name));
  helper.origins = {node.name};
  return helper.output();
}

void set_input(NodeDraft& node, size_t index, Tensor constant) {
  if (index >= node.inputs.size()) node.inputs.resize(index + 1);
  node.inputs[index] = node.graph.add_constant(std::move(constant));
}

void list_to_input(NodeDraft& node, std::string_view attribute, size_t index) {
  if (const auto list = node.take<std::vector<int64_t>>(attribute)) set_input(node, index, Tensor::vector(*list));
}

/// The input has the data's element type.
void float_to_input(NodeDraft& node, std::string_view attribute, size_t index) {
  if (const auto number = node.take<float>(attribute))
    set_input(node, index, ops::converted(Tensor::scalar(*number), data_type(node).dtype));
}

void axes_to_input(NodeDraft& node) { list_to_input(node, "axes", 1); }

void split_to_input(NodeDraft& node) { list_to_input(node, "split", 1); }

void count_equal_parts(NodeDraft& node) {
  if (!optional_input(node, 1)) node.attributes.push_back({"num_outputs", std::ssize(node.outputs)});
}

void clip_bounds_to_inputs(NodeDraft& node) {
  float_to_input(node, "min", 1);
  float_to_input(node, "max", 2);
}

void pads_to_inputs(NodeDraft& node) {
  list_to_input(node, "pads", 1);
  float_to_input(node, "value", 2);
}

void slice_bounds_to_inputs(NodeDraft& node) {
  list_to_input(node, "starts", 1);
  list_to_input(node, "ends", 2);
  list_to_input(node, "axes", 3);
}

/// The first Resize has scales as its second input, and no choice of coordinates.
void spell_out_resize(NodeDraft& node) {
  Value* scales = optional_input(node, 1);
  require(scales != nullptr, "the scales are missing");
  const std::string mode = node.take<std::string>("mode").value_or("nearest");
  // Its nearest neighbour rounds down on an axis that grows, and up on one that shrinks. Upsample only grows.
  bool shrinks = false;
  if (mode == "nearest" && node.op_type == "Resize") {
    require(static_cast<bool>(scales->constant), "the scales must be a constant");
    const std::vector<float> factors = scales->constant.to_vector<float>();
    shrinks = std::ranges::any_of(factors, [](float factor) { return factor < 1; });
    require(!shrinks || std::ranges::max(factors) <= 1,
            "growing one axis and shrinking another is not supported at opset 10");
  }
  node.op_type = "Resize";
  node.inputs = {node.inputs[0], nullptr, scales};
  node.attributes.push_back({"mode", mode});
  node.attributes.push_back({"coordinate_transformation_mode", std::string("asymmetric")});
  node.attributes.push_back({"nearest_mode", std::string(shrinks ? "ceil" : "floor")});
}

/// The old softmax runs over `axis` and all later axes together.
void softmax_over_one_axis(NodeDraft& node) {
  const Type& type = data_type(node);
  int64_t axis = node.take<int64_t>("axis").value_or(1);
  if (type.has_rank) axis = normalize_axis(axis, type.rank());
  const bool is_one_axis = type.has_rank ? product(std::span(type.shape).subspan(axis + 1)) == 1 : axis == -1;
  node.attributes.push_back({"axis", is_one_axis ? axis : 1});
  if (is_one_axis) return;
  Value* rows = add_helper(node, ops::Flatten{axis}, {node.inputs[0]});
  Value* normalized = add_helper(node, ops::make_op(node.op_type, node.attributes), {rows});
  node.inputs = {normalized, add_helper(node, ops::ShapeOf{}, {node.inputs[0]})};
  node.op_type = "Reshape";
  node.attributes.clear();
}

/// An optional that always holds its value is that value.
void optional_to_identity(NodeDraft& node) {
  require(optional_input(node, 0) != nullptr, "an empty optional is not supported");
  node.op_type = "Identity";
  node.attributes.clear();
}

void presence_to_constant(NodeDraft& node) {
  set_input(node, 0, Tensor::scalar(optional_input(node, 0) != nullptr));
  node.op_type = "Identity";
}

void k_to_input(NodeDraft& node) {
  if (const auto k = node.take<int64_t>("k")) set_input(node, 1, Tensor::vector(Shape{*k}));
}

void regions_start_at_whole_pixels(NodeDraft& node) {
  const auto mode = node.take<std::string>("coordinate_transformation_mode");
  node.attributes.push_back({"coordinate_transformation_mode", mode.value_or("output_half_pixel")});
}

/// The first GroupNormalization has one scale and one bias for each group.
void parameters_for_each_channel(NodeDraft& node) {
  const Type& data = data_type(node);
  const int64_t groups = node.take<int64_t>("num_groups").value_or(0);
  node.attributes.push_back({"num_groups", groups});
  require(data.rank() >= 2 && data.shape[1].is_constant() && node.inputs.size() == 3 && groups > 0,
          "it needs groups, a scale, a bias and a fixed number of channels");
  Value* size = node.graph.add_constant(Tensor::vector(Shape{1, data.shape[1].value() / groups}));
  Value* column = node.graph.add_constant(Tensor::vector(Shape{groups, 1}));
  Value* list = node.graph.add_constant(Tensor::vector(Shape{-1}));
  for (Value*& parameter : std::span(node.inputs).subspan(1)) {
    Value* repeated = add_helper(node, ops::Expand{}, {add_helper(node, ops::Reshape{}, {parameter, column}), size});
    parameter = add_helper(node, ops::Reshape{}, {repeated, list});
  }
}

void upsample_to_resize(NodeDraft& node) {
  if (const auto scales = node.take<std::vector<float>>("scales")) set_input(node, 1, Tensor::vector(*scales));
  spell_out_resize(node);
}

void drop_float8_options(NodeDraft& node) {
  node.take<int64_t>("saturate");
  node.take<std::string>("round_mode");
}

void require_float32(NodeDraft& node, std::string_view attribute) {
  const int64_t code = node.take<int64_t>(attribute).value_or(0);
  require(code == 0 || ops::dtype_from_onnx(code) == DType::f32, "{} other than float32 is not supported", attribute);
}

void transform_axis_to_input(NodeDraft& node) {
  set_input(node, 2, Tensor::scalar(node.take<int64_t>("axis").value_or(1)));
}

void rename_sampling_modes(NodeDraft& node) {
  const std::string mode = node.take<std::string>("mode").value_or("bilinear");
  node.attributes.push_back({"mode", mode.starts_with("bi") ? mode.substr(2) : mode});
}

/// Before NumPy's broadcasting, an attribute said at which axis of the first input the second one starts.
void upgrade_to_opset_7(NodeDraft& node) {
  node.take<Shape>("consumed_inputs");
  node.take<int64_t>("is_test");
  std::optional<int64_t> axis = node.take<int64_t>("broadcast") ? node.take<int64_t>("axis") : std::nullopt;
  Value* second = optional_input(node, 1);
  if (second && node.op_type == "PRelu" && second->type.rank() == 1 && data_type(node).rank() > 1) axis = 1;
  if (!second || !axis) return;
  const int64_t rank = data_type(node).rank();
  Shape axes;
  for (int64_t next = normalize_axis(*axis, rank) + second->type.rank(); next < rank; ++next)
    axes.push_back(next - rank);
  if (!axes.empty())
    node.inputs[1] = add_helper(node, ops::Unsqueeze{}, {second, node.graph.add_constant(Tensor::vector(axes))});
}

struct Adapter {
  std::string_view op_type;
  /// It applies to older opsets than this.
  int64_t until;
  void (*adapt)(NodeDraft&);
};

constexpr int64_t always = newest_opset + 1;

// All that apply run, in this order.
constexpr auto adapters = std::to_array<Adapter>({
    {"Cast", always, drop_float8_options},
    {"CastLike", always, drop_float8_options},
    {"Clip", 11, clip_bounds_to_inputs},
    {"DequantizeLinear", always, [](NodeDraft& node) { require_float32(node, "output_dtype"); }},
    {"DFT", 20, transform_axis_to_input},
    {"GridSample", 20, rename_sampling_modes},
    {"GroupNormalization", 21, parameters_for_each_channel},
    {"LogSoftmax", 13, softmax_over_one_axis},
    {"Optional", always, optional_to_identity},
    {"OptionalGetElement", always, optional_to_identity},
    {"OptionalHasElement", always, presence_to_constant},
    {"Pad", 11, pads_to_inputs},
    {"QuantizeLinear", always, [](NodeDraft& node) { require_float32(node, "precision"); }},
    {"Range", always, [](NodeDraft& node) { node.take<int64_t>("stash_type"); }},
    {"ReduceL1", 18, axes_to_input},
    {"ReduceL2", 18, axes_to_input},
    {"ReduceLogSum", 18, axes_to_input},
    {"ReduceLogSumExp", 18, axes_to_input},
    {"ReduceMax", 18, axes_to_input},
    {"ReduceMean", 18, axes_to_input},
    {"ReduceMin", 18, axes_to_input},
    {"ReduceProd", 18, axes_to_input},
    {"ReduceSum", 13, axes_to_input},
    {"ReduceSumSquare", 18, axes_to_input},
    {"Reshape", 5, [](NodeDraft& node) { list_to_input(node, "shape", 1); }},
    {"Resize", 11, spell_out_resize},
    {"RoiAlign", 16, regions_start_at_whole_pixels},
    {"Scatter", always, [](NodeDraft& node) { node.op_type = "ScatterElements"; }},
    {"Slice", 10, slice_bounds_to_inputs},
    {"Softmax", 13, softmax_over_one_axis},
    {"Split", 13, split_to_input},
    {"Split", 18, count_equal_parts},
    {"Squeeze", 13, axes_to_input},
    {"Tile", 6, [](NodeDraft&) { fail("its form before opset 6 is not supported"); }},
    {"TopK", 10, k_to_input},
    {"Unsqueeze", 13, axes_to_input},
    {"Upsample", always, upsample_to_resize},
});

}  // namespace

int64_t checked_opset(int64_t opset) {
  require(opset >= 1 && opset <= newest_opset, "opset {} is not supported, only 1 to {}", opset, newest_opset);
  return opset;
}

bool has_adapter(std::string_view op_type) {
  return std::ranges::count(adapters, op_type, &Adapter::op_type) > 0 || find_expander(op_type) != nullptr;
}

void adapt(NodeDraft& node, int64_t opset) {
  if (opset < 7) upgrade_to_opset_7(node);
  for (const Adapter& adapter : adapters)
    if (adapter.op_type == node.op_type && opset < adapter.until) adapter.adapt(node);
}

}  // namespace qfuse::onnx
