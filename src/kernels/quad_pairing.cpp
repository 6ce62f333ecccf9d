#include "kernels/quad_pairing.hpp"

#include <algorithm>
#include <array>
#include <cstddef>

namespace qfuse::kernels {
namespace {

constexpr int64_t max_channels = 32;
// More candidates find more matches, but take longer and read the activations in a less regular order.
constexpr size_t max_waiting = 48;

template <int64_t channels>
class Matcher {
 public:
  explicit Matcher(const QuadList& quads) : paired_{quads.channels} {
    paired_.weights.reserve(quads.weights.size() + quads.weights.size() / 8);
    const int64_t bytes = quads.channels * 4;
    for (const int8_t* weights = quads.weights.data(); const int32_t source : quads.sources) {
      Quad quad{.source = source};
      std::copy_n(weights, bytes, quad.weights.begin());
      weights += bytes;
      weigh(quad);
      if (!fit(quad, Quad{})) place(split_off_excess(quad));
      place(quad);
    }
    for (const Quad& quad : waiting_) emit(quad, Quad{.source = quad.source});
  }

  QuadList result() && { return std::move(paired_); }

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

  /// The quad that has waited longest is tried first: it is the hardest to match.
  void place(const Quad& quad) {
    const auto partner = std::ranges::find_if(waiting_, [&](const Quad& other) { return fit(other, quad); });
    if (partner != waiting_.end()) {
      emit(*partner, quad);
      waiting_.erase(partner);
      return;
    }
    if (waiting_.size() == max_waiting) {
      emit(waiting_.front(), Quad{.source = waiting_.front().source});
      waiting_.erase(waiting_.begin());
    }
    waiting_.push_back(quad);
  }

  void emit(const Quad& first, const Quad& second) {
    for (const Quad* quad : {&first, &second}) {
      paired_.weights.insert(paired_.weights.end(), quad->weights.begin(),
                             quad->weights.begin() + paired_.channels * 4);
      paired_.sources.push_back(quad->source);
    }
  }

  QuadList paired_;
  std::vector<Quad> waiting_;
};

}  // namespace

QuadList pair_quads(const QuadList& quads) {
  return quads.channels <= max_channels / 2 ? Matcher<max_channels / 2>(quads).result()
                                            : Matcher<max_channels>(quads).result();
}

}  // namespace qfuse::kernels
