#include "graph/graph.hpp"

#include <gtest/gtest.h>

namespace qfuse {
namespace {

struct Pair {
  static constexpr std::string_view name = "Pair";
  Type infer(const Operands& in) const {
    require(in[0] == in[1], "the types differ");
    return in[0];
  }
};

/// y = Pair(Pair(x, constant), x)
class GraphEditing : public testing::Test {
 protected:
  GraphEditing() { graph.add_output("y", second.output()); }

  Graph graph;
  Value* x = graph.add_input("x", {DType::f32, {2}});
  Value* constant = graph.add_constant(Tensor::vector<float>({1, 2}));
  Node& first = graph.add_node(Pair{}, {x, constant}, "first");
  Node& second = graph.add_node(Pair{}, {first.output(), x}, "second");
};

TEST_F(GraphEditing, ReplacingMovesReadersAndOutputs) {
  Node& twice = graph.add_node(Pair{}, {first.output(), first.output()}, "twice");
  graph.add_output("z", first.output());
  graph.replace(first.output(), x);
  EXPECT_EQ(twice.inputs, (std::vector{x, x}));
  EXPECT_EQ(graph.outputs()[1].value, x);
  EXPECT_TRUE(graph.is_unused(first));
  EXPECT_NO_THROW(graph.verify());
}

TEST_F(GraphEditing, RemovesUnusedChainsAndFreesTheirConstants) {
  graph.add_node(Pair{}, {first.output(), constant}, "dead");
  graph.set_input(second, 0, x);
  graph.remove_unused();
  ASSERT_EQ(graph.nodes().size(), 1U);
  EXPECT_EQ(graph.nodes().front().name, "second");
  EXPECT_EQ(x->readers, (std::vector{&second, &second}));
  EXPECT_FALSE(constant->constant);
  EXPECT_NO_THROW(graph.verify());
}

TEST_F(GraphEditing, InsertsInFrontOfANode) {
  graph.set_input(second, 1, graph.add_node(Pair{}, {x, x}, "between", &second).output());
  EXPECT_EQ(join(graph.nodes(), " ", &Node::name), "first between second");
  EXPECT_NO_THROW(graph.verify());
}

TEST_F(GraphEditing, ACloneIsIndependent) {
  const std::string before = to_string(graph);
  const Graph copy = graph.clone();
  graph.replace(second.output(), x);
  graph.remove_unused();
  EXPECT_EQ(to_string(copy), before);
  EXPECT_NO_THROW(copy.verify());
}

TEST_F(GraphEditing, ARefusedNodeIsNamedAndLeavesNoTrace) {
  try {
    graph.add_node(Pair{}, {x, graph.add_constant(Tensor::scalar(1.0F))}, "bad");
    FAIL();
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "node 'bad' (Pair): the types differ");
  }
  EXPECT_EQ(graph.nodes().size(), 2U);
  EXPECT_EQ(x->readers.size(), 2U);
}

TEST_F(GraphEditing, VerifyFindsAWrongOrder) {
  graph.set_input(first, 0, second.output());
  EXPECT_THROW(graph.verify(), Error);
}

TEST_F(GraphEditing, VerifyFindsAMissingLink) {
  x->readers.pop_back();
  EXPECT_THROW(graph.verify(), Error);
}

TEST_F(GraphEditing, VerifyFindsAWrongType) {
  second.output()->type.shape = {3};
  EXPECT_THROW(graph.verify(), Error);
}

}  // namespace
}  // namespace qfuse
