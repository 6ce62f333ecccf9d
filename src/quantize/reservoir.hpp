#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <vector>

namespace qfuse {

/// Keeps a few items, drawn evenly from all that it is offered in case they are sorted. The same items always give the
/// same draw.
template <class Item>
class Reservoir {
 public:
  explicit Reservoir(int64_t most) : most_(most) {}

  /// Returns the item that it has no room for, if any.
  std::optional<Item> offer(Item item) {
    const uint64_t slot = random_() % ++offered_;
    if (std::ssize(items_) < most_) {
      items_.push_back(std::move(item));
      std::swap(items_.back(), items_[slot]);
      return std::nullopt;
    }
    if (slot < items_.size()) std::swap(items_[slot], item);
    return item;
  }
  /// In random order.
  const std::vector<Item>& items() const { return items_; }
  int64_t offered() const { return offered_; }

 private:
  int64_t most_;
  std::vector<Item> items_;
  int64_t offered_ = 0;
  /// The generator's own output is the same in every library; its distributions are not.
  std::mt19937_64 random_;  // NOLINT(cert-msc32-c,cert-msc51-cpp): the draw must repeat.
};

}  // namespace qfuse
