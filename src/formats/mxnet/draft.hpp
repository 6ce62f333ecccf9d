#pragma once

#include "formats/mxnet/builder.hpp"
#include "formats/mxnet/mxnet.hpp"
#include "formats/mxnet/params.hpp"

namespace qfuse::mxnet {

/// The part of a checkpoint that is to run.
struct Network {
  SymbolGraph symbol;
  Params params{};
  std::vector<Entry> outputs{};
  /// As the user spelt them. Empty for the symbol's own heads.
  std::vector<std::string> output_names{};
  /// For each node, whether the outputs depend on it.
  std::vector<bool> needed{};
  /// The variables that the caller gives.
  std::vector<size_t> inputs{};
};

/// The inputs that a node reads at inference.
std::span<const Entry> used_inputs(const SymbolNode& node);

/// One attempt at translating a network, for certain types of its inputs.
struct Draft {
  const Network& network;
  MxnetModel model{};
  /// Sizes that should be equal, and are not known to be. They remain after a failure.
  std::vector<std::pair<Dim, Dim>> equations{};
  /// The index of the MXNet node that is being translated.
  size_t position = 0;
  /// Whether that node refused the rank of an input.
  bool has_wrong_rank = false;
  /// Whether MXNet ran that node in INT8.
  bool is_int8 = false;
  std::vector<std::pair<Value*, RealRange>> ranges{};
  /// Sizes that the graph computes already.
  std::vector<std::pair<Dim, Value*>> sizes{};

  const SymbolNode& node() const { return network.symbol.nodes[position]; }
  void translate(const std::vector<Type>& input_types);
};

/// Translates one node, or a part of one, and refuses attributes that went unread.
Values translate_node(Draft& draft, const SymbolNode& node, Values inputs);

/// What MXNet calls one of a node's `count` outputs.
std::string output_name(const SymbolNode& node, size_t index, size_t count);

}  // namespace qfuse::mxnet
