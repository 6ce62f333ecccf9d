#include "api/model.hpp"

#include <thread>

#include "api/boundary.hpp"
#include "api/printable.hpp"
#include "api/shapes.hpp"
#include "formats/onnx/onnx.hpp"
#include "ops/matmul.hpp"
#include "samples/temporary_folder.hpp"

namespace qfuse {
namespace {

using testing::ElementsAre;

/// a[rows, depth] times b[depth, 1].
Model product_model(const NamedShapes& shapes = {}) {
  Graph graph;
  const Dim depth(Symbol{0, 1, "depth"});
  Value* a = graph.add_input("a", {DType::f32, {Dim(Symbol{0, 0, "rows"}), depth}});
  Value* b = graph.add_input("b", {DType::f32, {depth, 1}});
  graph.add_output("product", graph.add_node(ops::MatMul{}, {a, b}, "multiply").output());
  const std::string onnx = write_onnx(graph).model;
  return Model::load(std::as_bytes(std::span(onnx)), {.shapes = shapes});
}

TEST(Model, RunsByNameOnManyThreadsAtOnce) {
  const Model model = product_model();
  std::vector<std::jthread> threads;
  for (const float x : {1.0F, 2.0F, 3.0F, 4.0F})
    threads.emplace_back([model, x] {
      const NamedTensors named{{"b", Tensor::of<float>({2, 1}, {10, x})}, {"a", Tensor::of<float>({1, 2}, {x, 3})}};
      for (int i = 0; i < 100; ++i)
        EXPECT_THAT(model.run(model.in_input_order(named))[0].to_vector<float>(), ElementsAre(13 * x));
    });
}

TEST(Model, RefusesMissingAndUnknownInputs) {
  const Model model = product_model();
  const Tensor one = Tensor::of<float>({1, 1}, {1});
  EXPECT_THAT([&] { model.in_input_order({{"a", one}}); }, refuses("'b' (float32[depth, 1]) is missing"));
  EXPECT_THAT([&] { model.in_input_order({{"c", one}}); }, refuses("no input 'c', only: a, b"));
}

TEST(InputShapes, ShareDynamicSizesBetweenInputs) {
  EXPECT_THAT(input_shapes(product_model({{"a", {5, 7}}})), ElementsAre(Shape{5, 7}, Shape{7, 1}));
  EXPECT_THAT(input_shapes(product_model({{"b", {7, 1}}})), ElementsAre(Shape{1, 7}, Shape{7, 1}));
  EXPECT_THAT([] { input_shapes(product_model()); }, refuses("--shape a=N,N"));
  EXPECT_THAT([] { product_model({{"", {5, 7}}}); }, refuses("NAME="));
}

TEST(Boundary, TurnsLibraryExceptionsIntoErrors) {
  EXPECT_THAT([] { with_plain_errors([] { throw std::bad_alloc(); }); }, refuses("out of memory"));
  EXPECT_THAT([] { with_plain_errors([] { throw std::length_error("too long"); }); }, refuses("too long"));
}

TEST(Printable, SpellsOutControlsAndBrokenText) {
  EXPECT_EQ(printable("größe/層 \\ ok"), "größe/層 \\ ok");
  EXPECT_EQ(printable("\x1b[2J\n\x7f"), "\\x1b[2J\\x0a\\x7f");
  EXPECT_EQ(printable("\xc2\x9b \x9b é\xc3"), "\\xc2\\x9b \\x9b é\\xc3");
}

}  // namespace
}  // namespace qfuse
