#include "quantize/kept_samples.hpp"

#include <cerrno>
#include <system_error>
#include <utility>

#include "quantize/streams.hpp"

namespace qfuse {
namespace {

void require_success(bool succeeded) {
  if (!succeeded)
    fail("cannot keep the samples for the check in a temporary file: {}. Check on fewer",
         std::generic_category().message(errno));
}

}  // namespace

void KeptSamples::Closer::operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }

void KeptSamples::keep(const Sample& sample) {
  if (std::ssize(in_memory_) < most_held_back) return in_memory_.push_back(sample);
  if (!file_) file_.reset(std::tmpfile());
  require_success(file_ != nullptr);
  std::vector<Description>& descriptions = in_file_.emplace_back();
  for (const Tensor& tensor : sample) {
    descriptions.push_back({tensor.dtype(), tensor.shape()});
    const auto bytes = static_cast<size_t>(tensor.byte_size());
    require_success(std::fwrite(tensor.data(), 1, bytes, file_.get()) == bytes);
  }
}

Sample KeptSamples::read(const std::vector<Description>& descriptions) {
  Sample sample;
  for (const auto& [dtype, shape] : descriptions) {
    const Tensor& tensor = sample.emplace_back(dtype, shape);
    const auto bytes = static_cast<size_t>(tensor.byte_size());
    require_success(std::fread(tensor.data(), 1, bytes, file_.get()) == bytes);
  }
  return sample;
}

SampleStream KeptSamples::replay() {
  if (!std::exchange(is_spent_, true))
    return {[this] {
              std::optional<Sample> sample = source_.next();
              if (sample && keeps_) keep(*sample);
              return sample;
            },
            source_.count};
  require_success(!file_ || std::fseek(file_.get(), 0, SEEK_SET) == 0);
  const size_t count = in_memory_.size() + in_file_.size();
  return {[this, count, next = size_t{0}]() mutable -> std::optional<Sample> {
            if (next == count) return std::nullopt;
            const size_t index = next++;
            return index < in_memory_.size() ? in_memory_[index] : read(in_file_[index - in_memory_.size()]);
          },
          static_cast<int64_t>(count)};
}

}  // namespace qfuse
