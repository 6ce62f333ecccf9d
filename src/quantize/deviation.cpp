#include "quantize/deviation.hpp"

#include <array>
#include <cmath>
#include <numeric>

namespace qfuse {
namespace {

struct Limits {
  double score_shift;
  double plain_decibels;
};

/// By task. docs/accuracy.md has the evidence.
constexpr std::array limits{
    Limits{0.03, 20},
    Limits{0.017, 20},
    // Most boxes lie where the scores say that there is nothing, and training left those loose.
    Limits{0.05, 15},
    Limits{0.03, 34},
    Limits{0.03, 20},
};
constexpr double min_logit_decibels = 10;
/// A mean cosine of 0.998.
constexpr double min_embedding_decibels = 24;
/// A text classifier with no more classes is so sure of most samples that their scores show no error.
constexpr size_t few_classes = 10;
/// Thousands of empty places have scores up to this, and would drown the few that hold an object.
constexpr double idle_score = 0.15;
/// A class with this mean score is a detector's background, whose certainty would drown all other scores.
constexpr double background_score = 0.9;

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

}  // namespace

void Deviation::add(const Tensor& reference, const Tensor& result) {
  const std::span<const float> expected = reference.elements<float>();
  const std::span<const float> actual = result.elements<float>();
  noise_.add(expected, actual);
  was_always_empty_ = was_always_empty_ && expected.empty() && actual.empty();
  if (kind_ == Probe::Kind::plain || expected.empty() || expected.size() != actual.size()) return;
  const int64_t classes = reference.rank() == 0 ? 1 : reference.shape().back();
  classes_.resize(std::max(classes, std::ssize(classes_)));
  const double idle = task_ == Probe::Task::detection ? idle_score : 0;
  std::vector<float> p(classes);
  std::vector<float> q(classes);
  for (int64_t start = 0; start < reference.size(); start += classes) {
    if (!find_scores(expected.subspan(start, classes), kind_ == Probe::Kind::sigmoid, p)) continue;
    // A NaN would compare as being within any limit.
    if (!find_scores(actual.subspan(start, classes), kind_ == Probe::Kind::sigmoid, q)) std::ranges::fill(q, 0);
    for (int64_t i = 0; i < classes; ++i) {
      const double weight = std::max(std::max(p[i], q[i]) - idle, 0.0);
      classes_[i].shift += weight * std::abs(p[i] - q[i]);
      classes_[i].weight += weight;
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
  // One or two detections prove little.
  const double doubt = task_ == Probe::Task::detection ? 1 : 0;
  const auto ratio = [&](const ClassSums& sums) { return sums.weight > 0 ? sums.shift / (sums.weight + doubt) : 0; };
  return std::max(ratio(all), ratio(foreground));
}

double Deviation::least_decibels() const {
  const double plain = limits.at(static_cast<size_t>(task_)).plain_decibels;
  if (task_ != Probe::Task::tokens) return has_scores() ? min_logit_decibels : plain;
  if (rows_ > 0 && classes_.size() <= few_classes) return plain;
  return has_scores() ? min_logit_decibels : is_row_ ? min_embedding_decibels : plain;
}

OutputError Deviation::error(const std::string& name, double tolerance) const {
  OutputError error{name, noise_.decibels(), least_decibels() - 20 * std::log10(tolerance)};
  if (!has_scores()) return error;
  error.score_shift = score_shift();
  error.score_shift_limit = limits.at(static_cast<size_t>(task_)).score_shift * tolerance;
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
