#include "api/data_check.hpp"

#include <cctype>

#include "api/printable.hpp"
#include "api/scale_check.hpp"
#include "base/float16.hpp"

namespace qfuse {
namespace {

constexpr int64_t most_drawn = 16;

}  // namespace

DataCheck::DataCheck(const Model& model, SampleStream& stream, StreamLabels labels, bool only_warns)
    : model_(model),
      only_warns_(only_warns),
      inputs_(model.inputs().size()),
      drawn_(most_drawn),
      classes_(model, std::move(labels), stream.count) {
  stream.next = [this, next = std::move(stream.next)] {
    std::optional<Sample> sample = next();
    sample ? add(*sample) : finish();
    return sample;
  };
}

void DataCheck::add(const Sample& sample) {
  if (sample.size() != inputs_.size()) return;
  for (size_t i = 0; i < sample.size(); ++i) {
    const Tensor numbers = widened(sample[i]);
    with_type(numbers.dtype(), [&]<class T>(T) {
      for (const T element : numbers.elements<T>()) inputs_[i].add(static_cast<double>(element));
    });
    if (samples_ == 0 && model_.inputs()[i].type.dtype == DType::f32) first_layers_.try_emplace(i, model_, i);
  }
  std::erase_if(first_layers_, [](const auto& entry) { return entry.second.taps().empty(); });
  if (!first_layers_.empty()) drawn_.offer([&] { return sample; });
  classes_.add(sample);
  if (++samples_ == most_drawn && !only_warns_) stop_if_final();
}

/// Any other doubt waits for the end, because a sorted stream may begin with its darkest samples.
void DataCheck::stop_if_final() {
  for (const auto& [i, layers] : first_layers_)
    if (layers.has_batch_norm())
      if (const ScaleFinding finding = check_scale(layers, model_.inputs()[i], i, drawn_.items()); finding.is_final)
        raise(finding.doubt);
}

void DataCheck::finish() {
  if (std::exchange(is_finished_, true) || samples_ == 0) return;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Spread& seen = inputs_[i];
    if (seen.count() == 0) continue;
    const auto layers = first_layers_.find(i);
    const ScaleFinding finding = layers == first_layers_.end()
                                     ? ScaleFinding()
                                     : check_scale(layers->second, model_.inputs()[i], i, drawn_.items());
    report_.inputs.push_back({model_.inputs()[i].name, seen.min(), seen.max(), seen.mean(), seen.deviation(),
                              finding.expected_mean, finding.expected_deviation});
    raise(finding.doubt);
  }
  drawn_ = EvenDraw<Sample>(most_drawn);
  raise(classes_.finish(report_, notes_));
}

void DataCheck::raise(const std::optional<Doubt>& doubt) {
  if (!doubt) return;
  require(only_warns_ || !doubt->is_plain,
          "the samples' preprocessing looks wrong: {}. If it is right, pass --trust-data (Python: trust_data=True)",
          doubt->text);
  std::string& warning = report_.warnings.emplace_back(printable(doubt->text) + ".");
  warning[0] = static_cast<char>(std::toupper(warning[0]));
}

}  // namespace qfuse
