#pragma once

#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graph/op.hpp"

namespace qfuse {

struct Node;

/// Names of the nodes in the user's file that something stands for.
using Origins = std::vector<std::string>;

struct Value : Fact {
  /// Unique in its graph and below Graph::value_count(). Copies of the graph keep it.
  int64_t id = 0;
  /// May be empty or repeat: writers make names unique.
  std::string name;
  /// Null for inputs and constants.
  Node* producer = nullptr;
  /// A node appears once for each time that it reads the value.
  std::vector<Node*> readers;
  /// The nodes that were folded into a constant.
  Origins origins;
};

struct Node {
  Op op;
  std::string name;
  /// Null where an optional input was left out.
  std::vector<Value*> inputs;
  std::vector<Value*> outputs{};
  Origins origins{};
  /// The fusions that made it.
  std::vector<std::string> fusions{};
  std::list<Node>::iterator position{};

  Value* input(size_t index) const { return index < inputs.size() ? inputs[index] : nullptr; }
  Value* output() const { return outputs.front(); }
  Operands operands() const { return Operands({inputs.begin(), inputs.end()}); }
};

/// "node 'conv1' (Conv)"
std::string to_string(const Node& node);

/// Nodes in an order in which they can run, and the values between them. Types are inferred as nodes are added.
class Graph {
 public:
  struct Output {
    std::string name;
    Value* value;
    /// The sizes that its file declares, which stand in where inference finds no rank.
    std::optional<Dims> declared{};

    Type type() const { return !value->type.has_rank && declared ? value->type.with_shape(*declared) : value->type; }
  };

  std::string name;
  std::map<std::string, std::string> metadata;
  /// How many of a subgraph's inputs its operator feeds. The others are values of the enclosing graph.
  size_t own_inputs = 0;

  Graph() = default;
  Graph(Graph&&) = default;
  Graph& operator=(Graph&&) = default;
  /// Shares the constants' elements.
  Graph clone() const;

  const std::vector<Value*>& inputs() const { return inputs_; }
  const std::vector<Output>& outputs() const { return outputs_; }
  const std::list<Node>& nodes() const { return nodes_; }
  std::list<Node>& nodes() { return nodes_; }
  int64_t value_count() const { return std::ssize(values_); }
  Value* value(int64_t id) const { return values_[id].get(); }
  bool is_output(const Value* value) const;

  /// Dynamic sizes in `type` are Symbols that point at this input or an earlier one.
  Value* add_input(std::string name, Type type);
  Value* add_constant(Tensor tensor, std::string name = {});
  /// Adds a node in front of `before`, or at the end. Errors name the node.
  Node& add_node(Op op, std::vector<Value*> inputs, std::string name = {}, const Node* before = nullptr);
  void add_output(std::string name, Value* value, std::optional<Dims> declared = {});

  /// Makes one node read another value of the same type.
  void set_input(Node& node, size_t index, Value* value);
  /// Makes every reader of `old`, and every output that it is, take `replacement`.
  void replace(Value* old, Value* replacement);
  /// Whether nothing reads what the node makes. A node without outputs is there for its effect.
  bool is_unused(const Node& node) const;
  /// Removes an unused node, and frees the constants that only it read.
  void remove(Node& node);
  void remove_unused();

  /// Refuses a graph whose links, order or types are broken: a check on our own passes.
  void verify() const;

 private:
  Value* add_value(Fact fact, std::string name);
  void stop_reading(Node& node, Value* value);

  std::vector<std::unique_ptr<Value>> values_;
  std::list<Node> nodes_;
  std::vector<Value*> inputs_;
  std::vector<Output> outputs_;
};

/// One line for each node, for debugging and for tests.
std::string to_string(const Graph& graph);

}  // namespace qfuse
