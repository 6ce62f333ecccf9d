#pragma once

#include "api/class_check.hpp"
#include "api/first_layers.hpp"

namespace qfuse {

/// Looks for signs of wrong preprocessing in samples on their way to the quantizer. Its memory is constant.
class DataCheck {
 public:
  /// Makes `stream` pass through this check, which must outlive it. Where the samples plainly contradict the model,
  /// reading the stream then throws, unless `only_warns`.
  DataCheck(const Model& model, SampleStream& stream, StreamLabels labels, bool only_warns);
  DataCheck(const DataCheck&) = delete;
  DataCheck& operator=(const DataCheck&) = delete;

  /// Complete once the stream has ended.
  const DataReport& report() const { return report_; }
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  void add(const Sample& sample);
  void stop_if_final();
  void finish();
  void raise(const std::optional<Doubt>& doubt);

  Model model_;
  bool only_warns_;
  std::vector<Spread> inputs_;
  /// By the index of a float input.
  std::map<size_t, FirstLayers> first_layers_;
  EvenDraw<Sample> drawn_;
  ClassCheck classes_;
  int64_t samples_ = 0;
  bool is_finished_ = false;
  DataReport report_;
  std::vector<std::string> notes_;
};

}  // namespace qfuse
