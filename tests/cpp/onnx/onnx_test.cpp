#include "formats/onnx/onnx.hpp"

#include <gtest/gtest.h>

#include <random>
#include <set>

#include "ops/control.hpp"
#include "ops/conv.hpp"
#include "ops/elementwise.hpp"
#include "ops/movement.hpp"
#include "ops/shape.hpp"

namespace qfuse {
namespace {

Graph read(std::string_view bytes) { return read_onnx(std::as_bytes(std::span(bytes))); }

Subgraph branch(Op op) {
  Graph graph;
  Value* x = graph.add_input("x", {DType::f32, {Dim(Symbol{0, 0, "batch"}), 2}});
  graph.add_output("y", graph.add_node(std::move(op), {x}, "same").output());
  return std::make_shared<const Graph>(std::move(graph));
}

/// Its nodes all have one name, and its inner values none.
Graph small_graph() {
  Graph graph;
  graph.metadata = {{"key", "value"}};
  const auto node = [&](Op op, std::vector<Value*> inputs) {
    return graph.add_node(std::move(op), std::move(inputs), "same").output();
  };
  Value* x = graph.add_input("x", {DType::f32, {Dim(Symbol{0, 0, "batch"}), 1, 2}});
  Value* flag = graph.add_input("flag", {DType::boolean, {}});
  Value* padded = node(ops::Pad{"edge"}, {x, graph.add_constant(Tensor::vector<int64_t>({0, 0, 1, 0, 0, 0}))});
  Value* filtered =
      node(ops::Conv{{.strides = Shape{1}}}, {padded, graph.add_constant(Tensor::of<float>({1, 1, 2}, {2, -3}))});
  graph.add_output(
      "y", node(ops::If{branch(ops::Neg{}), branch(ops::LeakyRelu{0.5F})}, {flag, node(ops::Flatten{}, {filtered})}));
  return graph;
}

std::vector<Tensor> run(const Graph& graph, Tensors inputs) {
  std::vector<Tensor> tensors(graph.value_count());
  const auto tensor_of = [&](const Value* value) { return value->constant ? value->constant : tensors[value->id]; };
  for (size_t i = 0; i < inputs.size(); ++i) tensors[graph.inputs()[i]->id] = inputs[i];
  for (const Node& node : graph.nodes()) {
    std::vector<Tensor> operands(node.inputs.size());
    std::ranges::transform(node.inputs, operands.begin(), tensor_of);
    const auto* choice = node.op.as<ops::If>();
    const Subgraph taken = !choice                           ? nullptr
                           : operands[0].elements<bool>()[0] ? choice->then_branch
                                                             : choice->else_branch;
    tensors[node.output()->id] =
        (taken ? run(*taken, std::span(operands).subspan(1)) : node.op.evaluate(operands)).at(0);
  }
  std::vector<Tensor> outputs;
  for (const Graph::Output& output : graph.outputs()) outputs.push_back(tensor_of(output.value));
  return outputs;
}

TEST(Onnx, WhatIsWrittenReadsBack) {
  const std::string bytes = write_onnx(small_graph()).model;
  const Graph graph = read(bytes);
  const Tensor x = Tensor::of<float>({1, 1, 2}, {1, 4});  // Padded to 1, 1, 4 and filtered to -1, -10.
  EXPECT_EQ(run(graph, std::array{x, Tensor::scalar(true)})[0].to_vector<float>(), (std::vector<float>{1, 10}));
  EXPECT_EQ(run(graph, std::array{x, Tensor::scalar(false)})[0].to_vector<float>(), (std::vector<float>{-0.5, -5}));
  EXPECT_EQ(to_string(graph.outputs()[0].value->type), "float32[batch, 2]");
  EXPECT_EQ(graph.metadata.at("key"), "value");
  EXPECT_EQ(write_onnx(graph).model, bytes);
}

TEST(Onnx, NodesGetUniqueNamesAsTheirOrigins) {
  const Graph graph = read(write_onnx(small_graph()).model);
  std::set<std::string> names;
  for (const Node& node : graph.nodes()) {
    EXPECT_TRUE(names.insert(node.name).second) << node.name;
    EXPECT_EQ(node.origins, Origins{node.name});
  }
  EXPECT_EQ(graph.nodes().front().name, "same");
}

TEST(Onnx, OutputsMayBeInputsConstantsAndRepeats) {
  Graph graph;
  Value* x = graph.add_input("x", {DType::f32, {}});
  Value* negated = graph.add_node(ops::Neg{}, {x}).output();
  negated->name = "constant";  // An output needs that name.
  graph.add_output("x", x);
  graph.add_output("renamed", x);
  graph.add_output("constant", graph.add_constant(Tensor::scalar(7.0F), "first"));
  graph.add_output("first", negated);
  graph.add_output("second", negated);
  const Graph copy = read(write_onnx(graph).model);
  EXPECT_EQ(join(copy.outputs(), " ", &Graph::Output::name), "x renamed constant first second");
  const auto element = [](const Tensor& tensor) { return tensor.elements<float>()[0]; };
  EXPECT_EQ(join(run(copy, std::array{Tensor::scalar(2.0F)}), " ", element), "2 2 7 -2 -2");
}

TEST(Onnx, SizesOfOneNameAreOneSymbol) {
  Graph graph;
  for (int64_t input = 0; input < 2; ++input) {
    Dims shape;
    for (const char* name : {"batch", "?", "side", "side"}) shape.emplace_back(Symbol{input, std::ssize(shape), name});
    graph.add_output("", graph.add_input("", {DType::f32, shape}));
  }
  const Graph copy = read(write_onnx(graph).model);
  const auto source = [](const Dim& size) { return std::format("{}.{}", size.symbol()->input, size.symbol()->axis); };
  EXPECT_EQ(join(copy.inputs()[1]->type.shape, " ", source), "0.0 1.1 1.2 1.3");
}

TEST(Onnx, WritesOnlyConstantsThatAreRead) {
  Graph graph = small_graph();
  graph.add_constant(Tensor::zeros(DType::f32, {100}));
  EXPECT_EQ(write_onnx(graph).model, write_onnx(small_graph()).model);
}

struct OwnRelu {
  static constexpr std::string_view name = "Relu";
  Type infer(const Operands& in) const { return in[0]; }
};

TEST(Onnx, RefusesToWriteWhatOnnxCannotHold) {
  Graph fused = small_graph();
  fused.add_node(OwnRelu{}, {fused.inputs()[0]});
  EXPECT_THROW(write_onnx(fused), Error);
}

TEST(Onnx, WeightsPastTwoGigabytesGoToASecondFile) {
  Graph huge;
  const float never_read = 0;
  huge.add_output("y", huge.add_constant(Tensor::borrow(DType::f32, {int64_t{1} << 29}, &never_read)));
  const OnnxFiles files = write_onnx(huge, "weights.bin");
  EXPECT_EQ(read_onnx_header(std::as_bytes(std::span(files.model))).locations, std::vector<std::string>{"weights.bin"});
  ASSERT_FALSE(files.data.empty());
  EXPECT_EQ(files.data.back().byte_size(), int64_t{1} << 31);
}

/// Anything but an Error fails the test.
bool loads(const std::vector<char>& bytes) {
  std::optional<Graph> graph;
  try {
    graph = read({bytes.data(), bytes.size()});
  } catch (const Error&) {
    return false;
  }
  graph->verify();
  return true;
}

TEST(Onnx, ATruncatedFileIsRefusedUnlessOnlyMetadataIsLost) {
  Graph graph = small_graph();
  const std::string bytes = write_onnx(graph).model;
  graph.metadata.clear();
  const size_t without_metadata = write_onnx(graph).model.size();
  for (size_t size = 0; size < bytes.size(); ++size)
    EXPECT_EQ(loads({bytes.data(), bytes.data() + size}), size == without_metadata) << size;
}

TEST(Onnx, ACorruptFileIsRefusedOrLoads) {
  const std::string bytes = write_onnx(small_graph()).model;
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    std::vector<char> corrupt(bytes.begin(), bytes.end());
    corrupt[random() % corrupt.size()] = static_cast<char>(random() % (trial % 2 == 0 ? 256 : 8));
    refused += loads(corrupt) ? 0 : 1;
  }
  EXPECT_GT(refused, 0);
}

}  // namespace
}  // namespace qfuse
