#include "api/class_check.hpp"

#include <map>
#include <numeric>

#include "api/data.hpp"
#include "api/printable.hpp"
#include "api/wording.hpp"
#include "formats/samples/labels.hpp"
#include "ops/conv.hpp"
#include "ops/elementwise.hpp"
#include "ops/normalization.hpp"
#include "ops/pool.hpp"
#include "quantize/layers.hpp"

namespace qfuse {
namespace {

constexpr int64_t runs_for_confidence = 32;
constexpr int64_t runs_for_accuracy = 128;
constexpr size_t fewest_answers = 16;
/// On a scale from guessing to certainty.
constexpr double low_confidence = 0.35;

/// The node that makes the first output, behind any reshape and bias.
const Node* last_node(const Graph& graph) {
  const Node* node = graph.outputs()[0].value->producer;
  while (node && (node->op.is_view() || (node->op.is<ops::Add>() && node->input(1)->constant)))
    node = node->input(0)->producer;
  return node;
}

double pairs_among(const auto& counts) {
  double pairs = 0;
  for (const auto& [key, count] : counts) pairs += 0.5 * count * (count - 1);
  return pairs;
}

}  // namespace

ClassCheck::ClassCheck(const Model& model, StreamLabels labels, std::optional<int64_t> count)
    : model_(model),
      labels_(std::move(labels)),
      runs_(labels_.latest ? runs_for_accuracy : runs_for_confidence, count.value_or(0)),
      may_classify_(!model.outputs().empty() && is_float(model.outputs()[0].type.dtype)) {}

void ClassCheck::add(Tensors sample) {
  if (may_classify_) runs_.offer([&] { return classify(sample); });
}

std::vector<ClassCheck::Answer> ClassCheck::classify(Tensors sample) {
  Tensor output;
  try {
    output = model_.run(sample)[0];
  } catch (const Error&) {
    return {};  // The quantizer says what is wrong with it.
  }
  const int64_t rows = batch_axis(model_.inputs()) ? sample[0].shape()[0] : 1;
  if (output.size() == 0 || rows == 0) return {};
  may_classify_ = ClassScores::fits(output, rows) && (class_count_ == 0 || output.size() == rows * class_count_);
  if (!may_classify_) return {};
  const ClassScores scores(output, model_.outputs()[0].name, rows);
  class_count_ = scores.class_count();
  const std::vector<std::string> labels = labels_.latest ? labels_.latest() : std::vector<std::string>(rows);
  std::vector<Answer> answers;
  for (int64_t row = 0; row < std::min(rows, std::ssize(labels)); ++row) {
    const double confidence = std::ranges::max(scores.probabilities(row));
    if (!std::isfinite(confidence)) continue;
    answers.push_back({scores.top(row, 1)[0], confidence, labels[row]});
    const std::span<const float> raw = scores.row(row);
    gives_probabilities_ = gives_probabilities_ && std::ranges::min(raw) >= 0 &&
                           std::abs(std::reduce(raw.begin(), raw.end(), 0.0) - 1) < 0.01;
  }
  return answers;
}

std::optional<std::string> ClassCheck::number_labels(std::span<Answer> answers) const try {
  require(labels_.class_names.empty() || std::ssize(labels_.class_names) == class_count_,
          "there are {} class names, but the model has {} classes", labels_.class_names.size(), class_count_);
  std::vector<std::string> labels;
  for (const Answer& answer : answers) labels.push_back(answer.label);
  labels.insert(labels.end(), labels_.all.begin(), labels_.all.end());
  const std::vector<int64_t> classes = class_indices(labels, class_count_, labels_.class_names);
  for (size_t i = 0; i < answers.size(); ++i) answers[i].truth = classes[i];
  return std::nullopt;
} catch (const Error& error) {
  if (labels_.are_given) throw;
  return error.what();
}

std::optional<Doubt> ClassCheck::judge_labels(std::span<const Answer> answers, bool looks_lost, DataReport& report,
                                              std::vector<std::string>& notes) const {
  std::map<int64_t, double> truths;
  std::map<int64_t, double> tops;
  std::map<std::pair<int64_t, int64_t>, double> both;
  double hits = 0;
  for (const Answer& answer : answers) {
    ++truths[answer.truth];
    ++tops[answer.top];
    ++both[{answer.truth, answer.top}];
    hits += answer.truth == answer.top ? 1 : 0;
  }
  const double count = static_cast<double>(answers.size());
  // Records that were packed without labels all have the same.
  if (truths.size() < 2 && !labels_.are_given) return std::nullopt;
  double chance = 0;
  for (const auto& [truth, times] : truths) chance += tops.contains(truth) ? times * tops[truth] / (count * count) : 0;
  const double top1 = hits / count;
  const double most_top1 = top1 + 2 * std::sqrt(std::max(top1 * (1 - top1), 1 / count) / count);
  const auto above_chance = [&](double accuracy) { return (accuracy - chance) / (1 - chance); };
  if (chance == 1 || above_chance(top1) > 0.1) {
    report.float_top1 = top1;
    return std::nullopt;
  }

  // Whatever the numbering, a model that works gives samples of one class the same answer more often than others.
  const double alike = pairs_among(truths);
  const double unlike = 0.5 * count * (count - 1) - alike;
  const double agreeing = pairs_among(both);
  const bool sorts_alike =
      alike >= 10 && unlike > 0 && agreeing / alike - (pairs_among(tops) - agreeing) / unlike > 0.15;
  // Two or three folders may be anything, such as "train" and "test". So may a few of a model's many classes.
  const int64_t named = std::ssize(truths);
  const bool covers = 2 * named >= class_count_ && named >= 2;
  const bool is_telling =
      looks_lost ? covers || named >= 20 : covers && (labels_.are_given || named > 3) && alike >= 10;
  if (sorts_alike || !is_telling) {
    notes.push_back(
        formatted("The labels seem not to be numbered as the model's classes: its top-1 on them would be {}. "
                  "--classes gives the model's order.",
                  percent(top1)));
    return std::nullopt;
  }
  report.float_top1 = top1;
  return Doubt{formatted("the float model gets {} of {} right, and guessing would get {}. Either the preprocessing is "
                         "not the model's, or the labels are not its classes",
                         percent(top1), counted(answers.size(), "labelled sample"),
                         percent(std::max(chance, 1.0 / class_count_))),
               answers.size() >= fewest_answers && above_chance(most_top1) < 0.35};
}

std::optional<Doubt> ClassCheck::finish(DataReport& report, std::vector<std::string>& notes) const {
  require(may_classify_ || !labels_.are_given,
          "labels need a classifier, but the first output is no list of class scores");
  std::vector<Answer> answers;
  for (const std::vector<Answer>& run : runs_.items()) answers.insert(answers.end(), run.begin(), run.end());
  if (!may_classify_ || answers.empty()) return std::nullopt;
  const double count = static_cast<double>(answers.size());
  double confidence = 0;
  std::map<int64_t, double> votes;
  for (const Answer& answer : answers) {
    confidence += answer.confidence / count;
    ++votes[answer.top];
  }
  const double guess = 1.0 / static_cast<double>(class_count_);
  const bool is_unsure = (confidence - guess) / (1 - guess) < low_confidence;
  const auto [favourite, times] = *std::ranges::max_element(votes, {}, [](const auto& entry) { return entry.second; });
  const bool is_stuck = answers.size() >= fewest_answers && times >= 0.9 * count;

  const std::optional<std::string> not_classes = labels_.latest ? number_labels(answers) : std::nullopt;
  const bool has_classes = labels_.latest && !not_classes;
  const Node* last = last_node(model_.graph());
  const bool is_classifier = gives_probabilities_ || labels_.are_given || (last && last->op.is<ops::LogSoftmax>());
  // An embedding looks like logits too, but seldom comes straight from a layer, and its softmax is flat.
  const bool is_from_layer =
      last && multiplies(*last) && (!last->op.is<ops::Conv>() || last->output()->type.shape[1] == class_count_);
  const bool is_pooled = last && last->op.is<ops::GlobalAveragePool, ops::AveragePool>();
  if (!is_classifier && !is_from_layer && (is_unsure || !(is_pooled || has_classes))) return std::nullopt;
  report.float_confidence = confidence;
  report.classified_samples = std::ssize(answers);
  if (not_classes && !labels_.all.empty())
    notes.push_back(formatted("The subfolders are not taken as classes: {}.", *not_classes));
  if (has_classes)
    if (std::optional<Doubt> doubt = judge_labels(answers, is_unsure || is_stuck, report, notes)) return doubt;
  if (report.float_top1 > 0.5) return std::nullopt;

  if (!is_unsure && (!is_stuck || class_count_ < 10)) return std::nullopt;
  const std::string text =
      is_unsure ? formatted(
                      "the float model's confidence is low: its top score averages {}. Either the preprocessing is "
                      "not the model's, or the samples are unlike its training data",
                      percent(confidence))
                : formatted(
                      "the float model puts {:.0f} of {} samples into class {}. Either the preprocessing is not the "
                      "model's, or the samples are too much alike",
                      times, answers.size(), favourite);
  if (is_classifier || report.float_top1) return Doubt{text};
  notes.push_back(formatted("If '{}' holds class scores, {}.", printable(model_.outputs()[0].name), text));
  return std::nullopt;
}

}  // namespace qfuse
