#include "quantize/key_centring.hpp"

#include <numeric>
#include <set>

#include "ops/elementwise.hpp"
#include "ops/movement.hpp"
#include "ops/shape.hpp"
#include "quantize/channel_moves.hpp"
#include "quantize/editing.hpp"

namespace qfuse {
namespace {

using namespace ops;

/// Follows a layer's channels to their readers.
class KeySearch {
 public:
  KeySearch(const Graph& graph, const std::set<const Node*>& scores, const Value* result, int64_t channels)
      : graph_(graph), scores_(scores), is_key_(channels), is_seen_(channels) {
    Shape shape(result->type.rank(), 1);
    shape.back() = channels;
    std::vector<int64_t> labels(channels);
    std::iota(labels.begin(), labels.end(), 0);
    follow(result, Tensor::of(shape, labels));
  }

  bool makes_only_keys(int64_t channel) const { return is_key_[channel] && !is_seen_[channel]; }
  /// The values that hold some of those channels.
  std::vector<const Value*> values() const {
    std::vector<const Value*> values;
    for (const auto& [value, labels] : passed_)
      if (std::ranges::any_of(labels.elements<int64_t>(), [&](int64_t label) { return makes_only_keys(label); }))
        values.push_back(value);
    return values;
  }

 private:
  void follow(const Value* value, const Tensor& labels) {
    const auto mark = [&](std::vector<bool>& marks) {
      for (const int64_t label : labels.elements<int64_t>()) marks[label] = true;
    };
    passed_.emplace_back(value, labels);
    if (graph_.is_output(value)) mark(is_seen_);
    for (const Node* reader : value->readers) {
      if (reader->op.is<ShapeOf, Size>()) continue;
      if (scores_.contains(reader) && reader->input(0) != value && labels.shape().back() == 1) {
        mark(is_key_);
        continue;
      }
      std::vector<Tensor> moved;
      if (const std::optional<Affine> affine = as_affine(*reader); affine && !affine->axis)
        moved = {labels};
      else if (reader->op.is_view() || reader->op.is<Split, Gather>())
        moved = move_labels(*reader, [&](const Value* input) { return input == value ? labels : Tensor(); });
      if (moved.empty()) mark(is_seen_);
      for (size_t index = 0; index < moved.size(); ++index) follow(reader->outputs[index], moved[index]);
    }
  }

  const Graph& graph_;
  const std::set<const Node*>& scores_;
  std::vector<bool> is_key_;
  /// Whether anything else reads the channel.
  std::vector<bool> is_seen_;
  std::vector<std::pair<const Value*, Tensor>> passed_;
};

void centre(Graph& graph, const Multiplication& layer, const std::set<const Node*>& scores,
            const TokenStatistics& statistics) {
  Value* result = graph.value(layer.node->output()->id);
  std::vector<double> means(layer.map.bias.begin(), layer.map.bias.end());
  if (result->readers.size() == 1 && result->readers[0]->op.is<Add>() && !graph.is_output(result))
    if (const std::optional<Affine> bias = as_affine(*result->readers[0]);
        bias && bias->axis == layer.map.channel_axis) {
      std::ranges::transform(means, bias->bias, means.begin(), std::plus{});
      result = result->readers[0]->output();
    }
  const KeySearch search(graph, scores, result, std::ssize(means));
  const std::vector<const Value*> changed = search.values();
  if (changed.empty()) return;

  layer.for_each_window(
      [&, inputs = statistics.means(), weights = layer.weights().elements<float>()](
          int64_t index, int64_t output, int64_t input, int64_t) { means[output] += inputs[input] * weights[index]; });
  std::vector<float> shifts(means.size());
  for (int64_t channel = 0; channel < std::ssize(means); ++channel)
    if (search.makes_only_keys(channel)) shifts[channel] = static_cast<float>(-means[channel]);
  // They no longer equal the float model's values of these names.
  for (const Value* value : std::span(changed).subspan(1)) graph.value(value->id)->name += "_centred";
  insert_arithmetic(graph, Add{}, result, Tensor::vector(shifts), result->name + "_centred");
}

}  // namespace

void centre_keys(Graph& graph, std::span<const Multiplication> layers, const Calibration& calibration) {
  std::set<const Node*> scores;
  for (const Multiplication& layer : layers)
    if (layer.is_int8_of(Multiplication::Kind::attention)) scores.insert(&twin_of(graph, layer.scores));
  for (const Multiplication& layer : layers)
    if (const TokenStatistics* statistics = calibration.tokens_of(layer.data());
        statistics && layer.is_int8_of(Multiplication::Kind::token_layer))
      centre(graph, layer, scores, *statistics);
}

}  // namespace qfuse
