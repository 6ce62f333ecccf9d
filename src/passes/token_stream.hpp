#pragma once

#include <set>

#include "graph/graph.hpp"

namespace qfuse::passes {

/// The values that hold the tokens of one batch of sequences, and which of their nodes can do without the padding.
///
/// That is so for a token-wise node whose results go only to such nodes, to the keys and values of masked attention, or
/// to an *exit*: a reader that needs few tokens, and for which a small tensor tells which. So nothing is assumed of a
/// mask's values.
class TokenStream {
 public:
  /// The stream that an Attend takes its keys from. With `skip_padding`, the graph's outputs are exits.
  TokenStream(const Graph& graph, const Node& attend, bool skip_padding);

  /// Whether the value's axes are the stream's [batch, length, ...].
  bool holds(const Value* value) const;
  /// Whether the node runs on packed tokens.
  bool packs(const Node& node) const { return packed_.contains(&node); }
  bool is_packed(const Value* value) const { return value && value->producer && packs(*value->producer); }
  /// Whether it is an Attend that takes packed keys and values, whatever its queries.
  bool packs_keys(const Node& node) const;
  /// Whether the value is a whole [batch, length, ...], and zero at all tokens that are left out.
  bool is_zero_elsewhere(const Value* value) const { return zero_elsewhere_.contains(value); }

  /// An exit needs the tokens at which this is not zero.
  struct Weight {
    enum class Form : uint8_t { plain, negated, transposed };
    Value* value;
    Form form = Form::plain;
  };
  std::vector<Weight> weights;
  std::vector<int64_t> positions;
  /// Why an Attend runs on the padding too. Empty if none does.
  std::string obstacle;

 private:
  void note_sizes(const Dim& batch, const Dim& length);
  void follow_sizes(const Node& node);
  bool is_masked_attention(const Node& node) const;
  bool is_weight(const Value* value, int64_t rank, int64_t axis = 1) const;
  Value* final_factor(const Node& node) const;
  std::optional<Weight> exit_weight(const Node& reader, const Value* value) const;
  bool can_pack(const Node& node) const;
  bool needs_padding(const Node& reader, const Value* value) const;
  std::string who_needs_padding(const Node& node) const;
  void note_exits(const Node& node);

  const Graph& graph_;
  bool skip_padding_;
  /// The forms that the two sizes take. Broadcasting makes new ones.
  Dims batches_;
  Dims lengths_;
  /// By id, whether a value follows from the graph's inputs without any layer.
  std::vector<bool> is_small_;
  std::set<const Node*> packable_;
  std::set<const Node*> packed_;
  std::set<const Value*> zero_elsewhere_;
};

/// Whether it is an Attend with a mask of padding that the inputs decide, and that can take packed keys and values.
bool has_padding_mask(const Node& node);

}  // namespace qfuse::passes
