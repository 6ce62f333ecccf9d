#include "kernels/panels.hpp"

#include <cstring>
#include <map>
#include <numeric>

#include "kernels/quad_pairing.hpp"

namespace qfuse::kernels {
namespace {

/// The activations that one panel reads: in each window row, runs of consecutive bytes, each padded to whole quads.
/// A panel that spans several groups reads the inputs of all of them, with zeros for the weights between groups.
class Reach {
 public:
  Reach(const Int8Weights& weights, Range channels, bool straddles)
      : weights_(weights),
        outputs_per_group_(weights.outputs / weights.groups),
        inputs_{channels.begin / outputs_per_group_ * weights.inputs_per_group,
                ceil_div(channels.end, outputs_per_group_) * weights.inputs_per_group},
        pixel_bytes_(straddles ? inputs_.size() : round_up(inputs_.size(), 4)),
        row_bytes_(round_up(pixel_bytes_ * weights.width, 4)) {}

  bool has_zero_points() const { return !weights_.weight_zero_points.empty(); }
  int64_t quad_count() const { return weights_.height * row_bytes_ / 4; }

  Panels::Source source(int64_t quad) const {
    const int64_t in_row = quad * 4 % row_bytes_;
    return {static_cast<int32_t>(quad * 4 / row_bytes_), static_cast<int32_t>(in_row / pixel_bytes_),
            static_cast<int32_t>(inputs_.begin + in_row % pixel_bytes_)};
  }

  /// One channel's weights, less their zero point, in the order of the quads.
  void line_up(int64_t channel, std::vector<int16_t>& line) const {
    line.assign(quad_count() * 4, 0);
    const int32_t zero = weights_.zero_of(channel);
    const int64_t count = weights_.inputs_per_group;
    const int64_t taps = weights_.height * weights_.width;
    const int64_t first = channel / outputs_per_group_ * count - inputs_.begin;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int8_t* from = weights_.values.data() + channel * weights_.depth() + tap;
      int16_t* to = line.data() + tap / weights_.width * row_bytes_ + tap % weights_.width * pixel_bytes_ + first;
      for (int64_t input = 0; input < count; ++input) to[input] = static_cast<int16_t>(from[input * taps] - zero);
    }
  }

 private:
  const Int8Weights& weights_;
  int64_t outputs_per_group_;
  Range inputs_;
  int64_t pixel_bytes_;
  int64_t row_bytes_;
};

/// A weight that its zero point makes too large for a byte continues in a further quad of the same activations.
QuadList interleave(const Reach& reach, Range channels, int64_t lanes) {
  const int64_t width = round_up(channels.size(), lanes);
  const int64_t count = reach.quad_count();
  QuadList quads{width, std::vector<int8_t>(count * width * 4), std::vector<int32_t>(count)};
  std::iota(quads.sources.begin(), quads.sources.end(), 0);
  std::map<int64_t, int64_t> continuations;
  const auto continuation_of = [&](int64_t quad) {
    const auto [entry, is_new] = continuations.emplace(quad, std::ssize(quads.sources));
    if (is_new) {
      quads.sources.push_back(int32_t{quads.sources[quad]});
      quads.weights.resize(quads.weights.size() + width * 4);
    }
    return entry->second;
  };
  const auto fitting = [](int32_t weight) { return static_cast<int8_t>(std::clamp(weight, -128, 127)); };
  std::vector<int16_t> line;
  std::vector<int8_t> bytes(count * 4);
  for (int64_t lane = 0; lane < channels.size(); ++lane) {
    reach.line_up(channels.begin + lane, line);
    std::ranges::transform(line, bytes.begin(), fitting);
    int8_t* to = quads.weights.data() + lane * 4;
    const int8_t* from = bytes.data();
    for (int64_t quad = 0; quad < count; ++quad) std::memcpy(to + quad * width * 4, from + quad * 4, 4);
    for (int64_t index = 0; reach.has_zero_points() && index < count * 4; ++index) {
      int64_t quad = index / 4;
      for (int32_t rest = line[index] - bytes[index]; rest != 0; rest -= fitting(rest)) {
        quad = continuation_of(quad);
        quads.weights[(quad * width + lane) * 4 + index % 4] = fitting(rest);
      }
    }
  }
  return quads;
}

/// Panels of a grouped layer are no wider than a group needs, so that few of their weights are zeros.
int64_t panel_width(const Int8Weights& weights, const GemmKernel& kernel) {
  int64_t vectors = kernel.max_vectors;
  while (weights.groups > 1 && vectors > 1 && vectors / 2 * kernel.lanes >= weights.outputs / weights.groups)
    vectors /= 2;
  return vectors * kernel.lanes;
}

}  // namespace

Panels pack_panels(const Int8Weights& weights, const GemmKernel& kernel, PageHeap& heap) {
  Panels packed;
  packed.straddles = weights.groups == 1 && weights.undilated && weights.width > 1 && weights.inputs() % 4 != 0;
  const std::span<int32_t> start = heap.take<int32_t>(round_up(weights.outputs, kernel.lanes));
  for (int64_t channel = 0; channel < weights.outputs; ++channel) start[channel] = weights.start_of(channel);
  packed.start = start;

  const int64_t width = panel_width(weights, kernel);
  const bool same_quads = weights.groups == 1 && !kernel.pairs_quads && weights.weight_zero_points.empty();
  for (int64_t first = 0; first < weights.outputs; first += width) {
    const Range channels{first, std::min(first + width, weights.outputs)};
    const Reach reach(weights, channels, packed.straddles);
    QuadList quads = interleave(reach, channels, kernel.lanes);
    if (kernel.pairs_quads) quads = pair_quads(quads);
    if (first == 0 || !same_quads)
      for (const int32_t quad : quads.sources) packed.sources.push_back(reach.source(quad));
    const int64_t end = std::ssize(packed.sources);
    packed.panels.push_back({channels, heap.copy(quads.weights).data(), {end - std::ssize(quads.sources), end}});
    packed.weight_bytes += std::ssize(quads.weights);
  }
  return packed;
}

}  // namespace qfuse::kernels
