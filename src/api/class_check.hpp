#pragma once

#include <functional>

#include "api/data_report.hpp"
#include "api/model.hpp"
#include "api/statistics.hpp"

namespace qfuse {

/// What may be the classes of a stream's samples.
struct StreamLabels {
  /// Those of the batch that the stream gave last. Unset where there are none.
  std::function<std::vector<std::string>()> latest{};
  /// Those of all files, where names count in sorted order.
  std::vector<std::string> all{};
  std::vector<std::string> class_names{};
  /// The user named them, so it is an error if they are no classes.
  bool are_given = false;
};

/// Runs a float classifier on some of the samples, to see whether it recognizes them.
class ClassCheck {
 public:
  ClassCheck(const Model& model, StreamLabels labels, std::optional<int64_t> count);

  void add(Tensors sample);
  /// Fills in the confidence and the accuracy.
  std::optional<Doubt> finish(DataReport& report, std::vector<std::string>& notes) const;

 private:
  struct Answer {
    int64_t top = 0;
    double confidence = 0;
    std::string label{};
    /// The label as a class, once all are known.
    int64_t truth = 0;
  };

  std::vector<Answer> classify(Tensors sample);
  /// Returns why the labels are no classes, if so.
  std::optional<std::string> number_labels(std::span<Answer> answers) const;
  std::optional<Doubt> judge_labels(std::span<const Answer> answers, bool looks_lost, DataReport& report,
                                    std::vector<std::string>& notes) const;

  Model model_;
  StreamLabels labels_;
  EvenDraw<std::vector<Answer>> runs_;
  bool may_classify_;
  bool gives_probabilities_ = true;
  int64_t class_count_ = 0;
};

}  // namespace qfuse
