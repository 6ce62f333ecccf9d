// What the Python tests cannot see from outside: formulas, and types that only passes make.

#include <gtest/gtest.h>

#include <limits>
#include <utility>

#include "graph/graph.hpp"
#include "ops/conv.hpp"
#include "ops/elementwise.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "ops/pool.hpp"
#include "ops/shape.hpp"

namespace qfuse::ops {
namespace {

constexpr int64_t to_the_end = std::numeric_limits<int64_t>::max();

int64_t at(const Dim& formula, int64_t size) {
  return formula.substitute([&](const Symbol&) { return size; }).value();
}

class Inference : public testing::Test {
 protected:
  Value* input(Dims shape) { return graph.add_input("", {DType::f32, std::move(shape)}); }
  Value* list(const Shape& elements) { return graph.add_constant(Tensor::vector(elements)); }
  Value* node(Op op, std::vector<Value*> inputs) { return graph.add_node(std::move(op), std::move(inputs)).output(); }

  Graph graph;
  const Dim n{Symbol{0, 0, "n"}};
  const Dim h{Symbol{0, 2, "h"}};
};

/// Slides the window along, one step at a time.
int64_t count_windows(const WindowAxis& axis, bool ceil_mode) {
  const int64_t padded_end = axis.input + axis.pad_end;
  int64_t count = 0;
  for (int64_t start = -axis.pad_begin; true; start += axis.stride, ++count) {
    const int64_t end = start + axis.extent();
    if (ceil_mode ? start >= axis.input || end - axis.stride >= padded_end : end > padded_end) return count;
  }
}

TEST_F(Inference, WindowFormulasCountTheWindows) {
  for (int64_t number = 0; number < 4 * 4 * 2 * 3 * 3 * 2; ++number) {
    auto next = [rest = number](int64_t base) mutable { return std::exchange(rest, rest / base) % base; };
    WindowAxis axis{.kernel = 1 + next(4),
                    .stride = 1 + next(4),
                    .dilation = 1 + next(2),
                    .pad_begin = next(3),
                    .pad_end = next(3)};
    const bool ceil_mode = next(2) == 1;
    const Window window{
        .dilations = Shape{axis.dilation}, .pads = Shape{axis.pad_begin, axis.pad_end}, .strides = Shape{axis.stride}};
    const Dim formula = window.output_sizes({1, 1, h}, {axis.kernel}, ceil_mode)[0];
    for (axis.input = 1; axis.input < 14; ++axis.input) {
      const int64_t expected = count_windows(axis, ceil_mode);
      if (expected > 0)
        ASSERT_EQ(at(formula, axis.input), expected) << "case " << number;
      else
        ASSERT_THROW(window.axes({1, 1, axis.input}, {axis.kernel}, ceil_mode), Error) << "case " << number;
    }
  }
}

TEST_F(Inference, SliceFormulasHoldForEverySize) {
  const std::array<int64_t, 9> bounds{-to_the_end, -3, -1, 0, 1, 2, 5, 100, to_the_end};
  for (const Dim& size : {h, h + 3})
    for (const int64_t start : bounds)
      for (const int64_t end : bounds)
        for (const int64_t step : {1, 2, 3}) {
          const Dim count =
              node(Slice{}, {input({size}), list({start}), list({end}), nullptr, list({step})})->type.shape[0];
          ASSERT_TRUE(count.has_formula() || start < 0 || start >= step || end != to_the_end);
          for (int64_t value = 0; value < 9 && count.has_formula(); ++value) {
            const int64_t length = at(size, value);
            const int64_t first = std::max<int64_t>(0, start < 0 ? start + length : start);
            int64_t expected = 0;
            for (int64_t i = first; i < std::min(length, end < 0 ? end + length : end); i += step) ++expected;
            ASSERT_EQ(at(count, value), expected) << start << ":" << end << ":" << step << " of " << length;
          }
        }
}

TEST_F(Inference, FollowsShapeChains) {
  Value* x = input({n, 6, h});
  Value* sizes = node(ShapeOf{}, {x});
  Value* batch =
      node(Unsqueeze{}, {node(Gather{}, {sizes, graph.add_constant(Tensor::scalar(int64_t{0}))}), list({0})});
  Value* doubled = node(Mul{}, {node(Slice{}, {sizes, list({-1}), list({to_the_end})}), list({2})});
  Value* reshaped = node(Reshape{}, {x, node(Concat{}, {batch, list({-1}), doubled})});
  EXPECT_EQ(to_string(reshaped->type), "float32[n, 3, 2*h]");
}

TEST_F(Inference, DividesSizesOnlyWhereTheSignIsKnown) {
  Value* size = node(ShapeOf{}, {input({h})});
  EXPECT_EQ(at(node(Div{}, {size, list({2})})->contents->at(0), 7), 3);
  EXPECT_EQ(node(Div{}, {list({-7}), list({2})})->contents->at(0).value(), -7 / 2);
  EXPECT_FALSE(node(Div{}, {node(Sub{}, {size, list({9})}), list({2})})->contents->at(0).has_formula());
}

TEST_F(Inference, MovingDataKeepsItsQuantization) {
  const Quantization quantization{0.5F, 3};
  Value* x = graph.add_input("", {DType::u8, {1, 2, 4, 4}, quantization});
  for (const Value* moved :
       {node(Flatten{}, {x}), node(Transpose{}, {x}), node(Concat{1}, {x, x}), node(Gather{}, {x, list({0})}),
        node(Split{.axis = 1, .num_outputs = 2}, {x}), node(MaxPool{{.kernel_shape = Shape{2, 2}}}, {x})})
    EXPECT_TRUE(moved->type.quantization == quantization) << to_string(*moved->producer);
  EXPECT_THROW(node(Concat{1}, {x, graph.add_input("", {DType::u8, {1, 2, 4, 4}, Quantization{0.25F, 3}})}), Error);
  EXPECT_THROW(node(Add{}, {x, x}), Error);
}

TEST_F(Inference, CountsMultiplyAdds) {
  const auto count = [](const Value* y) {
    return at(y->producer->op.multiply_adds(y->producer->operands(), y->type), 2);
  };
  EXPECT_EQ(count(node(Conv{.group = 2}, {input({n, 4, 7, 7}), input({6, 2, 3, 3})})), 2 * 6 * 5 * 5 * 2 * 3 * 3);
  EXPECT_EQ(count(node(MatMul{}, {input({n, 3, 4}), input({4, 5})})), 2 * 3 * 4 * 5);
  EXPECT_EQ(count(node(Gemm{.transA = 1}, {input({4, n}), input({4, 5})})), 2 * 4 * 5);
}

}  // namespace
}  // namespace qfuse::ops
