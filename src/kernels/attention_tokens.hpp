#pragma once

#include <cstddef>

#include "base/memory.hpp"
#include "kernels/attention.hpp"
#include "kernels/kernel.hpp"

namespace qfuse::kernels {

/// Cuts working memory into aligned arrays. Without memory, it only counts.
class Room {
 public:
  explicit Room(std::byte* memory) : memory_(memory) {}

  template <class T>
  void take(T*& array, int64_t count) {
    if (memory_) array = reinterpret_cast<T*>(memory_ + taken_);
    taken_ += round_up(count * int64_t{sizeof(T)}, cache_line);
  }
  int64_t taken() const { return taken_; }

 private:
  std::byte* memory_;
  int64_t taken_ = 0;
};

/// Which tokens of one sequence take part in attention, and what its masks say of them.
class AttentionTokens {
 public:
  struct List {
    int64_t count = 0;
    /// Where each lies in its tensor, and where it stands in the sequence.
    int32_t* rows = nullptr;
    int32_t* positions = nullptr;
  };

  List queries;
  /// Only those that are kept.
  List keys;
  float* key_biases = nullptr;

  AttentionTokens(const Attention& attention, const Attention::Operands& operands) : a_(attention), in_(operands) {}

  void take_room(Room& room);
  void find(int64_t sequence);
  int64_t sequence() const { return sequence_; }

  /// How far past its own position a query sees.
  int32_t lead() const { return static_cast<int32_t>(a_.attending.causal ? a_.keys - a_.queries : a_.keys); }
  int64_t keys_seen_by(int32_t position) const;
  /// Writes [key][`columns`], with zeros behind the queries.
  void gather_pair_biases(int64_t head, Range some_queries, int64_t key_count, Rows<float> to, int64_t columns) const;
  /// For a query whose softmax gives NaNs.
  void answer_blind(int64_t key_head, bool is_masked, float* output) const;

 private:
  const Attention& a_;
  const Attention::Operands& in_;
  int64_t sequence_ = -1;
  /// The rows of all its keys.
  Range rows_;
};

}  // namespace qfuse::kernels
