#include "quantize/guard.hpp"

#include <cmath>

#include "ops/elementwise.hpp"
#include "ops/movement.hpp"
#include "ops/normalization.hpp"

namespace qfuse {
namespace {

constexpr double max_score_shift = 0.03;
constexpr double min_logit_decibels = 10;
constexpr double min_plain_decibels = 20;

bool is_row_of_features(const Type& type) {
  return type.shape.size() >= 2 && type.shape[1] != 1 && product(std::span(type.shape).subspan(2)) == 1;
}

std::vector<double> scores_of(std::span<const float> logits, bool sigmoid) {
  std::vector<double> scores(logits.begin(), logits.end());
  const double top = std::ranges::max(scores);
  double sum = 0;
  for (double& score : scores) sum += score = sigmoid ? 1 / (1 + std::exp(-score)) : std::exp(score - top);
  if (!sigmoid)
    for (double& score : scores) score /= sum;
  return scores;
}

bool has_nan(std::span<const double> scores) {
  return std::ranges::any_of(scores, [](double score) { return std::isnan(score); });
}

bool is_all_zeros(const Tensor& tensor) {
  return std::all_of(tensor.data(), tensor.data() + tensor.byte_size(),
                     [](std::byte byte) { return byte == std::byte{}; });
}

}  // namespace

Guard::Guard(const Graph& reference, const Graph& quantized, std::span<const Rounding> roundings, int threads)
    : rounds_activations_(!roundings.empty()) {
  Watched watched;
  for (const Graph::Output& output : reference.outputs())
    add_probes(output.value, quantized.value(output.value->id), output.name, quantized, watched);
  for (const Rounding& rounding : roundings) watched.reference.push_back({rounding.value->id, 1});
  quantized_ = std::make_unique<Program>(quantized, CompileOptions{.threads = threads, .exposed = watched.quantized});
  reference_ = std::make_unique<Program>(reference, CompileOptions{.threads = threads, .exposed = watched.reference});
}

void Guard::add_probes(const Value* value, const Value* twin, const std::string& name, const Graph& quantized,
                       Watched& watched) {
  if (value->constant || value->contents) return;
  const Value* source = value;
  while (source->producer && source->producer->op.is_view()) source = source->producer->input(0);
  const Node* node = source->producer;
  const Node* twin_node = quantized.value(source->id)->producer;
  if (node && (node->op.is<ops::Concat>() || value->type.dtype != DType::f32)) {
    // An output that isn't float, such as a mask, is as good as the floats that it is made of.
    for (size_t index = 0; index < node->inputs.size(); ++index)
      if (const Value* part = node->inputs[index])
        add_probes(part, twin_node->inputs[index], formatted("{} < {}", name, part->name), quantized, watched);
    return;
  }
  if (value->type.dtype != DType::f32) return;

  const auto add = [&](Probe::Kind kind, int64_t axis) {
    const bool at_logits = kind == Probe::Kind::softmax || kind == Probe::Kind::sigmoid;
    probes_.push_back({name, kind});
    watched.reference.push_back({(at_logits ? node->input(0) : value)->id, axis});
    watched.quantized.push_back({(at_logits ? twin_node->input(0) : twin)->id, axis});
  };
  if (node && node->op.is<ops::Softmax, ops::LogSoftmax>()) {
    const int64_t axis =
        node->op.is<ops::Softmax>() ? node->op.as<ops::Softmax>()->axis : node->op.as<ops::LogSoftmax>()->axis;
    add(Probe::Kind::softmax, normalize_axis(axis, source->type.rank()));
  } else if (node && node->op.is<ops::Sigmoid>()) {
    add(Probe::Kind::sigmoid, 1);
  } else {
    add(is_row_of_features(value->type) ? Probe::Kind::maybe_classes : Probe::Kind::plain, 1);
  }
}

void Guard::Probe::add(const Tensor& reference, const Tensor& result) {
  const std::span<const float> expected = reference.elements<float>();
  const std::span<const float> actual = result.elements<float>();
  noise.add(expected, actual);
  was_always_empty = was_always_empty && expected.empty() && actual.empty();
  if (kind == Kind::plain || expected.empty() || expected.size() != actual.size()) return;
  classes = reference.rank() == 0 ? 1 : reference.shape().back();
  for (int64_t start = 0; start < reference.size(); start += classes) {
    const std::vector<double> p = scores_of(expected.subspan(start, classes), kind == Kind::sigmoid);
    std::vector<double> q = scores_of(actual.subspan(start, classes), kind == Kind::sigmoid);
    if (has_nan(p)) continue;
    // A NaN would compare as being within any limit.
    if (has_nan(q)) std::ranges::fill(q, 0);
    for (int64_t i = 0; i < classes; ++i) {
      weighted_shift += std::max(p[i], q[i]) * std::abs(p[i] - q[i]);
      weight += std::max(p[i], q[i]);
    }
    const auto top = std::ranges::max_element(p);
    top_scores += *top;
    agreeing_rows += top - p.begin() == std::ranges::max_element(q) - q.begin() ? 1 : 0;
    ++rows;
  }
}

/// A row of features holds class logits if the float model clearly prefers one of them. An embedding's softmax is
/// flat, and would hardly move whatever happened to it.
bool Guard::Probe::has_scores() const {
  if (rows == 0) return false;
  return kind != Kind::maybe_classes ||
         top_scores / static_cast<double>(rows) >= std::min(0.6, 50.0 / static_cast<double>(classes));
}

bool Guard::add(const Sample& sample) {
  std::vector<Tensor> expected(probes_.size());
  bool reaches_layers = !rounds_activations_;
  bool is_roundable = true;
  const auto observe_reference = [&](int64_t index, const Tensor& value) {
    if (index < std::ssize(expected)) {
      expected[index] = value.clone();
    } else {
      reaches_layers = reaches_layers || value.size() > 0;
      is_roundable = is_roundable && all_finite(value.elements<float>());
    }
  };
  reference_->run(sample, {.observe = observe_reference});
  if (!reaches_layers || !is_roundable || std::ranges::all_of(sample, is_all_zeros)) return false;
  quantized_->run(sample,
                  {.observe = [&](int64_t index, const Tensor& value) { probes_[index].add(expected[index], value); }});
  ++samples_;
  return true;
}

std::vector<OutputError> Guard::errors(double tolerance) const {
  std::vector<OutputError> errors;
  for (const Probe& probe : probes_) {
    if (probe.was_always_empty) continue;
    if (probe.noise.compared() == 0) {
      require(std::isinf(tolerance), "'{}' cannot be checked: the float model gives it no finite number on any sample",
              probe.name);
      continue;
    }
    const bool scores = probe.has_scores();
    OutputError& error =
        errors.emplace_back(probe.name, probe.noise.decibels(),
                            (scores ? min_logit_decibels : min_plain_decibels) - 20 * std::log10(tolerance));
    if (!scores) continue;
    error.score_shift = probe.weight > 0 ? probe.weighted_shift / probe.weight : 0;
    error.score_shift_limit = max_score_shift * tolerance;
    if (probe.kind != Probe::Kind::sigmoid)
      error.top1_agreement = static_cast<double>(probe.agreeing_rows) / static_cast<double>(probe.rows);
  }
  require(!errors.empty() || std::isinf(tolerance),
          "the result cannot be checked: no output holds numbers that the model computes");
  return errors;
}

std::optional<std::string> excess_of(const OutputError& error) {
  if (error.snr_db < error.snr_limit_db)
    return formatted("'{}' is {:.1f} dB from float, and needs {:.1f}", error.name, error.snr_db, error.snr_limit_db);
  if (error.score_shift > error.score_shift_limit)
    return formatted("the scores of '{}' shift by {:.3g}, and may by {:.3g}", error.name, *error.score_shift,
                     error.score_shift_limit);
  return std::nullopt;
}

}  // namespace qfuse
