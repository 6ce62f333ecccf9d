#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace qfuse::mxnet {

/// One output of a node.
struct Entry {
  size_t node = 0;
  size_t output = 0;
};

using AttributeTexts = std::map<std::string, std::string, std::less<>>;

struct SymbolGraph;

struct SymbolNode {
  /// As the file spells it.
  std::string op;
  /// May repeat.
  std::string name;
  AttributeTexts attributes{};
  std::vector<Entry> inputs{};
  std::vector<SymbolGraph> subgraphs;

  bool is_variable() const { return op == "null"; }
};

/// A symbol file, brought up to the newest version's form. Every entry points at an earlier node.
struct SymbolGraph {
  std::vector<SymbolNode> nodes;
  std::vector<Entry> heads;
  /// Of the MXNet that wrote it: 10901 for 1.9.1.
  int64_t version = 800;
  /// Whether a shape may have no axes, and a size of 0 means empty rather than unknown.
  bool numpy_shapes = false;
};

/// "node 'conv1' (Convolution)"
std::string to_string(const SymbolNode& node);

SymbolGraph parse_symbol(std::string_view json);

}  // namespace qfuse::mxnet
