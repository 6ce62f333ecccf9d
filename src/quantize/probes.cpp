#include "quantize/probes.hpp"

#include <array>
#include <cmath>
#include <numeric>

#include "ops/elementwise.hpp"
#include "ops/movement.hpp"
#include "ops/normalization.hpp"

namespace qfuse {
namespace {

struct Limits {
  double score_shift;
  double plain_decibels;
};

/// By task. docs/accuracy.md has the evidence.
constexpr std::array limits{
    Limits{0.03, 20},
    Limits{0.016, 20},
    // Most boxes lie where the scores say that there is nothing, and training left those loose.
    Limits{0.02, 15},
    Limits{0.03, 33},
};
constexpr double min_logit_decibels = 10;
/// A class with this mean score is a detector's background, whose certainty would drown all other scores.
constexpr double background_score = 0.9;

bool is_row_of_features(const Type& type) {
  return type.shape.size() >= 2 && type.shape[1] != 1 && product(std::span(type.shape).subspan(2)) == 1;
}

/// Returns whether they are all numbers.
bool find_scores(std::span<const float> logits, bool sigmoid, std::span<float> scores) {
  const float top = std::ranges::max(logits);
  std::ranges::transform(logits, scores.begin(),
                         [&](float logit) { return sigmoid ? 1 / (1 + std::exp(-logit)) : std::exp(logit - top); });
  const double sum = std::reduce(scores.begin(), scores.end(), 0.0);
  if (!sigmoid)
    for (float& score : scores) score /= static_cast<float>(sum);
  return !std::isnan(sum);
}

/// `twin` is the copy's counterpart of `value`, as its reader sees it.
void add_probes(const Value* value, const Value* twin, const std::string& name, const Graph& copy,
                std::vector<Probe>& probes) {
  if (value->constant || value->contents) return;
  const Value* source = value;
  while (source->producer && source->producer->op.is_view()) source = source->producer->input(0);
  const Node* node = source->producer;
  const Node* twin_node = copy.value(source->id)->producer;
  if (node && (node->op.is<ops::Concat>() || value->type.dtype != DType::f32)) {
    // An output that isn't float, such as a mask, is as good as the floats that it is made of.
    for (size_t index = 0; index < node->inputs.size(); ++index)
      if (const Value* part = node->inputs[index])
        add_probes(part, twin_node->inputs[index], formatted("{} < {}", name, part->name), copy, probes);
    return;
  }
  if (value->type.dtype != DType::f32) return;

  using enum Probe::Kind;
  if (node && node->op.is<ops::Softmax, ops::LogSoftmax>()) {
    const int64_t axis =
        node->op.is<ops::Softmax>() ? node->op.as<ops::Softmax>()->axis : node->op.as<ops::LogSoftmax>()->axis;
    probes.push_back({name, softmax, {twin_node->input(0)->id, normalize_axis(axis, source->type.rank())}});
  } else if (node && node->op.is<ops::Sigmoid>()) {
    probes.push_back({name, sigmoid, {twin_node->input(0)->id, 1}});
  } else {
    probes.push_back({name, is_row_of_features(value->type) ? maybe_classes : plain, {twin->id, 1}});
  }
}

/// Whether it has one or three channels on an axis where an input has as many.
bool is_like_an_input_image(const Type& type, const Graph& graph) {
  const auto is_alike = [&](const Value* input, size_t axis) {
    return input->type.shape.size() == 4 && type.shape.size() == 4 && input->type.shape[axis] == type.shape[axis] &&
           (type.shape[axis] == 1 || type.shape[axis] == 3);
  };
  return std::ranges::any_of(graph.inputs(),
                             [&](const Value* input) { return is_alike(input, 1) || is_alike(input, 3); });
}

Probe::Task task_of(const std::vector<Probe>& probes, const Graph& graph) {
  using enum Probe::Task;
  const auto type_at = [&](const Probe& probe) -> const Type& { return graph.value(probe.value.value)->type; };
  const auto is_plain = [](const Probe& probe) { return probe.kind == Probe::Kind::plain; };
  const auto scores_places = [&](const Probe& probe) {
    const size_t rank = type_at(probe).shape.size();
    return !is_plain(probe) && (rank == 3 || (rank > 3 && !is_row_of_features(type_at(probe))));
  };
  if (std::ranges::any_of(probes, scores_places)) return std::ranges::any_of(probes, is_plain) ? detection : mask;
  return probes.size() == 1 && is_plain(probes[0]) && is_like_an_input_image(type_at(probes[0]), graph) ? picture : any;
}

}  // namespace

std::vector<Probe> find_probes(const Graph& graph, const Graph& copy) {
  std::vector<Probe> probes;
  for (size_t index = 0; const Graph::Output& output : graph.outputs())
    add_probes(output.value, copy.outputs()[index++].value, output.name, copy, probes);
  const Probe::Task task = task_of(probes, copy);
  for (Probe& probe : probes) probe.task = task;
  return probes;
}

void Deviation::add(const Tensor& reference, const Tensor& result) {
  const std::span<const float> expected = reference.elements<float>();
  const std::span<const float> actual = result.elements<float>();
  noise_.add(expected, actual);
  was_always_empty_ = was_always_empty_ && expected.empty() && actual.empty();
  if (kind_ == Probe::Kind::plain || expected.empty() || expected.size() != actual.size()) return;
  const int64_t classes = reference.rank() == 0 ? 1 : reference.shape().back();
  classes_.resize(std::max(classes, std::ssize(classes_)));
  std::vector<float> p(classes);
  std::vector<float> q(classes);
  for (int64_t start = 0; start < reference.size(); start += classes) {
    if (!find_scores(expected.subspan(start, classes), kind_ == Probe::Kind::sigmoid, p)) continue;
    // A NaN would compare as being within any limit.
    if (!find_scores(actual.subspan(start, classes), kind_ == Probe::Kind::sigmoid, q)) std::ranges::fill(q, 0);
    for (int64_t i = 0; i < classes; ++i) {
      const double larger = std::max(p[i], q[i]);
      classes_[i].shift += larger * std::abs(p[i] - q[i]);
      classes_[i].weight += larger;
      classes_[i].score += p[i];
    }
    const auto top = std::ranges::max_element(p);
    top_scores_ += *top;
    agreeing_rows_ += top - p.begin() == std::ranges::max_element(q) - q.begin() ? 1 : 0;
    ++rows_;
  }
}

/// A row of features holds class logits if the float model clearly prefers one of them. An embedding's softmax is
/// flat, and would hardly move whatever happened to it.
bool Deviation::has_scores() const {
  if (rows_ == 0) return false;
  return kind_ != Probe::Kind::maybe_classes ||
         top_scores_ / static_cast<double>(rows_) >= std::min(0.6, 50.0 / static_cast<double>(classes_.size()));
}

double Deviation::score_shift() const {
  ClassSums all;
  ClassSums foreground;
  for (const auto& [shift, weight, score] : classes_)
    for (ClassSums* sums : {&all, &foreground})
      if (sums == &all || score < background_score * static_cast<double>(rows_))
        *sums = {sums->shift + shift, sums->weight + weight};
  const auto ratio = [](const ClassSums& sums) { return sums.weight > 0 ? sums.shift / sums.weight : 0; };
  return std::max(ratio(all), ratio(foreground));
}

OutputError Deviation::error(const std::string& name, double tolerance) const {
  const bool scores = has_scores();
  const auto [max_score_shift, min_plain_decibels] = limits.at(static_cast<size_t>(task_));
  const double limit = scores ? min_logit_decibels : min_plain_decibels;
  OutputError error{name, noise_.decibels(), limit - 20 * std::log10(tolerance)};
  if (!scores) return error;
  error.score_shift = score_shift();
  error.score_shift_limit = max_score_shift * tolerance;
  if (kind_ != Probe::Kind::sigmoid)
    error.top1_agreement = static_cast<double>(agreeing_rows_) / static_cast<double>(rows_);
  return error;
}

double load_of(const OutputError& error) {
  const double shift = error.score_shift ? *error.score_shift / error.score_shift_limit : 0;
  return std::max(std::pow(10, (error.snr_limit_db - error.snr_db) / 10), shift * shift);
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
