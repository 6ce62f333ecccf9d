#include "kernels/quad_pairing.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <utility>

namespace qfuse::kernels {
namespace {

constexpr int64_t max_channels = 32;
// More candidates find more matches, but take longer and read the activations in a less regular order.
constexpr size_t max_waiting = 48;

template <int64_t channels>
class Matcher {
 public:
  explicit Matcher(const QuadList& list) : channels_(list.channels) {
    quads_.reserve(list.sources.size() + list.sources.size() / 8);
    for (const int8_t* weights = list.weights.data(); const int32_t source : list.sources) {
      Quad quad{.source = source};
      std::copy_n(weights, channels_ * 4, quad.weights.begin());
      weights += channels_ * 4;
      weigh(quad);
      if (!fit(quad, Quad{})) place(split_off_excess(quad));
      place(quad);
    }
    while (!waiting_.empty())
      if (!match_by_swapping()) give_up_on_oldest();
  }

  QuadList result() const {
    QuadList list{channels_, std::vector<int8_t>(matches_.size() * 2 * channels_ * 4)};
    int8_t* to = list.weights.data();
    for (const auto& [first, second] : matches_)
      for (const size_t index : {first, second}) {
        if (index != zeros) std::copy_n(quads_[index].weights.begin(), channels_ * 4, to);
        list.sources.push_back(quads_[index == zeros ? first : index].source);
        to += channels_ * 4;
      }
    return list;
  }

 private:
  static constexpr int64_t pairs = channels * 2;

  struct Quad {
    std::array<int8_t, channels * 4> weights{};
    /// For each two neighbouring weights the sum of the positive ones, then for each that of the negative ones.
    std::array<int16_t, 2 * pairs> loads{};
    int32_t source = 0;
  };

  static void weigh(Quad& quad) {
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const int8_t a = quad.weights[2 * pair];
      const int8_t b = quad.weights[2 * pair + 1];
      const auto positive = static_cast<int16_t>(std::max<int16_t>(a, 0) + std::max<int16_t>(b, 0));
      quad.loads[pair] = positive;
      quad.loads[pairs + pair] = static_cast<int16_t>(positive - a - b);
    }
  }

  static bool fit(const Quad& a, const Quad& b) {
    int16_t heaviest = 0;
    for (int64_t i = 0; i < 2 * pairs; ++i)
      heaviest = std::max(heaviest, static_cast<int16_t>(a.loads[i] + b.loads[i]));
    return heaviest <= max_weight_sum;
  }

  static Quad split_off_excess(Quad& quad) {
    Quad excess{.source = quad.source};
    for (int64_t pair = 0; pair < pairs; ++pair)
      if (std::max(quad.loads[pair], quad.loads[pairs + pair]) > max_weight_sum)
        std::swap(quad.weights[2 * pair], excess.weights[2 * pair]);
    weigh(quad);
    weigh(excess);
    return excess;
  }

  bool fit(size_t a, size_t b) const { return fit(quads_[a], quads_[b]); }

  /// The quad that has waited longest is tried first: it is the hardest to match.
  void place(const Quad& quad) {
    const size_t index = quads_.size();
    quads_.push_back(quad);
    const auto partner = std::ranges::find_if(waiting_, [&](size_t other) { return fit(other, index); });
    if (partner != waiting_.end()) {
      matches_.emplace_back(*partner, index);
      waiting_.erase(partner);
      return;
    }
    if (waiting_.size() == max_waiting) give_up_on_oldest();
    waiting_.push_back(index);
  }

  /// Two quads that don't fit each other may each fit one half of a match.
  bool match_by_swapping() {
    for (auto& [first, second] : std::span(matches_).last(std::min(matches_.size(), max_waiting))) {
      if (second == zeros) continue;
      for (int side = 0; side < 2; ++side, std::swap(first, second)) {
        if (!fit(first, waiting_.front())) continue;
        const auto other =
            std::find_if(waiting_.begin() + 1, waiting_.end(), [&](size_t quad) { return fit(second, quad); });
        if (other == waiting_.end()) continue;
        const size_t freed = std::exchange(second, waiting_.front());
        matches_.emplace_back(freed, *other);
        waiting_.erase(other);
        waiting_.erase(waiting_.begin());
        return true;
      }
    }
    return false;
  }

  void give_up_on_oldest() {
    matches_.emplace_back(waiting_.front(), zeros);
    waiting_.erase(waiting_.begin());
  }

  static constexpr size_t zeros = -1;
  int64_t channels_;
  std::vector<Quad> quads_;
  std::vector<std::pair<size_t, size_t>> matches_;
  std::vector<size_t> waiting_;
};

}  // namespace

QuadList pair_quads(const QuadList& quads) {
  return quads.channels <= max_channels / 2 ? Matcher<max_channels / 2>(quads).result()
                                            : Matcher<max_channels>(quads).result();
}

}  // namespace qfuse::kernels
